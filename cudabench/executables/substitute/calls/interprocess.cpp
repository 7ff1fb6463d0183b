// These take their handles of 64 bytes by value.
extern "C" cudaError_t cudaIpcOpenMemHandle(void** opened, cudaIpcMemHandle_t handle, unsigned flags) {
    return call("cudaIpcOpenMemHandle", opened, &handle, flags);
}

extern "C" cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* opened, cudaIpcEventHandle_t handle) {
    return call("cudaIpcOpenEventHandle", opened, &handle);
}
