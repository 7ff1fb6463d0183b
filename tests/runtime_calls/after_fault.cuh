// Which calls still work once a kernel has faulted.

__device__ int variable;
__global__ void store(int* to) { *to = 1; }

void run() {
    int n, *device, *pinned, *out;
    unsigned flags;
    size_t size;
    char text[32];
    cudaDeviceProp p;
    cudaFuncCache cache;
    cudaPointerAttributes found;
    cudaMalloc(&device, 4), cudaMallocHost(&pinned, 4);
    store<<<1, 1>>>(nullptr);
    VALUE(cudaDeviceSynchronize());
    VALUE(cudaPeekAtLastError()), VALUE(cudaGetLastError()), VALUE(cudaGetLastError()), VALUE(cudaPeekAtLastError());
    CODE(cudaGetDeviceCount(&n));
    CODE(cudaGetDevice(&n));
    CODE(cudaSetDevice(0));
    CODE(cudaGetDeviceProperties(&p, 0));
    CODE(cudaChooseDevice(&n, &p));
    CODE(cudaDeviceGetAttribute(&n, cudaDevAttrWarpSize, 0));
    CODE(cudaDeviceGetPCIBusId(text, sizeof text, 0));
    CODE(cudaDeviceCanAccessPeer(&n, 0, 0));
    CODE(cudaRuntimeGetVersion(&n));
    CODE(cudaDriverGetVersion(&n));
    CODE(cudaGetDeviceFlags(&flags));
    CODE(cudaDeviceGetLimit(&size, cudaLimitStackSize));
    CODE(cudaDeviceGetCacheConfig(&cache));
    CODE(cudaPointerGetAttributes(&found, device));
    CODE(cudaMemGetInfo(&size, &size));
    CODE(cudaMalloc(&out, 4));
    CODE(cudaMemcpy(&n, device, 4, cudaMemcpyDeviceToHost));
    CODE(cudaMemset(device, 0, 4));
    CODE(cudaMemcpyFromSymbol(&n, variable, 4));
    CODE(cudaFree(nullptr));
    CODE(cudaFree(device));
    CODE(cudaFreeHost(pinned));
    CODE(cudaDeviceSynchronize());
    CODE(cudaDeviceReset());
    CODE(cudaGetDeviceCount(&n));
    CODE(cudaMalloc(&out, 4));
    CODE(cudaDeviceSynchronize());
}
