"""The program's own memory that it has given to cudaHostRegister.

It stays where it is, in the program, and a kernel works on a copy. The two exchange their changes when the
kernel ends, and while it polls.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cudabench.emulator.memory import AddressSpace, Region, view, zeros
from cudabench.executables.substitute.channel import Channel

_PIECE_BYTES = 2**16  # what goes back in one message
_ALIGNMENT = 256  # a copy keeps its original's, up to this


class Registration(NamedTuple):
    """What one call of cudaHostRegister was given."""

    start: int
    size: int
    flags: int


class _Copy(NamedTuple):
    """A kernel's copy of a registration, and the bytes that it had after the last exchange."""

    original: int
    region: Region
    agreed: Any

    @property
    def current(self) -> Any:
        return view("u1", self.region.host, self.region.size)


class RegisteredMemory:
    """The registrations, which never overlap."""

    def __init__(self, space: AddressSpace, channel: Channel) -> None:
        self._space = space
        self._channel = channel
        self._lent: dict[int, _Copy] = {}  # by the region's start
        self.by_start: dict[int, Registration] = {}

    def overlapping(self, address: int, size: int = 1) -> Registration | None:
        """Return a registration that has any of these bytes."""
        for each in self.by_start.values():
            if each.start < address + size and address < each.start + each.size:
                return each
        return None

    @contextlib.contextmanager
    def lent_to_kernel(self, parameters: bytes) -> Iterator[bytes]:
        """Copy the registrations that a kernel's parameters point into. Give parameters for the copies."""
        if not self.by_start:
            yield parameters
            return
        changed = bytearray(parameters)
        words = np.frombuffer(changed, np.uint64, len(changed) // 8)
        copies: dict[Registration, _Copy] = {}
        for index, word in enumerate(words.tolist()):
            # A pointer to the end of an array belongs to it too.
            if found := self.overlapping(word) or self.overlapping(word - 1):
                if found not in copies:
                    copies[found] = self._lend(found)
                words[index] = copies[found].region.start + word - found.start
        try:
            yield bytes(changed)
        finally:
            for copy in copies.values():
                del self._lent[copy.region.start]
                self._give_back(copy)
                self._space.remove(copy.region)

    def exchange(self) -> None:
        """Let the host and the kernels that are paused see what the other has written."""
        for copy in self._lent.values():
            self._give_back(copy)
            self._fetch(copy)

    def _lend(self, registration: Registration) -> _Copy:
        start, size, _ = registration
        host, owner = zeros(size + _ALIGNMENT)
        parts = [("an array from cudaHostRegister", 0, size, 0)]
        region = self._space.add(size, parts, host + start % _ALIGNMENT)
        region.owner = owner
        copy = self._lent[region.start] = _Copy(start, region, np.empty(size, np.uint8))
        self._fetch(copy)
        return copy

    def _fetch(self, copy: _Copy) -> None:
        self._channel.copy_from_program(copy.region.host, copy.original, copy.region.size)
        copy.agreed[:] = copy.current

    def _give_back(self, copy: _Copy) -> None:
        """Write the bytes that the kernel changed. The host may have changed others meanwhile."""
        after = copy.current
        for offset in range(0, len(after), _PIECE_BYTES):
            piece = slice(offset, offset + _PIECE_BYTES)
            changed = np.flatnonzero(copy.agreed[piece] != after[piece]) + offset
            if len(changed):
                first = int(changed[0])
                merged = bytearray(self._channel.read(copy.original + first, int(changed[-1]) + 1 - first))
                np.frombuffer(merged, np.uint8)[changed - first] = after[changed]
                self._channel.write(copy.original + first, merged)
