// The other ways to launch a kernel, and the calls that ask about one.
#include <cooperative_groups.h>
#include <cstdio>
#define SHOW(call) { int code = (call); printf("%s = %d, last %d\n", #call, code, (int)cudaGetLastError()); }

__managed__ int totals[4];
__managed__ int launches;
__global__ void count(int* to, char step, double* unused) { atomicAdd(to, step); }
__global__ void together(int* to) {
    atomicAdd(to, 1);
    cooperative_groups::this_grid().sync();
    if (blockIdx.x + threadIdx.x == 0) to[1] = *to;
}
__global__ void __launch_bounds__(128) staged(int* to) {
    __shared__ int fixed[64];
    extern __shared__ int more[];
    fixed[threadIdx.x] = more[threadIdx.x] = 1;
    __syncthreads();
    *to = fixed[1] + more[1];
}
void ordinary() {}

int main() {
    cudaLaunchConfig_t config = {2, 32};
    SHOW(cudaLaunchKernelEx(&config, count, &launches, 2, nullptr))
    cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeCooperative}, {cudaLaunchAttributePriority}};
    attributes[0].val.cooperative = 1, config.attrs = attributes, config.numAttrs = 2;
    SHOW(cudaLaunchKernelEx(&config, together, totals))
    SHOW((cudaDeviceSynchronize(), launches)) SHOW(totals[1])
    SHOW((config.gridDim = 1 << 20, cudaLaunchKernelEx(&config, together, totals)))
    SHOW((config.gridDim = 1, attributes[1].id = (cudaLaunchAttributeID)99, cudaLaunchKernelEx(&config, together, totals)))
    SHOW(cudaLaunchKernel((void*)count, 1, 1, nullptr)) SHOW(cudaLaunchKernel((void*)ordinary, 1, 1, nullptr))
    SHOW(cudaLaunchKernel((void*)nullptr, 1, 1, nullptr))

    cudaFuncAttributes found;
    SHOW(cudaFuncGetAttributes(&found, staged))
    SHOW(found.sharedSizeBytes) SHOW(found.maxThreadsPerBlock) SHOW(found.maxDynamicSharedSizeBytes)
    SHOW(found.preferredShmemCarveout) SHOW(found.localSizeBytes) SHOW(found.numRegs > 0)
    SHOW(cudaFuncGetAttributes(&found, ordinary)) SHOW(cudaFuncGetAttributes(nullptr, staged))
    int blocks, threads;
    size_t offset, size;
    SHOW(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, staged, 64, 60 << 10)) SHOW(blocks)
    SHOW(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, count, 2048, 0)) SHOW(blocks)
    SHOW(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, staged, 256, 0)) SHOW(blocks > 0)
    SHOW(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, count, 0, 0))
    SHOW(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, count, -1, 0))
    SHOW(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, staged)) SHOW(threads)
    SHOW(cudaOccupancyAvailableDynamicSMemPerBlock(&size, staged, 1, 64)) SHOW(size)
    SHOW(cudaOccupancyAvailableDynamicSMemPerBlock(&size, staged, 8, 64))
    SHOW(cudaOccupancyAvailableDynamicSMemPerBlock(&size, staged, 1000, 64))

    SHOW((staged<<<1, 64, 60 << 10>>>(totals), cudaPeekAtLastError()))
    SHOW(cudaFuncSetAttribute(staged, cudaFuncAttributeMaxDynamicSharedMemorySize, 60 << 10))
    SHOW((staged<<<1, 64, 60 << 10>>>(totals), cudaDeviceSynchronize(), totals[0]))
    SHOW((cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, staged, 64, 60 << 10), blocks > 0))
    SHOW(cudaFuncSetAttribute(staged, cudaFuncAttributeMaxDynamicSharedMemorySize, 0))
    SHOW((staged<<<1, 64, 256>>>(totals), cudaPeekAtLastError()))
    SHOW(cudaFuncSetAttribute(staged, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20))
    SHOW(cudaFuncSetAttribute(staged, cudaFuncAttributeMaxDynamicSharedMemorySize, -1))
    SHOW(cudaFuncSetAttribute(staged, cudaFuncAttributePreferredSharedMemoryCarveout, 50))
    SHOW((cudaFuncGetAttributes(&found, staged), found.preferredShmemCarveout))
    SHOW(cudaFuncSetAttribute(staged, cudaFuncAttributePreferredSharedMemoryCarveout, 101))
    SHOW(cudaFuncSetAttribute(staged, (cudaFuncAttribute)2, 1))

    const char* name;
    SHOW(cudaFuncGetName(&name, count)) puts(name);
    SHOW((cudaFuncGetParamInfo((void*)count, 2, &offset, &size), 100 * offset + size))
    SHOW(cudaFuncGetParamInfo((void*)count, 3, &offset, &size))
}
