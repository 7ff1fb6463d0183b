"""A 64-variant matmul sweep beside Kernel Tuner's brute force. Needs a GPU and kernel_tuner."""

import os
import sys
import tempfile
import time

import numpy as np
from timing import report

import cudabench

SIDE = 2048
SOURCE = """
#ifndef block_size_x
#define block_size_x 16
#define block_size_y 16
#define TILE_X 1
#define TILE_Y 1
#endif
extern "C" __global__ void matmul(const float* a, const float* b, float* c, int n) {
    constexpr int ROWS = block_size_y * TILE_Y, COLUMNS = block_size_x * TILE_X, DEPTH = 16;
    __shared__ float as[ROWS][DEPTH], bs[DEPTH][COLUMNS];
    int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * ROWS, left = blockIdx.x * COLUMNS;
    float sums[TILE_Y][TILE_X] = {};
    for (int k0 = 0; k0 < n; k0 += DEPTH) {
        for (int i = y * block_size_x + x; i < ROWS * DEPTH; i += block_size_x * block_size_y)
            as[i / DEPTH][i % DEPTH] = a[(top + i / DEPTH) * n + k0 + i % DEPTH];
        for (int i = y * block_size_x + x; i < DEPTH * COLUMNS; i += block_size_x * block_size_y)
            bs[i / COLUMNS][i % COLUMNS] = b[(k0 + i / COLUMNS) * n + left + i % COLUMNS];
        __syncthreads();
        for (int k = 0; k < DEPTH; ++k)
            for (int r = 0; r < TILE_Y; ++r)
                for (int s = 0; s < TILE_X; ++s)
                    sums[r][s] += as[y + r * block_size_y][k] * bs[k][x + s * block_size_x];
        __syncthreads();
    }
    for (int r = 0; r < TILE_Y; ++r)
        for (int s = 0; s < TILE_X; ++s)
            c[(top + y + r * block_size_y) * n + left + x + s * block_size_x] = sums[r][s];
}
"""
SPACE = {"block_size_x": [16, 32], "block_size_y": [8, 16], "TILE_X": [1, 2, 4, 8], "TILE_Y": [1, 2, 4, 8]}


def main() -> int:
    import kernel_tuner
    from cuda.bindings import driver

    a, b = np.random.default_rng(0).random((2, SIDE, SIDE), np.float32)
    c, product = np.zeros_like(a), a @ b
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(0)  # the peer starts with CUDA ready, and cudabench without

    start = time.perf_counter()
    tuning = cudabench.tune(
        cudabench.compile(SOURCE)["matmul"],
        *(a, b, cudabench.out(c), SIDE),
        expected={"c": product},
        rtol=1e-4,
        defines=SPACE,
        block=lambda block_size_x, block_size_y: (block_size_x, block_size_y),
        size=lambda TILE_X, TILE_Y: (SIDE // TILE_X, SIDE // TILE_Y),
    )
    ours, start = time.perf_counter() - start, time.perf_counter()
    results, _ = kernel_tuner.tune_kernel(
        *("matmul", SOURCE, (SIDE, SIDE), [a, b, c, np.int32(SIDE)], SPACE),
        grid_div_x=["block_size_x", "TILE_X"],
        grid_div_y=["block_size_y", "TILE_Y"],
        answer=[None, None, product, None],
        atol=0.05,
        lang="nvcuda",
        quiet=True,
    )
    theirs = time.perf_counter() - start
    ((device, ranked),) = tuning.ranked.items()
    assert len(ranked) == len(results) == 64
    # Judged by the peer's own times.
    times = {tuple(each[name] for name in SPACE): each["time"] for each in results}
    slower = times[tuple(ranked[0].parameters.values())] / min(times.values()) - 1
    print(f"{device}, Kernel Tuner {kernel_tuner.__version__}")
    met = [
        report("the sweep", f"{ours:.1f} s against {theirs:.1f} s", ours < theirs, "sooner"),
        report(
            "the chosen variant", f"{slower:.1%} slower than the peer's best", slower <= 0.03, "within 3%"
        ),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in ("CUDABENCH_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"):
            os.environ[name] = os.path.join(folder, name)
        sys.exit(main())
