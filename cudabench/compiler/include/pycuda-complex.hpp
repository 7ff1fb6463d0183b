// PyCUDA's complex numbers. They start as zero, and are aligned like their parts.
#pragma once
extern "C++" {  // PyCUDA puts extern "C" around a whole source, and some users do so themselves
#include <cuda/std/complex>

namespace pycuda {
#define __CB_COMPLEX_ALIGN 1
#define __CB_COMPLEX_DEFAULT __device__ constexpr complex() : _M_re(), _M_im() {}
#include <cudabench/complex_class.h>
}
}
