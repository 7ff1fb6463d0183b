// The GEMM calls of cuBLAS's first interface, which has no handles, for a machine without NVIDIA's own header.
#pragma once
#pragma GCC system_header

#include <cuda_runtime.h>

#include "cublas_api.h"

#define cublasStatus cublasStatus_t
#define CUDABENCH_LEGACY_GEMM(name, T)                                                                        \
    void name(char transa, char transb, int m, int n, int k, T alpha, const T* A, int lda, const T* B, int ldb, \
              T beta, T* C, int ldc);

#ifdef __cplusplus
extern "C" {
#endif
cublasStatus_t cublasInit(void);
cublasStatus_t cublasShutdown(void);
cublasStatus_t cublasGetError(void);
cublasStatus_t cublasAlloc(int n, int size, void** data);
cublasStatus_t cublasFree(void* data);
cublasStatus_t cublasSetKernelStream(cudaStream_t stream);
#ifndef CUBLAS_V2_H_
CUDABENCH_LEGACY_GEMM(cublasSgemm, float)
CUDABENCH_LEGACY_GEMM(cublasDgemm, double)
CUDABENCH_LEGACY_GEMM(cublasCgemm, cuComplex)
CUDABENCH_LEGACY_GEMM(cublasZgemm, cuDoubleComplex)
#endif
#ifdef __cplusplus
}
#endif
