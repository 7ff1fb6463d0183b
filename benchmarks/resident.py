"""Launches on device memory beside CuPy's, and pinned copies beside the link. Needs CuPy and PyTorch."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np
import torch
from launch import SOURCE
from timing import medians, report

import cudabench

ADD = SOURCE.replace("OFFSET", "0")
CALLS = 500  # fewer than the GPU's queue holds, so that only the host's time counts


def launches() -> list[bool]:
    theirs = cupy.RawKernel(ADD, "vector_add")
    data, count = np.ones(257, np.float32), np.int32(257)
    makers: dict[str, Callable[[Any], Any]] = {
        "DeviceArray": cudabench.to_device,
        "CuPy": cupy.asarray,
        "PyTorch": lambda array: torch.as_tensor(array, device="cuda"),
    }
    arrays = {name: [make(data) for _ in range(3)] for name, make in makers.items()}

    def loop(ours: Any, a: Any, b: Any, c: Any) -> None:
        for _ in range(CALLS):
            ours[2, 256](a, b, c, 257)

    def through_runtime(ours: Any, a: Any, b: Any, c: Any) -> None:
        for _ in range(CALLS):
            ours[2, 256](a, b, c, 257, path="runtime")

    def peer(ours: Any, a: Any, b: Any, c: Any) -> None:
        for _ in range(CALLS):
            theirs((2,), (256,), (a, b, c, count))

    contenders = {name: (loop, each) for name, each in arrays.items()}
    contenders |= {"runtime": (through_runtime, arrays["DeviceArray"]), "peer": (peer, arrays["CuPy"])}
    kernels = {name: cudabench.compile(ADD)["vector_add"] for name in contenders}
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(60):
        for name, (action, given) in contenders.items():
            start = time.perf_counter()
            action(kernels[name], *given)
            samples[name].append((time.perf_counter() - start) / CALLS * 1e6)
            cudabench.synchronize()
    assert all((cudabench.to_device(each[2]).numpy() == 2).all() for each in arrays.values())
    times = {name: float(np.median(each)) for name, each in samples.items()}
    print(f"       CuPy's RawKernel: {times['peer']:.2f} µs; the runtime path: {times['runtime']:.2f} µs")
    return [
        report(
            f"a launch on {name}",
            f"{times[name]:.2f} µs, {ratio:.2f}× CuPy's",
            ratio <= most,
            f"at most {most}×",
        )
        for name, most in (("DeviceArray", 1), ("CuPy", 1.5), ("PyTorch", 1.5))
        if (ratio := times[name] / times["peer"])
    ]


def isolated() -> list[bool]:
    launch = cudabench.compile(ADD)["vector_add"][2, 256]
    data = np.ones(257, np.float32)
    makers = {
        "DeviceArray": cudabench.to_device,
        "CuPy": cupy.asarray,
        "PyTorch": lambda x: torch.tensor(x).cuda(),
    }
    arrays = {name: [make(data) for _ in range(3)] for name, make in makers.items()}
    contenders = {name: partial(launch, *each, 257, isolated=True) for name, each in arrays.items()}
    times = medians(
        contenders | {"NumPy": partial(launch.kernel[2, 256], data, data, data.copy(), 257)}, 10, 100
    )
    assert all((cudabench.to_device(each[2]).numpy() == 2).all() for each in arrays.values())
    return [
        report(
            f"an isolated launch on {name}",
            f"{times[name] * 1e6:.0f} µs, {times[name] / times['NumPy']:.2f}× one on NumPy arrays",
            times[name] < 2e-4,
            "under 0.2 ms",
        )
        for name in arrays
    ]


def pinned() -> list[bool]:
    count, add = 2**26, cudabench.compile(ADD)["vector_add"]
    left, right, output = (cudabench.pinned(np.full(count, each, np.float32)) for each in (1, 2, 0))
    ours, theirs, host = (
        cudabench.empty(count),
        cupy.empty(count, np.float32),
        cupy.cuda.alloc_pinned_memory(4 * count),
    )
    copy = cupy.cuda.runtime.memcpy
    times = medians(
        {
            "link in": lambda: copy(theirs.data.ptr, host.ptr, 4 * count, 1),
            "link out": lambda: copy(host.ptr, theirs.data.ptr, 4 * count, 2),
            "a copy in": lambda: ours.set(left),
            "a copy out": lambda: ours.numpy(out=output),
            "a launch": lambda: add[count // 256, 256](left, right, cudabench.out(output), count),
        },
        rounds=10,
    )
    assert (output == 3).all()
    rates = {name: 4 * count / seconds / 1e9 for name, seconds in times.items()}
    print(f"       the link: {rates['link in']:.1f} GB/s in, {rates['link out']:.1f} out")
    floors = {"a copy in": times["link in"], "a copy out": times["link out"]}
    floors["a launch"] = 2 * times["link in"] + times["link out"]
    return [
        report(
            f"{name}, pinned",
            f"{floor / times[name]:.0%} of the link's rate",
            floor / times[name] >= 0.85,
            "85%",
        )
        for name, floor in floors.items()
    ]


if __name__ == "__main__":
    print(cudabench.probe().devices[0].name)
    sys.exit(0 if all([*launches(), *isolated(), *pinned()]) else 1)
