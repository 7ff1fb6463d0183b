// The copies and memsets whose arguments need C++ to sort them out.
extern "C" {
cudaError_t cudaMemset3D(cudaPitchedPtr to, int value, cudaExtent size) {
    return call("cudaMemset3D", &to, value, &size, false);
}

cudaError_t cudaMemset3DAsync(cudaPitchedPtr to, int value, cudaExtent size, cudaStream_t stream) {
    return call("cudaMemset3D", &to, value, &size, true, stream);
}
}

// The struct for peers is the ordinary one with a device after each side's pointer.
static cudaError_t without_peers(const cudaMemcpy3DPeerParms* peer, cudaMemcpy3DParms* copy) {
    if (!peer) return call("cudaMemcpy3D", nullptr);
    *copy = {peer->srcArray, peer->srcPos, peer->srcPtr, peer->dstArray, peer->dstPos, peer->dstPtr,
             peer->extent, cudaMemcpyDeviceToDevice};
    return call("cudaSetDevice", peer->srcDevice | peer->dstDevice);  // which only checks the number
}

extern "C" cudaError_t cudaMemcpy3DPeerAsync(const cudaMemcpy3DPeerParms* peer, cudaStream_t stream) {
    cudaMemcpy3DParms copy;
    cudaError_t error = without_peers(peer, &copy);
    return error ? error : cudaMemcpy3DAsync(&copy, stream);
}

extern "C" cudaError_t cudaMemcpy3DPeer(const cudaMemcpy3DPeerParms* peer) { return cudaMemcpy3DPeerAsync(peer, 0); }

#if CUDART_VERSION >= 13000
extern "C" cudaError_t cudaMemcpyBatchAsync(void* const* targets, const void* const* sources, const size_t* sizes,
                                            size_t count, cudaMemcpyAttributes*, size_t*, size_t, cudaStream_t stream) {
    return call("cudaMemcpyBatchAsync", targets, sources, sizes, count, stream);
}
#elif CUDART_VERSION >= 12080
extern "C" cudaError_t cudaMemcpyBatchAsync(void** targets, void** sources, size_t* sizes, size_t count,
                                            cudaMemcpyAttributes*, size_t*, size_t, size_t*, cudaStream_t stream) {
    return call("cudaMemcpyBatchAsync", targets, sources, sizes, count, stream);
}
#endif
