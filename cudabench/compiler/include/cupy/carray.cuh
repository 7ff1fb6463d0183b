// What raw kernels use of CuPy's header. CArray and CIndexer are not here, since only CuPy can fill them.
#pragma once
extern "C++" {
#include <cuda_fp16.h>

// Stored as a half, and computed with as a float.
class __cupy_float16 {
    using float16 = __cupy_float16;
    __half __value;

public:
    __cupy_float16() = default;
    __device__ __cupy_float16(float __x) : __value(__float2half(__x)) {}
    explicit __device__ __cupy_float16(const __half& __x) : __value(__x) {}
    __device__ operator float() const { return __half2float(__value); }

    template <class _Tp> __device__ float16& operator+=(const _Tp& __b) { return *this = *this + __b; }
    template <class _Tp> __device__ float16& operator-=(const _Tp& __b) { return *this = *this - __b; }
    template <class _Tp> __device__ float16& operator*=(const _Tp& __b) { return *this = *this * __b; }
    template <class _Tp> __device__ float16& operator/=(const _Tp& __b) { return *this = *this / __b; }
};
using float16 = __cupy_float16;

// CUDA has these for several types, among which a float16 could not choose.
__device__ inline float16 min(float16 __a, float16 __b) { return fminf(__a, __b); }
__device__ inline float16 max(float16 __a, float16 __b) { return fmaxf(__a, __b); }
}

// A grid-stride loop.
#define CUPY_FOR(i, n) \
    for (ptrdiff_t i = ptrdiff_t(blockIdx.x) * blockDim.x + threadIdx.x; i < (n); i += ptrdiff_t(blockDim.x) * gridDim.x)
