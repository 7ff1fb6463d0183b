"""Host and device memory over 100,000 launches of each kind and 1,000 recompiles. Needs a GPU to itself."""

import gc
import sys
from collections.abc import Callable

import numpy as np
import psutil
from cuda.bindings import driver
from launch import SOURCE
from timing import report

import cudabench

X = np.ones(257, np.float32)


def in_use() -> tuple[float, float]:
    """MiB of all our processes, and of the whole GPU."""
    gc.collect()
    cudabench.synchronize()
    _, free, total = driver.cuMemGetInfo()
    family = [psutil.Process(), *psutil.Process().children()]
    return sum(each.memory_info().rss for each in family) / 2**20, (total - free) / 2**20


def flat(what: str, times: int, action: Callable[[int], object]) -> bool:
    """The first tenth fills the caches and the allocators' pools."""
    for turn in range(times // 10):
        action(turn)
    before = in_use()
    for turn in range(times // 10, times + times // 10):
        action(turn)
    host, device = (after - each for after, each in zip(in_use(), before, strict=True))
    return report(
        f"{times:,} {what}",
        f"host {host:+.1f} MiB, device {device:+.1f} MiB",
        max(host, device) < 16,
        "under 16 MiB",
    )


def main() -> int:
    add = cudabench.compile(SOURCE.replace("OFFSET", "0"))["vector_add"]
    x, y, host = cudabench.to_device(X), cudabench.empty(257), [X.copy() for _ in range(3)]

    def recompile(turn: int) -> None:
        kernel, path = (
            cudabench.compile(SOURCE, defines={"OFFSET": turn}, cache=False)["vector_add"],
            ("driver", "runtime")[turn % 2],
        )
        kernel[2, 256](*host, 257, path=path)
        kernel[2, 256, 0, cudabench.Stream()](x, cudabench.to_device(X), y, 257, path=path)
        assert host[2][0] == y.numpy()[0] == 2 + turn

    met = [
        flat("launches on device arrays", 100_000, lambda turn: add[2, 256](x, x, y, 257)),
        flat("launches on NumPy arrays", 100_000, lambda turn: add[2, 256](*host, 257)),
        flat("recompiles, each launched both ways", 1000, recompile),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
