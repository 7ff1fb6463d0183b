#include <utility>
#include "check.h"

__global__ void relax(const double* now, double* next, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, i = y * n + x;
    if (x > 0 && y > 0 && x < n - 1 && y < n - 1) next[i] = (now[i - 1] + now[i + 1] + now[i - n] + now[i + n]) / 4;
}

int main() {
    const int n = 20;
    double *now, *next;
    CHECK(cudaMallocManaged(&now, 8 * n * n));
    CHECK(cudaMallocManaged(&next, 8 * n * n));
    for (int i = 0; i < n * n; ++i) now[i] = next[i] = i < n ? 100 : 0;
    for (int step = 0; step < 200; ++step, std::swap(now, next)) relax<<<dim3(2, 3), dim3(16, 8)>>>(now, next, n);
    CHECK(cudaDeviceSynchronize());
    printf("%.9f\n", now[n * n / 2 + n / 2]);
    CHECK(cudaFree(now));
}
