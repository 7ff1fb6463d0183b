#pragma once
void scale(float* data, int n, float factor);
__device__ float shifted(float x);
