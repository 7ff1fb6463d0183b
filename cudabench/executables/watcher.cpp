// Linked beside the real runtime library, to report the errors of launches that a program never looks at.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>

static cudaError_t unchecked;
static bool launched;

static void report() {
    const char* file = getenv("CUDABENCH_REPORT");
    if (!launched || !file) return;
    launched = false;
    cudaError_t fault = cudaDeviceSynchronize(), error = fault ? fault : unchecked;
    if (error) dprintf(atoi(file), "%d %s %s\n", error, cudaGetErrorName(error), cudaGetErrorString(error));
    unchecked = cudaSuccess;
}

static cudaError_t note(cudaError_t error) {
    static int once = atexit(report);  // after the library's own, so that it runs before that
    (void)once, launched = true;
    if (error) unchecked = error;
    return error;
}

__attribute__((constructor)) static void start() { setvbuf(stdout, nullptr, _IOLBF, 0); }

#define WRAP(name, parameters, body) \
    extern "C" cudaError_t __real_##name parameters __attribute__((weak)); \
    extern "C" cudaError_t __wrap_##name parameters { return body; }
#define LAUNCH(name) \
    WRAP(name, (void* kernel, dim3 grid, dim3 block, void** values, size_t shared, cudaStream_t stream), \
         note(__real_##name(kernel, grid, block, values, shared, stream)))

LAUNCH(__cudaLaunchKernel)
LAUNCH(cudaLaunchKernel)
LAUNCH(cudaLaunchCooperativeKernel)
WRAP(cudaGetLastError, (), (unchecked = cudaSuccess, __real_cudaGetLastError()))
WRAP(cudaPeekAtLastError, (), (unchecked = cudaSuccess, __real_cudaPeekAtLastError()))
WRAP(cudaDeviceReset, (), (report(), __real_cudaDeviceReset()))
