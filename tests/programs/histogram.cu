#include <cstring>
#include <iostream>

__global__ void count_letters(const char* text, int length, unsigned* counts) {
    __shared__ unsigned bins[26];
    if (threadIdx.x < 26) bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < length; i += gridDim.x * blockDim.x)
        if (text[i] >= 'a' && text[i] <= 'z') atomicAdd(&bins[text[i] - 'a'], 1);
    __syncthreads();
    if (threadIdx.x < 26) atomicAdd(&counts[threadIdx.x], bins[threadIdx.x]);
}

int main() {
    const char* words = "a grid of blocks, a block of warps, a warp of lanes, and a lane for every letter here";
    char *text, *seen_by_device;
    unsigned *counts, host[26];
    cudaHostAlloc(&text, 100, cudaHostAllocMapped);
    strcpy(text, words);
    cudaHostGetDevicePointer(&seen_by_device, text, 0);
    cudaMalloc(&counts, sizeof host);
    cudaMemset(counts, 0, sizeof host);
    count_letters<<<2, 32>>>(seen_by_device, strlen(words), counts);
    cudaMemcpy(host, counts, sizeof host, cudaMemcpyDeviceToHost);
    for (unsigned each : host) std::cout << each << ' ';
    std::cout << '\n';
}
