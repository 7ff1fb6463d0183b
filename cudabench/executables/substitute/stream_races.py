"""Finding work on two streams that uses the same bytes, with nothing to order the two.

Here the work takes turns, and so gives right results. On a GPU it may overlap, or run in the other order.
"""

from typing import NamedTuple

import numpy as np

from cudabench.devices.config import LaunchConfig
from cudabench.emulator.observations import Checked, Found
from cudabench.executables.substitute.messages import ObservedLaunch
from cudabench.executables.substitute.missing_waits import Footprint
from cudabench.executables.substitute.state import State
from cudabench.executables.substitute.streams import Position

_MOST_USES = 256  # for each region; the oldest are forgotten
_FIX = (
    "Put both on one stream, or record an event after the first and call cudaStreamWaitEvent before the "
    "second. A stream made with cudaStreamNonBlocking does not wait for the default stream"
)


class Use(NamedTuple):
    """What a kernel or a copy does to one region."""

    operation: str
    position: Position
    footprint: Footprint
    config: LaunchConfig | None = None  # of a kernel
    has_atomics: bool = False


class _History:
    """The uses that the host has not waited for, by the start of their region."""

    def __init__(self) -> None:
        self.uses: dict[int, dict[object, Use]] = {}


def may_race(state: State, position: Position) -> bool:
    """Whether an operation could meet work on another stream. Most programs have only the default one."""
    has_others = len(state.streams.created) or state.family(_History).uses
    return bool(state.request.check and (has_others or position.stream is not state.streams.legacy))


def add(state: State, use: Use) -> None:
    """Report the earlier work that this races with, and remember it for the work to come."""
    footprint = use.footprint
    if not (may_race(state, use.position) and len(footprint.starts)):
        return
    history = state.family(_History).uses
    pending = {
        key: each
        for key, each in history.get(footprint.region.start, {}).items()
        if each.position.number > each.position.stream.waited_for
        and each.footprint.region is footprint.region
    }
    for earlier in pending.values():
        if (
            _conflict(earlier, use)
            and (offset := _first_shared_byte(earlier.footprint, footprint)) is not None
        ):
            _report(state, earlier, use, offset)
            break
    # In a loop, each turn's work stands in for that of the turn before.
    key = (use.position.stream, footprint.writes, footprint.starts.tobytes(), footprint.ends.tobytes())
    pending.pop(key, None)
    history[footprint.region.start] = dict([*pending.items(), (key, use)][-_MOST_USES:])


def _conflict(earlier: Use, later: Use) -> bool:
    """Whether two uses race if they have a byte in common."""
    if earlier.position.number <= later.position.clock.get(earlier.position.stream, 0):
        return False
    if earlier.has_atomics and later.has_atomics:
        return False
    if earlier.footprint.writes and later.footprint.writes:
        return earlier.operation != later.operation  # a benchmark repeats one job on several streams
    return earlier.footprint.writes or later.footprint.writes


def _first_shared_byte(one: Footprint, other: Footprint) -> int | None:
    following = np.searchsorted(other.ends, one.starts, side="right")
    starts = np.append(other.starts, 2**62)[following]
    overlaps = np.flatnonzero(starts < one.ends)
    return int(max(starts[overlaps[0]], one.starts[overlaps[0]])) if len(overlaps) else None


def _report(state: State, earlier: Use, later: Use, offset: int) -> None:
    """File the finding under a kernel, if one takes part, since that has a name for the array."""
    owner = earlier if earlier.config and not later.config else later
    verb = "wrote" if later.footprint.writes else "read"
    what = (
        f"{later.operation} {verb} {owner.footprint.element(offset)} "
        f"without waiting for {earlier.operation} on another stream, which on a GPU may "
        f"{'write' if earlier.footprint.writes else 'read'} it at the same time, or later"
    )
    what = f"the kernel {what}" if later.config else what
    found = Found("race", ((None, None),), None, None, what, _FIX, count=1, variable=None)
    config = owner.config or LaunchConfig((1, 1, 1), (1, 1, 1))
    state.report.add_launch(ObservedLaunch(owner.operation, config, Checked([found], [])))
