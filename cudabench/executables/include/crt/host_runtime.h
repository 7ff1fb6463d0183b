// The host code that nvcc generates reads cudaDeviceProp again through this header.
#pragma GCC system_header

#include "../cuda12_fields.h"
#include_next <crt/host_runtime.h>
#undef hostNumaMultinodeIpcSupported
