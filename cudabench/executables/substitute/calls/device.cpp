// The device's properties, whose layout changes between versions.
extern "C" {
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* found, int device) {
    int value;
    if (cudaError_t error = call("cudaDeviceGetAttribute", &value, cudaDevAttrWarpSize, device)) return error;
    *found = {};
    strcpy(found->name, "CPU (cudabench)");
    size_t free_bytes;
    call("cudaMemGetInfo", &free_bytes, &found->totalGlobalMem);
#define GET(field, name) call("cudaDeviceGetAttribute", &value, cudaDevAttr##name, device), found->field = value;
#define GET3(field, name) GET(field[0], name##X) GET(field[1], name##Y) GET(field[2], name##Z)
    GET3(maxThreadsDim, MaxBlockDim) GET3(maxGridSize, MaxGridDim)
    GET(major, ComputeCapabilityMajor) GET(minor, ComputeCapabilityMinor) GET(warpSize, WarpSize)
    GET(maxThreadsPerBlock, MaxThreadsPerBlock) GET(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor)
    GET(multiProcessorCount, MultiProcessorCount) GET(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor)
    GET(sharedMemPerBlock, MaxSharedMemoryPerBlock) GET(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin)
    GET(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor) GET(totalConstMem, TotalConstantMemory)
    GET(regsPerBlock, MaxRegistersPerBlock) GET(regsPerMultiprocessor, MaxRegistersPerMultiprocessor)
    GET(memPitch, MaxPitch) GET(managedMemory, ManagedMemory) GET(unifiedAddressing, UnifiedAddressing)
    GET(concurrentManagedAccess, ConcurrentManagedAccess) GET(canMapHostMemory, CanMapHostMemory)
    GET(cooperativeLaunch, CooperativeLaunch)
    return cudaSuccess;
}
}
