"""Timing a kernel alone, in a device's child process."""

import math
import struct
import time
from collections.abc import Callable

from cudabench.devices.loader import Function
from cudabench.devices.protocol import Backend, Device, Timed

_BATCH, _MOST_SAMPLES = 10, 1000
_QUEUEING_US = 60  # for each sample


class Stopwatch:
    """`helpers` are the kernels of `tools/bench.cu`, and `scratch` is memory of `scratch_bytes`.

    The CPU has neither.
    """

    def __init__(self, backend: Backend, device: Device, helpers: dict[str, Function], scratch: int) -> None:
        self._backend, self._device, self._helpers, self._scratch = backend, device, helpers, scratch
        self._queueing = _QUEUEING_US

    @staticmethod
    def scratch_bytes(device: Device) -> int:
        return 2 * device.l2_bytes

    def measure(self, launch: Callable[[], None], restore: Callable[[], None], plan: Timed) -> list[float]:
        def prepare() -> None:
            restore()
            if plan.cold and self._helpers:
                self._help("evict", self._scratch, self.scratch_bytes(self._device) // 16)

        start = time.perf_counter()
        samples: list[float] = []
        first = self._batch(launch, prepare, 1)[0]
        size = max(1, min(_BATCH, int(plan.seconds * 1e6 / 10 / max(first, 1))))
        while time.perf_counter() - start < plan.seconds / 20:  # clocks and caches settle
            self._batch(launch, prepare, size)
        while len(samples) < _MOST_SAMPLES:
            samples += self._batch(launch, prepare, size)
            elapsed = (time.perf_counter() - start) / plan.seconds
            if (elapsed > 1 and len(samples) >= 3) or (elapsed > 0.1 and _steady(samples)):
                break
        if not self._helpers:
            return samples
        # Two events measure something with nothing between them. Other programs can only add to that.
        overhead = min(*self._batch(lambda: None, lambda: None, 2 * _BATCH), 0.75 * min(samples))
        return [each - overhead for each in samples]

    def ceilings(self, memory: int, size: int) -> tuple[float, float]:
        """The GB/s of a large copy, counting reads and writes, and the GFLOP/s of float multiply-adds."""
        half, turns = size // 32, 2048

        def fastest(name: str, *values: int) -> float:
            return min(self._batch(lambda: self._help(name, *values), lambda: None, _BATCH))

        threads = 256 * self._blocks
        return size / fastest("copy", memory, half) / 1e3, threads * turns * 16 / fastest(
            "multiply", memory, turns
        ) / 1e3

    @property
    def _blocks(self) -> int:
        return self._device.multiprocessors * self._device.threads_per_multiprocessor // 256

    def _help(self, name: str, address: int, count: int) -> None:
        helper = self._helpers[name]
        struct.pack_into("<QQ", helper.parameters, 0, address, count)
        blocks = {"hold": 1, "copy": count // 256}.get(name, self._blocks)
        self._backend.launch(helper.handle, (blocks, 1, 1), (256, 1, 1), 0, helper.arguments, False)

    def _batch(self, launch: Callable[[], None], prepare: Callable[[], None], size: int) -> list[float]:
        """The GPU is held up until all is queued, so that no gap of the host's falls between two events."""
        backend, start, pairs = self._backend, time.perf_counter(), []
        if self._helpers:
            self._help("hold", 0, self._queueing * size * 1000)
        for _ in range(size):
            prepare()
            first = backend.record()
            launch()
            pairs.append((first, backend.record()))
        queueing = (time.perf_counter() - start) * 1e6 / size
        backend.synchronize()
        samples = [backend.elapsed_us(*pair) for pair in pairs]
        if (
            self._helpers
            and self._queueing < queueing + _QUEUEING_US / size
            and self._queueing < 5000
            and min(samples) < 100 * queueing
        ):
            self._queueing *= 2
            return self._batch(launch, prepare, size)
        return samples


def _steady(samples: list[float]) -> bool:
    """Whether the median is known to a half percent, with 95% confidence."""
    ordered, middle, reach = sorted(samples), len(samples) // 2, math.isqrt(len(samples)) + 1
    if len(samples) < _BATCH:
        return False
    return ordered[middle + reach] - ordered[middle - reach] <= max(0.01 * ordered[middle], 0.07)
