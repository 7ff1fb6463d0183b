// Each extern "C" kernel is launched as <<<1, 1>>> on 64 zeros, and recording.json holds what a GPU left.
#define CASE extern "C" __global__ void

__device__ void append(int* out, int value) { out[1 + atomicAdd(out, 1)] = value; }
__global__ void nothing() {}
__global__ void note(int* out, int value) { append(out, value); }

// On a GPU it is slow enough for any work that does not wait for it to come first.
__global__ void slow_note(int* out, int value) {
    long long start = clock64();
    while (clock64() - start < 400000) {}
    append(out, value);
}

struct Mixed { char tag; double weight; short steps[3]; };

__global__ void describe(char tag, Mixed mixed, bool flag, int* out, float scale) {
    extern __shared__ int tile[];
    int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    tile[thread] = thread;
    __syncthreads();
    atomicAdd(out, tile[23 - thread] + 100 * blockIdx.y + 1000 * blockIdx.z);
    if (thread || blockIdx.x || blockIdx.y || blockIdx.z) return;
    int seen[] = {tag, mixed.tag, int(mixed.weight * scale), mixed.steps[2], flag, int(gridDim.y), int(blockDim.z)};
    for (int i = 0; i < 7; i++) out[1 + i] = seen[i];
}

CASE arguments(int* out) {
    describe<<<dim3(2, 3, 2), dim3(2, 3, 4), 96>>>(-5, Mixed{7, 2.5, {1, 2, -3}}, true, out, 4.0f);
}

template <int N> __global__ void constant_note(int* out) { append(out, N); }
__device__ void (*chosen[])(int*) = {constant_note<11>, constant_note<22>};

CASE through_pointers(int* out) {
    for (int i = 0; i < 3; i++) chosen[(out[63] + i) % 2]<<<1, 1>>>(out);
}

CASE by_parameter_buffer(int* out) {
    struct Parameters { int* out; int value; };
    auto* buffer = (Parameters*)cudaGetParameterBuffer(alignof(Parameters), sizeof(Parameters));
    *buffer = {out, 42};
    out[63] = cudaLaunchDevice((void*)note, buffer, dim3(2), dim3(1), 0, 0);
}

__global__ void slow_family(int* out, int value) {
    slow_note<<<1, 1, 0, cudaStreamTailLaunch>>>(out, value + 2);
    slow_note<<<1, 1, 0, cudaStreamFireAndForget>>>(out, value + 1);
}

CASE stream_order(int* out) {
    note<<<1, 1, 0, cudaStreamTailLaunch>>>(out, 30);
    slow_family<<<1, 1, 0, cudaStreamTailLaunch>>>(out, 40);
    note<<<1, 1, 0, cudaStreamTailLaunch>>>(out, 50);
    slow_family<<<1, 1>>>(out, 10);
    note<<<1, 1>>>(out, 20);
}

CASE events(int* out) {
    cudaStream_t first, second;
    cudaEvent_t done;
    out[50] = cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
    out[51] = cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
    out[52] = cudaEventCreateWithFlags(&done, cudaEventDisableTiming);
    out[53] = cudaStreamWaitEvent(first, done, 0);
    slow_note<<<1, 1, 0, first>>>(out, 1);
    out[54] = cudaEventRecord(done, first);
    out[55] = cudaStreamWaitEvent(second, done, 0);
    note<<<1, 1, 0, second>>>(out, 2);
    out[56] = cudaEventDestroy(done);
    out[57] = cudaStreamDestroy(first);
    out[58] = cudaStreamDestroy(second);
}

__global__ void descend(int* out, int depth, int last) {
    out[0] = depth;
    if (depth < last) descend<<<1, 1>>>(out, depth + 1, last);
    if (cudaError_t error = cudaGetLastError()) out[1] = error;
}

CASE deep_nesting(int* out) { descend<<<1, 1>>>(out, 1, 100); }
CASE endless_nesting(int* out) { descend<<<1, 1>>>(out, 1, 5000); }

__global__ void again(int* out) {
    if (++out[0] < 2500) again<<<1, 1, 0, cudaStreamTailLaunch>>>(out);
    if (cudaError_t error = cudaGetLastError()) out[1] = error;
}

CASE long_tail(int* out) { again<<<1, 1>>>(out); }

__global__ void __launch_bounds__(64) bounded(int* out) { out[63] = 1; }

CASE bad_configurations(int* out) {
    int n = 0;
    nothing<<<0, 1>>>(); out[n++] = cudaGetLastError();
    nothing<<<1, 0>>>(); out[n++] = cudaGetLastError();
    nothing<<<1, 1025>>>(); out[n++] = cudaGetLastError();
    nothing<<<1, dim3(32, 33)>>>(); out[n++] = cudaGetLastError();
    nothing<<<1, dim3(1, 1, 65)>>>(); out[n++] = cudaGetLastError();
    nothing<<<dim3(1, 65536), 1>>>(); out[n++] = cudaGetLastError();
    nothing<<<1, 1, 48 * 1024>>>(); out[n++] = cudaGetLastError();
    nothing<<<1, 1, 48 * 1024 + 1>>>(); out[n++] = cudaGetLastError();
    nothing<<<1, 1, 1 << 20>>>(); out[n++] = cudaGetLastError();
}

CASE launch_bounds(int* out) {
    bounded<<<1, 65>>>(out);
    out[0] = cudaGetLastError();
}

__global__ void one_fails(int* out) {
    if (threadIdx.x == 1) nothing<<<1, 2000>>>();
    __syncthreads();
    nothing<<<1, 1>>>();
    out[3 * threadIdx.x] = cudaPeekAtLastError();
    out[3 * threadIdx.x + 1] = cudaGetLastError();
    out[3 * threadIdx.x + 2] = cudaGetLastError();
}

CASE last_error(int* out) { one_fails<<<1, 3>>>(out); }

CASE bad_flags(int* out) {
    cudaStream_t stream;
    cudaEvent_t event;
    int n = 0;
    out[n++] = cudaStreamCreateWithFlags(&stream, cudaStreamDefault);
    out[n++] = cudaGetLastError();
    out[n++] = cudaEventCreateWithFlags(&event, cudaEventDefault);
    out[n++] = cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync);
    out[n++] = cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    out[n++] = cudaStreamWaitEvent(0, event, 1);
    out[n++] = cudaEventRecord(event, cudaStreamTailLaunch);
    out[n++] = cudaEventRecord(event, cudaStreamFireAndForget);
    out[n++] = cudaStreamWaitEvent(cudaStreamTailLaunch, event, 0);
    out[n++] = cudaStreamWaitEvent(cudaStreamFireAndForget, event, 0);
}

__global__ void count_up(int* data) { data[threadIdx.x] = threadIdx.x + 1; }
__global__ void release(void* memory, int* out) { out[63] = 1 + cudaFree(memory); }

CASE copies(int* out) {
    int* data;
    out[60] = cudaMalloc((void**)&data, 16 * sizeof(int));
    count_up<<<1, 16>>>(data);
    cudaMemsetAsync((char*)data + 5, 0x101, 6, 0);
    cudaMemcpyAsync(out, data, 16 * sizeof(int), cudaMemcpyDeviceToDevice, 0);
    cudaMemcpy2DAsync(out + 16, 12, data, 16, 8, 4, cudaMemcpyDeviceToDevice, 0);
    cudaMemset2DAsync(out + 28, 8, 2, 3, 2, 0);
    cudaMemset3DAsync(cudaPitchedPtr{out + 32, 8, 8, 3}, 3, cudaExtent{1, 2, 2}, 0);
    cudaMemcpy3DParms box = {};
    box.srcPtr = cudaPitchedPtr{data, 16, 16, 2};
    box.srcPos = cudaPos{4, 1, 0};
    box.dstPtr = cudaPitchedPtr{out + 44, 12, 12, 2};
    box.dstPos = cudaPos{4, 0, 0};
    box.extent = cudaExtent{8, 1, 2};
    box.kind = cudaMemcpyDeviceToDevice;
    cudaMemcpy3DAsync(&box, 0);
    out[61] = cudaGetLastError();
    release<<<1, 1, 0, cudaStreamTailLaunch>>>(data, out);
}

CASE bad_memory_calls(int* out) {
    void* memory = out;
    int n = 0;
    out[n++] = cudaMalloc(&memory, 1ull << 32);
    out[n++] = memory == nullptr;
    out[n++] = cudaGetLastError();
    out[n++] = cudaMalloc(&memory, 0);
    out[n++] = cudaFree(nullptr);
    for (int kind = 0; kind < 6; kind++) out[n++] = cudaMemcpyAsync(out + 60, out + 61, 4, cudaMemcpyKind(kind), 0);
    out[n++] = cudaMemcpyAsync(out + 60, out + 61, 0, cudaMemcpyDeviceToDevice, 0);
    out[n++] = cudaMemsetAsync(out + 60, 1, 0, 0);
    out[n++] = cudaMemcpy2DAsync(out + 40, 4, out + 50, 8, 8, 2, cudaMemcpyDeviceToDevice, 0);
    out[n++] = cudaMemset2DAsync(out + 40, 4, 0, 8, 2, 0);
}

CASE queries(int* out) {
    int n = 0;
    for (cudaDeviceAttr each : {cudaDevAttrWarpSize, cudaDevAttrMaxThreadsPerBlock, cudaDevAttrMaxGridDimY})
        cudaDeviceGetAttribute(out + n++, each, 0);
    out[n++] = cudaDeviceGetAttribute(out + 63, cudaDevAttrWarpSize, 9);
    out[n++] = cudaDeviceGetAttribute(out + 63, cudaDeviceAttr(9999), 0);
    out[n] = -1;
    cudaGetDevice(out + n++);
    cudaGetDeviceCount(out + n++);
    size_t limit;
    for (cudaLimit each : {cudaLimitMallocHeapSize, cudaLimitDevRuntimePendingLaunchCount}) {
        cudaDeviceGetLimit(&limit, each);
        out[n++] = limit;
    }
    out[n++] = cudaDeviceGetLimit(&limit, cudaLimit(99));
    cudaFuncCache cache = cudaFuncCachePreferL1;
    cudaDeviceGetCacheConfig(&cache);
    out[n++] = cache;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(out + n++, (const void*)nothing, 256, 0);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(out + n++, (const void*)nothing, 256, 40000);
    cudaFuncAttributes attributes;
    cudaFuncGetAttributes(&attributes, (const void*)bounded);
    out[n++] = attributes.maxThreadsPerBlock;
    out[n++] = attributes.sharedSizeBytes;
    out[n++] = attributes.binaryVersion;
}

CASE error_texts(int* out) {
    char* end = (char*)out;
    for (cudaError_t each : {cudaSuccess, cudaErrorInvalidConfiguration, cudaErrorLaunchPendingCountExceeded})
        for (const char* text : {cudaGetErrorName(each), cudaGetErrorString(each)}) {
            while (*text) *end++ = *text++;
            *end++ = '|';
        }
}
