#include "check.h"

__global__ void brighten(unsigned char* image, size_t pitch, int width) {
    if (threadIdx.x < width) image[blockIdx.x * pitch + threadIdx.x] += 10 * blockIdx.x;
}

int main() {
    unsigned char host[4][5] = {{1, 2, 3, 4, 5}, {6, 7, 8, 9, 10}}, *image;
    size_t pitch;
    CHECK(cudaMallocPitch(&image, &pitch, 5, 4));
    CHECK(cudaMemset2D(image, pitch, 7, 5, 4));
    CHECK(cudaMemcpy2D(image, pitch, host, 5, 5, 2, cudaMemcpyHostToDevice));
    brighten<<<4, 32>>>(image, pitch, 5);
    CHECK(cudaMemcpy2D(host, 5, image, pitch, 5, 4, cudaMemcpyDeviceToHost));
    for (auto& row : host) printf("%d %d\n", row[0], row[4]);
    printf("pitch %zu\n", pitch);
}
