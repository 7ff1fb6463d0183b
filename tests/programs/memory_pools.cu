// Stream-ordered allocation, from pools and in graphs.
#include <cstdint>
#include <cstdio>
#define SHOW(call) { int code = (call); printf("%s = %d, last %d\n", #call, code, (int)cudaGetLastError()); }

__global__ void set(int* to, int value) { to[threadIdx.x] = value + threadIdx.x; }

uint64_t attribute(cudaMemPool_t pool, cudaMemPoolAttr which) {
    uint64_t value = 0;
    cudaMemPoolGetAttribute(pool, which, &value);
    return value;
}

void describe(const char* when, cudaMemPool_t pool) {
    printf("%s: used %lu, at most %lu; reserved %lu MiB, at most %lu\n", when, attribute(pool, cudaMemPoolAttrUsedMemCurrent),
           attribute(pool, cudaMemPoolAttrUsedMemHigh), attribute(pool, cudaMemPoolAttrReservedMemCurrent) >> 20,
           attribute(pool, cudaMemPoolAttrReservedMemHigh) >> 20);
}

void describe_graphs(const char* when) {
    uint64_t used, reserved;
    cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrUsedMemCurrent, &used);
    cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrReservedMemCurrent, &reserved);
    printf("%s: graphs use %lu MiB of %lu\n", when, used >> 20, reserved >> 20);
}

int main() {
    int *first, *second, host[4] = {};
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    cudaMemPool_t standard, own, current;
    SHOW(cudaDeviceGetDefaultMemPool(&standard, 0)) SHOW((cudaDeviceGetMemPool(&current, 0), current == standard))
    SHOW(attribute(standard, cudaMemPoolAttrReleaseThreshold)) SHOW(attribute(standard, cudaMemPoolReuseAllowOpportunistic))
    describe("at first", standard);
    SHOW(cudaMallocAsync(&first, 1000, stream)) SHOW(cudaMallocAsync(&second, 40 << 20, stream))
    describe("allocated", standard);
    set<<<1, 4, 0, stream>>>(first, 10);
    cudaMemcpyAsync(second, first, 16, cudaMemcpyDeviceToDevice, stream);
    SHOW(cudaFreeAsync(first, stream))
    cudaMemcpyAsync(host, second, 16, cudaMemcpyDeviceToHost, stream);
    SHOW(cudaFreeAsync(second, stream))
    describe("freed", standard);
    cudaStreamSynchronize(stream);
    SHOW(host[3]) describe("waited", standard);
    uint64_t value = UINT64_MAX;
    SHOW(cudaMemPoolSetAttribute(standard, cudaMemPoolAttrReleaseThreshold, &value))
    SHOW(cudaMemPoolSetAttribute(standard, cudaMemPoolAttrUsedMemHigh, &value))
    SHOW(cudaMemPoolSetAttribute(standard, cudaMemPoolAttrUsedMemCurrent, &value))
    SHOW((value = 0, cudaMemPoolSetAttribute(standard, cudaMemPoolAttrUsedMemHigh, &value)))
    cudaMallocAsync(&first, 4096, stream), cudaFreeAsync(first, stream), cudaStreamSynchronize(stream);
    describe("kept", standard);
    SHOW(cudaMemPoolTrimTo(standard, 0)) describe("trimmed", standard);

    puts("a pool of one's own");
    cudaMemPoolProps properties = {};
    SHOW(cudaMemPoolCreate(&own, &properties))
    properties.allocType = cudaMemAllocationTypePinned, properties.location = {cudaMemLocationTypeDevice, 0};
    properties.maxSize = 64 << 20;
    SHOW(cudaMemPoolCreate(&own, &properties))
    SHOW(cudaMallocFromPoolAsync(&first, 512, own, stream)) SHOW(cudaMallocFromPoolAsync(&second, 200 << 20, own, stream))
    SHOW(cudaDeviceSetMemPool(0, own)) SHOW(cudaMallocAsync(&second, 512, stream)) describe("own", own);
    cudaMemAccessFlags access;
    SHOW((cudaMemPoolGetAccess(&access, own, &properties.location), access))
    cudaStreamSynchronize(stream);
    SHOW(cudaFree(first))
    SHOW(cudaMemPoolDestroy(own)) SHOW((cudaDeviceGetMemPool(&current, 0), current == standard))
    SHOW(cudaFreeAsync(second, stream))

    puts("mistakes");
    SHOW(cudaMemPoolDestroy(standard)) SHOW(cudaDeviceGetDefaultMemPool(&current, 99))
    SHOW(cudaMemPoolGetAttribute(standard, (cudaMemPoolAttr)99, &value)) SHOW(cudaMemPoolTrimTo(nullptr, 0))
    SHOW(cudaMallocAsync(&first, 0, stream)) SHOW(first == nullptr) SHOW(cudaMallocAsync(&first, 1ull << 50, stream))
    SHOW(cudaMallocAsync((void**)nullptr, 4, stream))
    SHOW(cudaFreeAsync(nullptr, stream)) SHOW(cudaFreeAsync(host, stream))
    SHOW((cudaMalloc(&first, 4), cudaFreeAsync(first, stream)))
    SHOW((cudaMallocManaged(&first, 4), cudaFreeAsync(first, stream)))
    SHOW((cudaMallocAsync(&first, 4, stream), cudaFreeAsync(first, stream), cudaFreeAsync(first, stream)))

    puts("in a graph");
    cudaGraph_t graph, clone;
    cudaGraphExec_t executable, another;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    SHOW(cudaMallocAsync(&first, 1 << 20, stream))
    set<<<1, 4, 0, stream>>>(first, 20);
    cudaMemcpyAsync(host, first, 16, cudaMemcpyDeviceToHost, stream);
    SHOW(cudaFreeAsync(first, stream))
    cudaStreamEndCapture(stream, &graph);
    SHOW(cudaGraphInstantiate(&executable, graph)) describe_graphs("instantiated");
    SHOW(cudaGraphInstantiate(&another, graph)) SHOW(cudaGraphClone(&clone, graph))
    SHOW(cudaGraphLaunch(executable, stream)) SHOW(cudaGraphLaunch(executable, stream))
    SHOW((cudaStreamSynchronize(stream), host[3])) describe_graphs("launched");
    cudaGraphExecDestroy(executable), cudaGraphDestroy(graph), describe_graphs("destroyed");
    SHOW(cudaDeviceGraphMemTrim(0)) describe_graphs("trimmed");

    puts("left allocated by a graph");
    cudaGraphNode_t allocation, release;
    cudaMemAllocNodeParams wanted = {}, found;
    wanted.poolProps = properties, wanted.poolProps.maxSize = 0, wanted.bytesize = 64;
    cudaGraphCreate(&graph, 0);
    SHOW(cudaGraphAddMemAllocNode(&allocation, graph, nullptr, 0, &wanted))
    SHOW((cudaGraphMemAllocNodeGetParams(allocation, &found), found.dptr == wanted.dptr && found.bytesize == 64))
    SHOW(cudaGraphDestroyNode(allocation))
    cudaGraphInstantiate(&executable, graph);
    SHOW(cudaGraphLaunch(executable, stream)) SHOW(cudaGraphLaunch(executable, stream))
    set<<<1, 4, 0, stream>>>((int*)wanted.dptr, 30);
    SHOW((cudaMemcpy(host, wanted.dptr, 16, cudaMemcpyDeviceToHost), host[3]))
    SHOW(cudaFreeAsync(wanted.dptr, stream)) SHOW(cudaGraphLaunch(executable, stream))
    SHOW((cudaStreamSynchronize(stream), cudaFree(wanted.dptr))) SHOW(cudaGraphLaunch(executable, stream))
    cudaGraphCreate(&clone, 0);
    SHOW((cudaMalloc(&first, 4), cudaGraphAddMemFreeNode(&release, clone, nullptr, 0, first)))
    SHOW(cudaGraphAddMemFreeNode(&release, clone, nullptr, 0, wanted.dptr))
    SHOW((cudaGraphInstantiate(&another, clone), cudaGraphLaunch(another, stream)))
    cudaGraphExecDestroy(executable);
    SHOW(cudaGraphInstantiate(&executable, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch))
    SHOW(cudaGraphLaunch(executable, stream)) SHOW(cudaGraphLaunch(executable, stream)) SHOW(cudaDeviceSynchronize())
}
