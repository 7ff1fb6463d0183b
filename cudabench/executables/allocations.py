"""A program's device, managed and pinned memory on the cpu path."""

import bisect
import ctypes
import mmap
import os
from dataclasses import dataclass

from cudabench.devices.process import shared_memory
from cudabench.emulator.memory import AddressSpace, Region
from cudabench.executables.channel import Channel

INVALID_VALUE, NO_MEMORY = 1, 2
# As cudaMemoryType has them.
HOST, PINNED, DEVICE, MANAGED = range(4)
UNNAMED = "an allocated array"


class RefusalError(Exception):
    """A call fails with a CUDA error's number, and an explanation if the program needs one."""


@dataclass
class Allocation:
    region: Region
    kind: int
    fresh: bool = False  # nothing has written to it
    is_variable: bool = False


class Allocations:
    def __init__(self, space: AddressSpace, channel: Channel, file: int) -> None:
        self._space, self._channel, self._file = space, channel, file
        self._starts: list[int] = []
        self._found: dict[int, Allocation] = {}
        self._file_size = 0

    def add(self, allocation: Allocation) -> int:
        bisect.insort(self._starts, start := allocation.region.start)
        self._found[start] = allocation
        return start

    def allocate(self, size: int, kind: int, is_variable: bool = False) -> int:
        import psutil

        try:
            if size > psutil.virtual_memory().total:
                raise MemoryError
            if not size or kind == DEVICE:
                return size and self.add(
                    Allocation(self._space.add(size, [(UNNAMED, 0, size, 0)]), kind, True)
                )
            offset, self._file_size = (
                self._file_size,
                self._file_size + size + 64 + -(size + 64) % mmap.PAGESIZE,
            )
            os.ftruncate(self._file, self._file_size)
            memory = mmap.mmap(self._file, self._file_size - offset, offset=offset)
            region = self._space.add_shared(size, [(UNNAMED, 0, size, 0)], shared_memory.address(memory))
            region.owner = memory
            if not self._channel.map(region.start, size, offset):
                raise MemoryError
        except (MemoryError, OSError):
            raise RefusalError(NO_MEMORY) from None
        return self.add(Allocation(region, kind, is_variable=is_variable))

    def free(self, address: int, kinds: tuple[int, ...]) -> None:
        if not address:
            return
        if not (found := self._found.get(address)) or found.kind not in kinds or found.is_variable:
            raise RefusalError(
                INVALID_VALUE, "was given a pointer that its allocator did not give, or that is freed"
            )
        self._starts.remove(address)
        del self._found[address]
        if found.kind != DEVICE:
            self._channel.unmap(address, found.region.size)
            found.region.owner.madvise(mmap.MADV_REMOVE)
        self._space.remove(found.region)

    def clear(self) -> None:
        for address, found in list(self._found.items()):
            if not found.is_variable:
                self.free(address, (found.kind,))

    def around(self, address: int) -> Allocation | None:
        index = bisect.bisect(self._starts, address) - 1
        found = self._found[self._starts[index]] if index >= 0 else None
        return found if found and address <= found.region.start + found.region.size else None

    def here(self, address: int, size: int, writes: bool) -> int | None:
        """Where some of its memory is in this process. None for the program's ordinary memory."""
        if not (found := self.around(address)):
            if address >= 2**47 or not address:
                raise RefusalError(
                    INVALID_VALUE, "was given a null pointer, or one that is freed or out of bounds"
                )
            return None
        if (room := found.region.start + found.region.size - address) < size:
            raise RefusalError(
                INVALID_VALUE, f"was asked for {size:,} bytes of an allocation that has {room:,}"
            )
        found.fresh &= not writes
        return found.region.host + address - found.region.start

    def copy(self, target: int, source: int, size: int, direction: int) -> None:
        """`direction` is a cudaMemcpyKind."""
        if not size:
            return
        to, of = self.here(target, size, True), self.here(source, size, False)
        for role, here, on_device in (
            ("destination", to, direction in (1, 3)),
            ("source", of, direction in (2, 3)),
        ):
            if on_device and here is None:
                advice = "Check the order of the arguments and the direction"
                raise RefusalError(
                    INVALID_VALUE, f"needs a device pointer as its {role}, and got a host's. {advice}"
                )
        if to and of:
            ctypes.memmove(to, of, size)
        elif to:
            self._channel.pull(to, source, size)
        elif of:
            self._channel.push(target, of, size)
        else:
            self._channel.write(target, self._channel.read(source, size))

    def fill(self, address: int, value: int, size: int) -> None:
        if size and not (here := self.here(address, size, True)):
            raise RefusalError(INVALID_VALUE, "needs a device pointer, and got a host's")
        if size:
            ctypes.memset(here or 0, value & 255, size)
