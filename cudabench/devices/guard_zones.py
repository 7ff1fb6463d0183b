"""Guard zones: known bytes around the arrays that a kernel may write, which show an overrun on a GPU."""

import ctypes
import functools
import mmap
import random
from collections.abc import Sequence
from typing import NamedTuple

from cudabench.devices.device import DEFAULT_STREAM, Device
from cudabench.errors import KernelError

SIZE = 4096  # at least; a zone also fills the space up to the next array's alignment
# What follows an input. Were it zero, an overrun in y[i] += x[i] would leave the zone after y as it was. As a
# float it is tiny, but larger than any in a zone.
PADDING = b"\xac"
_TABLE_SIZE = 2**16
_NEXT_TO = 16  # bytes, as of the widest store


class Zone(NamedTuple):
    offset: int  # in the arena
    size: int
    before: str | None  # the array that ends where it starts
    after: str | None  # the array that starts where it ends


class OverrunError(KernelError):
    """A kernel wrote to a guard zone. The device itself is unharmed."""


@functools.cache
def _table() -> bytes:
    # In every type these bytes are a negative number, and as a float a tiny one. So adding to it, scaling it
    # and clamping it at zero all change it, and a kernel that merely reads it gets no NaN.
    return (
        random.Random(0).randbytes(_TABLE_SIZE + 2 * SIZE).translate(bytes(0x84 + n % 28 for n in range(256)))
    )


def pattern(index: int, zone: Zone) -> bytes:
    """Each zone has its own, or a kernel that copies one array to another could copy it unseen."""
    start = index * 4099 % _TABLE_SIZE
    return _table()[start : start + zone.size]


def fill(
    device: Device,
    arena: int,
    zones: Sequence[Zone],
    padding: Sequence[tuple[int, int]],
    stream: int = DEFAULT_STREAM,
) -> None:
    parts = [(zone.offset, pattern(index, zone)) for index, zone in enumerate(zones)]
    parts += [(offset, PADDING * size) for offset, size in padding]
    for offset, part in parts:
        # A copy from pageable memory has read it by the time that it returns.
        data = ctypes.create_string_buffer(part)
        device.copy(arena + offset, ctypes.addressof(data), len(part), stream)


def fetch(device: Device, arena: int, zones: Sequence[Zone], to: int, stream: int = DEFAULT_STREAM) -> None:
    """Queue copies of the zones, one after another, to a host address."""
    for zone in zones:
        device.copy(to, arena + zone.offset, zone.size, stream)
        to += zone.size


def verify(zones: Sequence[Zone], fetched: bytes | mmap.mmap, kernel: str) -> None:
    """Raise OverrunError if a zone has changed."""
    start = 0
    for index, zone in enumerate(zones):
        if (found := fetched[start : start + zone.size]) != pattern(index, zone):
            raise overrun(index, zone, found, kernel)
        start += zone.size


def check(
    device: Device, arena: int, zones: Sequence[Zone], kernel: str, stream: int = DEFAULT_STREAM
) -> None:
    """Fetch the zones after a launch, wait, and verify them."""
    fetched = ctypes.create_string_buffer(sum(zone.size for zone in zones))
    fetch(device, arena, zones, ctypes.addressof(fetched), stream)
    device.synchronize(stream)
    verify(zones, fetched.raw, kernel)


def overrun(index: int, zone: Zone, found: bytes, kernel: str) -> OverrunError:
    """Blame the neighbour that the changed bytes are next to. Further off, it may have been either."""
    changed = [
        at for at, (old, new) in enumerate(zip(pattern(index, zone), found, strict=True)) if old != new
    ]
    if zone.before and (not zone.after or changed[0] < _NEXT_TO):
        what = f"past the end of {zone.before}. Guard the access, as in if (i < n)"
    elif not zone.before or zone.size - changed[-1] <= _NEXT_TO:
        what = f"before the start of {zone.after}. Look for a negative index"
    else:
        what = f"past the end of {zone.before}, or before the start of {zone.after}. Check its indices"
    return OverrunError(f"{kernel} wrote {what}.", "out-of-bounds")
