"""What the client and the server send each other, and where things lie in the memory that they share."""

import functools
import pickle
from typing import NamedTuple

from cudabench.devices import limits
from cudabench.devices.config import LaunchConfig
from cudabench.devices.device import Emulation, Indirect, SharedMemory
from cudabench.devices.guard_zones import Zone

# The shared memory starts with the arrays' staging area.
STAGING_BYTES = 128 * 2**20
# Up to this size, an arena is staged whole: one thread and one round trip beat a pipeline.
SMALL_BYTES = 2**21

# Bytes to signal a mailbox launch with, each side's in a cache line of its own. The client flips ASKED, and
# wakes the server through its pipe unless the server says that it is WATCHING. BUSY ends that watch.
ASKED, BUSY = STAGING_BYTES, STAGING_BYTES + 1
ANSWERED, WATCHING = STAGING_BYTES + 128, STAGING_BYTES + 129
# The number of blocks that the emulator has started, as a 64-bit word.
PROGRESS = STAGING_BYTES + 256
# A mailbox launch's encoded `Order`, after its length in units of 16 bytes. Pickle ignores the padding.
MAILBOX = STAGING_BYTES + 512
MAILBOX_UNIT, MAILBOX_BYTES = 16, 2048
# The parameter block of the next launch, whichever way it is asked for.
PARAMETERS = STAGING_BYTES + 4096
SHARED_BYTES = PARAMETERS + max(limits.PARAMETER_BYTES, limits.TABLE_BYTES)

# Bytes to fetch from a large arena: their offset there, their offset in the staging area, and how many.
Run = tuple[int, int, int]


class Order(NamedTuple):
    """One launch, but for the values of its arguments. Offsets are in the arena."""

    module: int  # the key under which it was loaded
    symbol: str
    config: LaunchConfig
    pointers: tuple[tuple[int, int], ...]  # each one's position in the parameter block, and its offset
    shared: tuple[tuple[int, SharedMemory], ...]  # the positions of pointers into the parent's memory
    indirect: Indirect | None
    variables: tuple[tuple[str, int, int, bool], ...]  # symbol, offset, size, whether a kernel can change it
    # For a small arena, which travels with the order: where its inputs end, its outputs start, and it ends.
    staged: tuple[int, int, int] | None
    zones: tuple[Zone, ...]
    padding: tuple[tuple[int, int], ...]
    prints: bool
    timed: bool
    emulation: Emulation | None


@functools.lru_cache(64)
def encode(order: Order) -> bytes:
    """A loop sends the same order again and again, so both sides remember what they made of it."""
    return pickle.dumps(order, 5)


class Benchmark(NamedTuple):
    """How to time a kernel."""

    cold: bool
    seconds: float  # to spend at most, unless three launches take longer
    restored: tuple[tuple[int, int], ...]  # the offsets and sizes of the inputs that it may change
    helpers: int | None  # the key of the stopwatch's own module, which only a GPU has
