"""Running a launch under the sanitizer.

The real build runs first, on the whole grid. The optimiser may have removed a bug from that, or built on it,
so an unoptimised build runs too, on as many blocks as a share of the first run's work allows.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from cudabench.analysis.check import builds, differences
from cudabench.analysis.check.result import Report, report
from cudabench.analysis.observing import observe
from cudabench.devices.invocation import Invocation
from cudabench.emulator.observations import NEVER_WRITTEN, Checked, Found
from cudabench.emulator.options import unpack_mask
from cudabench.errors import CompileError, KernelError

# The unoptimised run's limits, in instructions by warps. Small launches get enough to run whole.
_SHARE_OF_WORK = 12
_ENOUGH_WORK = 100_000
_MOST_WORK = 2_000_000
_MOST_BLOCKS = 256


class _Run(NamedTuple):
    checked: Checked
    after: Invocation  # the copy of the launch that holds the results
    stdout: str


def check(call: Invocation, timeout: float | None) -> tuple[Report, Invocation]:
    """Give the report, and a copy of the launch whose buffers hold its results and say what is `written`."""
    name = call.function.name
    if not call.config.blocks * call.config.threads:
        return Report([], ["The grid has no blocks, so nothing ran."], "", name, 0, list(call.notices)), call
    real = _run(call, timeout)
    second = _SecondLook(call, timeout, real, real.checked.findings, [])
    if reason := builds.why_no_debug_build(call.module):
        second.caveats.append(f"{reason}, so bugs that the optimiser removed were not looked for.")
    elif real.checked.findings or not real.checked.notes:
        try:
            second.take()
        except (CompileError, KernelError) as error:
            second.caveats.append(f"Bugs that the optimiser removed were not looked for in full. {error}")
    checked = replace(real.checked, findings=second.findings)
    found = report(name, call.config, checked, call.module.sources, real.stdout)
    return replace(found, notices=list(call.notices), caveats=second.caveats), real.after


def _run(call: Invocation, timeout: float | None, **options: Any) -> _Run:
    outcome, after = observe(call, "check", timeout, **options)
    if outcome.observations.needs_taint:
        del after  # so that the two copies of the arrays are never in memory together
        outcome, after = observe(call, "taint", timeout, **options)
    for buffer, mask in zip(after.buffers, outcome.observations.written, strict=False):
        buffer.written = None if mask is None else unpack_mask(mask, buffer.data.nbytes)
    return _Run(outcome.observations, after, outcome.stdout)


@dataclass
class _SecondLook:
    """Adds to the `findings` of the `real` build's run what only other builds can show."""

    call: Invocation
    timeout: float | None
    real: _Run
    findings: list[Found]
    caveats: list[str]

    def take(self) -> None:
        debug = builds.debug_build(self.call.module)
        call = builds.in_module(self.call, debug.module)
        if not self.real.checked.notes:
            pointers = debug.restricted.get(call.function.symbol, [])
            indices = [each.parameter for each in pointers if each.parameter is not None]
            self.findings = self._aliases(indices) + self.findings
        work = self.real.checked.work
        limits = debug.bounded.for_sanitizer._replace(
            enough_work=max(_ENOUGH_WORK, work // _SHARE_OF_WORK),
            most_work=max(_MOST_WORK, work),
        )
        total = call.config.blocks
        # The blocks of a cooperative launch must all be there, and a grid that was cut short has no last one.
        blocks = () if call.config.cooperative or self.real.checked.interrupted else _sample(total)
        plain = _run(call, self.timeout, blocks=blocks, unoptimised=limits)
        self.findings = _merge(self.findings, builds.unexcused(plain.checked))
        if self.findings:
            return
        if plain.checked.interrupted:
            self.caveats.append("The unoptimised build was stopped before the end of a block.")
            return
        whole = plain.checked.blocks_run == total
        if not whole:
            self.caveats.append(
                f"The unoptimised build ran {plain.checked.blocks_run:,} of the {total:,} blocks."
            )
        # Only blocks that do not communicate give the same results without the others.
        if whole or self.real.checked.independent:
            ran = blocks[: plain.checked.blocks_run]
            self._compare(plain.after, ran, whole, debug.restrict_places(call.function.symbol))

    def _aliases(self, restricted: list[int]) -> list[Found]:
        """If the parameter at one of these indices overlaps another, run again to see what each uses."""
        positions = tuple(self.call.function.entry.offsets[index] for index in restricted)
        if not any(
            (one.position in positions or other.position in positions)
            and (one.copied_out or other.copied_out)
            and np.may_share_memory(one.data, other.data)
            for one, other in combinations(self.real.after.arrays, 2)
        ):
            return []
        return _run(self.call, self.timeout, restricted=positions).checked.findings

    def _compare(
        self, plain: Invocation, blocks: tuple[int, ...], whole: bool, restrict_places: list[tuple[str, int]]
    ) -> None:
        def run_with(options: tuple[str, ...]) -> Invocation:
            call = builds.in_module(self.call, builds.rebuilt(self.call.module, options))
            return _run(call, self.timeout, blocks=blocks).after

        if found := differences.between(self.call, self.real.after, plain, whole):
            finding = differences.explain(
                found,
                self.real.after,
                plain,
                run_with=run_with,
                restrict_places=restrict_places,
                independent=self.real.checked.independent,
            )
            self.findings = [finding] if finding else []


def _sample(total: int) -> tuple[int, ...]:
    """Blocks in an order that can be cut anywhere: the first, the last, then those in the widest gaps."""
    chosen = dict.fromkeys([0, total - 1])
    parts = 2
    while len(chosen) < min(total, _MOST_BLOCKS):
        chosen |= dict.fromkeys(total * part // parts for part in range(1, parts, 2))
        parts *= 2
    return tuple(chosen)[:_MOST_BLOCKS]


def _merge(real: list[Found], plain: list[Found]) -> list[Found]:
    """Join the findings of the real build and of the unoptimised one.

    Once the real build has any, the other adds only those about a thread's own variables and loops. The rest
    would be repeats, or the same bugs' consequences in another schedule.
    """
    if not real:
        return plain
    causes = []
    for each in (each for each in plain if each.private):
        repeats = [old for old in real if old.kind == each.kind and set(old.places) & set(each.places)]
        # It knows the variable's name, and the real build's count is for the whole grid.
        causes.append(replace(each, count=max(old.count for old in [each, *repeats])))
        real = [old for old in real if old not in repeats or not (old.private or old.kind == "barrier")]
    if causes:  # which is why the optimiser dropped those stores
        real = [each for each in real if each.group != NEVER_WRITTEN]
    return causes + real
