#include "check.h"

__constant__ float taps[3];
__device__ float result[8];
__device__ int calls = 5;

__global__ void filter() {
    int i = threadIdx.x;
    result[i] = taps[0] * (i - 1) + taps[1] * i + taps[2] * (i + 1);
    if (!i) ++calls;
}

int main() {
    float weights[] = {1, 2, 4}, host[8], *address;
    int count;
    size_t size;
    CHECK(cudaMemcpyToSymbol(taps, weights, sizeof weights));
    CHECK(cudaMemcpyToSymbol(taps, weights, 4, 8));
    filter<<<1, 8>>>();
    CHECK(cudaGetSymbolAddress((void**)&address, result));
    CHECK(cudaGetSymbolSize(&size, result));
    CHECK(cudaMemcpy(host, address, size, cudaMemcpyDeviceToHost));
    CHECK(cudaMemcpyFromSymbol(&count, calls, sizeof count));
    printf("%g %g after %d calls\n", host[1], host[7], count);
}
