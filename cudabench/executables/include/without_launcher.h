// Joins each object file of `cudabench nvcc`. If another linker makes the program, or Python loads the object
// in a shared library, nothing can run its kernels with no GPU. Its results would be zeros with no word of why.
#pragma GCC system_header

#if defined(__CUDACC__) && !defined(__CUDA_ARCH__)
extern "C" {
extern const char cudabench_has_launcher __asm__("cudabench_server") __attribute__((weak));
extern const char cudabench_has_substitute __asm__("cudabench_call") __attribute__((weak));
int cudabench_access(const char*, int) __asm__("access");
int cudabench_print(int, const char*, ...) __asm__("dprintf");
__attribute__((weak, visibility("hidden"))) int cudabench_has_warned;

__attribute__((constructor)) static void cudabench_warn_without_gpu() {
    if (&cudabench_has_launcher || &cudabench_has_substitute || cudabench_has_warned++) return;
    if (!cudabench_access("/dev/nvidiactl", 0) || !cudabench_access("/dev/dxg", 0)) return;
    cudabench_print(2, "cudabench: There is no GPU here, so every CUDA call of this code will fail. Only a program that "
                       "`cudabench nvcc` has linked runs kernels on the CPU. From Python, use %%%%cuda_kernel.\n");
}
}
#endif
