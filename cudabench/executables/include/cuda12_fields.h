// While this macro is defined, cudaDeviceProp gets its removed fields back, after one that CUDA 13 added.
// That is too late where another header has already declared the struct.
#ifndef __DRIVER_TYPES_H__
#define CUDABENCH_HAS_CUDA12_FIELDS
#define hostNumaMultinodeIpcSupported                                                                   \
    hostNumaMultinodeIpcSupported, clockRate, memoryClockRate, deviceOverlap, kernelExecTimeoutEnabled, \
        computeMode, maxTexture1DLinear, singleToDoublePrecisionPerfRatio, cooperativeMultiDeviceLaunch
#endif
