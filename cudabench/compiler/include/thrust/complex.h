// Thrust's own header needs the host's streams.
#pragma once
extern "C++" {  // it may be included inside extern "C"
#include <cuda/std/complex>

namespace thrust {
#define __CB_COMPLEX_ALIGN 2
#define __CB_COMPLEX_DEFAULT complex() = default;
#include <cudabench/complex_class.h>
}
}
