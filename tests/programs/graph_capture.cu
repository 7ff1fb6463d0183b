// Capturing streams into graphs, and what is not allowed meanwhile.
#include <cstdio>
#include <thread>
#define SHOW(call) { int code = (call); printf("%s = %d, last %d\n", #call, code, (int)cudaGetLastError()); }
// Makes a call during a capture, and shows what that did to the capture.
#define DURING(stream, mode, call) { \
    cudaStreamBeginCapture(stream, cudaStreamCaptureMode##mode); \
    add<<<1, 1, 0, stream>>>(data, 1); \
    int code = (call), last = cudaGetLastError(), state = status(stream); \
    graph = (cudaGraph_t)1; \
    int end = cudaStreamEndCapture(stream, &graph); \
    printf(#stream " " #mode " %s = %d, last %d, status %d, end %d, graph %d, then %d\n", #call, code, last, state, end, \
           graph == (cudaGraph_t)1 ? -1 : !!graph, status(stream)); \
    cudaGetLastError(); }

__global__ void add(int* to, int amount) { *to += amount; }
__global__ void multiply(int* to, const int* a, const int* b) { *to = *a * *b; }

int status(cudaStream_t stream) {
    cudaStreamCaptureStatus found;
    cudaError_t error = cudaStreamIsCapturing(stream, &found);
    return error ? error : (int)found;
}

void describe(cudaGraph_t graph) {
    cudaGraphNode_t nodes[16];
    size_t count = 16, edges, roots;
    cudaGraphGetNodes(graph, nodes, &count);
    cudaGraphGetEdges(graph, nullptr, nullptr, nullptr, &edges), cudaGraphGetRootNodes(graph, nullptr, &roots);
    printf("%zu edges, %zu roots, types", edges, roots);
    for (size_t i = 0; i < count; i++) {
        cudaGraphNodeType type;
        cudaGraphNodeGetType(nodes[i], &type), printf(" %d", type);
    }
    puts("");
}

template <class Function> int elsewhere(Function function) {
    int code;
    std::thread([&] { code = function(); }).join();
    return code;
}

int main() {
    int *data, *spare, *pinned, plain[4] = {2, 3};
    float ms;
    cudaMalloc(&data, 16), cudaMallocHost(&pinned, 16);
    cudaStream_t a, b, apart, made;
    cudaStreamCreate(&a), cudaStreamCreate(&b), cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
    cudaEvent_t fork, join, outside, fresh, start, stop;
    for (auto each : {&fork, &join, &outside, &fresh, &start, &stop}) cudaEventCreate(each);
    cudaGraph_t graph, other;
    cudaGraphExec_t executable;

    puts("fork and join");
    SHOW(cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal))
    SHOW(cudaMemcpyAsync(data, plain, 8, cudaMemcpyHostToDevice, a))
    cudaEventRecord(fork, a), cudaStreamWaitEvent(b, fork);
    SHOW(status(a)) SHOW(status(b)) SHOW(status(apart)) SHOW(status(0))
    add<<<1, 1, 0, a>>>(data, 1), add<<<1, 1, 0, b>>>(data + 1, 2);
    cudaMemsetAsync(data + 3, 1, 4, b);
    cudaEventRecord(join, b), cudaStreamWaitEvent(a, join);
    cudaStreamCaptureStatus state;
    const cudaGraphNode_t* last;
    size_t count;
    SHOW((cudaStreamGetCaptureInfo(a, &state, nullptr, &other, &last, nullptr, &count), count))
    multiply<<<1, 1, 0, a>>>(data + 2, data, data + 1);
    cudaMemcpyAsync(plain + 2, data + 2, 8, cudaMemcpyDeviceToHost, a);
    cudaLaunchHostFunc(a, [](void* at) { printf("product %d, set %x\n", ((int*)at)[2], ((int*)at)[3]); }, plain);
    SHOW(cudaStreamEndCapture(a, &graph)) SHOW(status(b)) SHOW(graph == other) SHOW(plain[2])
    describe(graph);
    cudaGraphInstantiate(&executable, graph), cudaGraphDestroy(graph);
    for (int first : {2, 9}) plain[0] = first, cudaGraphLaunch(executable, apart), cudaStreamSynchronize(apart);
    SHOW(cudaEventQuery(fork)) SHOW(cudaEventSynchronize(fork)) SHOW(cudaStreamWaitEvent(b, fork))
    SHOW(cudaEventElapsedTime(&ms, fork, join)) SHOW((cudaEventRecord(fork, a), cudaEventSynchronize(fork)))

    puts("external events, and a node added by hand");
    cudaEventRecord(outside, b);
    cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
    SHOW(cudaStreamWaitEvent(a, outside, cudaEventWaitExternal))
    SHOW(cudaEventRecordWithFlags(start, a, cudaEventRecordExternal))
    add<<<1, 1, 0, a>>>(data, 1);
    cudaGraphNode_t empty;
    cudaStreamGetCaptureInfo(a, &state, nullptr, &other, &last, nullptr, &count);
    cudaGraphAddEmptyNode(&empty, other, last, count);
    SHOW(cudaStreamUpdateCaptureDependencies(a, &empty, nullptr, 1, cudaStreamSetCaptureDependencies))
    cudaEventRecordWithFlags(stop, a, cudaEventRecordExternal);
    SHOW(cudaStreamEndCapture(a, &graph))
    describe(graph);
    cudaGraphInstantiate(&executable, graph), cudaGraphLaunch(executable, 0);
    SHOW(cudaEventSynchronize(stop)) SHOW(cudaEventElapsedTime(&ms, start, stop))
    SHOW(cudaStreamBeginCaptureToGraph(a, graph, &empty, nullptr, 1, cudaStreamCaptureModeRelaxed))
    add<<<1, 1, 0, a>>>(data, 1);
    SHOW(cudaStreamEndCapture(a, &other)) SHOW(graph == other)
    describe(graph);

    puts("mistakes");
    SHOW(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal)) SHOW(cudaStreamBeginCapture(a, (cudaStreamCaptureMode)7))
    SHOW(cudaStreamEndCapture(a, &graph)) SHOW(cudaStreamUpdateCaptureDependencies(a, nullptr, nullptr, 0, 0))
    cudaStreamCaptureMode relaxed = cudaStreamCaptureModeRelaxed;
    DURING(cudaStreamPerThread, Global, 0)
    DURING(a, Global, cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal))
    DURING(a, Global, cudaStreamSynchronize(a))
    DURING(a, Relaxed, cudaStreamQuery(a))
    DURING(a, Global, cudaStreamSynchronize(b))
    DURING(a, Global, cudaStreamQuery(b))
    DURING(a, Relaxed, cudaStreamSynchronize(b))
    DURING(a, Relaxed, cudaStreamSynchronize(0))
    DURING(a, Global, cudaDeviceSynchronize())
    DURING(apart, Relaxed, cudaDeviceSynchronize())
    DURING(a, Global, (add<<<1, 1>>>(data, 1), cudaPeekAtLastError()))
    DURING(apart, Global, (add<<<1, 1>>>(data, 1), cudaPeekAtLastError()))
    DURING(a, Global, (add<<<1, 1, 0, b>>>(data, 1), cudaPeekAtLastError()))
    DURING(a, Global, (add<<<1, 2048, 0, a>>>(data, 1), cudaPeekAtLastError() != 0))
    DURING(a, Global, (cudaStreamQuery(a), add<<<1, 1, 0, a>>>(data, 1), cudaPeekAtLastError()))
    DURING(a, Global, cudaMemcpy(plain, data, 4, cudaMemcpyDeviceToHost))
    DURING(apart, Global, cudaMemcpy(plain, data, 4, cudaMemcpyDeviceToHost))
    DURING(a, Global, cudaMemset(data, 0, 4))
    DURING(a, Global, cudaEventRecord(fresh, 0))
    DURING(a, Global, cudaMalloc(&spare, 4))
    DURING(a, ThreadLocal, cudaMalloc(&spare, 4))
    DURING(a, Relaxed, cudaMalloc(&spare, 4))
    DURING(a, Global, cudaFree(spare))
    DURING(a, Relaxed, (cudaMalloc(&spare, 4), cudaFree(spare)))
    DURING(a, Global, cudaFree(nullptr))
    DURING(a, Global, cudaMallocHost(&spare, 4))
    DURING(a, Global, cudaMallocManaged(&spare, 4))
    DURING(a, Global, cudaStreamCreate(&made))
    DURING(a, Global, (cudaThreadExchangeStreamCaptureMode(&relaxed), cudaMalloc(&spare, 4)))
    SHOW(relaxed) cudaThreadExchangeStreamCaptureMode(&relaxed);
    DURING(a, Global, elsewhere([&] { return cudaMalloc(&spare, 4); }))
    DURING(a, ThreadLocal, elsewhere([&] { return cudaMalloc(&spare, 4); }))
    DURING(a, Global, elsewhere([&] { return cudaStreamEndCapture(a, &other); }))
    DURING(a, Relaxed, elsewhere([&] { return cudaStreamEndCapture(a, &other); }))
    DURING(a, Global, cudaStreamAddCallback(a, [](cudaStream_t, cudaError_t, void*) {}, 0, 0))
    DURING(a, Global, cudaGraphLaunch(executable, a))
    DURING(a, Global, (cudaEventRecord(fork, a), cudaEventQuery(fork)))
    DURING(a, Relaxed, (cudaEventRecord(fork, a), cudaEventSynchronize(fork)))
    DURING(a, Global, (cudaEventRecord(fork, a), cudaEventElapsedTime(&ms, fork, fork)))
    DURING(a, Global, cudaEventQuery(outside))
    DURING(a, Global, cudaEventSynchronize(outside))
    DURING(a, Global, cudaStreamWaitEvent(a, outside))
    DURING(a, Global, (cudaEventCreate(&fresh), cudaStreamWaitEvent(a, fresh)))
    DURING(a, Global, cudaStreamWaitEvent(a, join))
    DURING(apart, Global, (cudaEventRecord(fork, apart), cudaStreamWaitEvent(0, fork)))
    DURING(a, Global, (cudaEventRecord(fork, a), cudaStreamWaitEvent(b, fork)))
    DURING(a, Global, (cudaEventRecord(fork, a), cudaStreamWaitEvent(b, fork), add<<<1, 1, 0, b>>>(data, 1), 0))
    SHOW(status(b))
    DURING(a, Global, (cudaEventRecord(fork, a), cudaStreamWaitEvent(b, fork), cudaStreamEndCapture(b, &other)))
    cudaStreamBeginCapture(apart, cudaStreamCaptureModeRelaxed);
    DURING(a, Relaxed, (cudaEventRecord(fork, apart), cudaStreamWaitEvent(a, fork)))
    SHOW(cudaStreamEndCapture(apart, &other))
    cudaStreamBeginCapture(made, cudaStreamCaptureModeGlobal);
    SHOW(cudaStreamDestroy(made)) SHOW(cudaDeviceSynchronize())
}
