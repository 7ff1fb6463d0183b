"""A launch under --check: the sanitizer's runs, and what the kernel does to managed and pinned memory."""

import contextlib
import ctypes
from collections.abc import Iterator
from dataclasses import replace

from cudabench.analysis.check import builds
from cudabench.devices.config import LaunchConfig
from cudabench.emulator.observations import Checked
from cudabench.errors import KernelError
from cudabench.executables.substitute.kernels import Kernel, Launch
from cudabench.executables.substitute.missing_waits import Footprint
from cudabench.executables.substitute.state import State
from cudabench.executables.substitute.streams import Position

# The unoptimised build is several times slower, so it runs this many threads of a large grid.
_UNOPTIMISED_THREADS = 2**14
_UNOPTIMISED_LAUNCHES = 3  # of each kernel


def run(state: State, kernel: Kernel, launch: Launch, position: Position) -> Checked:
    """Run a kernel under the sanitizer, and note its work as unfinished until the host waits."""
    shared = state.memory.host_visible()
    for region in shared:
        state.memory.infer_written(region)
    hidden = _run_unoptimised(state, kernel, launch)
    for region in shared:
        region.accessed = {}
    checked = kernel.run(launch, "taint")
    assert isinstance(checked, Checked)
    if kernel.may_signal_host:
        state.wait_for(position.stream)
    else:
        for region in shared:
            for writes, touched in (region.accessed or {}).items():
                footprint = Footprint.of_mask(region, touched, writes=writes)
                state.missing_waits.add(kernel.name, position, footprint)
    if not hidden or checked.findings:
        return checked
    return replace(checked, findings=builds.unexcused(hidden))


def _run_unoptimised(state: State, kernel: Kernel, launch: Launch) -> Checked | None:
    """Check the kernel's -G build, since the optimiser hides some bugs, and then undo all that it did."""
    kernel.checked_launches += 1
    if kernel.checked_launches > _UNOPTIMISED_LAUNCHES or not kernel.is_users:
        return None
    if not all(unit.is_self_contained for unit in state.units):
        return None
    # Undoing the run would also undo what another host thread has written meanwhile.
    if state.memory.host_visible() and state.thread.has_siblings():
        return None
    # A GPU would run the kernel, so a feature that only its -G build uses is no reason to stop.
    with contextlib.suppress(KernelError), _undone(state, kernel):
        checked = kernel.run_unoptimised(launch, _some_blocks(kernel, launch.config))
        return checked if isinstance(checked, Checked) else None
    return None


def _some_blocks(kernel: Kernel, config: LaunchConfig) -> tuple[int, ...]:
    """Choose the first blocks and the last, or with () all of them, if they may wait for each other."""
    count = max(_UNOPTIMISED_THREADS // config.threads, 1)
    if config.blocks <= count + 1 or config.cooperative or kernel.may_poll:
        return ()
    return (*range(count), config.blocks - 1)


@contextlib.contextmanager
def _undone(state: State, kernel: Kernel) -> Iterator[None]:
    """Restore the device's memory, and drop what is printed, when the block ends."""
    regions = [*(each.region for each in state.memory.all()), *kernel.unit.module.loaded.regions.values()]
    contents = [state.memory.contents(region) for region in regions]
    masks = [None if region.written is None else region.written.copy() for region in regions]
    printed = len(state.printed)
    try:
        yield
    finally:
        del state.printed[printed:]
        for region, before, mask in zip(regions, contents, masks, strict=True):
            region.written = mask
            if state.memory.contents(region) != before:
                ctypes.memmove(region.host, before, region.size)
