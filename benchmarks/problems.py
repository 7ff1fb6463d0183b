"""Four textbook kernels, at sizes that suit the cpu path."""

from typing import Any

import numpy as np

SOURCE = """
__global__ void vector_add(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}
__global__ void matmul(const float* a, const float* b, float* c, int n) {
    __shared__ float as[16][16], bs[16][16];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 0;
    for (int k0 = 0; k0 < n; k0 += 16) {
        as[y][x] = a[row * n + k0 + x];
        bs[y][x] = b[(k0 + y) * n + column];
        __syncthreads();
        for (int k = 0; k < 16; ++k) sum += as[y][k] * bs[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}
__global__ void reduce(const float* in, float* sums, int n) {
    __shared__ float tile[256];
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    tile[t] = i < n ? in[i] : 0;
    __syncthreads();
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        if (t < half) tile[t] += tile[t + half];
        __syncthreads();
    }
    if (t == 0) sums[blockIdx.x] = tile[0];
}
__global__ void mandelbrot(int* counts, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, turns = 0;
    float cr = -2 + x * 3.0f / n, ci = -1.5f + y * 3.0f / n, zr = 0, zi = 0;
    for (; turns < 256 && zr * zr + zi * zi <= 4; ++turns) {
        float next = zr * zr - zi * zi + cr;
        zi = 2 * zr * zi + ci;
        zr = next;
    }
    counts[y * n + x] = turns;
}
"""


def problems() -> dict[str, tuple[Any, Any, list[Any]]]:
    """Grid, block and arguments. The last array is the output."""
    rng, n, side = np.random.default_rng(0), 2**22, 512
    a, b, square = rng.random(n, np.float32), rng.random(n, np.float32), rng.random((side, side), np.float32)
    tiles = (side // 16, side // 16), (16, 16)
    return {
        "vector_add": (n // 256, 256, [a, b, np.zeros_like(a), n]),
        "matmul": (*tiles, [square, square.T.copy(), np.zeros_like(square), side]),
        "reduce": (n // 256, 256, [a, np.zeros(n // 256, np.float32), n]),
        "mandelbrot": (*tiles, [np.zeros((side, side), np.int32), side]),
    }
