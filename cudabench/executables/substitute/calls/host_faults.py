"""The calls with which library.cpp reports that host code has touched a protected page."""

import mmap

from cudabench.emulator.memory import Region
from cudabench.executables.substitute.allocations import MemoryType
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State

_FRAMES = 16  # as in library.cpp


@runtime_call(survives_fault=True)
def host_fault(state: State, address: int, writes: Int32, frames: int, result: int) -> int:
    """Return whether the page is one of ours. The `result` is its protection and its harmless addresses."""
    region = _shared_region(state, address - address % mmap.PAGESIZE)
    if not region:
        return False
    offset = address - region.start
    # Not every processor tells a signal handler the kind of access.
    is_write = bool(writes) or state.missing_waits.protection(region, offset) == mmap.PROT_READ
    _check(state, region, offset, 1, writes=is_write, frames=frames)
    start, end = state.missing_waits.harmless_around(region, offset, writes=is_write)
    protection = state.missing_waits.protection(region, offset)
    state.channel.pack("3Q", result, protection, region.start + start, region.start + end)
    return True


@runtime_call(survives_fault=True)
def host_system_call(state: State, address: int, size: int, writes: Int32, frames: int) -> None:
    """Check the buffer that read() or write() is about to be given."""
    if region := _shared_region(state, address):
        _check(state, region, address - region.start, size, writes=bool(writes), frames=frames)
        state.missing_waits.unprotect(region, address - region.start, size)


def _shared_region(state: State, address: int) -> Region | None:
    found = state.memory.around(address)
    is_shared = found and found.type != MemoryType.DEVICE and address < found.region.start + found.region.size
    return found.region if found and is_shared else None


def _check(state: State, region: Region, offset: int, size: int, *, writes: bool, frames: int) -> None:
    if access := state.missing_waits.host_access(region, offset, size, writes=writes):
        state.report.add_early_access(access, state.channel.unpack(f"{_FRAMES}Q", frames))
