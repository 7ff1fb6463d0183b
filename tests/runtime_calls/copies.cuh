// Copies and memsets in up to three dimensions, and those of variables.

__device__ int table[4] = {1, 2, 3, 4};
__constant__ int constants[4];
__managed__ int shared_table[4] = {5, 6, 7, 8};
const auto H2H = cudaMemcpyHostToHost, H2D = cudaMemcpyHostToDevice, D2H = cudaMemcpyDeviceToHost,
           D2D = cudaMemcpyDeviceToDevice, ANY = cudaMemcpyDefault, BAD = (cudaMemcpyKind)7;

void run() {
    static int host[1024], other[1024];
    int *device, *pinned, *managed, *out;
    size_t size;
    cudaMalloc(&device, 4096), cudaMallocHost(&pinned, 4096), cudaMallocManaged(&managed, 4096);
    for (int i = 0; i < 1024; i++) host[i] = i;

    // The codes for the five directions. A host pointer that is taken for a device's is refused.
    const char* names[] = {"pageable", "pinned", "device", "managed"};
    int* pointers[] = {other, pinned, device, managed};
    for (int to = 0; to < 4; to++)
        for (int from = 0; from < 4; from++) {
            printf("%s from %s:", names[to], names[from]);
            for (auto kind : {H2H, H2D, D2H, D2D, ANY}) printf(" %d", cudaMemcpy(pointers[to], pointers[from] + 8, 4, kind));
            printf(", asynchronous:");
            for (auto kind : {H2H, H2D, D2H, D2D, ANY}) printf(" %d", cudaMemcpyAsync(pointers[to], pointers[from] + 8, 4, kind));
            printf(", 2D:");
            for (auto kind : {H2H, H2D, D2H, D2D, ANY}) printf(" %d", cudaMemcpy2D(pointers[to], 8, pointers[from] + 8, 8, 4, 2, kind));
            printf("\n");
        }
    cudaDeviceSynchronize(), cudaGetLastError();
    CODE(cudaMemcpy(device, host, 4, BAD));
    CODE(cudaMemcpy(device, host, 0, BAD));
    CODE(cudaMemcpyAsync(device, host, 4, BAD));
    CODE(cudaMemcpyAsync(device, host, 0, BAD));
    CODE(cudaMemcpy(nullptr, nullptr, 0, H2D));
    CODE(cudaMemcpy(nullptr, host, 4, H2D));
    CODE(cudaMemcpy(device, nullptr, 4, H2D));
    CODE(cudaMemcpy(nullptr, device, 4, D2H));
    CODE(cudaMemcpy(device + 1, host, 4096, H2D));
    CODE(cudaMemcpy(host, device + 1, 4096, D2H));
    CODE(cudaMemcpy(pinned + 1, device, 4096, D2H));
    CODE(cudaMemcpy(device, host, 4096, H2D));
    CODE(cudaMemcpyPeer(device, 0, device + 8, 0, 8));
    CODE(cudaMemcpyPeerAsync(device + 2, 0, device + 20, 0, 4));
    CODE(cudaMemcpy(other, device, 16, D2H)), VALUE(other[1]), VALUE(other[2]), VALUE(other[3]);
    CODE(cudaMemcpyPeer(device, 99, device + 8, 0, 8));
    CODE(cudaMemcpyPeer(device, 0, device + 8, 99, 0));
    CODE(cudaMemcpyPeer(device, 0, host, 0, 8));

    CODE(cudaMemset(nullptr, 0, 0));
    CODE(cudaMemset(nullptr, 0, 4));
    CODE(cudaMemset(host, 0, 4));
    CODE(cudaMemset(device + 1, 0, 4096));
    CODE(cudaMemset(pinned, 0x101, 4)), VALUE(pinned[0]);
    CODE(cudaMemset2D(device, 8, 0, 16, 2));
    CODE(cudaMemset2D(device, 8, 0, 16, 1));
    CODE(cudaMemset2D(device, 8, 0, 0, 2));
    CODE(cudaMemset2D(device, 0, 0, 4, 0));
    cudaMemcpy(device, host, 4096, H2D);
    CODE(cudaMemset2D(device, 1024, 0, 1024, 5));
    CODE(cudaMemcpy2D(device, 8, host, 16, 12, 2, H2D));
    CODE(cudaMemcpy2D(device, 16, host, 8, 12, 2, H2D));
    CODE(cudaMemcpy2D(device, 8, host, 8, 12, 1, H2D));
    CODE(cudaMemcpy2D(device, 8, host, 8, 12, 0, H2D));
    CODE(cudaMemcpy2D(device, 0, host, 0, 12, 1, H2D));
    CODE(cudaMemcpy2D(device, 0, host, 0, 0, 2, H2D));
    CODE(cudaMemcpy2D(device, 8, host, 8, 8, 2, BAD));
    CODE(cudaMemcpy2D(device, 1024, host + 1, 8, 8, 5, H2D));
    CODE(cudaMemcpy(other, device, 16, D2H)), VALUE(other[1]);

    cudaMemcpy3DParms whole = {}, copy;
    whole.srcPtr = make_cudaPitchedPtr(host, 32, 32, 4), whole.dstPtr = make_cudaPitchedPtr(device, 64, 64, 8);
    whole.extent = make_cudaExtent(16, 2, 3), whole.kind = H2D;
    whole.srcPos = make_cudaPos(4, 1, 1), whole.dstPos = make_cudaPos(8, 2, 0);
    CODE(cudaMemset3D(whole.dstPtr, 0, make_cudaExtent(64, 8, 8)));
    CODE(cudaMemcpy3D(&whole));
    CODE(cudaMemcpy(other, device, 4096, D2H)), VALUE(other[33]), VALUE(other[34]), VALUE(other[309]), VALUE(other[310]);
#define CHANGED(...) CODE((copy = whole, __VA_ARGS__, cudaMemcpy3D(&copy)))
    CHANGED(copy.kind = BAD);
    CHANGED(copy.kind = D2H);
    CHANGED(copy.extent.width = 0);
    CHANGED(copy.extent.depth = 0);
    CHANGED(copy.extent.width = 48);
    CHANGED(copy.extent.width = 32);
    CHANGED(copy.extent.height = 4);
    CHANGED(copy.extent.height = 5);
    CHANGED(copy.extent.depth = 9);
    CHANGED(copy.srcPtr.ysize = 0);
    CHANGED(copy.srcPtr.ysize = 0, copy.extent.depth = 1, copy.srcPos = {});
    CHANGED(copy.srcPtr.ptr = nullptr);
    CHANGED(copy.dstPtr.ptr = nullptr);
    CODE(cudaMemcpy3D(nullptr));
    CODE(cudaMemset3D(whole.dstPtr, 0, make_cudaExtent(65, 2, 2)));
    CODE(cudaMemset3D(whole.dstPtr, 0, make_cudaExtent(64, 9, 2)));
    CODE(cudaMemset3D(whole.dstPtr, 0, make_cudaExtent(64, 9, 1)));
    CODE(cudaMemset3D(whole.dstPtr, 0, make_cudaExtent(64, 8, 9)));
    CODE(cudaMemset3D(whole.dstPtr, 0, make_cudaExtent(0, 8, 9)));
    CODE(cudaMemset3D(make_cudaPitchedPtr(device, 64, 64, 16), 0, make_cudaExtent(64, 17, 1)));
    CODE(cudaMemset3D(make_cudaPitchedPtr(device, 64, 64, 0), 0, make_cudaExtent(64, 2, 1)));
    cudaMemcpy(device, host, 4096, H2D);
    cudaMemcpy3DPeerParms peer = {};
    peer.srcPtr = make_cudaPitchedPtr(device + 512, 32, 32, 4), peer.dstPtr = whole.dstPtr;
    peer.extent = make_cudaExtent(8, 2, 2);
    CODE(cudaMemcpy3DPeer(&peer));
    CODE(cudaMemcpy(other, device, 4096, D2H)), VALUE(other[145]), VALUE(other[146]);
    peer.srcDevice = 99;
    CODE(cudaMemcpy3DPeerAsync(&peer));

    for (auto kind : {H2H, H2D, D2H, D2D, ANY, BAD}) {
        printf("direction %d:", kind);
        for (size_t bytes : {4, 0}) printf(" to %d", cudaMemcpyToSymbol(table, pinned, bytes, 0, kind));
        for (size_t bytes : {4, 0}) printf(" from %d", cudaMemcpyFromSymbol(pinned, table, bytes, 0, kind));
        printf("\n");
    }
    cudaGetLastError();
    CODE(cudaMemcpyToSymbol(table, host, 20));
    CODE(cudaMemcpyToSymbol(table, host, 8, 12));
    CODE(cudaMemcpyToSymbol(table, host, 4, 4096));
    CODE(cudaMemcpyToSymbol(table, host, 0, 4096));
    CODE(cudaMemcpyFromSymbol(other, constants, 4, 16));
    CODE(cudaMemcpyToSymbol(constants, host + 9, 8, 4));
    CODE(cudaMemcpyFromSymbolAsync(other, constants, 4, 8)), VALUE(other[0]);
    CODE(cudaMemcpyToSymbol("table", host, 4));
    CODE(cudaMemcpyToSymbol((const void*)nullptr, host, 4));
    CODE(cudaMemcpyToSymbol(host, host, 0));
    CODE(cudaMemcpyToSymbol((const void*)device, host, 4));
    CODE(cudaMemcpyToSymbol((const void*)managed, host, 4));
    CODE(cudaMemcpyToSymbol(table[1], host, 4));
    CODE(cudaMemcpyToSymbol(table, nullptr, 4));
    CODE(cudaMemcpyFromSymbol(other, shared_table, 4, 4)), VALUE(other[0]);
    CODE(cudaMemcpyFromSymbol(other, shared_table[1], 4));
    CODE(cudaMemcpy(table, host, 4, H2D));
    CODE(cudaMemset(table, 0, 4));
    CODE(cudaGetSymbolSize(&size, constants)), VALUE(size);
    CODE(cudaGetSymbolSize(&size, shared_table)), VALUE(size);
    CODE(cudaGetSymbolSize(&size, host));
    CODE(cudaGetSymbolAddress((void**)&out, host));
    CODE(cudaGetSymbolAddress((void**)&out, shared_table)), VALUE(out == shared_table);

    void *targets[] = {device, device + 1}, *sources[] = {pinned + 1, pinned + 3};
    size_t sizes[] = {4, 8}, first = 0;
    cudaMemcpyAttributes order = {cudaMemcpySrcAccessOrderStream};
    cudaStream_t stream;
    cudaStreamCreate(&stream), memcpy(pinned, host, 64);
    CODE(cudaMemcpyBatchAsync(targets, sources, sizes, 2, &order, &first, 1, stream));
    CODE(cudaMemcpy(other, device, 16, D2H)), VALUE(other[0]), VALUE(other[2]);
    CODE(cudaMemcpyBatchAsync(targets, sources, sizes, 2, &order, &first, 1, 0));
    CODE(cudaMemcpyBatchAsync(targets, sources, sizes, 0, &order, &first, 1, stream));
}
