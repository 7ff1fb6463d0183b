// The calls that add a graph's nodes, and get and set their parameters. See graph_nodes.py.
#if CUDART_VERSION >= 12030
static const cudaStream_t FOR_NODE = (cudaStream_t)3;  // as in streams.py

// Makes the call that would put a node's work on a stream, so that Python has that work at hand.
static cudaError_t describe_node(const cudaGraphNodeParams* node) {
    if (cudaError_t error = call("node_start", node)) return error;
    switch (node->type) {
    case cudaGraphNodeTypeKernel: {
        auto& kernel = node->kernel;
        return cudaLaunchKernel(kernel.func, kernel.gridDim, kernel.blockDim, kernel.kernelParams, kernel.sharedMemBytes, FOR_NODE);
    }
    case cudaGraphNodeTypeMemcpy: return cudaMemcpy3DAsync(&node->memcpy.copyParams, FOR_NODE);
    case cudaGraphNodeTypeMemset: return call("node_memset", &node->memset);
    case cudaGraphNodeTypeHost: return cudaLaunchHostFunc(FOR_NODE, node->host.fn, node->host.userData);
    case cudaGraphNodeTypeGraph: return call("node_child", node->graph.graph);
    case cudaGraphNodeTypeEmpty: return cudaSuccess;
    case cudaGraphNodeTypeWaitEvent: return cudaStreamWaitEvent(FOR_NODE, node->eventWait.event, cudaEventWaitExternal);
    case cudaGraphNodeTypeEventRecord: return cudaEventRecordWithFlags(node->eventRecord.event, FOR_NODE, cudaEventRecordExternal);
    case cudaGraphNodeTypeMemAlloc: return cudaMallocAsync((void**)&node->alloc.dptr, node->alloc.bytesize, FOR_NODE);
    case cudaGraphNodeTypeMemFree: return cudaFreeAsync(node->free.dptr, FOR_NODE);
    default: {  // node_start lets no other type through
        auto& conditional = node->conditional;
        return call("node_conditional", conditional.handle, conditional.type, conditional.size, &conditional.phGraph_out);
    }
    }
}

// A node's parameters, or the error that came of making them.
struct NodeParameters {
    cudaGraphNodeParams node = {};
    cudaError_t error = cudaSuccess;

    NodeParameters(cudaGraphNodeType type) { node.type = type; }

    // Each older struct is the start of its counterpart in the union.
    template <class T> NodeParameters(cudaGraphNodeType type, const T* given) : NodeParameters(type) {
        if (given) memcpy(part(), given, sizeof *given);
        else error = call("node_start", nullptr);
    }

    NodeParameters(const cudaGraphNodeParams* given) {
        if (given) node = *given;
        else error = call("node_start", nullptr);
    }

    NodeParameters(void* to, const void* from, size_t size, cudaMemcpyKind kind) : NodeParameters(cudaGraphNodeTypeMemcpy) {
        auto& copy = node.memcpy.copyParams;
        copy.dstPtr = {to, size, size, 1}, copy.srcPtr = {(void*)from, size, size, 1};
        copy.extent = {size, 1, 1}, copy.kind = kind;
    }

    void* part() { return node.type == cudaGraphNodeTypeMemcpy ? (void*)&node.memcpy.copyParams : &node.kernel; }

    template <class... T> cudaError_t give_to(const char* name, T... values) {
        if (!error) error = describe_node(&node);
        if (!error) error = call(name, &node, sizeof node, values...);
        return error;
    }

    template <class T> cudaError_t get(cudaGraphNode_t from, T* result) {
        error = call("node_get", result ? &node : nullptr, from, node.type, part());
        if (!error) memcpy(result, part(), sizeof *result);
        return error;
    }
};

static NodeParameters symbol_copy(bool to_symbol, const void* symbol, const void* other, size_t size, size_t offset, cudaMemcpyKind kind) {
    char* address = nullptr;
    cudaError_t error = cudaGetSymbolAddress((void**)&address, symbol);
    NodeParameters made(to_symbol ? address + offset : (void*)other, to_symbol ? other : address + offset, size, kind);
    made.error = error;
    return made;
}

#define UNWRAP(...) __VA_ARGS__
#define NODE_PLACE cudaGraphNode_t *made, cudaGraph_t graph, const cudaGraphNode_t *after, size_t count
#define NODE_ADD(name, parameters, value) \
    cudaError_t name(NODE_PLACE, UNWRAP parameters) { return (value).give_to("node_add", made, graph, after, count); }
#define NODE_SET(name, executable_name, parameters, value) \
    cudaError_t name(cudaGraphNode_t node, UNWRAP parameters) { return (value).give_to("node_set", node); } \
    cudaError_t executable_name(cudaGraphExec_t executable, cudaGraphNode_t node, UNWRAP parameters) { \
        return (value).give_to("executable_node_set", executable, node); \
    }
#define NODE_GET(name, type, T) \
    cudaError_t name(cudaGraphNode_t node, T* result) { return NodeParameters(cudaGraphNodeType##type).get(node, result); }
#define WITH_STRUCT(type, T) \
    NODE_ADD(cudaGraphAdd##type##Node, (const T* given), NodeParameters(cudaGraphNodeType##type, given)) \
    NODE_SET(cudaGraph##type##NodeSetParams, cudaGraphExec##type##NodeSetParams, (const T* given), NodeParameters(cudaGraphNodeType##type, given)) \
    NODE_GET(cudaGraph##type##NodeGetParams, type, T)
#define WITH_EVENT(name, type) \
    NODE_ADD(cudaGraphAdd##name##Node, (cudaEvent_t event), NodeParameters(cudaGraphNodeType##type, &event)) \
    NODE_SET(cudaGraph##name##NodeSetEvent, cudaGraphExec##name##NodeSetEvent, (cudaEvent_t event), NodeParameters(cudaGraphNodeType##type, &event)) \
    NODE_GET(cudaGraph##name##NodeGetEvent, type, cudaEvent_t)
#define COPY_NODE(suffix, parameters, value) \
    NODE_ADD(cudaGraphAddMemcpyNode##suffix, parameters, value) \
    NODE_SET(cudaGraphMemcpyNodeSetParams##suffix, cudaGraphExecMemcpyNodeSetParams##suffix, parameters, value)

extern "C" {
WITH_STRUCT(Kernel, cudaKernelNodeParams)
WITH_STRUCT(Memcpy, cudaMemcpy3DParms)
WITH_STRUCT(Memset, cudaMemsetParams)
WITH_STRUCT(Host, cudaHostNodeParams)
WITH_EVENT(EventRecord, EventRecord)
WITH_EVENT(EventWait, WaitEvent)
COPY_NODE(1D, (void* to, const void* from, size_t size, cudaMemcpyKind kind), NodeParameters(to, from, size, kind))
COPY_NODE(ToSymbol, (const void* symbol, const void* from, size_t size, size_t offset, cudaMemcpyKind kind),
     symbol_copy(true, symbol, from, size, offset, kind))
COPY_NODE(FromSymbol, (void* to, const void* symbol, size_t size, size_t offset, cudaMemcpyKind kind),
     symbol_copy(false, symbol, to, size, offset, kind))
NODE_ADD(cudaGraphAddChildGraphNode, (cudaGraph_t child), NodeParameters(cudaGraphNodeTypeGraph, &child))
NODE_ADD(cudaGraphAddMemFreeNode, (void* address), NodeParameters(cudaGraphNodeTypeMemFree, &address))
NODE_SET(cudaGraphNodeSetParams, cudaGraphExecNodeSetParams, (cudaGraphNodeParams* given), NodeParameters(given))
NODE_GET(cudaGraphChildGraphNodeGetGraph, Graph, cudaGraph_t)
NODE_GET(cudaGraphMemAllocNodeGetParams, MemAlloc, cudaMemAllocNodeParams)

cudaError_t cudaGraphMemFreeNodeGetParams(cudaGraphNode_t node, void* result) {
    return NodeParameters(cudaGraphNodeTypeMemFree).get(node, (void**)result);
}

cudaError_t cudaGraphExecChildGraphNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node, cudaGraph_t child) {
    return NodeParameters(cudaGraphNodeTypeGraph, &child).give_to("executable_node_set", executable, node);
}

cudaError_t cudaGraphAddEmptyNode(NODE_PLACE) {
    return NodeParameters(cudaGraphNodeTypeEmpty).give_to("node_add", made, graph, after, count);
}

cudaError_t cudaGraphAddMemAllocNode(NODE_PLACE, cudaMemAllocNodeParams* given) {
    NodeParameters parameters(cudaGraphNodeTypeMemAlloc, given);
    if (!parameters.give_to("node_add", made, graph, after, count)) given->dptr = parameters.node.alloc.dptr;
    return parameters.error;
}

// CUDA 13 gave some calls a parameter for the edges' data. In CUDA 12, that form has a name with _v2 or _v3.
#if CUDART_VERSION < 13000
#define cudaGraphAddNode_with_data cudaGraphAddNode_v2
#else
#define cudaGraphAddNode_with_data cudaGraphAddNode
#endif
cudaError_t cudaGraphAddNode_with_data(cudaGraphNode_t* made, cudaGraph_t graph, const cudaGraphNode_t* after,
                                       const cudaGraphEdgeData*, size_t count, cudaGraphNodeParams* given) {
    NodeParameters parameters(given);
    if (!parameters.give_to("node_add", made, graph, after, count)) *given = parameters.node;
    return parameters.error;
}

#if CUDART_VERSION < 13000
cudaError_t cudaGraphAddNode(NODE_PLACE, cudaGraphNodeParams* given) {
    return cudaGraphAddNode_v2(made, graph, after, nullptr, count, given);
}

cudaError_t cudaGraphGetEdges(cudaGraph_t graph, cudaGraphNode_t* from, cudaGraphNode_t* to, size_t* count) {
    return call("cudaGraphGetEdges", graph, from, to, nullptr, count);
}

#define LIST_NODES(name) \
    cudaError_t name(cudaGraphNode_t node, cudaGraphNode_t* nodes, size_t* count) { return call(#name, node, nodes, nullptr, count); }
LIST_NODES(cudaGraphNodeGetDependencies)
LIST_NODES(cudaGraphNodeGetDependentNodes)

#define CHANGE_EDGES(name) \
    cudaError_t name(cudaGraph_t graph, const cudaGraphNode_t* from, const cudaGraphNode_t* to, size_t count) { \
        return call(#name, graph, from, to, nullptr, count); \
    }
CHANGE_EDGES(cudaGraphAddDependencies)
CHANGE_EDGES(cudaGraphRemoveDependencies)

cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                        cudaGraph_t* graph, const cudaGraphNode_t** nodes, size_t* count) {
    return call("cudaStreamGetCaptureInfo", stream, status, id, graph, nodes, nullptr, count);
}

cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t* nodes, size_t count, unsigned flags) {
    return call("cudaStreamUpdateCaptureDependencies", stream, nodes, nullptr, count, flags);
}
#endif
}
#endif
