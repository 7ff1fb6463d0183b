"""The program's own memory that it has given to cudaHostRegister.

It stays where it is, in the program. A kernel works on a copy, whose changes go back when the kernel ends.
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


class RegisteredMemory:
    """The registrations, which never overlap."""

    def __init__(self, space: AddressSpace, channel: Channel) -> None:
        self._space = space
        self._channel = channel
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
        copies: dict[Registration, tuple[Region, Any]] = {}
        for index, word in enumerate(words.tolist()):
            # A pointer to the end of an array belongs to it too.
            if found := self.overlapping(word) or self.overlapping(word - 1):
                if found not in copies:
                    copies[found] = self._copy(found)
                words[index] = copies[found][0].start + word - found.start
        try:
            yield bytes(changed)
        finally:
            for registration, (region, before) in copies.items():
                self._give_back(registration, before, view("u1", region.host, region.size))
                self._space.remove(region)

    def _copy(self, registration: Registration) -> tuple[Region, Any]:
        """Return a region with what the program has there now, and those bytes once more."""
        start, size, _ = registration
        host, owner = zeros(size + _ALIGNMENT)
        region = self._space.add(
            size, [("an array from cudaHostRegister", 0, size, 0)], host + start % _ALIGNMENT
        )
        region.owner = owner
        self._channel.copy_from_program(region.host, start, size)
        return region, view("u1", region.host, size).copy()

    def _give_back(self, registration: Registration, before: Any, after: Any) -> None:
        """Write the bytes that the kernel changed. The host may have changed others meanwhile."""
        for offset in range(0, registration.size, _PIECE_BYTES):
            piece = slice(offset, offset + _PIECE_BYTES)
            changed = np.flatnonzero(before[piece] != after[piece]) + offset
            if len(changed):
                first = int(changed[0])
                current = bytearray(
                    self._channel.read(registration.start + first, int(changed[-1]) + 1 - first)
                )
                np.frombuffer(current, np.uint8)[changed - first] = after[changed]
                self._channel.write(registration.start + first, current)
