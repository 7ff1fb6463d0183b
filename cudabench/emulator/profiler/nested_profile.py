"""The profile of a launch whose kernel launches kernels."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from cudabench.emulator.device_runtime.calls import DeviceRuntime
from cudabench.emulator.device_runtime.streams import Grid
from cudabench.emulator.faults import Failure
from cudabench.emulator.observations import Array, Launched, Profiled
from cudabench.emulator.observer import Observer, PlacedArray
from cudabench.emulator.options import Options
from cudabench.emulator.symbolizer import Symbolizer
from cudabench.ptx.outline import Place


class NestedProfile:
    """A `Tally` that adds up all grids' counters. Only the first grid keeps its trace and its writers."""

    stopped = False

    def __init__(self, arrays: list[PlacedArray]) -> None:
        self._arrays = arrays
        self._first = Profiled()
        self._counters: dict[Place, Counter[str]] = defaultdict(Counter)
        self._launched: dict[Observer, Launched] = {}  # since each numbers lines and instructions its own way

    def start(self, grid: Grid, options: Options) -> tuple[Options, list[PlacedArray]]:
        if not grid.origin:
            # A sample says nothing of what the other blocks would launch.
            return options._replace(blocks=()), self._arrays
        if grid.is_copy:
            return options._replace(observer=None), []
        return options, [each._replace(array=each.array._replace(whole=False)) for each in self._arrays]

    def run_awaited(self, observer: Observer, grid: Grid, run_children: Callable[[], None]) -> None:
        run_children()

    def add(
        self,
        observer: Observer,
        grid: Grid,
        *,
        symbolizer: Symbolizer,
        failure: Failure | None,
        runtime: DeviceRuntime,
        is_last: bool,
    ) -> None:
        seen = observer.result(symbolizer, failure)
        assert isinstance(seen, Profiled)
        for place, counted in seen.counters.items():
            self._counters[place].update(counted)
        if not grid.origin:
            self._first = seen
            return
        so_far = self._launched.get(observer) or Launched(grid.name, 0, 0, Profiled(worst=seen.worst[:0]))
        requests = replace(seen, counters={}, trace=(), worst=_worst_of(so_far.requests.worst, seen.worst))
        blocks = so_far.blocks + prod(grid.geometry.grid)
        self._launched[observer] = Launched(grid.name, so_far.grids + 1, blocks, requests)

    def result(self) -> Profiled:
        counters = {place: dict(each) for place, each in self._counters.items()}
        return replace(self._first, counters=counters, launched=tuple(self._launched.values()))


def _worst_of(one: Array, other: Array) -> Array:
    """For each instruction, the more wasteful of two grids' requests."""
    both = np.concatenate([one, other])
    both = both[np.argsort(both["least"].astype(np.int64) - both["cost"].astype(np.int64), kind="stable")]
    worst: Array = both[np.unique(both["key"], return_index=True)[1]]
    return worst
