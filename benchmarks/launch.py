"""NumPy in, vector add, NumPy out, and new source to result, beside CuPy. Needs a GPU and CuPy."""

import itertools
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
from timing import medians, report

import cudabench

SOURCE = """
extern "C" __global__ void vector_add(const float* left, const float* right, float* output, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) output[i] = left[i] + right[i] + OFFSET;
}
"""


def round_trip(cupy: Any, count: int, rounds: int, calls: int, target: float, out_target: float = 1) -> bool:
    source = SOURCE.replace("OFFSET", "0")
    ours, theirs = cudabench.compile(source)["vector_add"], cupy.RawKernel(source, "vector_add")
    left, right = np.random.default_rng(0).standard_normal((2, count), np.float32)
    left, right, output, grid = left.copy(), right.copy(), np.zeros_like(left), -(-count // 256)
    kept, size = [cupy.empty(count, np.float32) for _ in range(3)], np.int32(count)

    def cupy_asarray() -> None:
        result = cupy.empty(count, np.float32)
        theirs((grid,), (256,), (cupy.asarray(left), cupy.asarray(right), result, size))
        result.get(out=output)

    def cupy_preallocated() -> None:
        kept[0].set(left)
        kept[1].set(right)
        theirs((grid,), (256,), (*kept, size))
        kept[2].get(out=output)

    # A list in the brackets makes a new Launch each time, so each call is checked in full.
    contenders: dict[str, Callable[[], object]] = {
        "cudabench with out()": lambda: ours[grid, 256](left, right, cudabench.out(output), count),
        "cudabench": lambda: ours[grid, 256](left, right, output, count),
        "cudabench, checked in full": lambda: ours[[grid], 256](left, right, output, count),
        "CuPy asarray": cupy_asarray,
        "CuPy preallocated": cupy_preallocated,
    }
    for action in contenders.values():
        output[:] = np.nan
        action()
        np.testing.assert_array_equal(output, left + right)
    times = medians(contenders, rounds, calls)
    best = min(times["CuPy asarray"], times["CuPy preallocated"])
    figures = ", ".join(f"{name} {seconds * 1e3:.4g} ms" for name, seconds in times.items())
    plain, with_out = best / times["cudabench"], best / times["cudabench with out()"]
    figures += f"; {plain:.2f}× CuPy's best, {with_out:.2f}× with out()"
    met = plain >= target and with_out >= out_target
    return report(f"{count:,} floats", figures, met, f"at least {target}×, and {out_target}× with out()")


def new_source(cupy: Any) -> bool:
    offsets, left, output = itertools.count(), np.ones(257, np.float32), np.zeros(257, np.float32)

    def ours() -> None:
        offset = next(offsets)
        cudabench.compile(SOURCE.replace("OFFSET", str(offset)))["vector_add"][2, 256](
            left, left, output, 257
        )
        assert output[256] == 2 + offset

    def theirs() -> None:
        offset, data, result = next(offsets), cupy.asarray(left), cupy.empty(257, np.float32)
        kernel = cupy.RawKernel(SOURCE.replace("OFFSET", str(offset)), "vector_add")
        kernel((2,), (256,), (data, data, result, np.int32(257)))
        assert result.get()[256] == 2 + offset

    times = medians({"cudabench": ours, "CuPy": theirs}, rounds=30)
    ratio = times["cudabench"] / times["CuPy"]
    figures = (
        ", ".join(f"{name} {seconds * 1e3:.1f} ms" for name, seconds in times.items()) + f"; {ratio:.2f}×"
    )
    return report("new source to result", figures, ratio <= 1.2, "at most 1.2×")


def pinned() -> bool:
    """Only the shared mapping is ever pinned, and pinned pages are resident."""
    maps = [each for child in psutil.Process().children() for each in child.memory_maps()]
    mib = sum(each.rss for each in maps if "memfd:cudabench" in each.path) / 2**20
    return report("pinned memory", f"{mib:.0f} MiB", 0 < mib <= 512, "at most 512 MiB")


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("CUDABENCH_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"):
            os.environ[name] = os.path.join(folder, name)
        import cupy

        found = cudabench.probe()
        print(f"{found.devices[0].name}, NVRTC {found.nvrtc.version}, CuPy {cupy.__version__}")
        met = [
            round_trip(cupy, 257, rounds=20, calls=200, target=1),
            round_trip(cupy, 2**20, rounds=20, calls=10, target=1),
            round_trip(cupy, 2**26, rounds=4, calls=3, target=2.5, out_target=3.5),
            new_source(cupy),
        ]
        if sys.platform == "linux":
            met.append(pinned())
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
