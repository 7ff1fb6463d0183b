#include "check.h"

__global__ void __launch_bounds__(256) tiled(float* x) {
    __shared__ float tile[256];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = tile[255 - threadIdx.x];
}

int main() {
    int count, device, warp, blocks, grid, block;
    size_t free_bytes, total;
    cudaDeviceProp card;
    cudaFuncAttributes kernel;
    CHECK(cudaGetDeviceCount(&count));
    CHECK(cudaGetDevice(&device));
    CHECK(cudaGetDeviceProperties(&card, device));
    CHECK(cudaDeviceGetAttribute(&warp, cudaDevAttrWarpSize, device));
    CHECK(cudaMemGetInfo(&free_bytes, &total));
    CHECK(cudaFuncGetAttributes(&kernel, tiled));
    CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, tiled, 256, 0));
    CHECK(cudaOccupancyMaxPotentialBlockSize(&grid, &block, tiled));
    printf("warp %d, block %d (%d in z), grid %d\n", warp, card.maxThreadsPerBlock, card.maxThreadsDim[2], card.maxGridSize[1]);
    printf("shared %zu, constant %zu, registers %d\n", card.sharedMemPerBlock, card.totalConstMem, card.regsPerBlock);
    printf("kernel: %zu shared, %d threads, best %d\n", kernel.sharedSizeBytes, kernel.maxThreadsPerBlock, block);
    printf("%d %d %d\n", count > 0, free_bytes <= total, blocks * 256 == card.maxThreadsPerMultiProcessor);
}
