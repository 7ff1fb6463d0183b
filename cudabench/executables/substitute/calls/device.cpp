// The device's properties, whose layout changes between versions. Those that are not named here are 0.
#define GET(field, name) found->field = values[cudaDevAttr##name]
#define GET2(field, name, x, y) GET(field[0], name##x), GET(field[1], name##y)
#define GET3(field, name, x, y, z) GET2(field, name, x, y), GET(field[2], name##z)

extern "C" cudaError_t cudaGetDeviceProperties(cudaDeviceProp* found, int device) {
    int values[cudaDevAttrMax];
    size_t memory;
    if (cudaError_t error = call("cudaGetDeviceProperties", found, device, values, cudaDevAttrMax, &memory)) return error;
    *found = {};
    strcpy(found->name, "CPU (cudabench)");
    found->totalGlobalMem = memory;
    GET(major, ComputeCapabilityMajor);
    GET(minor, ComputeCapabilityMinor);
    GET(warpSize, WarpSize);
    GET(maxThreadsPerBlock, MaxThreadsPerBlock);
    GET(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
    GET(multiProcessorCount, MultiProcessorCount);
    GET(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor);
    GET(sharedMemPerBlock, MaxSharedMemoryPerBlock);
    GET(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin);
    GET(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor);
    GET(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock);
    GET(totalConstMem, TotalConstantMemory);
    GET(regsPerBlock, MaxRegistersPerBlock);
    GET(regsPerMultiprocessor, MaxRegistersPerMultiprocessor);
    GET(memPitch, MaxPitch);
    GET(memoryBusWidth, GlobalMemoryBusWidth);
    GET(l2CacheSize, L2CacheSize);
    GET(persistingL2CacheMaxSize, MaxPersistingL2CacheSize);
    GET(accessPolicyMaxWindowSize, MaxAccessPolicyWindowSize);
    GET(asyncEngineCount, AsyncEngineCount);
    GET(ECCEnabled, EccEnabled);
    GET(managedMemory, ManagedMemory);
    GET(unifiedAddressing, UnifiedAddressing);
    GET(concurrentManagedAccess, ConcurrentManagedAccess);
    GET(canMapHostMemory, CanMapHostMemory);
    GET(cooperativeLaunch, CooperativeLaunch);
    GET(clusterLaunch, ClusterLaunch);
    GET(concurrentKernels, ConcurrentKernels);
    GET(streamPrioritiesSupported, StreamPrioritiesSupported);
    GET(globalL1CacheSupported, GlobalL1CacheSupported);
    GET(localL1CacheSupported, LocalL1CacheSupported);
    GET(computePreemptionSupported, ComputePreemptionSupported);
    GET(hostRegisterSupported, HostRegisterSupported);
    GET(hostRegisterReadOnlySupported, HostRegisterReadOnlySupported);
    GET(canUseHostPointerForRegisteredMem, CanUseHostPointerForRegisteredMem);
    GET(memoryPoolsSupported, MemoryPoolsSupported);
    GET(memoryPoolSupportedHandleTypes, MemoryPoolSupportedHandleTypes);
    GET(sparseCudaArraySupported, SparseCudaArraySupported);
    GET(deferredMappingCudaArraySupported, DeferredMappingCudaArraySupported);
    GET(timelineSemaphoreInteropSupported, TimelineSemaphoreInteropSupported);
    GET(ipcEventSupported, IpcEventSupport);
    GET(gpuDirectRDMASupported, GPUDirectRDMASupported);
    GET(gpuDirectRDMAFlushWritesOptions, GPUDirectRDMAFlushWritesOptions);
    GET(gpuDirectRDMAWritesOrdering, GPUDirectRDMAWritesOrdering);
    GET(textureAlignment, TextureAlignment);
    GET(texturePitchAlignment, TexturePitchAlignment);
    GET(surfaceAlignment, SurfaceAlignment);
    GET(maxTexture1D, MaxTexture1DWidth);
    GET(maxTexture1DMipmap, MaxTexture1DMipmappedWidth);
    GET(maxTextureCubemap, MaxTextureCubemapWidth);
    GET(maxSurface1D, MaxSurface1DWidth);
    GET(maxSurfaceCubemap, MaxSurfaceCubemapWidth);
    GET3(maxThreadsDim, MaxBlockDim, X, Y, Z);
    GET3(maxGridSize, MaxGridDim, X, Y, Z);
    GET2(maxTexture2D, MaxTexture2D, Width, Height);
    GET2(maxTexture2DMipmap, MaxTexture2DMipmapped, Width, Height);
    GET3(maxTexture2DLinear, MaxTexture2DLinear, Width, Height, Pitch);
    GET2(maxTexture2DGather, MaxTexture2DGather, Width, Height);
    GET3(maxTexture3D, MaxTexture3D, Width, Height, Depth);
    GET3(maxTexture3DAlt, MaxTexture3D, WidthAlt, HeightAlt, DepthAlt);
    GET2(maxTexture1DLayered, MaxTexture1DLayered, Width, Layers);
    GET3(maxTexture2DLayered, MaxTexture2DLayered, Width, Height, Layers);
    GET2(maxTextureCubemapLayered, MaxTextureCubemapLayered, Width, Layers);
    GET2(maxSurface2D, MaxSurface2D, Width, Height);
    GET3(maxSurface3D, MaxSurface3D, Width, Height, Depth);
    GET2(maxSurface1DLayered, MaxSurface1DLayered, Width, Layers);
    GET3(maxSurface2DLayered, MaxSurface2DLayered, Width, Height, Layers);
    GET2(maxSurfaceCubemapLayered, MaxSurfaceCubemapLayered, Width, Layers);
    found->unifiedFunctionPointers = found->major >= 9;  // the runtime has no name for its attribute
#if CUDART_VERSION >= 13000
    GET(deviceNumaId, NumaId);
#else
    GET(clockRate, ClockRate);
    GET(memoryClockRate, MemoryClockRate);
    GET(deviceOverlap, GpuOverlap);
    GET(maxTexture1DLinear, MaxTexture1DLinearWidth);
    GET(singleToDoublePrecisionPerfRatio, SingleToDoublePrecisionPerfRatio);
#endif
    return cudaSuccess;
}

#undef GET
#undef GET2
#undef GET3
