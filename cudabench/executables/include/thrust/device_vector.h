// Up to CUDA 13.0 this header brought std::cout with it, and programs rely on that.
#pragma GCC system_header

#include_next <thrust/device_vector.h>
#include <iostream>
