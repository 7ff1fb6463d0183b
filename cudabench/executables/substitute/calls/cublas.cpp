// cuBLAS's handles, and its copies and GEMM calls, each brought to the one form that cublas.py answers.
// No header of cuBLAS is needed: its enums are ints, and its data is only passed on.
#include <library_types.h>

#include <cctype>

namespace cublas {
enum Status { SUCCESS = 0, NOT_INITIALIZED = 1, ALLOC_FAILED = 3, INVALID_VALUE = 7, INTERNAL_ERROR = 14 };
enum Batch { SINGLE, POINTERS, STRIDED };  // as in gemm.py
enum Compute { F16 = 64, F32 = 68, F64 = 70 };
using Data = const void*;

// A destroyed handle is kept, so that its use is refused.
struct Handle {
    bool alive = true;
    cudaStream_t stream = nullptr;
    int pointer_mode = 0, math_mode = 0, atomics_mode = 0;
};

struct Matrix { Data data; int64_t type, leading, stride; };
struct Gemm {  // as in cublas.py
    int64_t transa, transb, m, n, k;
    Data alpha, beta;
    Matrix a, b, c;
    int64_t compute, batch, count;
};

static bool usable(const Handle* handle) { return handle && handle->alive; }

static int gemm(const char* name, Handle* handle, Gemm product) {
    if (!usable(handle)) return NOT_INITIALIZED;
    return call("cublas_gemm", name, &product, handle->stream, handle->pointer_mode);
}

template <class T> static int set_mode(Handle* handle, T Handle::*field, T value, bool is_valid = true) {
    if (!usable(handle)) return NOT_INITIALIZED;
    if (!is_valid) return INVALID_VALUE;
    handle->*field = value;
    return SUCCESS;
}

template <class T> static int get_mode(Handle* handle, T Handle::*field, T* value) {
    if (!usable(handle)) return NOT_INITIALIZED;
    if (!value) return INVALID_VALUE;
    *value = handle->*field;
    return SUCCESS;
}

struct Copy { int64_t rows, columns, size; Data from; int64_t from_leading; Data to; int64_t to_leading; };

static int copy(const char* name, Copy what, cudaMemcpyKind direction, bool is_async, cudaStream_t stream) {
    return call("cublas_copy", name, &what, direction, is_async, stream);
}

struct Meaning { int status; const char *name, *text; };

static Meaning meaning(int status) {
    static const Meaning all[] = {
        {0, "CUBLAS_STATUS_SUCCESS", "success"},
        {1, "CUBLAS_STATUS_NOT_INITIALIZED", "the library was not initialized"},
        {3, "CUBLAS_STATUS_ALLOC_FAILED", "the resource allocation failed"},
        {7, "CUBLAS_STATUS_INVALID_VALUE", "an unsupported value or parameter was passed to the function"},
        {8, "CUBLAS_STATUS_ARCH_MISMATCH", "the function requires an architectural feature absent from the device"},
        {11, "CUBLAS_STATUS_MAPPING_ERROR", "an access to GPU memory space failed"},
        {13, "CUBLAS_STATUS_EXECUTION_FAILED", "the function failed to launch on the GPU"},
        {14, "CUBLAS_STATUS_INTERNAL_ERROR", "an internal operation failed"},
        {15, "CUBLAS_STATUS_NOT_SUPPORTED", "the requested functionality is not supported"},
        {16, "CUBLAS_STATUS_LICENSE_ERROR", "the license check failed"},
    };
    for (const Meaning& each : all)
        if (each.status == status) return each;
    return {status, "unrecognized status", "unrecognized status"};
}

// They are weak, since a program may have functions of its own with these names.
#define CUBLAS extern "C" __attribute__((weak))

CUBLAS const char* cublasGetStatusName(int status) { return meaning(status).name; }
CUBLAS const char* cublasGetStatusString(int status) { return meaning(status).text; }

CUBLAS int cublasCreate_v2(Handle** made) {
    if (!made) return INVALID_VALUE;
    *made = new Handle;
    return SUCCESS;
}

CUBLAS int cublasGetProperty(int type, int* value) {
    if (!value || type < MAJOR_VERSION || type > PATCH_LEVEL) return INVALID_VALUE;
    *value = type == MAJOR_VERSION ? CUDART_VERSION / 1000 : 0;
    return SUCCESS;
}

CUBLAS int cublasGetVersion_v2(Handle*, int* version) {
    if (!version) return INVALID_VALUE;
    *version = CUDART_VERSION / 1000 * 10000;
    return SUCCESS;
}

CUBLAS int cublasDestroy_v2(Handle* handle) { return set_mode(handle, &Handle::alive, false); }
CUBLAS int cublasSetWorkspace_v2(Handle* handle) { return usable(handle) ? SUCCESS : NOT_INITIALIZED; }
CUBLAS int cublasSetStream_v2(Handle* handle, cudaStream_t stream) { return set_mode(handle, &Handle::stream, stream); }
CUBLAS int cublasGetStream_v2(Handle* handle, cudaStream_t* stream) { return get_mode(handle, &Handle::stream, stream); }
CUBLAS int cublasSetMathMode(Handle* handle, int mode) { return set_mode(handle, &Handle::math_mode, mode); }
CUBLAS int cublasGetMathMode(Handle* handle, int* mode) { return get_mode(handle, &Handle::math_mode, mode); }
CUBLAS int cublasGetPointerMode_v2(Handle* handle, int* mode) { return get_mode(handle, &Handle::pointer_mode, mode); }
CUBLAS int cublasGetAtomicsMode(Handle* handle, int* mode) { return get_mode(handle, &Handle::atomics_mode, mode); }

CUBLAS int cublasSetPointerMode_v2(Handle* handle, int mode) {
    return set_mode(handle, &Handle::pointer_mode, mode, mode == 0 || mode == 1);
}

CUBLAS int cublasSetAtomicsMode(Handle* handle, int mode) {
    return set_mode(handle, &Handle::atomics_mode, mode, mode == 0 || mode == 1);
}

// A vector is a matrix of one row. `I` is int, or int64_t for the names that `end` in _64.
#define CUBLAS_COPIES(way, direction, end, I)                                                                   \
    CUBLAS int cublas##way##Vector##end(I n, I size, Data x, I incx, Data y, I incy) {                          \
        return copy(__func__, {1, n, size, x, incx, y, incy}, direction, false, nullptr);                       \
    }                                                                                                           \
    CUBLAS int cublas##way##VectorAsync##end(I n, I size, Data x, I incx, Data y, I incy, cudaStream_t stream) { \
        return copy(__func__, {1, n, size, x, incx, y, incy}, direction, true, stream);                         \
    }                                                                                                           \
    CUBLAS int cublas##way##Matrix##end(I rows, I columns, I size, Data a, I lda, Data b, I ldb) {              \
        return copy(__func__, {rows, columns, size, a, lda, b, ldb}, direction, false, nullptr);                \
    }                                                                                                           \
    CUBLAS int cublas##way##MatrixAsync##end(I rows, I columns, I size, Data a, I lda, Data b, I ldb,           \
                                             cudaStream_t stream) {                                             \
        return copy(__func__, {rows, columns, size, a, lda, b, ldb}, direction, true, stream);                  \
    }

#define CUBLAS_SHAPE(I) Handle* handle, int transa, int transb, I m, I n, I k, Data alpha
#define CUBLAS_RUN(...) return gemm(__func__, handle, {transa, transb, m, n, k, alpha, beta, __VA_ARGS__})
#define CUBLAS_GEMM(name, type, compute, I)                                                                     \
    CUBLAS int name(CUBLAS_SHAPE(I), Data a, I lda, Data b, I ldb, Data beta, Data c, I ldc) {                  \
        CUBLAS_RUN({a, type, lda}, {b, type, ldb}, {c, type, ldc}, compute, SINGLE, 1);                         \
    }
#define CUBLAS_FAMILY(name, version, end, type, compute, I)                                                     \
    CUBLAS_GEMM(name##version##end, type, compute, I)                                                           \
    CUBLAS int name##Batched##end(CUBLAS_SHAPE(I), Data a, I lda, Data b, I ldb, Data beta, Data c, I ldc,      \
                                  I count) {                                                                    \
        CUBLAS_RUN({a, type, lda}, {b, type, ldb}, {c, type, ldc}, compute, POINTERS, count);                   \
    }                                                                                                           \
    CUBLAS int name##StridedBatched##end(CUBLAS_SHAPE(I), Data a, I lda, int64_t a_step, Data b, I ldb,         \
                                         int64_t b_step, Data beta, Data c, I ldc, int64_t c_step, I count) {   \
        CUBLAS_RUN({a, type, lda, a_step}, {b, type, ldb, b_step}, {c, type, ldc, c_step}, compute, STRIDED, count); \
    }
#define CUBLAS_MIXED(I) \
    CUBLAS_SHAPE(I), Data a, int a_type, I lda, Data b, int b_type, I ldb, Data beta, Data c, int c_type, I ldc
#define CUBLAS_RUN_MIXED(...) CUBLAS_RUN({a, a_type, lda}, {b, b_type, ldb}, {c, c_type, ldc}, __VA_ARGS__)
#define CUBLAS_CALLS(end, I)                                                                                    \
    CUBLAS_COPIES(Set, cudaMemcpyHostToDevice, end, I)                                                          \
    CUBLAS_COPIES(Get, cudaMemcpyDeviceToHost, end, I)                                                          \
    CUBLAS_FAMILY(cublasHgemm, , end, CUDA_R_16F, F16, I)                                                       \
    CUBLAS_FAMILY(cublasSgemm, _v2, end, CUDA_R_32F, F32, I)                                                    \
    CUBLAS_FAMILY(cublasDgemm, _v2, end, CUDA_R_64F, F64, I)                                                    \
    CUBLAS_FAMILY(cublasCgemm, _v2, end, CUDA_C_32F, F32, I)                                                    \
    CUBLAS_FAMILY(cublasZgemm, _v2, end, CUDA_C_64F, F64, I)                                                    \
    CUBLAS_GEMM(cublasCgemm3m##end, CUDA_C_32F, F32, I)                                                         \
    CUBLAS_GEMM(cublasZgemm3m##end, CUDA_C_64F, F64, I)                                                         \
    CUBLAS int cublasSgemmEx##end(CUBLAS_MIXED(I)) { CUBLAS_RUN_MIXED(F32, SINGLE, 1); }                        \
    CUBLAS int cublasCgemmEx##end(CUBLAS_MIXED(I)) { CUBLAS_RUN_MIXED(F32, SINGLE, 1); }                        \
    CUBLAS int cublasGemmEx##end(CUBLAS_MIXED(I), int compute) { CUBLAS_RUN_MIXED(compute, SINGLE, 1); }        \
    CUBLAS int cublasGemmBatchedEx##end(CUBLAS_MIXED(I), I count, int compute) {                                \
        CUBLAS_RUN_MIXED(compute, POINTERS, count);                                                             \
    }                                                                                                           \
    CUBLAS int cublasGemmStridedBatchedEx##end(CUBLAS_SHAPE(I), Data a, int a_type, I lda, int64_t a_step,      \
                                               Data b, int b_type, I ldb, int64_t b_step, Data beta, Data c,    \
                                               int c_type, I ldc, int64_t c_step, I count, int compute) {       \
        CUBLAS_RUN({a, a_type, lda, a_step}, {b, b_type, ldb, b_step}, {c, c_type, ldc, c_step}, compute,       \
                   STRIDED, count);                                                                             \
    }
CUBLAS_CALLS(, int)
CUBLAS_CALLS(_64, int64_t)

// The first interface has one handle, and keeps its last error.
static Handle only_handle;
static int last_status;

static int operation(char letter) {
    letter = toupper(letter);
    return letter == 'N' ? 0 : letter == 'T' ? 1 : letter == 'C' ? 2 : -1;
}

CUBLAS int cublasInit() { return SUCCESS; }
CUBLAS int cublasShutdown() { return SUCCESS; }
CUBLAS int cublasSetKernelStream(cudaStream_t stream) { return cublasSetStream_v2(&only_handle, stream); }
CUBLAS int cublasFree(void* data) { return cudaFree(data) ? INTERNAL_ERROR : SUCCESS; }

CUBLAS int cublasAlloc(int n, int size, void** data) {
    if (n <= 0 || size <= 0) return INVALID_VALUE;
    return cudaMalloc(data, (size_t)n * size) ? ALLOC_FAILED : SUCCESS;
}

CUBLAS int cublasGetError() {
    int status = last_status;
    last_status = SUCCESS;
    return status;
}

#define CUBLAS_LEGACY(name, T)                                                                                  \
    CUBLAS void name(char transa, char transb, int m, int n, int k, T alpha, Data a, int lda, Data b, int ldb,  \
                     T beta, Data c, int ldc) {                                                                 \
        last_status = name##_v2(&only_handle, operation(transa), operation(transb), m, n, k, &alpha, a, lda, b, \
                                ldb, &beta, c, ldc);                                                            \
    }
CUBLAS_LEGACY(cublasSgemm, float)
CUBLAS_LEGACY(cublasDgemm, double)
CUBLAS_LEGACY(cublasCgemm, float2)
CUBLAS_LEGACY(cublasZgemm, double2)
}
