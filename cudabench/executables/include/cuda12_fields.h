// While this macro is defined, cudaDeviceProp gets its removed fields back, after one that CUDA 13 added.
#define hostNumaMultinodeIpcSupported                                                                   \
    hostNumaMultinodeIpcSupported, clockRate, memoryClockRate, deviceOverlap, kernelExecTimeoutEnabled, \
        computeMode, maxTexture1DLinear, singleToDoublePrecisionPerfRatio, cooperativeMultiDeviceLaunch
