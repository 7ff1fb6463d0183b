// Linked beside the real runtime library, to report the errors of launches that a program never looks at.
// Under %%cuda the report goes to the notebook. A program that runs by itself prints it, and fails after a fault.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>

#define REAL(result, name, parameters) extern "C" result __real_##name parameters __attribute__((weak));
REAL(cudaError_t, cudaGetLastError, ())
REAL(cudaError_t, cudaPeekAtLastError, ())
REAL(const char*, cudaGetErrorName, (cudaError_t))
REAL(const char*, cudaGetErrorString, (cudaError_t))

static cudaError_t unchecked, last_read;
static bool launched, failed;

static void report() {
    if (!launched) return;
    launched = false;
    cudaError_t before = __real_cudaPeekAtLastError();
    cudaError_t fault = cudaDeviceSynchronize(), error = fault ? fault : unchecked;
    if (!before) __real_cudaGetLastError();  // the program must not see the result of our own call
    unchecked = cudaSuccess;
    if (!error) return;
    const char *name = __real_cudaGetErrorName(error), *meaning = __real_cudaGetErrorString(error);
    if (const char* file = getenv("CUDABENCH_REPORT")) {
        dprintf(atoi(file), "%d %s %s\n", error, name, meaning);
    } else if (error != last_read) {
        fflush(stdout);
        fprintf(stderr, "cudabench: A launch failed, and the program did not check: %s (%s).\n", meaning, name);
        bool has_no_code = error == cudaErrorNoKernelImageForDevice || error == cudaErrorUnsupportedPtxVersion;
        fputs(has_no_code ? "The program has no code for this GPU. Build it again here, with no -arch.\n"
                          : "Run it with CUDABENCH_PATH=cpu, which names the kernel and the cause.\n", stderr);
        failed = failed || fault || has_no_code;
    }
}

static void at_exit(int status, void*) {
    // A program that fails by itself, perhaps from a watchdog, must not be held up by an endless kernel.
    if (!status || getenv("CUDABENCH_REPORT") || unchecked) report();
    if (failed && !status) exit(1);  // glibc goes on with the other handlers
}

static cudaError_t note(cudaError_t error) {
    static int once = on_exit(at_exit, nullptr);  // after the library's own, so that it runs before that
    (void)once, launched = true;
    if (error) unchecked = error;
    return error;
}

static cudaError_t read(cudaError_t error) {
    if (error) last_read = error;
    return error;
}

__attribute__((constructor)) static void start() {
    if (getenv("CUDABENCH_REPORT")) setvbuf(stdout, nullptr, _IOLBF, 0);
}

#define WRAP(result, name, parameters, body) \
    REAL(result, name, parameters) \
    extern "C" result __wrap_##name parameters { return body; }
#define LAUNCH(name, parameters, arguments) \
    WRAP(cudaError_t, name, parameters, note(__real_##name arguments)) \
    WRAP(cudaError_t, name##_ptsz, parameters, note(__real_##name##_ptsz arguments))
#define KERNEL_LAUNCH(name) \
    LAUNCH(name, (void* kernel, dim3 grid, dim3 block, void** values, size_t shared, cudaStream_t stream), \
           (kernel, grid, block, values, shared, stream))

KERNEL_LAUNCH(__cudaLaunchKernel)
KERNEL_LAUNCH(cudaLaunchKernel)
KERNEL_LAUNCH(cudaLaunchCooperativeKernel)
LAUNCH(cudaLaunchKernelExC, (const cudaLaunchConfig_t* config, const void* kernel, void** values), (config, kernel, values))
LAUNCH(cudaGraphLaunch, (cudaGraphExec_t graph, cudaStream_t stream), (graph, stream))
WRAP(cudaError_t, cudaGetLastError, (), (unchecked = cudaSuccess, read(__real_cudaGetLastError())))
WRAP(cudaError_t, cudaPeekAtLastError, (), (unchecked = cudaSuccess, read(__real_cudaPeekAtLastError())))
WRAP(const char*, cudaGetErrorName, (cudaError_t error), __real_cudaGetErrorName(read(error)))
WRAP(const char*, cudaGetErrorString, (cudaError_t error), __real_cudaGetErrorString(read(error)))
WRAP(cudaError_t, cudaDeviceReset, (), (report(), __real_cudaDeviceReset()))
