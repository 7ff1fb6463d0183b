// The class `complex` of Thrust, CuPy and PyCUDA, which each include this inside a namespace of their own.
// Unlike cuda::std::complex it mixes precisions and takes any number as an operand, as in 2 * z.
// The includer defines __CB_COMPLEX_ALIGN and __CB_COMPLEX_DEFAULT, since the libraries differ in those.

template <class _Tp>
struct alignas(__CB_COMPLEX_ALIGN * sizeof(_Tp)) complex {
    using value_type = _Tp;
    _Tp _M_re, _M_im;  // PyCUDA's names, which its users' kernels use

    __CB_COMPLEX_DEFAULT
    __device__ constexpr complex(const _Tp& __re, const _Tp& __im = _Tp()) : _M_re(__re), _M_im(__im) {}
    template <class _Up>
    __device__ constexpr complex(const complex<_Up>& __z) : _M_re(_Tp(__z._M_re)), _M_im(_Tp(__z._M_im)) {}
    template <class _Up>
    __device__ constexpr complex(const ::cuda::std::complex<_Up>& __z) : _M_re(__z.real()), _M_im(__z.imag()) {}
    __device__ constexpr operator ::cuda::std::complex<_Tp>() const { return {_M_re, _M_im}; }

    __device__ constexpr _Tp real() const { return _M_re; }
    __device__ constexpr _Tp imag() const { return _M_im; }
    __device__ _Tp real() const volatile { return _M_re; }
    __device__ _Tp imag() const volatile { return _M_im; }
    __device__ void real(_Tp __re) volatile { _M_re = __re; }
    __device__ void imag(_Tp __im) volatile { _M_im = __im; }
    __device__ constexpr void real(_Tp __re) { _M_re = __re; }
    __device__ constexpr void imag(_Tp __im) { _M_im = __im; }

    template <class _Up> __device__ constexpr complex& operator+=(const _Up& __b) { return *this = *this + __b; }
    template <class _Up> __device__ constexpr complex& operator-=(const _Up& __b) { return *this = *this - __b; }
    template <class _Up> __device__ constexpr complex& operator*=(const _Up& __b) { return *this = *this * __b; }
    template <class _Up> __device__ complex& operator/=(const _Up& __b) { return *this = *this / __b; }
};

// The type of a result, if both are types of real numbers.
template <class _Tp, class _Up>
using __common = ::cuda::std::enable_if_t<
    ::cuda::std::is_arithmetic<_Tp>::value && ::cuda::std::is_arithmetic<_Up>::value, decltype(_Tp() + _Up())>;

template <class _Tp, class _Up>
__device__ constexpr ::cuda::std::complex<_Tp> __standard(const complex<_Up>& __z) {
    return {_Tp(__z._M_re), _Tp(__z._M_im)};
}

// Each defines a function of __a and __b, in which _Rp is their common real type.
#define __CB_BINARY(_Result, _Name, _Left, _Right) \
    template <class _Tp, class _Up, class _Rp = __common<_Tp, _Up>> \
    __device__ inline _Result _Name(const _Left& __a, const _Right& __b)
#define __CB_OPERATOR(_Sign, _Left, _Right) __CB_BINARY(constexpr complex<_Rp>, operator _Sign, _Left, _Right)

__CB_OPERATOR(+, complex<_Tp>, complex<_Up>) { return complex<_Rp>(__a._M_re + __b._M_re, __a._M_im + __b._M_im); }
__CB_OPERATOR(+, complex<_Tp>, _Up) { return complex<_Rp>(__a._M_re + __b, __a._M_im); }
__CB_OPERATOR(+, _Tp, complex<_Up>) { return __b + __a; }
__CB_OPERATOR(-, complex<_Tp>, complex<_Up>) { return complex<_Rp>(__a._M_re - __b._M_re, __a._M_im - __b._M_im); }
__CB_OPERATOR(-, complex<_Tp>, _Up) { return complex<_Rp>(__a._M_re - __b, __a._M_im); }
__CB_OPERATOR(-, _Tp, complex<_Up>) { return complex<_Rp>(__a - __b._M_re, -__b._M_im); }
// The plain formula, as in those libraries. The standard one also recovers infinities, which is slow.
__CB_OPERATOR(*, complex<_Tp>, complex<_Up>) {
    return complex<_Rp>(__a._M_re * __b._M_re - __a._M_im * __b._M_im, __a._M_re * __b._M_im + __a._M_im * __b._M_re);
}
__CB_OPERATOR(*, complex<_Tp>, _Up) { return complex<_Rp>(__a._M_re * __b, __a._M_im * __b); }
__CB_OPERATOR(*, _Tp, complex<_Up>) { return __b * __a; }
__CB_OPERATOR(/, complex<_Tp>, _Up) { return complex<_Rp>(__a._M_re / __b, __a._M_im / __b); }
__CB_BINARY(complex<_Rp>, operator/, complex<_Tp>, complex<_Up>) { return __standard<_Rp>(__a) / __standard<_Rp>(__b); }
__CB_BINARY(complex<_Rp>, operator/, _Tp, complex<_Up>) { return complex<_Rp>(__a) / __b; }

__CB_BINARY(constexpr bool, operator==, complex<_Tp>, complex<_Up>) {
    return __a._M_re == __b._M_re && __a._M_im == __b._M_im;
}
__CB_BINARY(constexpr bool, operator==, complex<_Tp>, _Up) { return __a._M_re == __b && __a._M_im == 0; }
__CB_BINARY(constexpr bool, operator==, _Tp, complex<_Up>) { return __b == __a; }
__CB_BINARY(constexpr bool, operator!=, complex<_Tp>, complex<_Up>) { return !(__a == __b); }
__CB_BINARY(constexpr bool, operator!=, complex<_Tp>, _Up) { return !(__a == __b); }
__CB_BINARY(constexpr bool, operator!=, _Tp, complex<_Up>) { return !(__a == __b); }

__CB_BINARY(complex<_Rp>, pow, complex<_Tp>, complex<_Up>) {
    // The logarithm that the general formula takes would make 0 to any power NaN.
    if (__a == 0 && __b._M_re >= 0 && __b._M_im == 0) return complex<_Rp>(__b._M_re == 0);
    return ::cuda::std::pow(__standard<_Rp>(__a), __standard<_Rp>(__b));
}
__CB_BINARY(complex<_Rp>, pow, complex<_Tp>, _Up) { return pow(__a, complex<_Rp>(__b)); }
__CB_BINARY(complex<_Rp>, pow, _Tp, complex<_Up>) { return pow(complex<_Rp>(__a), __b); }

template <class _Tp, class _Up = _Tp, class _Rp = __common<_Tp, _Up>>
__device__ inline complex<_Rp> polar(const _Tp& __length, const _Up& __angle = _Up()) {
    return complex<_Rp>(__length * ::cos(_Rp(__angle)), __length * ::sin(_Rp(__angle)));
}

#define __CB_UNARY(_Result, _Name) template <class _Tp> __device__ inline _Result _Name(const complex<_Tp>& __z)
__CB_UNARY(constexpr complex<_Tp>, operator+) { return __z; }
__CB_UNARY(constexpr complex<_Tp>, operator-) { return complex<_Tp>(-__z._M_re, -__z._M_im); }
__CB_UNARY(constexpr complex<_Tp>, conj) { return complex<_Tp>(__z._M_re, -__z._M_im); }
__CB_UNARY(constexpr _Tp, real) { return __z._M_re; }
__CB_UNARY(constexpr _Tp, imag) { return __z._M_im; }
__CB_UNARY(constexpr _Tp, norm) { return __z._M_re * __z._M_re + __z._M_im * __z._M_im; }
__CB_UNARY(_Tp, abs) { return ::hypot(__z._M_re, __z._M_im); }
__CB_UNARY(_Tp, arg) { return ::atan2(__z._M_im, __z._M_re); }

#define __CB_STANDARD(_Name) __CB_UNARY(complex<_Tp>, _Name) { return ::cuda::std::_Name(__standard<_Tp>(__z)); }
__CB_STANDARD(exp) __CB_STANDARD(log) __CB_STANDARD(log10) __CB_STANDARD(sqrt) __CB_STANDARD(proj)
__CB_STANDARD(sin) __CB_STANDARD(cos) __CB_STANDARD(tan)
__CB_STANDARD(sinh) __CB_STANDARD(cosh) __CB_STANDARD(tanh)
__CB_STANDARD(asin) __CB_STANDARD(acos) __CB_STANDARD(atan)
__CB_STANDARD(asinh) __CB_STANDARD(acosh) __CB_STANDARD(atanh)

#undef __CB_STANDARD
#undef __CB_UNARY
#undef __CB_OPERATOR
#undef __CB_BINARY
#undef __CB_COMPLEX_DEFAULT
#undef __CB_COMPLEX_ALIGN
