// Choosing the device, its flags, limits and configuration, and resetting it. The machine has one GPU.

__device__ int counter = 1, zeroed[4];
__constant__ int factor = 5;
__global__ void bump() { counter += 10, zeroed[2] = factor; }

void limit(cudaLimit which, size_t wanted) {
    size_t value = 7;
    cudaError_t code = cudaDeviceSetLimit(which, wanted);
    cudaDeviceGetLimit(&value, which);
    cudaGetLastError();
    printf("limit %d set to %zu: %s, and is %zu\n", which, wanted, cudaGetErrorName(code), value);
}

void run() {
    int n = -7, list[2] = {0, 99};
    unsigned flags = 77;
    size_t size = 7;
    char text[32];
    cudaDeviceProp p = {};
    CODE(cudaGetDeviceFlags(&flags)), VALUE(flags);
    CODE(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync | cudaDeviceMapHost));
    CODE(cudaGetDeviceFlags(&flags)), VALUE(flags);
    CODE(cudaFree(0));
    CODE(cudaSetDeviceFlags(cudaDeviceScheduleYield));
    CODE(cudaGetDeviceFlags(&flags)), VALUE(flags);
    CODE(cudaSetDeviceFlags(cudaDeviceLmemResizeToMax));
    CODE(cudaGetDeviceFlags(&flags)), VALUE(flags);
    CODE(cudaSetDeviceFlags(3));
    CODE(cudaSetDeviceFlags(7));
    CODE(cudaSetDeviceFlags(0x20));
    CODE(cudaSetDeviceFlags(0x100));
    CODE(cudaInitDevice(0, 0, 0));
    CODE(cudaInitDevice(99, 0, 0));
    CODE(cudaInitDevice(0, cudaDeviceScheduleSpin, cudaInitDeviceFlagsAreValid));
    CODE(cudaGetDeviceFlags(&flags)), VALUE(flags);
    CODE(cudaSetDevice(-1));
    CODE(cudaSetDevice(99));
    CODE(cudaSetValidDevices(list, 1));
    CODE(cudaSetValidDevices(list + 1, 1));
    CODE(cudaSetValidDevices(list, 2));
    CODE(cudaSetValidDevices(list, -1));
    CODE(cudaSetValidDevices(nullptr, 0));
    p.major = 99;
    CODE(cudaChooseDevice(&n, &p)), VALUE(n);
    CODE(cudaGetDeviceProperties(&p, 99));
    CODE(cudaGetDeviceProperties(&p, -1));
    CODE(cudaDeviceGetAttribute(&n, cudaDevAttrWarpSize, 99));
    CODE(cudaDeviceGetAttribute(&n, (cudaDeviceAttr)9999, 0));
    CODE(cudaDeviceGetAttribute(&n, (cudaDeviceAttr)9999, 99));
    CODE(cudaDeviceGetPCIBusId(text, sizeof text, 0)), VALUE(strlen(text));
    CODE(cudaDeviceGetByPCIBusId(&n, text)), VALUE(n);
    CODE(cudaDeviceGetPCIBusId(text, 5, 0));
    CODE(cudaDeviceGetPCIBusId(text, sizeof text, 99));
    CODE(cudaDeviceGetByPCIBusId(&n, "0fff:fe:1f.0"));
    CODE(cudaDeviceGetByPCIBusId(&n, "nonsense"));
    n = -7;
    CODE(cudaDeviceCanAccessPeer(&n, 0, 0)), VALUE(n);
    CODE(cudaDeviceCanAccessPeer(&n, 0, 99));
    CODE(cudaDeviceEnablePeerAccess(0, 0));
    CODE(cudaDeviceEnablePeerAccess(99, 0));
    CODE(cudaDeviceDisablePeerAccess(0));
    CODE(cudaDeviceDisablePeerAccess(99));
    CODE(cudaDeviceGetP2PAttribute(&n, cudaDevP2PAttrAccessSupported, 0, 0));
    CODE(cudaDeviceGetP2PAttribute(&n, cudaDevP2PAttrAccessSupported, 0, 99));

    for (int which = 0; which < 7; which++) {
        size = 7;
        cudaError_t code = cudaDeviceGetLimit(&size, (cudaLimit)which);
        printf("limit %d: %s %zu\n", which, cudaGetErrorName(code), which == 6 ? size > 0 : size);
    }
    cudaGetLastError();
    CODE(cudaDeviceGetLimit(&size, (cudaLimit)99));
    CODE(cudaDeviceSetLimit((cudaLimit)99, 1));
    for (size_t wanted : {4096, 1001, 0, 1 << 20, 1024}) limit(cudaLimitStackSize, wanted);
    for (size_t wanted : {1 << 22, 3000001, 100, 0}) limit(cudaLimitPrintfFifoSize, wanted);
    for (size_t wanted : {1 << 27, 30000001, 100, 0}) limit(cudaLimitMallocHeapSize, wanted);
    for (size_t wanted : {4, 99}) limit(cudaLimitDevRuntimeSyncDepth, wanted);
    for (size_t wanted : {4096, 5001, 1}) limit(cudaLimitDevRuntimePendingLaunchCount, wanted);
    for (size_t wanted : {32, 128, 100, 0, 129}) limit(cudaLimitMaxL2FetchGranularity, wanted);
    CODE(cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, 1 << 20));
    CODE(cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, 1 << 30));
    CODE(cudaCtxResetPersistingL2Cache());

    cudaFuncCache cache;
    cudaSharedMemConfig banks;
    CODE(cudaDeviceGetCacheConfig(&cache)), VALUE(cache);
    CODE(cudaDeviceSetCacheConfig(cudaFuncCachePreferL1));
    CODE(cudaDeviceGetCacheConfig(&cache)), VALUE(cache);
    CODE(cudaDeviceSetCacheConfig((cudaFuncCache)9));
    CODE(cudaDeviceGetSharedMemConfig(&banks)), VALUE(banks);
    CODE(cudaDeviceSetSharedMemConfig(cudaSharedMemBankSizeEightByte));
    CODE(cudaDeviceGetSharedMemConfig(&banks)), VALUE(banks);
    CODE(cudaDeviceSetSharedMemConfig((cudaSharedMemConfig)9));
    CODE(cudaFuncSetCacheConfig(bump, cudaFuncCachePreferShared));
    CODE(cudaFuncSetCacheConfig(bump, (cudaFuncCache)9));
    CODE(cudaFuncSetCacheConfig((const void*)limit, cudaFuncCachePreferShared));
    CODE(cudaFuncSetSharedMemConfig(bump, cudaSharedMemBankSizeFourByte));
    CODE(cudaFuncSetSharedMemConfig(bump, (cudaSharedMemConfig)9));
    CODE(cudaProfilerStart());
    CODE(cudaProfilerStop());
    CODE(cudaProfilerStop());
    printf("%s, %s\n", cudaGetErrorName((cudaError_t)12345), cudaGetErrorString((cudaError_t)12345));

    int *device, *pinned, *managed, four[4];
    cudaMalloc(&device, 4), cudaMallocHost(&pinned, 4), cudaMallocManaged(&managed, 4);
    void* registered = aligned_alloc(4096, 4096);
    cudaHostRegister(registered, 4096, 0);
    cudaMemcpyToSymbol(factor, &(n = 6), 4);
    cudaDeviceSetLimit(cudaLimitStackSize, 2048);
    bump<<<1, 1>>>();
    CODE(cudaMemcpyFromSymbol(&n, counter, 4)), VALUE(n);
    cudaSetDevice(99);
    CODE(cudaDeviceReset());
    CODE(cudaFree(device));
    CODE(cudaFreeHost(pinned));
    CODE(cudaFree(managed));
    CODE(cudaHostUnregister(registered));
    CODE(cudaMemcpyFromSymbol(&n, counter, 4)), VALUE(n);
    CODE(cudaMemcpyFromSymbol(&n, factor, 4)), VALUE(n);
    CODE(cudaMemcpyFromSymbol(four, zeroed, 16)), VALUE(four[2]);
    CODE(cudaDeviceGetLimit(&size, cudaLimitStackSize)), VALUE(size);
    CODE(cudaDeviceGetCacheConfig(&cache)), VALUE(cache);
    CODE(cudaGetDeviceFlags(&flags)), VALUE(flags);
    bump<<<1, 1>>>();
    CODE(cudaMemcpyFromSymbol(&n, counter, 4)), VALUE(n);

    CODE(cudaGetDeviceCount(nullptr));
    CODE(cudaGetDevice(nullptr));
    CODE(cudaGetDeviceFlags(nullptr));
    CODE(cudaGetDeviceProperties(nullptr, 0));
    CODE(cudaDeviceGetAttribute(nullptr, cudaDevAttrWarpSize, 0));
    CODE(cudaRuntimeGetVersion(nullptr));
    CODE(cudaDriverGetVersion(nullptr));
    CODE(cudaChooseDevice(&n, nullptr));
    CODE(cudaDeviceGetLimit(nullptr, cudaLimitStackSize));
    CODE(cudaDeviceGetCacheConfig(nullptr));
}
