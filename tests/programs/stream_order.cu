// Launches return at once. Every kernel that waits gives up by itself, so that no mistake hangs a GPU.
#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>
#define SHOW(call) { int code = (call); printf("%s = %d, last %d\n", #call, code, (int)cudaGetLastError()); }

__device__ bool await(volatile int* flag, int value) {
    for (long long start = clock64(); clock64() - start < 8000000000LL;)
        if (*flag >= value) return true;
    return false;
}
__global__ void hold(int* flag, int* released) { *released = await(flag, 1); }
__global__ void set(int* flag, int value) { *flag = value; }
__global__ void rally(int* ball, int side, int* hits) {
    for (int turn = side; turn < 6 && await(ball, turn); turn += 2) atomicAdd(hits, 1), atomicAdd(ball, 1);
}
__global__ void add(int* sums, int index) { sums[index] += index; }
__global__ void say(int number) { printf("kernel %d\n", number); }

int main() {
    int *flag, *result, *device, value, least, greatest;
    unsigned flags;
    float ms;
    cudaMallocHost(&flag, 4), cudaMallocHost(&result, 64), cudaMalloc(&device, 64);
    cudaStream_t a, b, apart, urgent;
    cudaStreamCreate(&a), cudaStreamCreate(&b), cudaStreamCreateWithFlags(&apart, cudaStreamNonBlocking);
    cudaEvent_t before, after, untimed, fresh;
    cudaEventCreate(&before), cudaEventCreate(&after), cudaEventCreate(&fresh);
    cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming);
    // A GPU waits for all its work when it first loads a kernel.
    cudaFuncAttributes loaded;
    cudaFuncGetAttributes(&loaded, set), cudaFuncGetAttributes(&loaded, rally);

    puts("the host releases a kernel");
    *flag = *result = 0;
    cudaEventRecord(before, a);
    hold<<<1, 1, 0, a>>>(flag, result);
    cudaEventRecord(after, a);
    SHOW(cudaStreamQuery(a)) SHOW(cudaStreamQuery(b)) SHOW(cudaStreamQuery(0)) SHOW(cudaStreamQuery(apart))
    SHOW(cudaEventSynchronize(before)) SHOW(cudaEventQuery(after)) SHOW(cudaEventElapsedTime(&ms, before, after))
    *flag = 1;
    while (cudaEventQuery(after) == cudaErrorNotReady) {}
    SHOW(*result) SHOW(cudaEventElapsedTime(&ms, before, after)) SHOW(ms > 0)

    puts("the default stream holds up the others");
    *flag = *result = 0;
    hold<<<1, 1>>>(flag, result);
    SHOW(cudaStreamQuery(0)) SHOW(cudaStreamQuery(b)) SHOW(cudaStreamQuery(apart))
    SHOW(cudaStreamSynchronize(b))
    cudaEventRecord(after, b);
    SHOW(cudaEventQuery(after))
    set<<<1, 1, 0, apart>>>(flag, 1);
    SHOW(cudaStreamSynchronize(b)) SHOW(*result)

    puts("a copy releases a kernel");
    cudaMemset(device, 0, 64), *flag = 1, *result = 0;
    hold<<<1, 1, 0, a>>>(device, result);
    cudaMemcpyAsync(device, flag, 4, cudaMemcpyHostToDevice, b);
    SHOW(cudaDeviceSynchronize()) SHOW(*result)

    puts("two launches of one kernel take turns");
    cudaMemset(device, 0, 64);
    rally<<<1, 1, 0, a>>>(device, 1, device + 1), rally<<<1, 1, 0, b>>>(device, 0, device + 1);
    SHOW((cudaMemcpy(&value, device + 1, 4, cudaMemcpyDeviceToHost), value))

    puts("another thread releases a kernel");
    cudaMemset(device, 0, 64), *result = 0;
    hold<<<1, 1, 0, a>>>(device, result);
    std::thread releaser([&] { set<<<1, 1, 0, apart>>>(device, 1); });
    SHOW(cudaStreamSynchronize(a)) SHOW(*result)
    releaser.join();

    puts("threads have streams and errors of their own");
    cudaMemset(device, 0, 64);
    std::vector<std::thread> threads;
    for (int i = 0; i < 4; i++)
        threads.emplace_back([=] {
            for (int turn = 0; turn < 5; turn++) add<<<1, 1, 0, cudaStreamPerThread>>>(device, i);
            cudaMemcpyAsync(result + i, device + i, 4, cudaMemcpyDeviceToHost, cudaStreamPerThread);
            cudaStreamSynchronize(cudaStreamPerThread);
            cudaSetDevice(99);
        });
    for (auto& each : threads) each.join();
    printf("%d %d %d %d, last %d\n", result[0], result[1], result[2], result[3], (int)cudaGetLastError());

    puts("host functions");
    static std::atomic<int> gate;
    static std::thread::id caller;
    *result = 0;
    cudaLaunchHostFunc(a, [](void*) { caller = std::this_thread::get_id(); while (!gate) std::this_thread::yield(); }, 0);
    set<<<1, 1, 0, a>>>(result, 7);
    cudaStreamAddCallback(a, [](cudaStream_t, cudaError_t error, void* at) { *(int*)at += 10 + error; }, result, 0);
    SHOW(cudaStreamQuery(a)) SHOW(*result)
    gate = 1;
    SHOW(cudaStreamSynchronize(a)) SHOW(*result) SHOW(caller == std::this_thread::get_id())
    cudaLaunchHostFunc(a, [](void* at) { *(int*)at = cudaMalloc((void**)at + 1, 4); }, result);
    SHOW((cudaStreamSynchronize(a), *result))
    SHOW(cudaLaunchHostFunc(a, nullptr, 0))
    SHOW(cudaStreamAddCallback(a, [](cudaStream_t, cudaError_t, void*) {}, 0, 1))

    puts("printf");
    say<<<1, 1>>>(1);
    puts("host");
    cudaDeviceSynchronize();

    puts("flags, priorities and attributes");
    cudaDeviceGetStreamPriorityRange(&least, &greatest);
    SHOW(least) SHOW(greatest < 0)
    SHOW(cudaStreamCreateWithPriority(&urgent, cudaStreamNonBlocking, -100))
    SHOW((cudaStreamGetPriority(urgent, &value), value == greatest)) SHOW((cudaStreamGetFlags(urgent, &flags), flags))
    SHOW((cudaStreamGetPriority(0, &value), value)) SHOW((cudaStreamGetFlags(0, &flags), flags))
    SHOW((cudaStreamGetFlags(cudaStreamPerThread, &flags), flags))
    unsigned long long ids[2];
    SHOW((cudaStreamGetId(a, ids), cudaStreamGetId(b, ids + 1), ids[0] != ids[1]))
    cudaStreamAttrValue given = {}, found = {};
    given.syncPolicy = cudaSyncPolicyYield;
    SHOW((cudaStreamGetAttribute(a, cudaStreamAttributeSynchronizationPolicy, &found), found.syncPolicy))
    SHOW(cudaStreamSetAttribute(a, cudaStreamAttributeSynchronizationPolicy, &given))
    SHOW(cudaStreamCopyAttributes(b, a))
    SHOW((cudaStreamGetAttribute(b, cudaStreamAttributeSynchronizationPolicy, &found), found.syncPolicy))
    SHOW((cudaStreamGetAttribute(urgent, cudaStreamAttributePriority, &found), found.priority == greatest))
    SHOW(cudaStreamSetAttribute(a, (cudaStreamAttrID)77, &given))

    puts("mistakes");
    SHOW(cudaStreamCreateWithFlags(&urgent, 77)) SHOW(cudaStreamCreate(nullptr))
    SHOW(cudaStreamDestroy(0)) SHOW(cudaStreamDestroy(cudaStreamLegacy)) SHOW(cudaStreamDestroy(cudaStreamPerThread))
    SHOW(cudaEventCreateWithFlags(&after, 77)) SHOW(cudaEventCreateWithFlags(&after, cudaEventInterprocess))
    SHOW(cudaEventCreate(nullptr)) SHOW(cudaEventRecord(nullptr)) SHOW(cudaEventDestroy(nullptr))
    SHOW(cudaEventQuery(fresh)) SHOW(cudaEventSynchronize(fresh)) SHOW(cudaStreamWaitEvent(a, fresh))
    SHOW(cudaEventElapsedTime(&ms, before, fresh)) SHOW(cudaEventElapsedTime(nullptr, before, before))
    SHOW((cudaEventRecord(untimed), cudaDeviceSynchronize(), cudaEventElapsedTime(&ms, before, untimed)))
    SHOW(cudaStreamWaitEvent(a, before, 8)) SHOW(cudaEventRecordWithFlags(before, a, 8))
    SHOW(cudaStreamWaitEvent(a, before, cudaEventWaitExternal))
    SHOW(cudaEventRecordWithFlags(before, a, cudaEventRecordExternal))

    puts("work outlives its stream and its event");
    *flag = *result = 0;
    hold<<<1, 1, 0, apart>>>(flag, result);
    cudaEventRecord(fresh, apart), cudaStreamWaitEvent(a, fresh);
    SHOW(cudaStreamDestroy(apart)) SHOW(cudaEventDestroy(fresh)) SHOW(cudaStreamQuery(a))
    *flag = 1;
    SHOW(cudaStreamSynchronize(a)) SHOW(*result)
}
