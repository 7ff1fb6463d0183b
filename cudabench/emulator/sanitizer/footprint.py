"""Noting which stretch of each global region a grid touches.

A launch may have thousands of small grids, so comparing them must not cost each the size of the arrays.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cudabench.emulator.hash_table import HashTable, entry
from cudabench.emulator.jit import ir, memory_access
from cudabench.emulator.jit.ir import Cells, Record, Variable, forever, when, where
from cudabench.emulator.jit.state import Space, record_type
from cudabench.emulator.jit.step import Step, handler, mask_of, mask_to_vector
from cudabench.emulator.kinds import Access
from cudabench.emulator.memory import AddressSpace, Region
from cudabench.emulator.ops import Op, internal, storage

# The key is a region's start. The first offset is kept inverted, so that zeros are an empty stretch.
_STRETCH = record_type("key inverted_first end")
_MOST_REGIONS = 2**15


class Footprint:
    """Serves the grids of one translation of a kernel, one at a time."""

    def __init__(self) -> None:
        self._current = np.zeros(1, np.uint64)  # where the steps find the table

    def step(self, op: Op, access: Access) -> list[Op]:
        """What must come before an access."""
        if not access.spaces & Space.GLOBAL:
            return []
        address = op.ins[-1]
        data = [access.offset, access.size, self._current.ctypes.data]
        return [internal(_widen(storage(address)), ins=[address], data=data)]

    def clear(self) -> None:
        self._table = HashTable(_STRETCH, _MOST_REGIONS)
        self._current[0] = self._table.address

    def stretches(self, space: AddressSpace) -> Iterator[tuple[Region, int, int]]:
        """Each region that is still there, with the offsets at which its stretch starts and ends."""
        for start, inverted_first, end in self._table.records().tolist():
            region = space.around(start)
            if region and not region.freed:
                yield region, inverted_first ^ 2**64 - 1, min(end, region.size)


@handler
def _widen(step: Step, address_bits: int) -> None:
    """The operands are the address register, its offset, the access's size, and where the table is found."""
    addresses = (step.cells(0, address_bits).all() + step.word(1).to(f"u{address_bits}")).to("u64")
    listed = Cells(step.warp.scratch.address, "u64")
    ir.store(listed.address, addresses)
    rest = Variable(step.mask)
    with forever() as leave_if:
        first = ir.intrinsic("cttz", rest.value)
        region = memory_access.region_of(step.warp, listed[first])
        offsets = addresses - region.start
        inside = rest.value & mask_of(offsets < region.size)
        with when((inside != 0) & (region.space == Space.GLOBAL.value)):
            found: Any = Record(_STRETCH, entry(ir.load("u64", step.word(3)), region.start))
            lanes = mask_to_vector(inside)
            lowest = ir.reduce("umax", where(lanes, ~offsets, 0))
            found.inverted_first = ir.maximum(found.inverted_first, lowest)
            found.end = ir.maximum(found.end, ir.reduce("umax", where(lanes, offsets, 0)) + step.word(2))
        rest.value &= ~(inside | 1 << first)
        leave_if(rest.value == 0)
