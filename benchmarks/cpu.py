"""The cpu path beside plain C and numba's CUDA simulator. Needs a C compiler, numba and two cores."""

import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

import numpy as np
from numba import cuda
from problems import SOURCE, problems
from timing import peak_memory, report

import cudabench

SMALL = [
    "__global__ void k(float* x) { x[threadIdx.x] = 2.5f * x[threadIdx.x] + blockIdx.x; }",
    "__global__ void k(float* x) { x[threadIdx.x] = fmaxf(x[threadIdx.x ^ 1], 0) / 3; }",
    "__global__ void k(float* x) { __shared__ float s[32]; s[threadIdx.x] = 1; __syncthreads(); *x = s[3]; }",
    "__global__ void k(float* x) { atomicAdd(x, __shfl_down_sync(~0u, x[threadIdx.x + 1], 1)); }",
    "__global__ void k(float* x) { for (int i = threadIdx.x; i < 64; i += blockDim.x) x[i] = expf(x[i]); }",
]


def start_up() -> list[bool]:
    seconds = []
    for source in SMALL:
        launch, start = cudabench.compile(source)["k"][1, 32], time.perf_counter()
        launch(np.ones(64, np.float32), path="cpu")
        seconds.append(time.perf_counter() - start)
    later = ", ".join(f"{each * 1e3:.0f}" for each in seconds[1:])
    return [
        report("first launch", f"{seconds[0]:.2f} s", seconds[0] < 1, "under 1 s"),
        report("new small kernels after it", f"{later} ms", max(seconds[1:]) < 0.05, "under 50 ms"),
    ]


def kernel_seconds(launch: Any, args: list[Any], threads: int) -> tuple[float, Any]:
    os.environ["CUDABENCH_CPU_THREADS"] = str(threads)
    result = launch.compare(*args, paths=["cpu"]).results["cpu"]
    return result.time_us / 1e6, list(result.outputs.values())[-1]


def against_c(folder: str) -> tuple[list[bool], float]:
    library = os.path.join(folder, "loops.so")
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("cpu_loops.c"), "-o", library], check=True
    )
    loops, program, ratios, met, ours = ctypes.CDLL(library), cudabench.compile(SOURCE), [], [], {}
    for name, (grid, block, args) in problems().items():
        rounds = []
        for _ in range(15):
            start = time.perf_counter()
            getattr(loops, name)(*(each if isinstance(each, int) else each.ctypes for each in args))
            plain = time.perf_counter() - start
            blank = [*args[:-2], np.zeros_like(args[-2]), args[-1]]
            (one, output), (two, _) = (kernel_seconds(program[name][grid, block], blank, n) for n in (1, 2))
            assert np.isclose(output, args[-2], rtol=1e-4).mean() > 0.995  # fused products move a few escapes
            rounds.append((plain, one, two))
        plain, ours[name], two = np.min(rounds, axis=0)  # other work on the machine only ever adds time
        ratios.append(ours[name] / plain)
        print(f"       {name}: C {plain * 1e3:.1f} ms, cpu path {ours[name] * 1e3:.1f} ms; {ratios[-1]:.1f}×")
        if name != "vector_add":
            met.append(
                report(f"{name} on two cores", f"{ours[name] / two:.2f}×", ours[name] / two >= 1.6, "1.6×")
            )
    mean = statistics.geometric_mean(ratios)
    return [*met, report("geometric mean against C", f"{mean:.1f}×", mean <= 6, "at most 6×")], ours[
        "vector_add"
    ]


def against_numba(ours: float) -> bool:
    @cuda.jit
    def vector_add(a, b, c):
        i = cuda.grid(1)
        if i < len(c):
            c[i] = a[i] + b[i]

    a, c = np.ones(2**13, np.float32), np.zeros(2**13, np.float32)
    start = time.perf_counter()
    vector_add[len(a) // 256, 256](a, a, c)
    theirs, ours = len(a) / (time.perf_counter() - start), 2**22 / ours
    assert (c == 2).all()
    figures = f"{ours:,.0f} threads a second against {theirs:,.0f}; {ours / theirs:,.0f}×"
    return report("vector add against numba's simulator", figures, ours / theirs >= 1000, "at least 1,000×")


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CUDABENCH_CACHE_DIR"] = folder
        met = start_up()
        compared, vector_add = against_c(folder)
        met += [*compared, peak_memory("peak memory"), against_numba(vector_add)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
