// cuBLAS's handles and GEMM calls. The numbers are small and whole, so every order of summing gives the same.
#include <cublas_v2.h>

#include "show.h"

#define STATUS(...) printf("%s: %s\n", #__VA_ARGS__, cublasGetStatusName(__VA_ARGS__)), fflush(stdout)
const auto N = CUBLAS_OP_N, T = CUBLAS_OP_T, C = CUBLAS_OP_C;
const int COUNT = 256;
struct Sizes { int lda, ldb, ldc, count; };

template <class E> void set(E& to, int value) { to = E(float(value)); }
void set(cuComplex& to, int value) { to = make_cuComplex(value, 1 - value % 2); }
void set(cuDoubleComplex& to, int value) { to = make_cuDoubleComplex(value, 1 - value % 2); }
template <class E> double number(E of) { return float(of); }
double number(cuComplex of) { return of.x + 1000.0 * of.y; }
double number(cuDoubleComplex of) { return of.x + 1000 * of.y; }

template <class E> E* filled(int seed) {
    E host[COUNT], *device;
    for (int i = 0; i < COUNT; i++) set(host[i], (i * i + seed * i + seed) % 7 - 3);
    cudaMalloc(&device, sizeof host);
    cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice);
    return device;
}

// A sum in which each element has a weight of its own, those between the columns too.
template <class E> void digest(const E* device) {
    E host[COUNT];
    double sum = 0;
    cudaMemcpy(host, device, sizeof host, cudaMemcpyDeviceToHost);
    for (int i = 0; i < COUNT; i++) sum += (i + 1) * number(host[i]);
    printf("    %.0f\n", sum);
}

template <class E> E** pointers(E* first, int step) {
    E *host[] = {first + 2 * step, first, first + step}, **device;
    cudaMalloc(&device, sizeof host);
    cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice);
    return device;
}

#define FAMILY(letter, E) { \
    E *a = filled<E>(1), *b = filled<E>(2), *c, alpha, beta; \
    set(alpha, 2), set(beta, -1); \
    for (auto first : {N, T, C}) for (auto second : {N, C}) { \
        printf(#letter "gemm %d %d: %d", first, second, \
               cublas##letter##gemm(h, first, second, 3, 4, 5, &alpha, a, 6, b, 7, &beta, c = filled<E>(3), 8)); \
        digest(c); \
    } \
    STATUS(cublas##letter##gemmStridedBatched(h, N, T, 3, 4, 5, &alpha, a, 6, 40, b, 7, 0, &beta, c = filled<E>(3), 8, 48, 3)); \
    digest(c), c = filled<E>(3); \
    STATUS(cublas##letter##gemmBatched(h, T, N, 3, 4, 5, &alpha, pointers(a, 40), 6, pointers(b, 8), 7, &beta, pointers(c, 48), 8, 3)); \
    digest(c); }

template <class In, class Out, class Scalar>
void mixed(cublasHandle_t h, cudaDataType in, cudaDataType out, cublasComputeType_t compute) {
    In *a = filled<In>(1), *b = filled<In>(2);
    Out* c = filled<Out>(3);
    Scalar alpha, beta;
    set(alpha, 1), set(beta, 1);
    auto any = CUBLAS_GEMM_DEFAULT;
    printf("types %d %d %d:", in, out, compute);
    printf(" %d", cublasGemmEx(h, T, N, 4, 4, 8, &alpha, a, in, 8, b, in, 8, &beta, c, out, 4, compute, any));
    printf(" %d", cublasGemmStridedBatchedEx(h, T, N, 4, 4, 8, &alpha, a, in, 8, 32, b, in, 8, 64, &beta, c, out, 4, 16, 3, compute, any));
    printf(" %d", cublasGemmBatchedEx(h, T, N, 4, 4, 8, &alpha, (void**)pointers(a, 32), in, 8, (void**)pointers(b, 32), in, 8, &beta,
                                      (void**)pointers(c, 32), out, 4, 3, compute, any));
    digest(c);
}

int main() {
    for (int status : {0, 1, 3, 7, 8, 11, 13, 14, 15, 16, 99})
        printf("%s: %s\n", cublasGetStatusName((cublasStatus_t)status), cublasGetStatusString((cublasStatus_t)status));
    cublasHandle_t h;
    STATUS(cublasCreate(&h));
    FAMILY(S, float) FAMILY(D, double) FAMILY(H, __half) FAMILY(C, cuComplex) FAMILY(Z, cuDoubleComplex)
    mixed<__half, __half, __half>(h, CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F);
    mixed<__half, __half, float>(h, CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F);
    mixed<__half, float, float>(h, CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
    mixed<__nv_bfloat16, __nv_bfloat16, float>(h, CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F);
    mixed<__nv_bfloat16, float, float>(h, CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F);
    mixed<float, float, float>(h, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32);
    mixed<signed char, int, int>(h, CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I);
    mixed<double, double, double>(h, CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F);
    mixed<cuComplex, cuComplex, cuComplex>(h, CUDA_C_32F, CUDA_C_32F, CUBLAS_COMPUTE_32F);

    float *a = filled<float>(1), *b = filled<float>(2), *c = filled<float>(3), one = 1, zero = 0, host[COUNT];
    double room[2] = {};
    auto any = CUBLAS_GEMM_DEFAULT;
    const cudaDataType types[] = {CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F, CUDA_R_8I, CUDA_R_32I, CUDA_C_32F, CUDA_C_64F};
    for (int compute : {64, 65, 68, 69, 70, 71, 72, 73, 74, 75, 77}) {
        printf("compute type %d takes", compute);
        for (auto in : types)
            for (auto out : types) {
                auto status = cublasGemmEx(h, T, N, 4, 4, 4, room, a, in, 4, b, in, 4, room, c, out, 4, (cublasComputeType_t)compute, any);
                if (status != CUBLAS_STATUS_NOT_SUPPORTED) printf(status ? " %d>%d(%d)" : " %d>%d", in, out, status);
            }
        printf("\n");
    }
    STATUS(cublasGemmEx(h, N, N, 4, 4, 4, &one, a, CUDA_R_32F, 4, b, CUDA_R_16F, 4, &zero, c, CUDA_R_32F, 4, CUBLAS_COMPUTE_32F, any));
    STATUS(cublasGemmEx(h, N, N, 4, 4, 4, &one, a, CUDA_R_32F, 3, b, CUDA_R_32F, 4, &zero, c, CUDA_R_32F, 4, CUBLAS_COMPUTE_32F, any));
    STATUS(cublasGemmEx(h, N, N, 4, 4, 4, &one, a, CUDA_R_32F, 4, b, CUDA_R_32F, 4, &zero, c = filled<float>(3), CUDA_R_32F, 4, CUDA_R_32F, CUBLAS_GEMM_DEFAULT_TENSOR_OP));
    digest(c);
    STATUS(cublasSgemmEx(h, N, N, 4, 4, 4, &one, filled<__half>(4), CUDA_R_16F, 4, filled<__half>(5), CUDA_R_16F, 4, &one, c, CUDA_R_32F, 4));
    digest(c);
    STATUS(cublasSgemm_64(h, N, N, 4, 4, 4, &one, a, 4, b, 4, &one, c, 4)), digest(c);

    STATUS(cublasSgemm(h, (cublasOperation_t)9, N, 2, 3, 4, &one, a, 2, b, 4, &zero, c, 2));
    STATUS(cublasSgemm(h, N, (cublasOperation_t)9, 2, 3, 4, &one, a, 2, b, 4, &zero, c, 2));
    STATUS(cublasSgemm(h, N, N, -1, 3, 4, &one, a, 2, b, 4, &zero, c, 2));
    STATUS(cublasSgemm(h, N, N, 2, -1, 4, &one, a, 2, b, 4, &zero, c, 2));
    STATUS(cublasSgemm(h, N, N, 2, 3, -1, &one, a, 2, b, 4, &zero, c, 2));
    STATUS(cublasSgemm(h, N, N, 2, 3, 4, &one, a, 1, b, 4, &zero, c, 2));
    STATUS(cublasSgemm(h, T, N, 2, 3, 4, &one, a, 2, b, 4, &zero, c, 2));
    STATUS(cublasSgemm(h, N, N, 2, 3, 4, &one, a, 2, b, 3, &zero, c, 2));
    STATUS(cublasSgemm(h, N, N, 2, 3, 4, &one, a, 2, b, 4, &zero, c, 1));
    STATUS(cublasSgemm(h, N, N, 0, 3, 4, &one, a, 0, b, 4, &zero, c, 1));
    STATUS(cublasSgemm(h, N, N, 0, 3, 4, &one, nullptr, 1, nullptr, 4, &zero, nullptr, 1));
    STATUS(cublasDgemm(h, N, N, 2, 3, 4, room, nullptr, 1, nullptr, 4, room, nullptr, 2));
    STATUS(cublasSgemmStridedBatched(h, N, N, 2, 3, 4, &one, a, 1, 8, b, 4, 8, &zero, c, 2, 8, 2));
    STATUS(cublasSgemmStridedBatched(h, N, N, 2, 3, 4, &one, a, 2, 8, b, 4, 8, &zero, c, 2, 8, -1));
    STATUS(cublasSgemmStridedBatched(h, N, N, 2, 3, 4, &one, a, 2, 8, b, 4, 8, &zero, c, 2, 8, 0));
    STATUS(cublasSgemm(nullptr, N, N, 2, 3, 4, &one, a, 2, b, 4, &zero, c, 2));
    auto F = CUDA_R_32F;
    auto half = (__half*)a;
    auto complex = (cuComplex*)a;
    auto list = pointers(a, 8);
    for (auto [lda, ldb, ldc, count] : {Sizes{1, 4, 2, 1}, Sizes{2, 1, 2, 1}, Sizes{2, 4, 1, 1}, Sizes{2, 4, 2, -1}}) {
        cublasGemmStridedBatchedEx(h, N, N, 2, 3, 4, &one, a, F, lda, 0, b, F, ldb, 0, &zero, c, F, ldc, 0, count, CUBLAS_COMPUTE_32F, any);
        cublasGemmBatchedEx(h, N, N, 2, 3, 4, &one, (void**)list, F, lda, (void**)list, F, ldb, &zero, (void**)list, F, ldc, count, CUBLAS_COMPUTE_32F, any);
        cublasSgemmBatched(h, N, N, 2, 3, 4, &one, list, lda, list, ldb, &zero, list, ldc, count);
        cublasHgemmStridedBatched(h, N, N, 2, 3, 4, (__half*)room, half, lda, 0, half, ldb, 0, (__half*)room, half, ldc, 0, count);
        if (count < 0) break;
        cublasGemmEx(h, N, N, 2, 3, 4, &one, a, F, lda, b, F, ldb, &zero, c, F, ldc, CUBLAS_COMPUTE_32F, any);
        cublasSgemmEx(h, N, N, 2, 3, 4, &one, a, F, lda, b, F, ldb, &zero, c, F, ldc);
        cublasHgemm(h, N, N, 2, 3, 4, (__half*)room, half, lda, half, ldb, (__half*)room, half, ldc);
        cublasCgemm3m(h, N, N, 2, 3, 4, (cuComplex*)room, complex, lda, complex, ldb, (cuComplex*)room, complex, ldc);
    }
    STATUS(cublasSgemm(h, N, N, 2, 3, 4, nullptr, a, 2, b, 4, &zero, c, 2));
    STATUS(cublasSgemm(h, N, N, 2, 3, 4, &one, a, 2, b, 4, nullptr, c, 2));
    VALUE(cudaGetLastError());

    // With beta 0, C is not read, and with k 0 it is only scaled.
    cudaMemset(c, 0xff, 24);
    STATUS(cublasSgemm(h, N, N, 2, 3, 4, &one, a, 2, b, 4, &zero, c, 2)), digest(c);
    STATUS(cublasSgemm(h, N, N, 2, 2, 0, &one, a, 2, b, 4, &zero, c, 2)), digest(c);

    cudaStream_t stream, got;
    cublasPointerMode_t pointer_mode;
    cublasMath_t math;
    cublasAtomicsMode_t atomics;
    int version = 0;
    cudaStreamCreate(&stream);
    STATUS(cublasGetVersion(h, &version)), VALUE(version > 120000);
    STATUS(cublasGetStream(h, &got)), VALUE(got == nullptr);
    STATUS(cublasSetStream(h, stream));
    STATUS(cublasGetStream(h, &got)), VALUE(got == stream);
    STATUS(cublasGetPointerMode(h, &pointer_mode)), VALUE(pointer_mode);
    STATUS(cublasSetPointerMode(h, (cublasPointerMode_t)9));
    STATUS(cublasSetPointerMode(h, CUBLAS_POINTER_MODE_DEVICE));
    STATUS(cublasSgemm(h, N, N, 2, 3, 4, a, a, 2, b, 4, b, c, 2)), digest(c);
    STATUS(cublasGetMathMode(h, &math)), VALUE(math);
    STATUS(cublasSetMathMode(h, CUBLAS_TF32_TENSOR_OP_MATH));
    STATUS(cublasSetMathMode(h, (cublasMath_t)15));
    STATUS(cublasGetMathMode(h, &math)), VALUE(math);
    STATUS(cublasSetAtomicsMode(h, CUBLAS_ATOMICS_ALLOWED));
    STATUS(cublasGetAtomicsMode(h, &atomics)), VALUE(atomics);
    STATUS(cublasSetWorkspace(h, nullptr, 0));
    STATUS(cublasSetStream(nullptr, stream));

    for (int i = 0; i < COUNT; i++) host[i] = i;
    STATUS(cublasSetVector(5, 4, host, 2, c, 3)), digest(c);
    STATUS(cublasSetMatrix(3, 4, 4, host, 5, c, 6)), digest(c);
    STATUS(cublasSetVectorAsync(5, 4, host, 1, c, 1, stream)), digest(c);
    STATUS(cublasGetVector(3, 4, c, 6, host, 2)), VALUE(host[2]), VALUE(host[3]), VALUE(host[4]);
    STATUS(cublasGetMatrix(2, 2, 4, c, 6, host, 3)), VALUE(host[1]), VALUE(host[3]), VALUE(host[4]);
    STATUS(cublasSetVector(5, 4, host, 0, c, 1));
    STATUS(cublasSetVector(5, 0, host, 1, c, 1));
    STATUS(cublasSetVector(0, 4, host, 1, c, 1));
    STATUS(cublasSetVector(-1, 4, host, 1, c, 1));
    STATUS(cublasSetMatrix(-1, 4, 4, host, 5, c, 6));
    STATUS(cublasSetMatrix(3, 4, 4, host, 0, c, 6));
    STATUS(cublasSetMatrix(3, 4, 4, host, 2, c, 6)), VALUE(cudaGetLastError());
    STATUS(cublasSetVector(5, 4, host, 1, host + 8, 1)), VALUE(cudaGetLastError());
    STATUS(cublasDestroy(nullptr));
    STATUS(cublasDestroy(h));
}
