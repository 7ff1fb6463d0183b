// The host code that nvcc generates reads cudaDeviceProp again through this header. See ../cuda_runtime.h.
#pragma GCC system_header

#include "../cuda12_fields.h"
#include_next <crt/host_runtime.h>
#undef hostNumaMultinodeIpcSupported
