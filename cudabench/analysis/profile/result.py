"""Counting what a launch does, by source line."""

import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cudabench.analysis.observing import observe
from cudabench.analysis.profile import advice, view
from cudabench.analysis.profile.trace import Trace
from cudabench.devices.config import LaunchConfig
from cudabench.devices.invocation import Invocation
from cudabench.display.view import Block, Result
from cudabench.emulator.observations import Profiled
from cudabench.errors import KernelError, LaunchError, amended
from cudabench.launching import options

if TYPE_CHECKING:
    from cudabench.display.figure import Figure

COUNTERS = (
    "global_load_requests",
    "global_load_sectors",
    "global_store_requests",
    "global_store_sectors",
    "shared_load_requests",
    "shared_load_wavefronts",
    "shared_store_requests",
    "shared_store_wavefronts",
    "excess_sectors",
    "bank_conflicts",
    "atomics",
    "instructions",
    "active_lanes",
    "branches",
    "divergent_branches",
    "flops",
)
Counters = dict[str, int]


@dataclass(frozen=True, repr=False)
class Profile(Result):
    """What `launch.profile` counted. `lines` is the main source's, and `files` has the same for each file."""

    totals: Counters
    files: dict[str, dict[int, Counters]]
    blocks: int
    blocks_run: int
    _kernel: str
    _config: LaunchConfig
    _sources: Mapping[str, str]
    _trace: Trace

    @property
    def lines(self) -> dict[int, Counters]:
        return self.files[self._main]

    @property
    def _main(self) -> str:
        return next(iter(self._sources))

    @property
    def sampled(self) -> bool:
        """Whether only some blocks ran, so that the counts are estimates."""
        return self.blocks_run < self.blocks

    @cached_property
    def advice(self) -> list[str]:
        """What is wasteful, in plain words, with the worst first."""
        return advice.advise(self)

    def plot(
        self,
        kind: str | None = None,
        *,
        line: int | None = None,
        file: str | None = None,
        block: int | tuple[int, ...] | None = None,
        warp: int | None = None,
    ) -> "Figure":
        """A matplotlib picture. `kind` is sectors, banks, lanes or writers; by default all that apply.

        Each shows its most wasteful case, unless a line, a block or a warp is given.
        """
        from cudabench.analysis.profile.plot import draw

        return draw(self, kind, line, file, block, warp)

    def to_dict(self) -> dict[str, Any]:
        """The counts and the advice as JSON-ready data. Line numbers become text."""
        files = {
            name: {str(line): dict(each) for line, each in lines.items()}
            for name, lines in self.files.items()
        }
        return {
            "kernel": self._kernel,
            "totals": dict(self.totals),
            "lines": files[self._main],
            "files": files,
            "advice": list(self.advice),
            "blocks": self.blocks,
            "blocks_run": self.blocks_run,
            "sampled": self.sampled,
        }

    def _view(self) -> list[Block]:
        return view.blocks(self)


def profile(call: Invocation, sample: int | None, timeout: float | None) -> Profile:
    blocks = call.config.blocks
    chosen = _choose(blocks, sample, call.config.cooperative)
    try:
        seen = observe(call, "profile", timeout, blocks=chosen)[0].observations if blocks else Profiled()
    except KernelError as error:
        if chosen and error.kind == "deadlock":
            raise amended(
                error, "Only a sample of the blocks ran. If they wait for others, leave out sample=."
            ) from None
        raise
    return result(call.function.name, call.config, seen, call.module.sources, len(chosen))


def result(
    kernel: str, config: LaunchConfig, seen: Profiled, sources: Mapping[str, str], sampled: int
) -> Profile:
    blocks = config.blocks
    scale, totals = blocks / sampled if sampled else 1, Counter[str]()
    files: dict[str, dict[int, Counters]] = {name: {} for name in sources}
    for (file, line), counted in sorted(seen.counters.items(), key=lambda each: each[0][1] or 0):
        totals.update(counters := {name: round(counted.get(name, 0) * scale) for name in COUNTERS})
        if file and line:
            files[file][line] = counters
    facts = kernel, config, sources, Trace(seen)
    return Profile({name: totals[name] for name in COUNTERS}, files, blocks, sampled or blocks, *facts)


def _choose(blocks: int, sample: int | None, cooperative: bool) -> tuple[int, ...]:
    """A block from each stretch of the grid. Equal steps could keep hitting one edge of a 2-D grid."""
    if sample is None or (size := options.whole(sample, "sample")) >= blocks:
        return ()
    if not size or cooperative:
        why = "A cooperative launch needs all its blocks" if size else "A sample needs at least one block"
        raise LaunchError(f"{why}. Leave out sample=, or give a larger one.")
    dice = random.Random(0)
    return tuple(
        dice.randrange(blocks * index // size, blocks * (index + 1) // size) for index in range(size)
    )
