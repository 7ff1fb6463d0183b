"""Moving a warp's elements, where the pattern of their addresses is not known until the code runs.

Each function takes a host address, and the addresses of the lanes' offsets from it and of their elements.
Most of the time it has no branch on each lane's activity, which would be mispredicted.
"""

import functools
from typing import Any

from cudabench.emulator.jit import ir
from cudabench.emulator.jit.ir import Cells, Native, Value, give, lanes_of, when, where
from cudabench.emulator.jit.scheduler import ALL
from cudabench.emulator.jit.step import are_active, mask_of

_FEW = 6  # lanes, for which a loop is quicker
_HALVES = (0, 16)


def _halves_lie_together(offsets: Cells, size: int) -> Any:
    """Whether each half of the warp has neighbouring elements, as in one row of a tile or two."""
    every = offsets.all()
    steps = every - every.pick([lane & 16 for lane in range(32)])
    return mask_of(steps == ir.constant([lane % 16 * size for lane in range(32)], every.kind)) == ALL


@functools.cache
def gather(kind: str, offset_kind: str) -> Native:
    """Load the active lanes' elements. The others' offsets must be valid too."""

    def gather(host: Value, table: Value, elements: Value, mask: Value) -> None:
        offsets = Cells(table, offset_kind)

        def load(lane: Value | int, count: int = 0) -> Value:
            return ir.load(kind, host + offsets[lane].to("u64"), count)

        with when(ir.intrinsic("ctpop", mask) <= _FEW):
            for lane in lanes_of(mask):
                Cells(elements, kind)[lane] = load(lane)
            give()
        with when(_halves_lie_together(offsets, int(kind[1:]) // 8)):
            ir.store(elements, ir.joined([load(lane, 16) for lane in _HALVES]))
            give()
        # A vector that was stored in pieces would be slow to load again.
        ir.store(elements, ir.vector([load(lane) for lane in range(32)]))

    return Native(gather)


@functools.cache
def scatter(size: int, offset_kind: str) -> Native:
    """Store each active lane's `size` bytes as a whole, from the first lane to the last."""
    kind, length = (f"u{8 * size}", 0) if size <= 8 else ("u64", size // 8)

    def scatter(host: Value, table: Value, elements: Value, mask: Value) -> None:
        offsets = Cells(table, offset_kind)

        def store(address: Value, lane: Value | int, count: int = length) -> None:
            ir.store(address, ir.load(kind, elements + lane * size, count), whole=True)

        with when(ir.intrinsic("ctpop", mask) <= _FEW):
            for lane in lanes_of(mask):
                store(host + offsets[lane].to("u64"), lane)
            give()
        if not length:
            with when((mask == ALL) & _halves_lie_together(offsets, size)):
                for first in _HALVES:
                    store(host + offsets[first].to("u64"), first, 16)
                give()
        unused = ir.buffer(size)
        targets = Cells(ir.buffer(256), "u64")
        ir.store(targets.address, where(are_active(mask), offsets.all().to("u64") + host, unused))
        for each in range(32):
            store(targets[each], each)

    return Native(scatter)
