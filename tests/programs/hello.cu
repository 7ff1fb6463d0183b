#include <stdio.h>

__global__ void hello() { printf("Hello from thread %d\n", threadIdx.x); }

int main() {
    hello<<<1, 4>>>();
    printf("The host does not wait\n");
    cudaDeviceSynchronize();
    printf("Done\n");
    cudaDeviceReset();
}
