#pragma once
// It must be inlined, since the memory lasts only until the function that takes it returns.
static __device__ __forceinline__ void* alloca(size_t __bytes) {
    void* __memory;
    asm volatile("alloca.u64 %0, %1, 16; cvta.local.u64 %0, %0;" : "=l"(__memory) : "l"(__bytes));
    return __memory;
}
