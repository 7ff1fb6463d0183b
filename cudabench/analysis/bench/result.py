"""What `launch.bench` and `cudabench.timings` return."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cudabench.analysis.bench import view
from cudabench.analysis.bench.measurement import Measurement
from cudabench.display.view import Block, Picture, Result, Text
from cudabench.errors import ArgumentError

if TYPE_CHECKING:
    from cudabench.display.figure import Figure


@dataclass(frozen=True, repr=False)
class Timing(Measurement, Result):
    """What `launch.bench` measured. The two ceilings are the device's, and are None for the CPU."""

    _bytes_assumed: bool

    def plot(self) -> "Figure":
        """Draw the samples and, for a GPU, a roofline. Without `flops`, draw the bandwidth in its place."""
        from cudabench.analysis.bench.plot import draw

        return draw({self.kernel: self})

    def to_dict(self) -> dict[str, Any]:
        """The timing as JSON-ready data."""
        measured = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        derived = {name: getattr(self, name) for name in ("median_us", "spread_us", "gbps", "gflops")}
        return measured | derived | {"notices": list(self.notices)}

    def _view(self) -> list[Block]:
        return [*view.one(self, self._bytes_assumed), *(Text(notice, "warn") for notice in self.notices)]


@dataclass(frozen=True, repr=False)
class Timings(Result):
    """Several timings, by label."""

    results: dict[str, Timing]

    def plot(self) -> "Figure":
        """Draw their times, and their roofline if they have `flops` and come from one GPU."""
        from cudabench.analysis.bench.plot import draw

        return draw(self.results)

    def to_dict(self) -> dict[str, Any]:
        """The timings as JSON-ready data."""
        return {label: each.to_dict() for label, each in self.results.items()}

    def _view(self) -> list[Block]:
        return [*view.several(self.results), Picture(self.plot, "The timings as a chart")]


def timings(*given: Timing | Mapping[str, Timing], **named: Timing) -> Timings:
    """Put timings in one table and chart. Give them singly, as a dict by label, or as keywords."""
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
