// CUDA 12 names a place by a device's number, and gives the calls that take a cudaMemLocation a suffix.
#if CUDART_VERSION < 13000
static word location_of(int device) {
    return device == cudaCpuDeviceId ? cudaMemLocationTypeHost : (word)device << 32 | cudaMemLocationTypeDevice;
}

extern "C" cudaError_t cudaMemAdvise(const void* data, size_t size, cudaMemoryAdvise advice, int device) {
    return call("cudaMemAdvise_v2", data, size, advice, location_of(device));
}

extern "C" cudaError_t cudaMemPrefetchAsync(const void* data, size_t size, int device, cudaStream_t stream) {
    return call("cudaMemPrefetchAsync_v2", data, size, location_of(device), 0, stream);
}
#endif
