// What the kernels of PyTorch extensions use of its headers, which as a whole are for the host.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

// A 16-bit number that is computed with as a float. An operation on two of them is rounded again.
#define __CB_OPERATOR(_Name, _Sign) \
    template <class _Tp, typename _Tp::__only##_Name* = nullptr> \
    __device__ inline _Tp operator _Sign(const _Tp& __a, const _Tp& __b) { return float(__a) _Sign float(__b); } \
    template <class _Tp> \
    __device__ inline _Name& operator _Sign##=(_Name& __a, const _Tp& __b) { return __a = float(__a) _Sign __b; }
#define __CB_NARROW(_Name, _Cuda, _ToFloat, _FromFloat) \
    struct _Name { \
        using __only##_Name = void; \
        unsigned short x; \
        _Name() = default; \
        __device__ _Name(const _Cuda& __v) : x(_Cuda##_raw(__v).x) {} \
        __device__ _Name(float __v) : _Name(_FromFloat(__v)) {} \
        __device__ operator _Cuda() const { _Cuda##_raw __raw; __raw.x = x; return __raw; } \
        __device__ operator float() const { return _ToFloat(operator _Cuda()); } \
        __device__ _Name operator-() const { return -float(*this); } \
    }; \
    __CB_OPERATOR(_Name, +) __CB_OPERATOR(_Name, -) __CB_OPERATOR(_Name, *) __CB_OPERATOR(_Name, /) \
    __device__ inline _Name gpuAtomicAdd(_Name* __sum, _Name __v) { \
        return atomicAdd(reinterpret_cast<_Cuda*>(__sum), __v.operator _Cuda()); \
    }
__CB_NARROW(__torch_half, __half, __half2float, __float2half)
__CB_NARROW(__torch_bfloat16, __nv_bfloat16, __bfloat162float, __float2bfloat16)
#undef __CB_NARROW
#undef __CB_OPERATOR

__device__ inline float gpuAtomicAdd(float* __sum, float __v) { return atomicAdd(__sum, __v); }
__device__ inline double gpuAtomicAdd(double* __sum, double __v) { return atomicAdd(__sum, __v); }
__device__ inline int gpuAtomicAdd(int* __sum, int __v) { return atomicAdd(__sum, __v); }
__device__ inline int64_t gpuAtomicAdd(int64_t* __sum, int64_t __v) {
    return atomicAdd(reinterpret_cast<unsigned long long*>(__sum), static_cast<unsigned long long>(__v));
}
#define gpuAtomicAddNoReturn gpuAtomicAdd

namespace c10 {
using Half = __torch_half;
using BFloat16 = __torch_bfloat16;
}

namespace at {
using namespace c10;

// The types in which PyTorch computes, and those in which it sums.
template <class _Tp> struct OpMathType { using type = _Tp; };
template <> struct OpMathType<Half> { using type = float; };
template <> struct OpMathType<BFloat16> { using type = float; };
template <class _Tp> using opmath_type = typename OpMathType<_Tp>::type;

template <class _Tp, bool _OnGpu> struct AccumulateType { using type = int64_t; };
template <bool _OnGpu> struct AccumulateType<Half, _OnGpu> { using type = float; };
template <bool _OnGpu> struct AccumulateType<BFloat16, _OnGpu> { using type = float; };
template <bool _OnGpu> struct AccumulateType<double, _OnGpu> { using type = double; };
template <> struct AccumulateType<float, true> { using type = float; };
template <> struct AccumulateType<float, false> { using type = double; };
template <class _Tp, bool _OnGpu> using acc_type = typename AccumulateType<_Tp, _OnGpu>::type;

// Both give plain pointers here: __restrict__ changes no result of a correct kernel.
template <class> struct DefaultPtrTraits;
template <class> struct RestrictPtrTraits;

// A slice of a packed accessor, whose sizes and strides it refers to.
template <class _Tp, size_t _Rank, template <class> class _Traits = DefaultPtrTraits, class _Index = int64_t>
struct TensorAccessor {
    _Tp* __data;
    const _Index* __sizes;
    const _Index* __strides;

    __device__ _Tp* data() const { return __data; }
    __device__ _Index size(_Index __axis) const { return __sizes[__axis]; }
    __device__ _Index stride(_Index __axis) const { return __strides[__axis]; }
    __device__ decltype(auto) operator[](_Index __i) const {
        if constexpr (_Rank == 1) {
            return __data[__i * *__strides];
        } else {
            using _Slice = TensorAccessor<_Tp, _Rank - 1, _Traits, _Index>;
            return _Slice{__data + __i * *__strides, __sizes + 1, __strides + 1};
        }
    }
};

// As a kernel's parameter, it takes an array of this rank with any strides.
template <class _Tp, size_t _Rank, template <class> class _Traits = DefaultPtrTraits, class _Index = int64_t>
struct GenericPackedTensorAccessor {
    _Tp* __tensor_data;
    _Index __sizes[_Rank];
    _Index __strides[_Rank];

    __device__ _Tp* data() const { return __tensor_data; }
    __device__ _Index size(_Index __axis) const { return __sizes[__axis]; }
    __device__ _Index stride(_Index __axis) const { return __strides[__axis]; }
    __device__ decltype(auto) operator[](_Index __i) const {
        return TensorAccessor<_Tp, _Rank, _Traits, _Index>{__tensor_data, __sizes, __strides}[__i];
    }
};
template <class _Tp, size_t _Rank, template <class> class _Traits = DefaultPtrTraits, class _Index = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<_Tp, _Rank, _Traits, _Index>;
template <class _Tp, size_t _Rank, template <class> class _Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<_Tp, _Rank, _Traits, int32_t>;
template <class _Tp, size_t _Rank, template <class> class _Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<_Tp, _Rank, _Traits, int64_t>;
}

namespace torch {
using namespace at;
}

#define __CB_SHUFFLE(_Name, _Intrinsic) \
    template <class _Tp> \
    __device__ inline _Tp _Name(_Tp __v, int __lane, int __width = 32, unsigned __mask = 0xffffffff) { \
        return _Intrinsic(__mask, at::opmath_type<_Tp>(__v), __lane, __width); \
    }
__CB_SHUFFLE(WARP_SHFL, __shfl_sync)
__CB_SHUFFLE(WARP_SHFL_UP, __shfl_up_sync)
__CB_SHUFFLE(WARP_SHFL_DOWN, __shfl_down_sync)
__CB_SHUFFLE(WARP_SHFL_XOR, __shfl_xor_sync)
#undef __CB_SHUFFLE

#define C10_WARP_SIZE 32
#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__
#define C10_LAUNCH_BOUNDS_1 __launch_bounds__
#define C10_LAUNCH_BOUNDS_2 __launch_bounds__
#define CUDA_KERNEL_ASSERT assert
#ifndef CUDA_KERNEL_LOOP_TYPE
#define CUDA_KERNEL_LOOP_TYPE(i, n, index_type) \
    for (int64_t __next = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; __next < (n); \
         __next += int64_t(blockDim.x) * gridDim.x) \
        if (index_type i = __next; true)
#endif
#ifndef CUDA_KERNEL_LOOP
#define CUDA_KERNEL_LOOP(i, n) CUDA_KERNEL_LOOP_TYPE(i, n, int)
#endif
