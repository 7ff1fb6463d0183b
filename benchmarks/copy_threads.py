"""Large NumPy launches with our copy threads of machine code, beside a plain thread pool. Needs a GPU."""

import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
from launch import SOURCE
from timing import medians, report

import cudabench
from cudabench.devices.process.parallel_copy import Copy, CopyThreads

ADD = SOURCE.replace("OFFSET", "0")


def with_pool(threads: int) -> object:
    """A stand-in for `CopyThreads.run`. ctypes lets go of the GIL for each piece."""
    pool = ThreadPoolExecutor(threads)

    def run(self: CopyThreads, copies: list[Copy], bypass_caches: bool) -> None:
        def copy(piece: Copy) -> None:
            target, source, size, message = piece
            ctypes.memmove(target, source, size)
            if message:
                os.write(self.pipe, message)

        list(pool.map(copy, copies))

    return run


def compare(count: int, rounds: int, calls: int) -> bool:
    launch = cudabench.compile(ADD)["vector_add"][count // 256, 256]
    left, right, output = (np.full(count, each, np.float32) for each in (1, 2, 0))

    def through(run: object) -> None:
        with mock.patch.object(CopyThreads, "run", run):
            launch(left, right, cudabench.out(output), count)

    runs = {"ours": CopyThreads.run} | {f"a pool of {n}": with_pool(n) for n in (4, 8, 15)}
    times = medians({name: lambda run=run: through(run) for name, run in runs.items()}, rounds, calls)
    assert (output == 3).all()
    ratio = min(seconds for name, seconds in times.items() if name != "ours") / times["ours"]
    figures = ", ".join(f"{name} {seconds * 1e3:.4g} ms" for name, seconds in times.items())
    return report(
        f"{count:,} floats", f"{figures}; {ratio:.2f}× the best pool", ratio >= 1.2, "at least 1.2×"
    )


if __name__ == "__main__":
    print(cudabench.probe().devices[0].name)
    sys.exit(0 if all([compare(2**20, 20, 10), compare(2**23, 10, 3), compare(2**26, 4, 3)]) else 1)
