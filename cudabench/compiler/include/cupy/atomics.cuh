// The atomic additions that CuPy has and CUDA lacks.
#pragma once
#include <cupy/carray.cuh>

extern "C++" {
__device__ inline long long atomicAdd(long long* __sum, long long __x) {
    return atomicAdd(reinterpret_cast<unsigned long long*>(__sum), static_cast<unsigned long long>(__x));
}
__device__ inline float16 atomicAdd(float16* __sum, float16 __x) {
    return float16(atomicAdd(reinterpret_cast<__half*>(__sum), __float2half(__x)));
}
}
