// CuPy's complex numbers are Thrust's, in the global namespace, with more of NumPy's functions.
#pragma once
#include <thrust/complex.h>

extern "C++" {
namespace thrust {
// NumPy orders complex numbers by their real parts, and then by their imaginary ones.
#define __CB_ORDER(_Sign) \
    template <class _Tp> __device__ inline bool operator _Sign(const complex<_Tp>& __a, const complex<_Tp>& __b) { \
        return __a._M_re == __b._M_re ? __a._M_im _Sign __b._M_im : __a._M_re _Sign __b._M_re; \
    } \
    template <class _Tp, class _Up, class = __common<_Tp, _Up>> \
    __device__ inline bool operator _Sign(const complex<_Tp>& __a, const _Up& __b) { \
        return __a _Sign complex<_Tp>(__b); \
    } \
    template <class _Tp, class _Up, class = __common<_Tp, _Up>> \
    __device__ inline bool operator _Sign(const _Up& __a, const complex<_Tp>& __b) { \
        return complex<_Tp>(__a) _Sign __b; \
    }
__CB_ORDER(<) __CB_ORDER(<=) __CB_ORDER(>) __CB_ORDER(>=)
#undef __CB_ORDER
}

// Its other functions are found through their argument's namespace.
using thrust::complex;

#define __CB_UNARY(_Result, _Name) template <class _Tp> __device__ inline _Result _Name(const complex<_Tp>& __z)
__CB_UNARY(bool, isnan) { return isnan(__z._M_re) || isnan(__z._M_im); }
__CB_UNARY(bool, isinf) { return isinf(__z._M_re) || isinf(__z._M_im); }
__CB_UNARY(bool, isfinite) { return isfinite(__z._M_re) && isfinite(__z._M_im); }
__CB_UNARY(complex<_Tp>, rint) { return {rint(__z._M_re), rint(__z._M_im)}; }
__CB_UNARY(complex<_Tp>, log1p) { return log(1 + __z); }
__CB_UNARY(complex<_Tp>, expm1) { return exp(__z) - 1; }
__CB_UNARY(complex<_Tp>, log2) { return log(__z) * _Tp(1.4426950408889634); }
#undef __CB_UNARY

// Like fmin and fmax, these prefer a number to a NaN.
template <class _Tp> __device__ inline complex<_Tp> min(const complex<_Tp>& __a, const complex<_Tp>& __b) {
    return !isnan(__a) && (isnan(__b) || __a < __b) ? __a : __b;
}
template <class _Tp> __device__ inline complex<_Tp> max(const complex<_Tp>& __a, const complex<_Tp>& __b) {
    return !isnan(__a) && (isnan(__b) || __a > __b) ? __a : __b;
}
}
