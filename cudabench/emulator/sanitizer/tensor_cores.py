"""The rules that the hardware sets for tensor-core instructions."""

from cudabench.emulator.jit import ir
from cudabench.emulator.jit.ir import when
from cudabench.emulator.jit.scheduler import ALL
from cudabench.emulator.jit.step import Step, handler, mask_of
from cudabench.emulator.sanitizer.records import FindingKind, record_finding, stamp_of


@handler
def check_whole_warp(step: Step) -> None:
    """Report a warp that has lost lanes, or never had 32. Operand 0 is the source line."""
    warp = step.warp
    with when(warp.alive != ALL):
        stamp = stamp_of(warp, step.word(0), ir.intrinsic("cttz", step.mask))
        record_finding(warp, FindingKind.PART_OF_WARP, stamp, size=ir.intrinsic("ctpop", warp.alive))


@handler
def check_tile(step: Step, address_bits: int) -> None:
    """Check the pointer and the stride of a wmma.load or wmma.store.

    The operands are the address register, the stride in elements, the address's offset, the bits of an
    element, the bytes that the address and that the stride must be a multiple of, and the source line.
    """
    warp = step.warp
    addresses = step.cells(0, address_bits)
    strides = step.cells(1)
    lane = ir.intrinsic("cttz", step.mask)
    stamp = stamp_of(warp, step.word(6), lane)
    address = addresses[lane].to("u64") + step.word(2)
    stride_bytes = strides[lane].to("u64") * step.word(3) >> 3
    others = step.mask & mask_of((addresses.all() != addresses[lane]) | (strides.all() != strides[lane]))
    with when(others != 0):
        record_finding(warp, FindingKind.TILE_PER_LANE, stamp, address=ir.intrinsic("cttz", others))
    with when(address & step.word(4) - 1 != 0):
        record_finding(warp, FindingKind.TILE_ADDRESS, stamp, address=address, size=step.word(4))
    with when(stride_bytes & step.word(5) - 1 != 0):
        record_finding(warp, FindingKind.TILE_STRIDE, stamp, address=stride_bytes, size=step.word(5))
