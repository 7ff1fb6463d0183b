#include "check.h"

__global__ void square(int* data) { data[threadIdx.x] *= data[threadIdx.x]; }
void CUDART_CB announce(void* data) { printf("The last is %d\n", *(int*)data); }

int main() {
    int *host, *device;
    cudaStream_t streams[4];
    cudaEvent_t ready;
    CHECK(cudaMallocHost(&host, 1024));
    CHECK(cudaMalloc(&device, 1024));
    CHECK(cudaEventCreateWithFlags(&ready, cudaEventDisableTiming));
    for (int i = 0; i < 256; ++i) host[i] = i;
    for (int s = 0; s < 4; ++s) {
        CHECK(cudaStreamCreateWithFlags(&streams[s], cudaStreamNonBlocking));
        CHECK(cudaMemcpyAsync(device + 64 * s, host + 64 * s, 256, cudaMemcpyHostToDevice, streams[s]));
        square<<<1, 64, 0, streams[s]>>>(device + 64 * s);
        CHECK(cudaMemcpyAsync(host + 64 * s, device + 64 * s, 256, cudaMemcpyDeviceToHost, streams[s]));
    }
    CHECK(cudaEventRecord(ready, streams[3]));
    CHECK(cudaStreamWaitEvent(streams[0], ready));
    CHECK(cudaLaunchHostFunc(streams[0], announce, host + 255));
    for (cudaStream_t each : streams) {
        CHECK(cudaStreamSynchronize(each));
        CHECK(cudaStreamDestroy(each));
    }
    printf("%d %d\n", host[65], host[130]);
    CHECK(cudaFreeHost(host));
}
