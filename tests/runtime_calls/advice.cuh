// Advice about managed memory, and what cudaMemRangeGetAttribute then says.

const size_t PAGE = 1 << 16;
const cudaMemLocation GPU = {cudaMemLocationTypeDevice, 0}, HOST = {cudaMemLocationTypeHost, 0},
                      ABSENT = {cudaMemLocationTypeDevice, 99}, NOWHERE = {};

void describe(const char* start, size_t size) {
    printf("   ");
    for (int attribute = 1; attribute <= 8; attribute++) {
        int found[2] = {-7, -7};
        bool is_list = attribute == cudaMemRangeAttributeAccessedBy;
        cudaError_t code = cudaMemRangeGetAttribute(found, is_list ? 8 : 4, (cudaMemRangeAttribute)attribute, start, size);
        code ? printf(" error %d", code) : is_list ? printf(" [%d %d]", found[0], found[1]) : printf(" %d", found[0]);
    }
    printf("\n");
}

void run() {
    char *managed, *device, *pinned;
    int n[2];
    cudaStream_t stream;
    cudaMallocManaged(&managed, 4 * PAGE), cudaMalloc(&device, PAGE), cudaMallocHost(&pinned, PAGE);
    cudaStreamCreate(&stream);
    describe(managed, 4 * PAGE);
    CODE(cudaMemAdvise(managed, 2 * PAGE, cudaMemAdviseSetReadMostly, GPU));
    describe(managed, PAGE), describe(managed, 3 * PAGE);
    CODE(cudaMemAdvise(managed + 8, 8, cudaMemAdviseUnsetReadMostly, GPU));
    describe(managed, 4), describe(managed + PAGE, PAGE);
    CODE(cudaMemAdvise(managed, PAGE, cudaMemAdviseSetPreferredLocation, GPU));
    CODE(cudaMemAdvise(managed + PAGE, PAGE, cudaMemAdviseSetPreferredLocation, HOST));
    describe(managed, PAGE), describe(managed + PAGE, PAGE), describe(managed, 2 * PAGE);
    CODE(cudaMemAdvise(managed, 4 * PAGE, cudaMemAdviseUnsetPreferredLocation, GPU));
    CODE(cudaMemAdvise(managed, 4 * PAGE, cudaMemAdviseSetAccessedBy, GPU));
    CODE(cudaMemAdvise(managed, PAGE, cudaMemAdviseSetAccessedBy, HOST));
    describe(managed, PAGE), describe(managed, 2 * PAGE);
    CODE(cudaMemAdvise(managed, PAGE, cudaMemAdviseUnsetAccessedBy, GPU));
    CODE(cudaMemPrefetchAsync(managed, 4 * PAGE, GPU, 0));
    CODE(cudaMemPrefetchAsync(managed + 3 * PAGE, PAGE, HOST, 0, stream));
    cudaDeviceSynchronize();
    describe(managed, PAGE), describe(managed + 3 * PAGE, PAGE), describe(managed, 4 * PAGE);

    CODE(cudaMemAdvise(managed, PAGE, (cudaMemoryAdvise)99, GPU));
    CODE(cudaMemAdvise(managed, 0, cudaMemAdviseSetReadMostly, GPU));
    CODE(cudaMemAdvise(managed, 5 * PAGE, cudaMemAdviseSetReadMostly, GPU));
    CODE(cudaMemAdvise(device, PAGE, cudaMemAdviseSetReadMostly, GPU));
    CODE(cudaMemAdvise(pinned, PAGE, cudaMemAdviseSetReadMostly, GPU));
    CODE(cudaMemAdvise(nullptr, PAGE, cudaMemAdviseSetReadMostly, GPU));
    for (int advice = 1; advice <= 6; advice++)
        printf("advice %d: absent device %d, no location %d\n", advice,
               cudaMemAdvise(managed, PAGE, (cudaMemoryAdvise)advice, ABSENT),
               cudaMemAdvise(managed, PAGE, (cudaMemoryAdvise)advice, NOWHERE));
    cudaGetLastError();
    CODE(cudaMemPrefetchAsync(managed, 0, GPU, 0));
    CODE(cudaMemPrefetchAsync(managed, 5 * PAGE, GPU, 0));
    CODE(cudaMemPrefetchAsync(managed, PAGE, GPU, 1));
    CODE(cudaMemPrefetchAsync(managed, PAGE, ABSENT, 0));
    CODE(cudaMemPrefetchAsync(managed, PAGE, NOWHERE, 0));
    CODE(cudaMemPrefetchAsync(device, PAGE, GPU, 0));
    CODE(cudaMemPrefetchAsync(pinned, PAGE, GPU, 0));
    CODE(cudaMemPrefetchAsync(nullptr, PAGE, GPU, 0));
    CODE(cudaMemRangeGetAttribute(n, 8, cudaMemRangeAttributeReadMostly, managed, PAGE));
    CODE(cudaMemRangeGetAttribute(n, 6, cudaMemRangeAttributeAccessedBy, managed, PAGE));
    CODE(cudaMemRangeGetAttribute(n, 4, (cudaMemRangeAttribute)99, managed, PAGE));
    CODE(cudaMemRangeGetAttribute(n, 4, cudaMemRangeAttributeReadMostly, managed, 0));
    CODE(cudaMemRangeGetAttribute(n, 4, cudaMemRangeAttributeReadMostly, device, PAGE));
    void* results[] = {n, n + 1};
    size_t sizes[] = {4, 4};
    cudaMemRangeAttribute wanted[] = {cudaMemRangeAttributeReadMostly, cudaMemRangeAttributeLastPrefetchLocation};
    CODE(cudaMemRangeGetAttributes(results, sizes, wanted, 2, managed + PAGE, PAGE)), VALUE(n[0]), VALUE(n[1]);

    CODE(cudaStreamAttachMemAsync(stream, managed));
    CODE(cudaStreamAttachMemAsync(stream, managed, 4 * PAGE, cudaMemAttachHost));
    CODE(cudaStreamAttachMemAsync(0, managed, 0, cudaMemAttachGlobal));
    CODE(cudaStreamAttachMemAsync(0, managed, 0, cudaMemAttachSingle));
    CODE(cudaStreamAttachMemAsync(stream, managed, PAGE));
    CODE(cudaStreamAttachMemAsync(stream, managed + PAGE));
    CODE(cudaStreamAttachMemAsync(stream, managed, 0, 3));
    CODE(cudaStreamAttachMemAsync(stream, device));
}
