// What nvcc's cuda_runtime.h adds to the device runtime: typed pointers, and arguments that may be left out.
#pragma once
#define __CB_CALL static __inline__ __device__ cudaError_t

template <class _Tp> __CB_CALL cudaMalloc(_Tp** __pointer, size_t __bytes) {
    return cudaMalloc((void**)__pointer, __bytes);
}
template <class _Tp> __CB_CALL cudaFuncGetAttributes(cudaFuncAttributes* __found, _Tp* __kernel) {
    return cudaFuncGetAttributes(__found, (const void*)__kernel);
}
template <class _Tp>
__CB_CALL cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* __blocks, _Tp __kernel, int __threads, size_t __shared) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(__blocks, (const void*)__kernel, __threads, __shared);
}
template <class _Tp>
__CB_CALL cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* __blocks, _Tp __kernel, int __threads, size_t __shared, unsigned __flags) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        __blocks, (const void*)__kernel, __threads, __shared, __flags);
}

__CB_CALL cudaEventRecord(cudaEvent_t, cudaStream_t = 0);
__CB_CALL cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned = 0);
__CB_CALL cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t = 0);
__CB_CALL cudaMemcpy2DAsync(void*, size_t, const void*, size_t, size_t, size_t, cudaMemcpyKind, cudaStream_t = 0);
__CB_CALL cudaMemcpy3DAsync(const cudaMemcpy3DParms*, cudaStream_t = 0);
__CB_CALL cudaMemsetAsync(void*, int, size_t, cudaStream_t = 0);
__CB_CALL cudaMemset2DAsync(void*, size_t, int, size_t, size_t, cudaStream_t = 0);
__CB_CALL cudaMemset3DAsync(cudaPitchedPtr, int, cudaExtent, cudaStream_t = 0);

#undef __CB_CALL
