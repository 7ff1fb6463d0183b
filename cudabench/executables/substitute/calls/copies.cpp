// The memsets that take structs by value.
extern "C" {
cudaError_t cudaMemset3D(cudaPitchedPtr to, int value, cudaExtent size) {
    return call("memset_3d", &to, value, &size, false);
}

cudaError_t cudaMemset3DAsync(cudaPitchedPtr to, int value, cudaExtent size, cudaStream_t stream) {
    return call("memset_3d", &to, value, &size, true, stream);
}
}
