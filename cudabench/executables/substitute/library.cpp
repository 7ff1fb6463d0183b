// A runtime library with no GPU behind it. Each call goes to Python, which may first ask for things here.
#include <cuda_runtime_api.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>

using word = uint64_t;
enum { ANSWER, READ, WRITE, KEEP, MAP, UNMAP, PRINT, END };  // as in channel.py
constexpr word FIRST_DEVICE_ADDRESS = 1ull << 47, LAST_DEVICE_ADDRESS = 1ull << 60;

static int descriptor(const char* name) {
    const char* text = getenv(name);
    if (!text) fputs("This program was built for cudabench's cpu path, and runs only there.\n", stderr), _exit(1);
    return atoi(text);
}

static void move(bool out, void* data, word size) {
    static int channel = descriptor("CUDABENCH_CHANNEL");
    for (char* at = (char*)data; size;) {
        ssize_t done = out ? write(channel, at, size) : read(channel, at, size);
        if (done < 0 && errno == EINTR) continue;
        if (done < 0 && errno == EFAULT) raise(SIGSEGV);  // as the real library's own copy would
        if (done <= 0) _exit(1);
        at += done, size -= done;
    }
}

extern "C" word cudabench_call(const char* name, const word* arguments) {
    static std::mutex turn;
    std::lock_guard<std::mutex> guard(turn);
    struct { char name[96]; word thread, arguments[10]; } call = {};
    strncpy(call.name, name, sizeof call.name - 1);
    call.thread = syscall(SYS_gettid);
    memcpy(call.arguments, arguments, sizeof call.arguments);
    move(true, &call, sizeof call);
    for (;;) {
        word ask[4];
        move(false, ask, sizeof ask);
        word kind = ask[0], size = ask[2];
        void* address = (void*)ask[1];
        if (kind == ANSWER) return ask[1];
        if (kind == END) fflush(nullptr), _exit(1);
        if (kind == READ && !size) move(true, &(size = strlen((char*)address)), sizeof size);
        if (kind == READ || kind == WRITE) move(kind == READ, address, size);
        if (kind == UNMAP) munmap(address, size);
        if (kind == MAP) {
            int flags = MAP_SHARED | MAP_FIXED_NOREPLACE, file = descriptor("CUDABENCH_MEMORY");
            address = mmap(address, size, PROT_READ | PROT_WRITE, flags, file, ask[3]);
        }
        if (kind == KEEP || kind == PRINT) move(false, address = calloc(size + 1, 1), size);
        if (kind == PRINT) fwrite(address, 1, size, stdout), fflush(stdout), free(address);
        if (kind == KEEP || kind == MAP) move(true, &address, sizeof address);
    }
}

template <class... T> static cudaError_t call(const char* name, T... values) {
    word arguments[10] = {(word)values...};
    return (cudaError_t)cudabench_call(name, arguments);
}

// A device's addresses are beyond any that the host can have, so one in a register explains the fault.
static void on_fault(int number, siginfo_t* details, void* context) {
    auto is_device = [](word value) { return FIRST_DEVICE_ADDRESS <= value && value < LAST_DEVICE_ADDRESS; };
    word suspects[17] = {(word)details->si_addr};
#ifdef __x86_64__
    if (details->si_code == SI_KERNEL) memcpy(suspects + 1, ((ucontext_t*)context)->uc_mcontext.gregs, 16 * 8);
#endif
    fflush(stdout);
    for (word each : suspects)
        if (is_device(each)) dprintf(descriptor("CUDABENCH_REPORT"), "touched %llu\n", (unsigned long long)each);
    signal(number, SIG_DFL);
    raise(number);
}

__attribute__((constructor(101))) static void start() {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    struct sigaction action = {};
    action.sa_sigaction = on_fault, action.sa_flags = SA_SIGINFO | SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    sigaction(SIGBUS, &action, nullptr);
}

static char* slice(cudaPitchedPtr of, cudaPos at, size_t z) {
    return (char*)of.ptr + ((at.z + z) * of.ysize + at.y) * of.pitch + at.x;
}

// Those that need a struct's layout, which changes between versions, or that call back.
extern "C" {
// exit() calls this, perhaps from a watchdog's thread or a signal handler while a launch has the channel.
void __cudaUnregisterFatBinary(void**) {}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* found, int device) {
    int value;
    if (cudaError_t error = call("cudaDeviceGetAttribute", &value, cudaDevAttrWarpSize, device)) return error;
    *found = {};
    strcpy(found->name, "CPU (cudabench)");
    size_t free_bytes;
    call("cudaMemGetInfo", &free_bytes, &found->totalGlobalMem);
#define GET(field, name) call("cudaDeviceGetAttribute", &value, cudaDevAttr##name, device), found->field = value;
#define GET3(field, name) GET(field[0], name##X) GET(field[1], name##Y) GET(field[2], name##Z)
    GET3(maxThreadsDim, MaxBlockDim) GET3(maxGridSize, MaxGridDim)
    GET(major, ComputeCapabilityMajor) GET(minor, ComputeCapabilityMinor) GET(warpSize, WarpSize)
    GET(maxThreadsPerBlock, MaxThreadsPerBlock) GET(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor)
    GET(multiProcessorCount, MultiProcessorCount) GET(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor)
    GET(sharedMemPerBlock, MaxSharedMemoryPerBlock) GET(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin)
    GET(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor) GET(totalConstMem, TotalConstantMemory)
    GET(regsPerBlock, MaxRegistersPerBlock) GET(regsPerMultiprocessor, MaxRegistersPerMultiprocessor)
    GET(memPitch, MaxPitch) GET(managedMemory, ManagedMemory) GET(unifiedAddressing, UnifiedAddressing)
    GET(concurrentManagedAccess, ConcurrentManagedAccess) GET(canMapHostMemory, CanMapHostMemory)
    GET(cooperativeLaunch, CooperativeLaunch)
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* found, const void* kernel) {
    word values[6];
    if (cudaError_t error = call("function_attributes", values, kernel)) return error;
    *found = {};
    found->numRegs = values[0], found->sharedSizeBytes = values[1], found->localSizeBytes = values[2];
    found->maxThreadsPerBlock = values[3], found->maxDynamicSharedSizeBytes = values[4];
    found->ptxVersion = found->binaryVersion = values[5];
    return cudaSuccess;
}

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

cudaError_t cudaMemset3D(cudaPitchedPtr to, int value, cudaExtent size) {
    cudaError_t error = cudaSuccess;
    for (size_t z = 0; z < size.depth && !error; z++)
        error = call("cudaMemset2D", slice(to, {}, z), to.pitch, value, size.width, size.height);
    return error;
}

cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* copy) {
    cudaError_t error = cudaSuccess;
    for (size_t z = 0; z < copy->extent.depth && !error; z++)
        error = call("cudaMemcpy2D", slice(copy->dstPtr, copy->dstPos, z), copy->dstPtr.pitch,
                     slice(copy->srcPtr, copy->srcPos, z), copy->srcPtr.pitch, copy->extent.width,
                     copy->extent.height, copy->kind);
    return error;
}

cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* copy, cudaStream_t) { return cudaMemcpy3D(copy); }

cudaError_t cudaMemset3DAsync(cudaPitchedPtr to, int value, cudaExtent size, cudaStream_t) {
    return cudaMemset3D(to, value, size);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
    cudaError_t error = call("cudaStreamSynchronize", stream);
    if (!error) function(data);
    return error;
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void* data, unsigned) {
    function(stream, call("cudaStreamSynchronize", stream), data);
    return cudaSuccess;
}
}
