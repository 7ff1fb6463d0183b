// The stopwatch's helpers. Each takes an address and a count.

// Keeps the GPU busy for `count` nanoseconds.
extern "C" __global__ void hold(void*, size_t count) {
    size_t start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < count);
}

// Fills the L2 cache by reading. Writing would leave dirty lines for the timed kernel to write back.
extern "C" __global__ void evict(int4* data, size_t count) {
    int sum = 0;
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        int4 value = data[i];
        sum += value.x ^ value.y ^ value.z ^ value.w;
    }
    if (sum == 0x5eed5eed) data->x = 0;
}

extern "C" __global__ void copy(int4* data, size_t count) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    data[count + i] = data[i];
}

// Sixteen floating-point operations for each of `count` turns.
extern "C" __global__ void multiply(float* data, size_t count) {
    float chains[8], factor = 1.0f / (threadIdx.x + 2), sum = 0;
    for (int k = 0; k < 8; ++k) chains[k] = k;
#pragma unroll 32
    for (int turn = 0; turn < (int)count; ++turn)
        for (int k = 0; k < 8; ++k) chains[k] = fmaf(chains[k], factor, 0.5f);
    for (int k = 0; k < 8; ++k) sum += chains[k];
    if (sum < 0) *data = sum;
}
