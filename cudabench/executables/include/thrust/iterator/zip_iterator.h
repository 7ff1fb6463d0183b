// Up to CUDA 13.0 this header brought thrust::tuple with it, and programs rely on that.
#pragma GCC system_header

#include_next <thrust/iterator/zip_iterator.h>
#include <thrust/tuple.h>
