// Copies and memsets in three dimensions, a slice at a time.
static char* slice(cudaPitchedPtr of, cudaPos at, size_t z) {
    return (char*)of.ptr + ((at.z + z) * of.ysize + at.y) * of.pitch + at.x;
}

static cudaError_t set_slices(const char* name, cudaPitchedPtr to, int value, cudaExtent size, cudaStream_t stream) {
    cudaError_t error = cudaSuccess;
    for (size_t z = 0; z < size.depth && !error; z++)
        error = call(name, slice(to, {}, z), to.pitch, value, size.width, size.height, stream);
    return error;
}

static cudaError_t copy_slices(const char* name, const cudaMemcpy3DParms* copy, cudaStream_t stream) {
    cudaError_t error = cudaSuccess;
    for (size_t z = 0; z < copy->extent.depth && !error; z++)
        error = call(name, slice(copy->dstPtr, copy->dstPos, z), copy->dstPtr.pitch,
                     slice(copy->srcPtr, copy->srcPos, z), copy->srcPtr.pitch, copy->extent.width,
                     copy->extent.height, copy->kind, stream);
    return error;
}

extern "C" {
cudaError_t cudaMemset3D(cudaPitchedPtr to, int value, cudaExtent size) {
    return set_slices("cudaMemset2D", to, value, size, 0);
}

cudaError_t cudaMemset3DAsync(cudaPitchedPtr to, int value, cudaExtent size, cudaStream_t stream) {
    return set_slices("cudaMemset2DAsync", to, value, size, stream);
}

cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* copy) { return copy_slices("cudaMemcpy2D", copy, 0); }

cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* copy, cudaStream_t stream) {
    return copy_slices("cudaMemcpy2DAsync", copy, stream);
}
}
