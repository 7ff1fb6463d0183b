"""Timing a kernel."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cudabench.devices import selection
from cudabench.devices.invocation import Invocation
from cudabench.display import view
from cudabench.display.view import Block, Picture, Result, Table, Text, Title
from cudabench.errors import ArgumentError, KernelError, LaunchError
from cudabench.launching.options import Placement

if TYPE_CHECKING:
    from cudabench.display.figure import Figure


@dataclass(frozen=True, repr=False)
class Timing(Result):
    """What `launch.bench` measured. The two ceilings are the device's, and are None for the CPU."""

    kernel: str
    path: str
    device: str
    samples_us: list[float]
    cold: bool
    bytes: float
    flops: float | None
    ceiling_gbps: float | None
    ceiling_gflops: float | None
    _bytes_assumed: bool

    @property
    def median_us(self) -> float:
        return float(np.median(self.samples_us))

    @property
    def spread_us(self) -> float:
        """The range of the middle half of the samples."""
        return float(np.subtract(*np.percentile(self.samples_us, [75, 25])))

    @property
    def gbps(self) -> float:
        return self.bytes / max(self.median_us, 1e-3) / 1e3

    @property
    def gflops(self) -> float | None:
        return None if self.flops is None else self.flops / max(self.median_us, 1e-3) / 1e3

    def plot(self) -> "Figure":
        """The samples, and for a GPU a roofline, or without `flops` the bandwidth against its ceiling."""
        from cudabench.analysis.bench.plot import draw

        return draw({self.kernel: self})

    def to_dict(self) -> dict[str, Any]:
        """The timing as JSON-ready data."""
        derived = {name: getattr(self, name) for name in ("median_us", "spread_us", "gbps", "gflops")}
        return {name: value for name, value in vars(self).items() if name[0] != "_"} | derived

    def _summary(self) -> str:
        caution = " on the CPU" * (self.path == "cpu")
        return f"{view.duration(self.median_us)} ± {view.duration(self.spread_us / 2)}{caution}"

    def _rates(self) -> dict[str, str]:
        if not (self.ceiling_gbps and self.ceiling_gflops):
            return {}
        found = {
            "bandwidth": f"{view.rounded(self.gbps)} GB/s, {self.gbps / self.ceiling_gbps:.0%} of a copy's"
        }
        if self.gflops:
            found["arithmetic"] = (
                f"{view.rounded(self.gflops)} GFLOP/s, {self.gflops / self.ceiling_gflops:.0%} of FP32's"
            )
        return found

    def _view(self) -> list[Block]:
        samples = f"The median of {view.count(len(self.samples_us), 'launch', 'launches')}"
        if self.path == "cpu":
            caution = Text(f"{samples}. This is not a GPU time, and says nothing about one.", "warn")
            return [Title(self._summary(), "", f"for {self.kernel}."), caution]
        ceilings = {"bandwidth": self.ceiling_gbps, "arithmetic": self.ceiling_gflops}
        rows = [[name, f"{rate} {ceilings[name]:,.0f}"] for name, rate in self._rates().items()]
        method = f"{samples} on the {self.path} path, with a {'cold' if self.cold else 'warm'} L2 cache."
        assumed = (
            " The bandwidth assumes that each array moves once; bytes= says otherwise." * self._bytes_assumed
        )
        return [
            Title(self._summary(), "", f"for {self.kernel} on {self.device}."),
            Table([], rows),
            Text(method + assumed, "dim"),
        ]


@dataclass(frozen=True, repr=False)
class Timings(Result):
    """Several timings, by label."""

    results: dict[str, Timing]

    def plot(self) -> "Figure":
        """Their times, and their roofline where they have `flops` and one GPU."""
        from cudabench.analysis.bench.plot import draw

        return draw(self.results)

    def to_dict(self) -> dict[str, Any]:
        """The timings as JSON-ready data."""
        return {label: each.to_dict() for label, each in self.results.items()}

    def _view(self) -> list[Block]:
        firsts = {each.device: each for each in reversed(self.results.values())}
        cells = []
        for each in self.results.values():
            row = {"time": each._summary(), **({"device": each.device} if len(firsts) > 1 else {})}
            if each.path != "cpu":
                row["speed-up"] = f"{firsts[each.device].median_us / max(each.median_us, 1e-3):.2f}×"
            cells.append(row | each._rates())
        header = list(dict.fromkeys(name for row in cells for name in row))
        rows = [
            [label, *(row.get(name, "–") for name in header)]
            for label, row in zip(self.results, cells, strict=True)
        ]
        note = Text(
            f"On {' and '.join(firsts)}. A speed-up is against the first row of the same device.", "dim"
        )
        if list(firsts) == ["CPU"]:
            note = Text("These are not GPU times, and their order says nothing about a GPU's.", "warn")
        return [Table(["", *header], rows), note, Picture(self.plot, "The timings as a chart")]


def timings(*given: Timing | Mapping[str, Timing], **named: Timing) -> Timings:
    """One table and chart of several timings, given singly, as a dict by label, or as keywords."""
    found: dict[str, Timing] = {}
    for group in (*given, named):
        pairs = group.items() if isinstance(group, Mapping) else [(getattr(group, "kernel", ""), group)]
        for label, each in pairs:
            if not isinstance(each, Timing):
                raise ArgumentError(f"timings got {each!r}. Give it what launch.bench(...) returns.")
            found[f"{label} ({len(found) + 1})" if str(label) in found else str(label)] = each
    if not found:
        raise ArgumentError("timings got nothing. Give it what launch.bench(...) returns.")
    return Timings(found)


def amount(name: str, value: object) -> float | None:
    if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
        raise ArgumentError(f"{name} is {value!r}. Give a number that is not negative.")
    return None if value is None else float(value)


def bench(
    call: Invocation,
    where: Placement,
    *,
    bytes: float | None = None,
    flops: float | None = None,
    cold: bool = True,
    seconds: float = 0.5,
) -> Timing:
    moved = amount("bytes", bytes)
    flops = amount("flops", flops)
    seconds = amount("seconds", seconds) or 1e-3
    if not call.config.blocks:
        raise LaunchError(f"The grid of {call.function.name} has no blocks, so there is nothing to time.")
    proxy = selection.choose(where.path, where.device)
    try:
        samples = proxy.bench(
            call, cold=bool(cold), seconds=seconds, timeout=where.timeout and where.timeout + seconds
        )
    except KernelError as error:
        raise proxy.locate(error, call) from None
    distinct = {(each.offset, each.data.nbytes) for each in call.arrays}
    gbps, gflops = samples.ceilings or (None, None)
    return Timing(
        kernel=call.function.name,
        path=proxy.path,
        device=proxy.info.name,
        samples_us=samples.times_us,
        cold=samples.cold,
        bytes=float(sum(size for _, size in distinct)) if moved is None else moved,
        flops=flops,
        ceiling_gbps=gbps,
        ceiling_gflops=gflops,
        _bytes_assumed=moved is None,
    )
