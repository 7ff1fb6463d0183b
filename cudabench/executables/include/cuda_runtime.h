// Stands in front of the toolkit's header of this name, and adds what CUDA 12 had.
#pragma GCC system_header

#include "cuda12_fields.h"
#include_next <cuda_runtime.h>
#include "cuda12_calls.h"
