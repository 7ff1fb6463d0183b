// Adds back the calls that CUDA 13 removed or changed, so that programs written for CUDA 12 compile.
// Each of them calls CUDA 13's own function.
#pragma once
#pragma GCC system_header

#undef hostNumaMultinodeIpcSupported  // see cuda12_fields.h

#if CUDART_VERSION >= 13000
#ifdef CUDABENCH_HAS_CUDA12_FIELDS
static __inline__ __host__ cudaError_t cudabenchGetDeviceProperties(struct cudaDeviceProp* found, int device) {
    cudaError_t error = cudaGetDeviceProperties(found, device);
    if (error) return error;
    // The library knows nothing of the added fields, so any that a later release puts after them must move.
    char* later = (char*)&found->cooperativeMultiDeviceLaunch + sizeof(int);
    __builtin_memmove(later, &found->clockRate, (char*)found->reserved - later);
    cudaDeviceGetAttribute(&found->clockRate, cudaDevAttrClockRate, device);
    cudaDeviceGetAttribute(&found->memoryClockRate, cudaDevAttrMemoryClockRate, device);
    cudaDeviceGetAttribute(&found->deviceOverlap, cudaDevAttrGpuOverlap, device);
    cudaDeviceGetAttribute(&found->kernelExecTimeoutEnabled, cudaDevAttrKernelExecTimeout, device);
    cudaDeviceGetAttribute(&found->computeMode, cudaDevAttrComputeMode, device);
    cudaDeviceGetAttribute(&found->maxTexture1DLinear, cudaDevAttrMaxTexture1DLinearWidth, device);
    cudaDeviceGetAttribute(
        &found->singleToDoublePrecisionPerfRatio, cudaDevAttrSingleToDoublePrecisionPerfRatio, device);
    found->cooperativeMultiDeviceLaunch = 0;  // CUDA 13 has no such launch
    return cudaSuccess;
}
#ifndef __CUDA_ARCH__  // device code has a function of this name too
#define cudaGetDeviceProperties(...) cudabenchGetDeviceProperties(__VA_ARGS__)
#endif
#endif

#define cudaThreadSynchronize cudaDeviceSynchronize
#define cudaThreadExit cudaDeviceReset
#define cudaThreadSetLimit cudaDeviceSetLimit
#define cudaThreadGetLimit cudaDeviceGetLimit
#define cudaThreadSetCacheConfig cudaDeviceSetCacheConfig
#define cudaThreadGetCacheConfig cudaDeviceGetCacheConfig
#define cudaMemPrefetchAsync_v2 cudaMemPrefetchAsync
#define cudaMemAdvise_v2 cudaMemAdvise

#ifdef __cplusplus
extern "C++" {  // the includer may be inside extern "C"

static inline cudaMemLocation cudabenchLocation(int device) {
    cudaMemLocation location = {};
    location.type = device == cudaCpuDeviceId ? cudaMemLocationTypeHost : cudaMemLocationTypeDevice;
    location.id = device == cudaCpuDeviceId ? 0 : device;
    return location;
}

static inline cudaError_t cudaMemPrefetchAsync(const void* data, size_t size, int device, cudaStream_t stream = 0) {
    return cudaMemPrefetchAsync(data, size, cudabenchLocation(device), 0, stream);
}

static inline cudaError_t cudaMemAdvise(const void* data, size_t size, cudaMemoryAdvise advice, int device) {
    return cudaMemAdvise(data, size, advice, cudabenchLocation(device));
}

// CUDA 13 gave each of the rest a parameter for the data of a graph's edges.
static inline cudaError_t cudaGraphAddDependencies(
    cudaGraph_t graph, const cudaGraphNode_t* from, const cudaGraphNode_t* to, size_t count) {
    return cudaGraphAddDependencies(graph, from, to, 0, count);
}

static inline cudaError_t cudaGraphRemoveDependencies(
    cudaGraph_t graph, const cudaGraphNode_t* from, const cudaGraphNode_t* to, size_t count) {
    return cudaGraphRemoveDependencies(graph, from, to, 0, count);
}

static inline cudaError_t cudaGraphGetEdges(
    cudaGraph_t graph, cudaGraphNode_t* from, cudaGraphNode_t* to, size_t* count) {
    return cudaGraphGetEdges(graph, from, to, 0, count);
}

static inline cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t* found, size_t* count) {
    return cudaGraphNodeGetDependencies(node, found, 0, count);
}

static inline cudaError_t cudaGraphNodeGetDependentNodes(cudaGraphNode_t node, cudaGraphNode_t* found, size_t* count) {
    return cudaGraphNodeGetDependentNodes(node, found, 0, count);
}

static inline cudaError_t cudaGraphAddNode(
    cudaGraphNode_t* made, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count, cudaGraphNodeParams* node) {
    return cudaGraphAddNode(made, graph, after, 0, count, node);
}

// As a template, this leaves to CUDA 13's function a call that fits both because it ends in NULL.
template <class Count>
static inline cudaError_t cudaStreamGetCaptureInfo(
    cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id, cudaGraph_t* graph,
    const cudaGraphNode_t** last, Count* count) {
    return cudaStreamGetCaptureInfo(stream, status, id, graph, last, 0, count);
}
#define cudaStreamGetCaptureInfo_v2 cudaStreamGetCaptureInfo

static inline cudaError_t cudaStreamUpdateCaptureDependencies(
    cudaStream_t stream, cudaGraphNode_t* last, size_t count, unsigned flags = 0) {
    return cudaStreamUpdateCaptureDependencies(stream, last, (const cudaGraphEdgeData*)0, count, flags);
}
}
#endif
#endif
