#include <vector>
#include "check.h"
#define TILE 32

__global__ void matmul(const float* a, const float* b, float* c, int n) {
    __shared__ float as[TILE][TILE], bs[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        as[y][x] = a[row * n + start + x];
        bs[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < TILE; ++k) sum += as[y][k] * bs[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

int main() {
    const int n = 96;
    std::vector<float> host(n * n);
    for (int i = 0; i < n * n; ++i) host[i] = i % 7;
    float *a, *c, elapsed;
    cudaEvent_t start, stop;
    CHECK(cudaMalloc(&a, 4 * n * n));
    CHECK(cudaMalloc(&c, 4 * n * n));
    CHECK(cudaMemcpy(a, host.data(), 4 * n * n, cudaMemcpyHostToDevice));
    CHECK(cudaEventCreate(&start));
    CHECK(cudaEventCreate(&stop));
    CHECK(cudaEventRecord(start));
    matmul<<<dim3(n / TILE, n / TILE), dim3(TILE, TILE)>>>(a, a, c, n);
    CHECK(cudaEventRecord(stop));
    CHECK(cudaEventSynchronize(stop));
    CHECK(cudaEventElapsedTime(&elapsed, start, stop));
    CHECK(cudaMemcpy(host.data(), c, 4 * n * n, cudaMemcpyDefault));
    printf("%g %g, in %s time\n", host[0], host.back(), elapsed > 0 ? "some" : "no");
    CHECK(cudaEventDestroy(start));
}
