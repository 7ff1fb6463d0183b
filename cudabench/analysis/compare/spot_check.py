"""A short check on the CPU, since races and uninitialised memory can give right values by luck."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cudabench.analysis.check import builds, remarks, unoptimised
from cudabench.analysis.check.run import check_in_detail
from cudabench.analysis.observing import in_module, observe
from cudabench.devices.config import LaunchConfig
from cudabench.devices.invocation import Invocation
from cudabench.devices.limits import DEFAULT_STACK_BYTES
from cudabench.emulator.observations import Checked
from cudabench.emulator.options import ObserverName
from cudabench.errors import CudabenchError, KernelError

_SECONDS = 5  # for each run on the CPU
_SMALL_LAUNCH = 4096  # threads
# The limits, in instructions by warps. The first takes about a tenth of a second.
_WORK = 1_500_000
_UNOPTIMISED_WORK = 30_000
_MOST_UNOPTIMISED_WORK = 300_000
_BLOCK_WORK = 100  # what it costs to start a block
# Any blocks may be the first to run on a GPU, so only these could be due to the others' absence.
_NO_BUGS = ("deadlock", "stack-overflow", "assert", "trap")


class Bug(NamedTuple):
    kind: str
    lines: list[int]
    message: str


class SpotCheck(NamedTuple):
    bugs: tuple[Bug, ...] = ()
    gap: str | None = None  # why the check is incomplete
    stack: tuple[str, ...] = ()  # a caveat on deep calls, which a run on a GPU makes needless

    @property
    def uninitialised(self) -> list[Bug]:
        return [each for each in self.bugs if each.kind == "uninitialized"]


def prepared(call: Invocation) -> Invocation:
    """Return a copy of the launch to check, which another thread may then use.

    Its out() arrays are uninitialised, but need not be filled, because a few blocks do not fill them.
    """
    inputs = [each.data for each in call.arrays if each.copied_in]
    buffers = []
    for each in call.buffers:
        written = each.written
        if not each.copied_in:
            is_input_too = any(np.may_share_memory(each.data, other) for other in inputs)
            written = None if is_input_too else np.broadcast_to(False, each.data.nbytes)
        buffers.append(replace(each, copied_in=True, written=written))
    return replace(call, buffers=buffers)


def check(call: Invocation, emulator: int = 0) -> SpotCheck:
    """Check the first sample of blocks that runs to its end in time, and then more if that was quick."""
    return _check(call, emulator)[0]


def _check(call: Invocation, emulator: int) -> tuple[SpotCheck, bool]:
    """Also say whether the whole grid takes little work."""
    for blocks in _samples(call.config):
        try:
            checked = _observe(call, emulator, blocks)
        except CudabenchError as error:
            if not (isinstance(error, KernelError) and error.kind == "timeout"):
                summary = error.summary if isinstance(error, KernelError) else error
                return SpotCheck(gap=f"Not checked for races or uninitialised memory. {summary}"), False
            why = f"It takes over {_SECONDS} s on the CPU."
            continue
        is_cheap = _affordable_blocks(checked) >= call.config.blocks
        if bugs := _bugs(checked):
            return SpotCheck(bugs), is_cheap
        if not checked.findings:
            return _look_further(call, emulator, checked), is_cheap
        why = f"The blocks that were tried on the CPU did not finish ({checked.findings[0].kind})."
    return SpotCheck(gap=f"Not checked for races or uninitialised memory. {why}"), False


def check_fully_if_cheap(call: Invocation) -> SpotCheck:
    """Add all that `Launch.check` finds, such as a misused __restrict__, where the launch is small."""
    found, is_cheap = _check(call, emulator=0)
    if not is_cheap:
        return found
    try:
        report, real = check_in_detail(call, _SECONDS)
    except CudabenchError:
        return found
    more = [
        Bug(each.kind, each.lines, each.message)
        for each in report.findings
        if each.kind not in _NO_BUGS or (each.kind == "assert" and not real.checked.findings)
    ]
    gap = found.gap if report.caveats else None
    # `const_inputs` speaks of those.
    if notes := [each for each in report.notes if each not in remarks.on_changed_inputs(real.checked)]:
        gap = f"Not fully checked. {notes[0]}"
    deep = remarks.with_stack_caveat(replace(real.checked, caveats=()), DEFAULT_STACK_BYTES)
    return SpotCheck((*found.bugs, *more), gap, deep.caveats)


def describe(bug: Bug) -> str:
    word = "lines" if len(bug.lines) > 1 else "line"
    place = f", {word} {' and '.join(map(str, bug.lines))}" if bug.lines else ""
    return f"The values are right, but check found a bug ({bug.kind}{place}): {bug.message}"


def _samples(config: LaunchConfig) -> list[tuple[int, ...]]:
    """List the sets of blocks to try, from the most thorough down. An empty one stands for all."""
    if config.cooperative or config.blocks == 1:
        return [()]
    if config.blocks * config.threads <= _SMALL_LAUNCH or config.blocks <= 3:
        return [(), (0,)]
    # The first block and its neighbours, one in the middle, and the block at the ragged edge.
    columns, rows, layers = config.grid
    middle = (layers // 2 * rows + rows // 2) * columns + columns // 2
    return [_with_neighbours(config, [0], also=[middle, config.blocks - 1]), (0,)]


def _with_neighbours(config: LaunchConfig, blocks: list[int], also: list[int]) -> tuple[int, ...]:
    """These blocks, the next one after each along every axis, and those that are `also` wanted."""
    columns, rows, _ = config.grid
    chosen = {block + step for block in blocks for step in (0, 1, columns, columns * rows)}
    return tuple(sorted(each for each in chosen.union(also) if each < config.blocks))


def _look_further(call: Invocation, emulator: int, first: Checked) -> SpotCheck:
    """After a clean `first` run, check as many blocks as are affordable, and the unoptimised build."""
    config = call.config
    checked = first
    affordable = _affordable_blocks(first)
    if first.blocks_run < config.blocks and affordable >= min(config.blocks, 2 * first.blocks_run):
        group = 1 + sum(each > 1 for each in config.grid)
        starts = unoptimised.spread(config.blocks, affordable // group)
        blocks = () if affordable >= config.blocks else _with_neighbours(config, list(starts), also=[])
        wider = _attempt(call, emulator, blocks)
        if wider and (bugs := _bugs(wider)):
            return SpotCheck(bugs)
        if wider and not wider.findings:
            checked = wider
    hidden = _check_unoptimised(call, emulator, checked)
    if hidden.bugs:
        return hidden
    if checked.notes:
        return SpotCheck(gap=f"Not fully checked for races. {checked.notes[0]}")
    if checked.blocks_run < config.blocks:
        return SpotCheck(
            gap="Only some blocks were checked for races and uninitialised memory; check runs all."
        )
    return hidden


def _affordable_blocks(checked: Checked) -> int:
    return _WORK // (checked.work // max(checked.blocks_run, 1) + _BLOCK_WORK)


def _check_unoptimised(call: Invocation, emulator: int, real: Checked) -> SpotCheck:
    """What a short run of the unoptimised build finds, such as an accumulator that was never set."""
    if builds.why_no_debug_build(call.module):
        return SpotCheck()
    try:
        debug = builds.debug_build(call.module)
        blocks, limits = unoptimised.sample(call.config, real, debug.bounded.for_sanitizer)
        limits = limits._replace(enough_work=_UNOPTIMISED_WORK, most_work=_MOST_UNOPTIMISED_WORK)
        plain = _observe(in_module(call, debug.module), emulator, blocks, unoptimised=limits)
    except CudabenchError:
        return SpotCheck(gap="Not checked for bugs that the optimiser removed; check says why.")
    gaps = debug.folded_uses(call.function.symbol)
    if plain.may_read_unset and (plain.interrupted or plain.blocks_run < call.config.blocks):
        gaps.append(
            "Some path through the kernel reads a variable before it is set, and may have been taken."
        )
    # Only this build has the assertions of span and mdspan. Independent blocks need no others to pass them.
    return SpotCheck(_bugs(plain, with_asserts=real.independent), gaps[0] if gaps else None)


def _bugs(checked: Checked, with_asserts: bool = False) -> tuple[Bug, ...]:
    return tuple(
        Bug(each.kind, sorted({line for _, line in each.places if line}), f"{each.what}.")
        for each in checked.findings
        if each.kind not in _NO_BUGS or (with_asserts and each.kind == "assert")
    )


def _attempt(call: Invocation, emulator: int, blocks: tuple[int, ...]) -> Checked | None:
    try:
        return _observe(call, emulator, blocks)
    except KernelError:
        return None


def _observe(call: Invocation, emulator: int, blocks: tuple[int, ...], **options: Any) -> Checked:
    def run(observer: ObserverName) -> Checked:
        outcome, _ = observe(call, observer, _SECONDS, blocks, emulator, keeps_results=False, **options)
        checked: Checked = outcome.observations
        return checked

    first = run("check")
    return run("taint") if first.needs_taint else first
