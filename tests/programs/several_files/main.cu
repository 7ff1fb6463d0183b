#include "check.h"
#include "scale.h"

__device__ float shifted(float x) { return x + 1; }
__global__ void count_up(float* data) { data[threadIdx.x] = threadIdx.x; }

int main() {
    float *data, host[4];
    CHECK(cudaMalloc(&data, sizeof host));
    count_up<<<1, 4>>>(data);
    scale(data, 4, 2.5f);
    CHECK(cudaMemcpy(host, data, sizeof host, cudaMemcpyDeviceToHost));
    printf("%g %g\n", host[0], host[3]);
}
