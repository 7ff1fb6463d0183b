// cudaPointerAttributes grows between versions.
extern "C" cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* pointer) {
    cudaMemoryType type;
    if (cudaError_t error = call("cudaPointerGetAttributes", found, pointer, &type)) return error;
    *found = {};
    found->type = type;
    if (type == cudaMemoryTypeUnregistered) found->device = cudaInvalidDeviceId;
    if (type != cudaMemoryTypeUnregistered) found->devicePointer = (void*)pointer;
    if (type != cudaMemoryTypeDevice) found->hostPointer = (void*)pointer;
    return cudaSuccess;
}

extern "C" cudaError_t cudaMalloc3D(cudaPitchedPtr* made, cudaExtent size) {
    if (!made) return call("cudaMallocPitch", nullptr, nullptr);
    made->xsize = size.width, made->ysize = size.height;
    return call("cudaMallocPitch", &made->ptr, &made->pitch, size.width, size.height * size.depth);
}
