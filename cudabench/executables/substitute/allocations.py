"""A program's device, managed and pinned memory on the cpu path.

Device memory exists only in this process. Managed and pinned memory are parts of one file, which the program
maps at the very addresses that its kernels use.
"""

import bisect
import ctypes
import enum
import mmap
import os
from dataclasses import dataclass

from cudabench.devices.process import shared_memory
from cudabench.emulator.memory import AddressSpace, Region
from cudabench.executables.substitute.channel import Channel
from cudabench.executables.substitute.codes import INVALID_VALUE, OUT_OF_MEMORY, CallError

UNNAMED = "an allocated array"
_FIRST_DEVICE_ADDRESS = 2**47  # as in library.cpp
_SLACK_BYTES = 64  # for loads that the compiler has widened
# Values of cudaMemcpyKind.
_HOST_TO_DEVICE, _DEVICE_TO_HOST, _DEVICE_TO_DEVICE = 1, 2, 3


class MemoryType(enum.IntEnum):
    """The values of cudaMemoryType."""

    UNREGISTERED = 0
    PINNED = 1
    DEVICE = 2
    MANAGED = 3


@dataclass
class Allocation:
    """What one call such as cudaMalloc gave, or the memory of a variable."""

    region: Region
    type: MemoryType
    never_written: bool = False
    is_variable: bool = False


class Allocations:
    """All the memory that a program has from the runtime, by address."""

    def __init__(self, space: AddressSpace, channel: Channel, file: int) -> None:
        self._space = space
        self._channel = channel
        self._file = file
        self._file_size = 0
        self._starts: list[int] = []
        self._by_start: dict[int, Allocation] = {}

    def add(self, allocation: Allocation) -> int:
        """Take in memory that already exists, and return its address."""
        start = allocation.region.start
        bisect.insort(self._starts, start)
        self._by_start[start] = allocation
        return start

    def allocate(self, size: int, type: MemoryType) -> int:
        import psutil

        if not size:
            return 0
        if size > psutil.virtual_memory().total:
            raise CallError(OUT_OF_MEMORY)
        try:
            if type == MemoryType.DEVICE:
                region = self._space.add(size, [(UNNAMED, 0, size, 0)])
            else:
                region = self._share_with_program(size)
        except (MemoryError, OSError):
            raise CallError(OUT_OF_MEMORY) from None
        return self.add(Allocation(region, type, never_written=type == MemoryType.DEVICE))

    def allocate_variable(self, initial: Region) -> Region:
        """Return managed memory with the name and the contents of a __managed__ variable."""
        found = self._by_start[self.allocate(initial.size, MemoryType.MANAGED)]
        found.is_variable = True
        found.region.parts = initial.parts
        ctypes.memmove(found.region.host, initial.host, initial.size)
        return found.region

    def _share_with_program(self, size: int) -> Region:
        offset = self._file_size
        length = size + _SLACK_BYTES
        length += -length % mmap.PAGESIZE
        self._file_size += length
        os.ftruncate(self._file, self._file_size)
        memory = mmap.mmap(self._file, length, offset=offset)
        region = self._space.add_shared(size, [(UNNAMED, 0, size, 0)], shared_memory.address(memory))
        region.owner = memory
        if not self._channel.map(region.start, size, offset):
            raise MemoryError
        return region

    def free(self, address: int, types: tuple[MemoryType, ...]) -> None:
        """Free an allocation, which must be of one of these types."""
        if not address:
            return
        found = self._by_start.get(address)
        if not found or found.type not in types or found.is_variable:
            raise CallError(
                INVALID_VALUE, "was given a pointer that its allocator did not give, or that is freed"
            )
        self._starts.remove(address)
        del self._by_start[address]
        if found.type != MemoryType.DEVICE:
            self._channel.unmap(address, found.region.size)
            found.region.owner.madvise(mmap.MADV_REMOVE)
        self._space.remove(found.region)

    def free_all(self) -> None:
        """Free everything but the variables."""
        for address, found in list(self._by_start.items()):
            if not found.is_variable:
                self.free(address, (found.type,))

    def around(self, address: int) -> Allocation | None:
        """Return the allocation that an address lies in, or just past the end of."""
        index = bisect.bisect(self._starts, address) - 1
        if index < 0:
            return None
        found = self._by_start[self._starts[index]]
        return found if address <= found.region.start + found.region.size else None

    def local_address(self, address: int, size: int, *, writes: bool) -> int | None:
        """Return where these bytes are in this process, or None if they are the program's ordinary memory."""
        found = self.around(address)
        if not found:
            if address >= _FIRST_DEVICE_ADDRESS or not address:
                raise CallError(
                    INVALID_VALUE, "was given a null pointer, or one that is freed or out of bounds"
                )
            return None
        room = found.region.start + found.region.size - address
        if room < size:
            raise CallError(INVALID_VALUE, f"was asked for {size:,} bytes of an allocation that has {room:,}")
        if writes:
            found.never_written = False
        return found.region.host + address - found.region.start

    def copy(self, target: int, source: int, size: int, direction: int) -> None:
        """Copy as cudaMemcpy does. `direction` is a cudaMemcpyKind."""
        if not size:
            return
        local_target = self.local_address(target, size, writes=True)
        local_source = self.local_address(source, size, writes=False)
        if not local_target and direction in (_HOST_TO_DEVICE, _DEVICE_TO_DEVICE):
            raise _needs_device_pointer("destination")
        if not local_source and direction in (_DEVICE_TO_HOST, _DEVICE_TO_DEVICE):
            raise _needs_device_pointer("source")

        if local_target and local_source:
            ctypes.memmove(local_target, local_source, size)
        elif local_target:
            self._channel.copy_from_program(local_target, source, size)
        elif local_source:
            self._channel.copy_to_program(target, local_source, size)
        else:
            self._channel.write(target, self._channel.read(source, size))

    def fill(self, address: int, value: int, size: int) -> None:
        """Set bytes as cudaMemset does."""
        if not size:
            return
        local = self.local_address(address, size, writes=True)
        if not local:
            raise CallError(INVALID_VALUE, "needs a device pointer, and got a host's")
        ctypes.memset(local, value & 0xFF, size)


def _needs_device_pointer(role: str) -> CallError:
    return CallError(
        INVALID_VALUE,
        f"needs a device pointer as its {role}, and got a host's. "
        "Check the order of the arguments and the direction",
    )
