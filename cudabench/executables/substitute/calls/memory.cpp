// The calls about memory that take a struct.
extern "C" {
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* pointer) {
    *found = {};
    cudaError_t error = call("memory_type", &found->type, pointer);
    if (found->type != cudaMemoryTypeUnregistered) found->devicePointer = (void*)pointer;
    if (found->type != cudaMemoryTypeDevice) found->hostPointer = (void*)pointer;
    return error;
}

cudaError_t cudaMalloc3D(cudaPitchedPtr* made, cudaExtent size) {
    made->xsize = size.width, made->ysize = size.height;
    return call("cudaMallocPitch", &made->ptr, &made->pitch, size.width, size.height * size.depth);
}
}
