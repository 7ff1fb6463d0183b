// The types and calls of cuBLAS, for a machine without NVIDIA's own header. The symbols and values are the
// real library's, so an object file that was compiled with this can be linked to either.
#pragma once
#pragma GCC system_header

#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>
#include <library_types.h>
#include <stdint.h>

#define CUBLAS_VER_MAJOR (CUDART_VERSION / 1000)
#define CUBLAS_VER_MINOR 0
#define CUBLAS_VER_PATCH 0
#define CUBLAS_VERSION (CUBLAS_VER_MAJOR * 10000)

typedef struct cublasContext* cublasHandle_t;
typedef cudaDataType cublasDataType_t;

typedef enum {
    CUBLAS_STATUS_SUCCESS = 0,
    CUBLAS_STATUS_NOT_INITIALIZED = 1,
    CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_INVALID_VALUE = 7,
    CUBLAS_STATUS_ARCH_MISMATCH = 8,
    CUBLAS_STATUS_MAPPING_ERROR = 11,
    CUBLAS_STATUS_EXECUTION_FAILED = 13,
    CUBLAS_STATUS_INTERNAL_ERROR = 14,
    CUBLAS_STATUS_NOT_SUPPORTED = 15,
    CUBLAS_STATUS_LICENSE_ERROR = 16
} cublasStatus_t;

typedef enum { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C, CUBLAS_OP_CONJG, CUBLAS_OP_HERMITAN = CUBLAS_OP_C } cublasOperation_t;
typedef enum { CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER, CUBLAS_FILL_MODE_FULL } cublasFillMode_t;
typedef enum { CUBLAS_DIAG_NON_UNIT, CUBLAS_DIAG_UNIT } cublasDiagType_t;
typedef enum { CUBLAS_SIDE_LEFT, CUBLAS_SIDE_RIGHT } cublasSideMode_t;
typedef enum { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE } cublasPointerMode_t;
typedef enum { CUBLAS_ATOMICS_NOT_ALLOWED, CUBLAS_ATOMICS_ALLOWED } cublasAtomicsMode_t;

typedef enum {
    CUBLAS_DEFAULT_MATH,
    CUBLAS_TENSOR_OP_MATH,
    CUBLAS_PEDANTIC_MATH,
    CUBLAS_TF32_TENSOR_OP_MATH,
    CUBLAS_FP32_EMULATED_BF16X9_MATH,
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
} cublasMath_t;

typedef enum {
    CUBLAS_COMPUTE_16F = 64,
    CUBLAS_COMPUTE_16F_PEDANTIC,
    CUBLAS_COMPUTE_32F = 68,
    CUBLAS_COMPUTE_32F_PEDANTIC,
    CUBLAS_COMPUTE_64F,
    CUBLAS_COMPUTE_64F_PEDANTIC,
    CUBLAS_COMPUTE_32I,
    CUBLAS_COMPUTE_32I_PEDANTIC,
    CUBLAS_COMPUTE_32F_FAST_16F,
    CUBLAS_COMPUTE_32F_FAST_16BF,
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
    CUBLAS_COMPUTE_32F_EMULATED_16BFX9
} cublasComputeType_t;

#define CUDABENCH_ALGORITHMS(end)                                                                       \
    CUBLAS_GEMM_ALGO0##end, CUBLAS_GEMM_ALGO1##end, CUBLAS_GEMM_ALGO2##end, CUBLAS_GEMM_ALGO3##end,     \
    CUBLAS_GEMM_ALGO4##end, CUBLAS_GEMM_ALGO5##end, CUBLAS_GEMM_ALGO6##end, CUBLAS_GEMM_ALGO7##end,     \
    CUBLAS_GEMM_ALGO8##end, CUBLAS_GEMM_ALGO9##end, CUBLAS_GEMM_ALGO10##end, CUBLAS_GEMM_ALGO11##end,   \
    CUBLAS_GEMM_ALGO12##end, CUBLAS_GEMM_ALGO13##end, CUBLAS_GEMM_ALGO14##end, CUBLAS_GEMM_ALGO15##end
typedef enum {
    CUBLAS_GEMM_DFALT = -1,
    CUBLAS_GEMM_DEFAULT = -1,
    CUDABENCH_ALGORITHMS(),
    CUBLAS_GEMM_ALGO16, CUBLAS_GEMM_ALGO17, CUBLAS_GEMM_ALGO18, CUBLAS_GEMM_ALGO19,
    CUBLAS_GEMM_ALGO20, CUBLAS_GEMM_ALGO21, CUBLAS_GEMM_ALGO22, CUBLAS_GEMM_ALGO23,
    CUBLAS_GEMM_DFALT_TENSOR_OP = 99,
    CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99,
    CUDABENCH_ALGORITHMS(_TENSOR_OP)
} cublasGemmAlgo_t;

#ifdef __cplusplus
extern "C" {
#endif

const char* cublasGetStatusName(cublasStatus_t status);
const char* cublasGetStatusString(cublasStatus_t status);
cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value);
cublasStatus_t cublasCreate_v2(cublasHandle_t* handle);
cublasStatus_t cublasDestroy_v2(cublasHandle_t handle);
cublasStatus_t cublasGetVersion_v2(cublasHandle_t handle, int* version);
cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t bytes);
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream);
cublasStatus_t cublasGetStream_v2(cublasHandle_t handle, cudaStream_t* stream);
cublasStatus_t cublasSetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t mode);
cublasStatus_t cublasGetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t* mode);
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode);
cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* mode);
cublasStatus_t cublasSetAtomicsMode(cublasHandle_t handle, cublasAtomicsMode_t mode);
cublasStatus_t cublasGetAtomicsMode(cublasHandle_t handle, cublasAtomicsMode_t* mode);

// Each call below comes with int sizes, and once more with _64 after its name and int64_t sizes.
#define CUDABENCH_COPIES(way, end, I)                                                                         \
    cublasStatus_t cublas##way##Vector##end(I n, I size, const void* x, I incx, void* y, I incy);             \
    cublasStatus_t cublas##way##VectorAsync##end(I n, I size, const void* x, I incx, void* y, I incy,         \
                                                 cudaStream_t stream);                                        \
    cublasStatus_t cublas##way##Matrix##end(I rows, I columns, I size, const void* A, I lda, void* B, I ldb); \
    cublasStatus_t cublas##way##MatrixAsync##end(I rows, I columns, I size, const void* A, I lda, void* B,    \
                                                 I ldb, cudaStream_t stream);
#define CUDABENCH_SHAPE(I) cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, I m, I n, I k
#define CUDABENCH_GEMM(name, T, I)                                                                            \
    cublasStatus_t name(CUDABENCH_SHAPE(I), const T* alpha, const T* A, I lda, const T* B, I ldb,             \
                        const T* beta, T* C, I ldc);
#define CUDABENCH_BATCHES(name, end, T, I)                                                                    \
    cublasStatus_t name##Batched##end(CUDABENCH_SHAPE(I), const T* alpha, const T* const A[], I lda,          \
                                      const T* const B[], I ldb, const T* beta, T* const C[], I ldc, I count); \
    cublasStatus_t name##StridedBatched##end(CUDABENCH_SHAPE(I), const T* alpha, const T* A, I lda,           \
                                             long long strideA, const T* B, I ldb, long long strideB,         \
                                             const T* beta, T* C, I ldc, long long strideC, I count);
#define CUDABENCH_MIXED(T, I)                                                                                 \
    CUDABENCH_SHAPE(I), const T* alpha, const void* A, cudaDataType Atype, I lda, const void* B,              \
    cudaDataType Btype, I ldb, const T* beta, void* C, cudaDataType Ctype, I ldc
#define CUDABENCH_MIXED_BATCH(I)                                                                              \
    CUDABENCH_SHAPE(I), const void* alpha, const void* const A[], cudaDataType Atype, I lda,                  \
    const void* const B[], cudaDataType Btype, I ldb, const void* beta, void* const C[], cudaDataType Ctype,  \
    I ldc, I count
#define CUDABENCH_MIXED_STRIDES(I)                                                                            \
    CUDABENCH_SHAPE(I), const void* alpha, const void* A, cudaDataType Atype, I lda, long long strideA,       \
    const void* B, cudaDataType Btype, I ldb, long long strideB, const void* beta, void* C,                   \
    cudaDataType Ctype, I ldc, long long strideC, I count
#define CUDABENCH_CALLS(end, I)                                                                               \
    CUDABENCH_COPIES(Set, end, I)                                                                             \
    CUDABENCH_COPIES(Get, end, I)                                                                             \
    CUDABENCH_GEMM(cublasSgemm_v2##end, float, I)                                                             \
    CUDABENCH_GEMM(cublasDgemm_v2##end, double, I)                                                            \
    CUDABENCH_GEMM(cublasCgemm_v2##end, cuComplex, I)                                                         \
    CUDABENCH_GEMM(cublasZgemm_v2##end, cuDoubleComplex, I)                                                   \
    CUDABENCH_GEMM(cublasCgemm3m##end, cuComplex, I)                                                          \
    CUDABENCH_GEMM(cublasZgemm3m##end, cuDoubleComplex, I)                                                    \
    CUDABENCH_BATCHES(cublasSgemm, end, float, I)                                                             \
    CUDABENCH_BATCHES(cublasDgemm, end, double, I)                                                            \
    CUDABENCH_BATCHES(cublasCgemm, end, cuComplex, I)                                                         \
    CUDABENCH_BATCHES(cublasZgemm, end, cuDoubleComplex, I)                                                   \
    cublasStatus_t cublasSgemmEx##end(CUDABENCH_MIXED(float, I));                                             \
    cublasStatus_t cublasCgemmEx##end(CUDABENCH_MIXED(cuComplex, I));                                         \
    cublasStatus_t cublasGemmEx##end(CUDABENCH_MIXED(void, I), cublasComputeType_t, cublasGemmAlgo_t);        \
    cublasStatus_t cublasGemmBatchedEx##end(CUDABENCH_MIXED_BATCH(I), cublasComputeType_t, cublasGemmAlgo_t); \
    cublasStatus_t cublasGemmStridedBatchedEx##end(CUDABENCH_MIXED_STRIDES(I), cublasComputeType_t, cublasGemmAlgo_t);
CUDABENCH_CALLS(, int)
CUDABENCH_CALLS(_64, int64_t)

#ifdef __cplusplus
CUDABENCH_GEMM(cublasHgemm, __half, int)
CUDABENCH_GEMM(cublasHgemm_64, __half, int64_t)
CUDABENCH_BATCHES(cublasHgemm, , __half, int)
CUDABENCH_BATCHES(cublasHgemm, _64, __half, int64_t)
}

// Before CUDA 11, the type of the sums was a cudaDataType.
static inline cublasComputeType_t cudabenchComputeType(cudaDataType type) {
    if (type == CUDA_R_16F) return CUBLAS_COMPUTE_16F;
    if (type == CUDA_R_32F || type == CUDA_C_32F) return CUBLAS_COMPUTE_32F;
    if (type == CUDA_R_64F || type == CUDA_C_64F) return CUBLAS_COMPUTE_64F;
    return type == CUDA_R_32I ? CUBLAS_COMPUTE_32I : cublasComputeType_t();
}

static inline cublasStatus_t cublasGemmEx(CUDABENCH_MIXED(void, int), cudaDataType sums, cublasGemmAlgo_t algo) {
    return cublasGemmEx(handle, transa, transb, m, n, k, alpha, A, Atype, lda, B, Btype, ldb, beta, C, Ctype, ldc,
                        cudabenchComputeType(sums), algo);
}

static inline cublasStatus_t cublasGemmBatchedEx(CUDABENCH_MIXED_BATCH(int), cudaDataType sums, cublasGemmAlgo_t algo) {
    return cublasGemmBatchedEx(handle, transa, transb, m, n, k, alpha, A, Atype, lda, B, Btype, ldb, beta, C, Ctype,
                               ldc, count, cudabenchComputeType(sums), algo);
}

static inline cublasStatus_t cublasGemmStridedBatchedEx(CUDABENCH_MIXED_STRIDES(int), cudaDataType sums,
                                                        cublasGemmAlgo_t algo) {
    return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb,
                                      strideB, beta, C, Ctype, ldc, strideC, count, cudabenchComputeType(sums), algo);
}
#endif
