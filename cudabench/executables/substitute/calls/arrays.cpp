// The calls for CUDA arrays that take or give a struct by value.
extern "C" {
cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
    return {x, y, z, w, kind};
}

cudaError_t cudaMalloc3DArray(cudaArray_t* made, const cudaChannelFormatDesc* format, cudaExtent size, unsigned flags) {
    return call("cudaMalloc3DArray", made, format, size.width, size.height, size.depth, flags);
}

cudaError_t cudaMallocMipmappedArray(cudaMipmappedArray_t* made, const cudaChannelFormatDesc* format, cudaExtent size,
                                     unsigned levels, unsigned flags) {
    return call("cudaMallocMipmappedArray", made, format, size.width, size.height, size.depth, levels, flags);
}
}
