// Graphs that are built node by node, changed and updated.
#include <cstdio>
#define SHOW(call) { int code = (call); printf("%s = %d, last %d\n", #call, code, (int)cudaGetLastError()); }

__device__ int symbol;
__global__ void add(int* to, int amount) { to[threadIdx.x] += amount; }
__global__ void scale(int* to, int factor) { to[threadIdx.x] *= factor; }
__global__ void count_down(int* left, cudaGraphConditionalHandle again) { cudaGraphSetConditional(again, --*left > 0); }
__global__ void choose(const int* which, cudaGraphConditionalHandle handle) { cudaGraphSetConditional(handle, *which); }

int *data, host[4];
void print(void* label) { printf("%s: %d %d %d %d\n", (char*)label, host[0], host[1], host[2], host[3]); }
void run(cudaGraphExec_t executable) { cudaGraphLaunch(executable, 0), cudaDeviceSynchronize(); }

cudaGraphNode_t kernel(cudaGraph_t graph, cudaGraphNode_t after, void* function, void* first, unsigned long long second) {
    void* arguments[] = {&first, &second};
    cudaKernelNodeParams launch = {function, 1, 1, 0, arguments};
    cudaGraphNode_t node;
    cudaGraphAddKernelNode(&node, graph, &after, after != nullptr, &launch);
    return node;
}

cudaGraph_t fresh() {
    cudaGraph_t graph;
    cudaGraphCreate(&graph, 0);
    return graph;
}

void conditional(cudaGraphConditionalNodeType type, unsigned bodies, int first) {
    cudaGraph_t graph = fresh();
    cudaGraphNodeParams node = {cudaGraphNodeTypeConditional};
    bool loops = type == cudaGraphCondTypeWhile;
    cudaGraphConditionalHandleCreate(&node.conditional.handle, graph, 1, loops ? cudaGraphCondAssignDefault : 0);
    node.conditional.type = type, node.conditional.size = bodies;
    cudaGraphNode_t made, before = loops ? nullptr : kernel(graph, nullptr, (void*)choose, data, node.conditional.handle);
    cudaGraphAddNode(&made, graph, &before, nullptr, !loops, &node);
    for (unsigned i = 0; i < bodies; i++) {
        made = kernel(node.conditional.phGraph_out[i], nullptr, (void*)add, data + 1, 10 + i);
        if (loops) kernel(node.conditional.phGraph_out[i], made, (void*)count_down, data, node.conditional.handle);
    }
    cudaGraphExec_t executable;
    int values[2] = {first}, code = cudaGraphInstantiate(&executable, graph);
    cudaMemcpy(data, values, 8, cudaMemcpyHostToDevice);
    run(executable), run(executable);
    cudaMemcpy(values, data, 8, cudaMemcpyDeviceToHost);
    printf("conditional %d of %u with %d: code %d, sum %d\n", type, bodies, first, code, values[1]);
}

int main() {
    cudaMalloc(&data, 16);
    cudaGraph_t graph = fresh(), child = fresh(), clone, inner;
    cudaGraphNode_t fill, sum, nested, copy, show, record, twin, list[8], targets[8];
    cudaGraphExec_t executable;
    cudaEvent_t event, found_event;
    cudaEventCreate(&event);
    int amount = 5;
    size_t count;
    unsigned enabled;

    cudaMemsetParams set = {data, 0, 1000, 4, 4, 1};
    SHOW(cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &set))
    void* arguments[] = {&data, &amount};
    cudaKernelNodeParams launch = {(void*)add, 1, 3, 0, arguments}, found;
    SHOW(cudaGraphAddKernelNode(&sum, graph, &fill, 1, &launch))
    amount = 6;
    kernel(child, nullptr, (void*)scale, data, 2);
    SHOW(cudaGraphAddChildGraphNode(&nested, graph, &sum, 1, child))
    cudaMemcpy3DParms back = {};
    back.srcPtr = make_cudaPitchedPtr(data, 16, 4, 1), back.dstPtr = make_cudaPitchedPtr(host, 16, 4, 1);
    back.extent = make_cudaExtent(16, 1, 1), back.kind = cudaMemcpyDeviceToHost;
    cudaHostNodeParams call = {print, (void*)"first"};
    SHOW(cudaGraphAddHostNode(&show, graph, nullptr, 0, &call))
    SHOW(cudaGraphAddMemcpyNode(&copy, graph, &nested, 1, &back))
    SHOW(cudaGraphAddDependencies(graph, &copy, &show, nullptr, 1))
    SHOW(cudaGraphAddEventRecordNode(&record, graph, &show, 1, event))
    SHOW(cudaGraphInstantiate(&executable, graph))
    cudaGraphLaunch(executable, 0), cudaEventSynchronize(event);

    puts("asking");
    SHOW((cudaGraphKernelNodeGetParams(sum, &found), found.func == (void*)add && found.blockDim.x == 3))
    SHOW(*(int*)found.kernelParams[1])
    SHOW((set = {}, cudaGraphMemsetNodeGetParams(fill, &set), set.value))
    SHOW((back = {}, cudaGraphMemcpyNodeGetParams(copy, &back), back.extent.width))
    SHOW((call = {}, cudaGraphHostNodeGetParams(show, &call), call.fn == print))
    SHOW((cudaGraphEventRecordNodeGetEvent(record, &found_event), found_event == event))
    SHOW((cudaGraphChildGraphNodeGetGraph(nested, &inner), inner == child))
    SHOW((count = 8, cudaGraphGetNodes(graph, list, &count), count)) SHOW(list[1] == sum && !list[7])
    SHOW((count = 2, cudaGraphGetNodes(graph, list, &count), count))
    SHOW((count = 8, cudaGraphGetEdges(graph, list, targets, nullptr, &count), count)) SHOW(list[0] == fill && targets[0] == sum)
    SHOW((count = 8, cudaGraphNodeGetDependencies(show, list, nullptr, &count), count == 1 && list[0] == copy))
    SHOW((count = 8, cudaGraphNodeGetDependentNodes(fill, list, nullptr, &count), count == 1 && list[0] == sum))

    puts("changing");
    SHOW(cudaGraphKernelNodeSetParams(sum, &launch)) run(executable);
    cudaGraphExecUpdateResultInfo update;
    SHOW(cudaGraphExecUpdate(executable, graph, &update)) SHOW(update.result) run(executable);
    launch.func = (void*)scale, call.userData = (void*)"second", set.value = 7;
    SHOW(cudaGraphExecKernelNodeSetParams(executable, sum, &launch))
    SHOW(cudaGraphExecHostNodeSetParams(executable, show, &call))
    SHOW(cudaGraphExecMemsetNodeSetParams(executable, fill, &set)) run(executable);
    SHOW(cudaGraphNodeSetEnabled(executable, sum, 0)) SHOW((cudaGraphNodeGetEnabled(executable, sum, &enabled), enabled))
    kernel(child = fresh(), nullptr, (void*)scale, data, 3);
    SHOW(cudaGraphExecChildGraphNodeSetParams(executable, nested, child))
    SHOW(cudaGraphExecMemcpyNodeSetParams1D(executable, copy, host, data, 8, cudaMemcpyDeviceToHost)) run(executable);

    puts("cloning and updating");
    SHOW(cudaGraphClone(&clone, graph)) SHOW(cudaGraphNodeFindInClone(&twin, record, clone))
    SHOW(cudaGraphNodeFindInClone(list, twin, clone))
    SHOW(cudaGraphExecUpdate(executable, clone, &update)) run(executable);
    SHOW(cudaGraphDestroyNode(twin)) SHOW(cudaGraphExecUpdate(executable, clone, &update)) SHOW(update.result)
    cudaGraphNodeFindInClone(&twin, show, clone), cudaGraphAddEmptyNode(list, clone, &twin, 1);
    SHOW(cudaGraphExecUpdate(executable, clone, &update)) SHOW(update.result) SHOW(update.errorNode == list[0])
    SHOW(cudaGraphExecKernelNodeSetParams(executable, kernel(clone, nullptr, (void*)add, data, 1), &launch))

    puts("symbols");
    inner = fresh(), amount = 41;
    cudaGraphAddMemcpyNodeToSymbol(list, inner, nullptr, 0, symbol, &amount, 4, 0, cudaMemcpyHostToDevice);
    cudaGraphAddMemcpyNodeFromSymbol(list + 1, inner, list, 1, host, symbol, 4, 0, cudaMemcpyDeviceToHost);
    cudaGraphExec_t second;
    cudaGraphInstantiateWithFlags(&second, inner, 0), amount++, run(second), print((void*)"copied");

    puts("mistakes");
    SHOW(cudaGraphCreate(&inner, 1)) SHOW(cudaGraphCreate(nullptr, 0)) SHOW(cudaGraphDestroy(nullptr))
    SHOW(cudaGraphLaunch(nullptr, 0)) SHOW(cudaGraphExecDestroy(nullptr)) SHOW(cudaGraphInstantiate(&second, nullptr))
    SHOW(cudaGraphInstantiate(&second, graph, 64))
    SHOW(cudaGraphAddEmptyNode(list, clone, &fill, 1)) SHOW(cudaGraphAddEmptyNode(list, graph, nullptr, 1))
    SHOW((list[0] = list[1] = fill, cudaGraphAddEmptyNode(&twin, graph, list, 2)))
    SHOW(cudaGraphAddDependencies(graph, &fill, &sum, nullptr, 1)) SHOW(cudaGraphAddDependencies(graph, &sum, &sum, nullptr, 1))
    SHOW(cudaGraphRemoveDependencies(graph, &fill, &show, nullptr, 1))
    SHOW(cudaGraphKernelNodeGetParams(fill, &found)) SHOW(cudaGraphKernelNodeSetParams(fill, &launch))
    SHOW(cudaGraphNodeSetEnabled(executable, show, 0))
    SHOW((set.elementSize = 3, cudaGraphAddMemsetNode(list, graph, nullptr, 0, &set)))
    SHOW((launch.blockDim = 2048, cudaGraphAddKernelNode(list, graph, nullptr, 0, &launch) != 0))
    SHOW((launch.blockDim = 1, launch.kernelParams = nullptr, cudaGraphAddKernelNode(list, graph, nullptr, 0, &launch)))
    SHOW((launch.func = nullptr, cudaGraphAddKernelNode(list, graph, nullptr, 0, &launch)))
    SHOW(cudaGraphAddMemcpyNode1D(list, graph, nullptr, 0, host, data, 1 << 30, cudaMemcpyDeviceToHost))
    SHOW(cudaGraphAddDependencies(graph, &show, &fill, nullptr, 1)) SHOW(cudaGraphInstantiate(&second, graph))
    SHOW(cudaGraphRemoveDependencies(graph, &show, &fill, nullptr, 1)) SHOW(cudaGraphInstantiate(&second, graph))
    SHOW(cudaGraphDestroy(graph)) SHOW(cudaGraphUpload(second, 0)) run(second); SHOW(cudaGraphExecDestroy(second))

    conditional(cudaGraphCondTypeIf, 1, 0), conditional(cudaGraphCondTypeIf, 1, 5), conditional(cudaGraphCondTypeIf, 2, 0);
    conditional(cudaGraphCondTypeWhile, 1, 3);
    conditional(cudaGraphCondTypeSwitch, 3, 2), conditional(cudaGraphCondTypeSwitch, 3, 3);
}
