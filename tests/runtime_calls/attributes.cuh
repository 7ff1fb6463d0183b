// Every attribute and property. Those that differ between two machines with an sm_90 card show only their code.

bool is_of_one_machine(int attribute) {
    for (int each : {cudaDevAttrClockRate, cudaDevAttrMemoryClockRate, cudaDevAttrGlobalMemoryBusWidth,
                     cudaDevAttrL2CacheSize, cudaDevAttrMaxPersistingL2CacheSize, cudaDevAttrAsyncEngineCount,
                     cudaDevAttrPciBusId, cudaDevAttrPciDeviceId, cudaDevAttrPciDomainId, cudaDevAttrHostNumaId,
                     cudaDevAttrGpuPciDeviceId, cudaDevAttrGpuPciSubsystemId})
        if (each == attribute) return true;
    return false;
}

#define PAIR(field) VALUE(field[0]), VALUE(field[1])
#define TRIPLE(field) PAIR(field), VALUE(field[2])
#define AGREES(field, name) cudaDeviceGetAttribute(&value, cudaDevAttr##name, 0), VALUE((int)field == value)

void run() {
    int value;
    for (int attribute = 0; attribute <= 147; attribute++) {
        value = -7;
        cudaError_t code = cudaDeviceGetAttribute(&value, (cudaDeviceAttr)attribute, 0);
        printf("attribute %d: %s", attribute, cudaGetErrorName(code));
        is_of_one_machine(attribute) ? printf("\n") : printf(" %d\n", value);
    }
    cudaGetLastError();

    cudaDeviceProp p;
    memset(&p, 0x55, sizeof p);
    CODE(cudaGetDeviceProperties(&p, 0));
    VALUE(p.sharedMemPerBlock), VALUE(p.regsPerBlock), VALUE(p.warpSize), VALUE(p.memPitch);
    VALUE(p.maxThreadsPerBlock), TRIPLE(p.maxThreadsDim), TRIPLE(p.maxGridSize), VALUE(p.totalConstMem);
    VALUE(p.major), VALUE(p.minor), VALUE(p.textureAlignment), VALUE(p.texturePitchAlignment);
    VALUE(p.multiProcessorCount), VALUE(p.integrated), VALUE(p.canMapHostMemory), VALUE(p.luidDeviceNodeMask);
    VALUE(p.maxTexture1D), VALUE(p.maxTexture1DMipmap), PAIR(p.maxTexture2D), PAIR(p.maxTexture2DMipmap);
    TRIPLE(p.maxTexture2DLinear), PAIR(p.maxTexture2DGather), TRIPLE(p.maxTexture3D), TRIPLE(p.maxTexture3DAlt);
    VALUE(p.maxTextureCubemap), PAIR(p.maxTexture1DLayered), TRIPLE(p.maxTexture2DLayered);
    PAIR(p.maxTextureCubemapLayered), VALUE(p.maxSurface1D), PAIR(p.maxSurface2D), TRIPLE(p.maxSurface3D);
    PAIR(p.maxSurface1DLayered), TRIPLE(p.maxSurface2DLayered), VALUE(p.maxSurfaceCubemap);
    PAIR(p.maxSurfaceCubemapLayered), VALUE(p.surfaceAlignment), VALUE(p.concurrentKernels), VALUE(p.tccDriver);
    VALUE(p.unifiedAddressing), VALUE(p.maxThreadsPerMultiProcessor), VALUE(p.streamPrioritiesSupported);
    VALUE(p.globalL1CacheSupported), VALUE(p.localL1CacheSupported), VALUE(p.sharedMemPerMultiprocessor);
    VALUE(p.regsPerMultiprocessor), VALUE(p.managedMemory), VALUE(p.isMultiGpuBoard);
    VALUE(p.hostNativeAtomicSupported), VALUE(p.concurrentManagedAccess), VALUE(p.computePreemptionSupported);
    VALUE(p.canUseHostPointerForRegisteredMem), VALUE(p.cooperativeLaunch), VALUE(p.sharedMemPerBlockOptin);
    VALUE(p.maxBlocksPerMultiProcessor), VALUE(p.accessPolicyMaxWindowSize), VALUE(p.reservedSharedMemPerBlock);
    VALUE(p.hostRegisterSupported), VALUE(p.sparseCudaArraySupported), VALUE(p.memoryPoolsSupported);
    VALUE(p.timelineSemaphoreInteropSupported), VALUE(p.deferredMappingCudaArraySupported);
    VALUE(p.ipcEventSupported), VALUE(p.clusterLaunch), VALUE(p.unifiedFunctionPointers);

    AGREES(p.ECCEnabled, EccEnabled), AGREES(p.asyncEngineCount, AsyncEngineCount);
    AGREES(p.pciBusID, PciBusId), AGREES(p.pciDeviceID, PciDeviceId), AGREES(p.pciDomainID, PciDomainId);
    AGREES(p.memoryBusWidth, GlobalMemoryBusWidth), AGREES(p.l2CacheSize, L2CacheSize);
    AGREES(p.persistingL2CacheMaxSize, MaxPersistingL2CacheSize), AGREES(p.multiGpuBoardGroupID, MultiGpuBoardGroupID);
    AGREES(p.pageableMemoryAccess, PageableMemoryAccess), AGREES(p.hostNumaId, HostNumaId);
    AGREES(p.pageableMemoryAccessUsesHostPageTables, PageableMemoryAccessUsesHostPageTables);
    AGREES(p.directManagedMemAccessFromHost, DirectManagedMemAccessFromHost);
    AGREES(p.hostRegisterReadOnlySupported, HostRegisterReadOnlySupported);
    AGREES(p.gpuDirectRDMASupported, GPUDirectRDMASupported);
    AGREES(p.gpuDirectRDMAFlushWritesOptions, GPUDirectRDMAFlushWritesOptions);
    AGREES(p.gpuDirectRDMAWritesOrdering, GPUDirectRDMAWritesOrdering);
    AGREES(p.memoryPoolSupportedHandleTypes, MemoryPoolSupportedHandleTypes);
    AGREES(p.deviceNumaConfig, NumaConfig), AGREES(p.deviceNumaId, NumaId), AGREES(p.mpsEnabled, MpsEnabled);
    AGREES(p.gpuPciDeviceID, GpuPciDeviceId), AGREES(p.gpuPciSubsystemID, GpuPciSubsystemId);
    AGREES(p.hostNumaMultinodeIpcSupported, HostNumaMultinodeIpcSupported);

    // Programs divide by these.
    VALUE(p.asyncEngineCount > 0), VALUE(p.memoryBusWidth > 0), VALUE(p.l2CacheSize > 0), VALUE(p.totalGlobalMem > 0);
    VALUE(p.persistingL2CacheMaxSize > 0), VALUE(strlen(p.name) > 0);
    VALUE((cudaDeviceGetAttribute(&value, cudaDevAttrClockRate, 0), value > 0));
    VALUE((cudaDeviceGetAttribute(&value, cudaDevAttrMemoryClockRate, 0), value > 0));
}
