"""Checking a few blocks on the CPU, since races and uninitialised memory can give right values by luck."""

from dataclasses import replace
from typing import NamedTuple

from cudabench.analysis.observing import observe
from cudabench.devices.config import LaunchConfig
from cudabench.devices.invocation import Invocation
from cudabench.emulator.observations import Checked, Found
from cudabench.errors import CudabenchError, KernelError

_SECONDS = 5  # for each run on the CPU
_SMALL_LAUNCH = 4096  # threads
# Any blocks may be the first to run on a GPU, so these are bugs however few ran. A deadlock is not.
_BUGS = ("race", "barrier", "out-of-bounds", "misaligned", "uninitialized", "launch")


class SpotCheck(NamedTuple):
    bugs: tuple[Found, ...] = ()
    gap: str | None = None  # why the check is incomplete

    @property
    def uninitialised(self) -> list[Found]:
        return [each for each in self.bugs if each.kind == "uninitialized"]


def prepared(call: Invocation) -> Invocation:
    """Return a copy of the launch to check, which another thread may then use.

    Its out() arrays count as initialised, because a few blocks do not fill them.
    """
    return replace(call, buffers=[replace(each, copied_in=True) for each in call.buffers])


def check(call: Invocation, emulator: int = 0) -> SpotCheck:
    """Check the first sample of blocks that runs to its end in time."""
    for blocks in _samples(call.config):
        try:
            checked = _observe(call, blocks, emulator)
        except CudabenchError as error:
            if not (isinstance(error, KernelError) and error.kind == "timeout"):
                summary = error.summary if isinstance(error, KernelError) else error
                return SpotCheck(gap=f"Not checked for races or uninitialised memory. {summary}")
            why = f"It takes over {_SECONDS} s on the CPU."
            continue
        if bugs := tuple(each for each in checked.findings if each.kind in _BUGS):
            return SpotCheck(bugs)
        if not checked.findings:
            return SpotCheck(
                gap=f"Not fully checked for races. {checked.notes[0]}" if checked.notes else None
            )
        why = f"The blocks that were tried on the CPU did not finish ({checked.findings[0].kind})."
    return SpotCheck(gap=f"Not checked for races or uninitialised memory. {why}")


def describe(bug: Found) -> str:
    lines = sorted({line for _, line in bug.places if line})
    place = f", {'lines' if len(lines) > 1 else 'line'} {' and '.join(map(str, lines))}" if lines else ""
    return f"The values are right, but check found a bug ({bug.kind}{place}): {bug.what}."


def _samples(config: LaunchConfig) -> list[tuple[int, ...]]:
    """List the sets of blocks to try, from the most thorough down. An empty one stands for all."""
    if config.cooperative or config.blocks == 1:
        return [()]
    if config.blocks * config.threads <= _SMALL_LAUNCH or config.blocks <= 3:
        return [(), (0,)]
    # The first block, its neighbour along each axis, and the block at the ragged edge.
    columns, rows, _ = config.grid
    chosen = {0, 1, columns, columns * rows, config.blocks - 1} - {config.blocks}
    return [tuple(sorted(chosen)), (0,)]


def _observe(call: Invocation, blocks: tuple[int, ...], emulator: int) -> Checked:
    checked: Checked = observe(call, "check", _SECONDS, blocks, emulator)[0].observations
    if checked.needs_taint:
        checked = observe(call, "taint", _SECONDS, blocks, emulator)[0].observations
    return checked
