"""Which bytes of a `DeviceArray` have been written, for `check` to know.

Memory from `empty` starts out uninitialised. A copy or a checked launch changes that byte by byte. Whatever
we cannot watch, such as an ordinary launch or another library, is taken to have written all that it could.
"""

import numpy as np

from cudabench.devices.invocation import Array

# A mask is as large as its array, so a larger array that is partly written counts as written.
_LARGEST = 2**28
_MOST_SPANS = 1024


class Bytes:
    """Of one allocation."""

    __slots__ = ("_spans", "mask", "size")

    def __init__(self, size: int) -> None:
        self.size = size
        # True if all are initialised, False if none is, or else a bool for each. Fast launchers set it.
        self.mask: bool | Array = False
        # Initialised, but not yet in the mask: a launch on a slice must not take time in step with its size.
        self._spans: set[tuple[int, int]] = set()

    def get(self, start: int, size: int) -> Array | None:
        """A bool for each of these bytes, or None if all of them are initialised."""
        self._apply_spans()
        if isinstance(self.mask, bool):
            return None if self.mask else np.zeros(size, bool)
        part = self.mask[start : start + size]
        return None if part.all() else part.copy()

    def set(self, start: int, size: int, mask: Array | None = None) -> None:
        """None says that all of these bytes are initialised."""
        if self.size > _LARGEST or (mask is None and (self.mask is True or size == self.size)):
            self.mask = True
        elif mask is None:
            self._spans.add((start, size))
            if len(self._spans) > _MOST_SPANS:
                self._apply_spans()
        else:
            self._apply_spans()
            self._assign(start, size, mask)

    def _apply_spans(self) -> None:
        spans, self._spans = self._spans, set()
        for start, size in list(spans) if self.mask is not True else ():
            self._assign(start, size, True)

    def _assign(self, start: int, size: int, value: bool | Array) -> None:
        if size:
            if isinstance(self.mask, bool):
                self.mask = np.full(self.size, self.mask)
            self.mask[start : start + size] = value
