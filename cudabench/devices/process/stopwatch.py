"""Timing a kernel alone, in a device's child process."""

import ctypes
import math
import time
from collections.abc import Callable
from typing import Any

from cudabench.devices.config import LaunchConfig
from cudabench.devices.device import Device, DeviceInfo
from cudabench.devices.process.messages import Benchmark

_BATCH = 10
_MOST_SAMPLES = 1000
_QUEUEING_US = 60  # a first guess at the host's time to queue one sample
_HELPER_THREADS = 256
_Action = Callable[[], object]


def _nothing() -> None:
    pass


class Stopwatch:
    """`helpers` are the loaded kernels of stopwatch.cu. A device that queues nothing needs none."""

    def __init__(self, device: Device, helpers: dict[str, Any]) -> None:
        self._device = device
        self._helpers = helpers
        self._queueing_us = _QUEUEING_US
        self._parameters = (ctypes.c_uint64 * 2)()
        info = device.info
        self._resident_blocks = info.multiprocessors * info.threads_per_multiprocessor // _HELPER_THREADS

    @staticmethod
    def scratch_bytes(info: DeviceInfo) -> int:
        """The memory that `measure` reads in order to empty the L2 cache."""
        return 2 * info.l2_bytes

    def measure(self, launch: _Action, restore: _Action, plan: Benchmark, scratch: int) -> list[float]:
        def prepare() -> None:
            restore()
            if plan.cold and self._helpers:
                self._help("evict", scratch, self.scratch_bytes(self._device.info) // 16)

        start = time.perf_counter()
        samples: list[float] = []
        (first,) = self._batch(launch, prepare, 1)
        size = max(1, min(_BATCH, int(plan.seconds * 1e6 / 10 / max(first, 1))))
        while time.perf_counter() - start < plan.seconds / 20:  # clocks and caches settle
            self._batch(launch, prepare, size)
        while len(samples) < _MOST_SAMPLES:
            samples += self._batch(launch, prepare, size)
            spent = (time.perf_counter() - start) / plan.seconds
            if (spent > 1 and len(samples) >= 3) or (spent > 0.1 and _steady(samples)):
                break
        if not self._helpers:
            return samples
        # Two events measure something with nothing between them. Other programs can only add to that.
        overhead = min(*self._batch(_nothing, _nothing, 2 * _BATCH), 0.75 * min(samples))
        return [each - overhead for each in samples]

    def ceilings(self, memory: int, size: int) -> tuple[float, float]:
        """The GB/s of a large copy, counting reads and writes, and the GFLOP/s of float multiply-adds."""

        def fastest_us(name: str, count: int) -> float:
            return min(self._batch(lambda: self._help(name, memory, count), _nothing, _BATCH))

        turns = 2048
        flops = _HELPER_THREADS * self._resident_blocks * turns * 16
        return size / fastest_us("copy", size // 32) / 1e3, flops / fastest_us("multiply", turns) / 1e3

    def _help(self, name: str, address: int, count: int) -> None:
        self._parameters[:] = [address, count]
        blocks = {"hold": 1, "copy": count // _HELPER_THREADS}.get(name, self._resident_blocks)
        config = LaunchConfig((blocks, 1, 1), (_HELPER_THREADS, 1, 1))
        self._device.launcher(self._helpers[name], config, ctypes.addressof(self._parameters)).launch()

    def _batch(self, launch: _Action, prepare: _Action, size: int) -> list[float]:
        """The GPU is held up until all is queued, so that no gap of the host's falls between two events."""
        device = self._device
        pairs = [(device.create_event(), device.create_event()) for _ in range(size)]
        start = time.perf_counter()
        if self._helpers:
            self._help("hold", 0, self._queueing_us * size * 1000)
        for before, after in pairs:
            prepare()
            device.record(before)
            launch()
            device.record(after)
        queueing_us = (time.perf_counter() - start) * 1e6 / size
        device.synchronize()
        samples = [device.elapsed_us(*pair) for pair in pairs]
        for pair in pairs:
            for event in pair:
                device.destroy_event(event)
        held_too_briefly = self._queueing_us < queueing_us + _QUEUEING_US / size
        gaps_matter = min(samples) < 100 * queueing_us
        if self._helpers and held_too_briefly and gaps_matter and self._queueing_us < 5000:
            self._queueing_us *= 2
            return self._batch(launch, prepare, size)
        return samples


def _steady(samples: list[float]) -> bool:
    """Whether the median is known to a half percent, with 95% confidence."""
    if len(samples) < _BATCH:
        return False
    ordered = sorted(samples)
    middle = len(samples) // 2
    reach = math.isqrt(len(samples)) + 1
    return ordered[middle + reach] - ordered[middle - reach] <= max(0.01 * ordered[middle], 0.07)
