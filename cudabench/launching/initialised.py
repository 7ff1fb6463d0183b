"""Which bytes of a `DeviceArray` have been written, for `check` to know.

Memory from `empty` starts out uninitialised. A copy or a checked launch changes that byte by byte. Whatever
we cannot watch, such as an ordinary launch or another library, is taken to have written all that it could.
"""

import numpy as np

from cudabench.devices.invocation import Array

# A mask is as large as its array, so a larger array that is partly written counts as written.
_LARGEST = 2**28


class Bytes:
    """Of one allocation."""

    __slots__ = ("mask", "size")

    def __init__(self, size: int) -> None:
        self.size = size
        # True if all are initialised, False if none is, or else a bool for each. Fast launchers set it.
        self.mask: bool | Array = False

    def get(self, start: int, size: int) -> Array | None:
        """A bool for each of these bytes, or None if all of them are initialised."""
        if isinstance(self.mask, bool):
            return None if self.mask else np.zeros(size, bool)
        part = self.mask[start : start + size]
        return None if part.all() else part.copy()

    def set(self, start: int, size: int, mask: Array | None = None) -> None:
        """None says that all of these bytes are initialised."""
        if self.size > _LARGEST or (mask is None and (self.mask is True or size == self.size)):
            self.mask = True
        elif size:
            if isinstance(self.mask, bool):
                self.mask = np.full(self.size, self.mask)
            self.mask[start : start + size] = True if mask is None else mask
