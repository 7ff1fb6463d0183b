#include <cstdio>

__global__ void nothing() {}
void show(const char* what, cudaError_t error) {
    printf("%s: %s (%s)\n", what, cudaGetErrorName(error), cudaGetErrorString(error));
}

int main() {
    int host[4], *device;
    nothing<<<1, 2048>>>();
    show("peek", cudaPeekAtLastError());
    show("get", cudaGetLastError());
    show("get again", cudaGetLastError());
    nothing<<<0, 32>>>();
    show("no blocks", cudaGetLastError());
    nothing<<<1, 32, 60000>>>();
    show("too much shared memory", cudaGetLastError());
    show("too much memory", cudaMalloc(&device, 1ull << 50));
    show("malloc", cudaMalloc(&device, 8));
    show("wrong direction", cudaMemcpy(host, device, 8, cudaMemcpyHostToDevice));
    show("free", cudaFree(device));
    show("free again", cudaFree(device));
    show("device 99", cudaSetDevice(99));
    show("no symbol", cudaMemcpyToSymbol(host, host, 4));
}
