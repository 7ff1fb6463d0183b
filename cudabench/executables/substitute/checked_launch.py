"""A launch under --check: the sanitizer's runs, and what the kernel does to managed and pinned memory."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cudabench.analysis.check import unoptimised
from cudabench.compiler import names
from cudabench.emulator.memory import Region, view
from cudabench.emulator.observations import Checked
from cudabench.emulator.options import Mask
from cudabench.errors import KernelError
from cudabench.executables.substitute.kernels import Kernel, Launch
from cudabench.executables.substitute.missing_waits import Footprint
from cudabench.executables.substitute.state import State
from cudabench.executables.substitute.streams import Position

_FIRST_LAUNCHES = 4


class _Saved(NamedTuple):
    """A region as it once was."""

    region: Region
    contents: bytes
    written: Mask | None


def run(state: State, kernel: Kernel, launch: Launch, position: Position) -> Checked:
    """Run a kernel under the sanitizer, and note its work as unfinished until the host waits."""
    shared = state.memory.host_visible()
    for region in shared:
        state.memory.infer_written(region)
        region.accessed = {}
    kernel.checked_launches += 1
    obstacle = _why_not_unoptimised(state, kernel)
    before = [] if obstacle else _save(state, kernel)
    real = kernel.run(launch, "taint")
    assert isinstance(real, Checked)
    if kernel.may_signal_host:
        state.count_as_waited(position)
    else:
        for region in shared:
            for writes, touched in (region.accessed or {}).items():
                footprint = Footprint.of_mask(region, touched, writes=writes)
                state.missing_waits.add(kernel.name, position, footprint)
    if position.is_late:  # rewinding would undo what was written meanwhile
        obstacle = "The kernel waited for the host or for another stream"
    if obstacle:
        return unoptimised.left_out(real, obstacle)
    if not unoptimised.is_wanted(real):
        return real
    sample = unoptimised.sample(launch.config, real, kernel.unit.bounded.for_sanitizer)
    try:
        with _rewound(state, kernel, before):
            plain = kernel.run_unoptimised(launch, *sample)
    except KernelError as error:  # a GPU would run the kernel, so what only its -G build uses is no fault
        return unoptimised.failed(real, error)
    assert isinstance(plain, Checked)
    return unoptimised.joined(launch.config, real, plain)


def _why_not_unoptimised(state: State, kernel: Kernel) -> str | None:
    """The reason why this launch is not run again as built with -G, if there is one."""
    number = kernel.checked_launches
    if not kernel.is_users:
        return "The kernel comes from a library"
    if names.stable(kernel.symbol) not in kernel.unit.unoptimised_symbols:
        return "The kernel could not be built with -G"
    if not all(unit.is_self_contained for unit in state.units):
        return "The device code calls malloc or uses function pointers"
    # Undoing the run would also undo what another host thread has written meanwhile.
    if state.memory.host_visible() and state.thread.has_siblings():
        return "The program has several host threads, and managed or pinned memory"
    # Each run copies all of the device's memory twice.
    if number > _FIRST_LAUNCHES and number.bit_count() > 1:
        return "Most launches after the fourth had no unoptimised run"
    return None


def _save(state: State, kernel: Kernel) -> list[_Saved]:
    regions = [*(each.region for each in state.memory.all()), *kernel.unit.module.loaded.regions.values()]
    return [
        _Saved(each, state.memory.contents(each), None if each.written is None else each.written.copy())
        for each in regions
    ]


def _restore(state: State, saved: list[_Saved]) -> None:
    for region, contents, written in saved:
        region.written = written
        now = state.memory.contents(region)
        if now != contents:
            # A page of managed memory counts as initialised once touched, so the rest is left alone.
            old = np.frombuffer(contents, np.uint8)
            np.copyto(view("u1", region.host, region.size), old, where=old != np.frombuffer(now, np.uint8))


@contextlib.contextmanager
def _rewound(state: State, kernel: Kernel, before: list[_Saved]) -> Iterator[None]:
    """Put the device's memory back as it was `before`. Then undo the block's writes, and drop its output."""
    after = _save(state, kernel)
    printed = len(state.printed)
    _restore(state, before)
    try:
        yield
    finally:
        del state.printed[printed:]
        _restore(state, after)
