#include "scale.h"

static __global__ void scale_kernel(float* data, float factor) { data[threadIdx.x] = shifted(data[threadIdx.x]) * factor; }
void scale(float* data, int n, float factor) { scale_kernel<<<1, n>>>(data, factor); }
