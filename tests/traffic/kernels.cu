#include <cuda_fp16.h>
#include <cuda_pipeline.h>

// One warp makes each of the four kinds of access at the indices that it is given. A negative one sits out.
template <class T> __global__ void pattern(const int* index, const T* x, T* y) {
    __shared__ T tile[1024];
    int i = index[threadIdx.x];
    if (i >= 0) tile[i] = x[i];
    __syncthreads();
    if (i >= 0) y[i] = tile[i];
}

__global__ void interleaved_sum(const float* x, float* y, int n) {
    extern __shared__ float part[];
    int t = threadIdx.x;
    part[t] = x[blockIdx.x * blockDim.x + t];
    for (int s = 1; s < blockDim.x; s *= 2) {
        __syncthreads();
        if (2 * s * t < blockDim.x) part[2 * s * t] += part[2 * s * t + s];
    }
    if (t == 0) y[blockIdx.x] = part[0];
}

__global__ void sequential_sum(const double* x, double* y, int n) {
    extern __shared__ double wide[];
    int t = threadIdx.x;
    wide[t] = x[blockIdx.x * blockDim.x + t];
    for (int s = blockDim.x / 2; s > 0; s /= 2) {
        __syncthreads();
        if (t < s) wide[t] += wide[t + s];
    }
    if (t == 0) y[blockIdx.x] = wide[0];
}

template <class T, int PAD> __global__ void transpose(const T* x, T* y, int n) {
    __shared__ T tile[16][16 + PAD];
    tile[threadIdx.y][threadIdx.x] = x[(blockIdx.y * 16 + threadIdx.y) * n + blockIdx.x * 16 + threadIdx.x];
    __syncthreads();
    y[(blockIdx.x * 16 + threadIdx.y) * n + blockIdx.y * 16 + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}

__global__ void naive_matmul(const float* x, float* y, int n) {
    int row = blockIdx.x * 16 + threadIdx.x, col = blockIdx.y * 16 + threadIdx.y;
    float sum = 0;
    if (row < n && col < n) {
        for (int k = 0; k < n; ++k) sum += x[row * n + k] * x[k * n + col];
        y[row * n + col] = sum;
    }
}

struct Point { float x, y, z; };
__global__ void array_of_structs(const Point* x, Point* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = {x[i].y, x[i].z, x[i].x};
}

__global__ void ragged_rows(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
#pragma unroll 1
    for (int k = 0; k < i % n; ++k) sum += x[k * n + i];
    y[i] = sum;
}

__global__ void histogram(const unsigned char* x, int* y, int n) {
    __shared__ int bins[64];
    if (threadIdx.x < 64) bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) atomicAdd(&bins[(x[i] + i * 7) % 64], 1);
    __syncthreads();
    if (threadIdx.x < 64) atomicAdd(&y[threadIdx.x], bins[threadIdx.x]);
}

__global__ void two_arrays(const float* x, float* y, int n) {
    __shared__ float first[37], second[64];
    int t = threadIdx.x;
    first[t] = x[t];
    second[t] = second[t + 32] = x[t + 32];
    __syncthreads();
    y[t] = *(t % n ? first + t : second + t);
}

__global__ void async_copy(const float4* x, float4* y, int n) {
    __shared__ float4 tile[128];
    __pipeline_memcpy_async(&tile[threadIdx.x], &x[threadIdx.x * n], 16);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    y[threadIdx.x] = tile[127 - threadIdx.x];
}

__global__ void load_matrix(const float4* x, uint4* y, int n) {
    __shared__ float4 tile[256];
    tile[threadIdx.x * n] = x[threadIdx.x];
    __syncthreads();
    uint4 v;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "r"((unsigned)__cvta_generic_to_shared(&tile[threadIdx.x * n])) : "memory");
    y[threadIdx.x] = v;
}
