"""The memory on one side of a copy or a memset, in up to three dimensions."""

from collections.abc import Iterator
from typing import NamedTuple


class Rows(NamedTuple):
    """`depth` slices of `height` rows of `width` bytes."""

    address: int
    pitch: int
    width: int
    height: int = 1
    depth: int = 1
    slice_pitch: int = 0

    @property
    def size(self) -> int:
        """The bytes in the rows."""
        return self.width * self.height * self.depth

    @property
    def span(self) -> int:
        """The bytes from the start of the first row to the end of the last."""
        return self.size and (self.depth - 1) * self.slice_pitch + (self.height - 1) * self.pitch + self.width

    def starts(self) -> Iterator[int]:
        for z in range(self.depth):
            for y in range(self.height):
                yield self.address + z * self.slice_pitch + y * self.pitch


def linear(address: int, size: int) -> Rows:
    return Rows(address, size, size)
