"""How handlers are written. A handler is the machine code that runs one step for a warp's active lanes.

A step is a run of 64-bit words. Its header holds its handler, the next step, and whether the registers of
inactive lanes must be kept. Then come its operands: the offsets of its output and input registers, and its
other data. Handlers' docstrings number the operands from 0, in that order.
"""

import functools
import platform
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from cudabench.emulator.jit import ir, processor
from cudabench.emulator.jit.ir import Cells, Native, Value, when, where
from cudabench.emulator.jit.state import DEPTH_SHIFT, FAULTED, MAX_DEPTH, Fault, block_at, launch_at, warp_at
from cudabench.emulator.kinds import OperandTypes

HEADER = 3  # the words before a step's operands
# The arguments of C's fesetround.
if sys.platform == "win32":
    _ROUNDING = {"rm": 0x100, "rp": 0x200, "rz": 0x300}
elif platform.machine() == "x86_64":
    _ROUNDING = {"rm": 0x400, "rp": 0x800, "rz": 0xC00}
else:  # aarch64
    _ROUNDING = {"rm": 0x800000, "rp": 0x400000, "rz": 0xC00000}


class Step:
    """A handler's view of its step. `mask` has a bit for each active lane."""

    def __init__(self, address: Value, registers: Value, mask: Value, warp: Value, limit: Value) -> None:
        self._limit = limit
        self.address = address
        self.registers = registers
        self.mask = mask
        self.warp = warp_at(warp)

    @classmethod
    def reader(cls, address: Value, warp: Value) -> "Step":
        """A step for a `Native` that reads only its words and its warp. The other attributes are garbage."""
        return cls(address, address, address, warp, address)

    @property
    def next(self) -> Value:
        return ir.load("u64", self.address + 8)

    def word(self, index: int | Value) -> Value:
        """An operand that is data."""
        return ir.load("u64", self.address + 8 * (HEADER + index))

    def slot(self, index: int | Value) -> Value:
        """The address of an operand's register: 32 lanes of 32 or 64 bits, or a predicate's 32 bits."""
        return self.registers + self.word(index)

    def cells(self, index: int | Value, bits: int = 32) -> Cells:
        """An operand's register, as an array of lanes."""
        return Cells(self.slot(index), f"u{bits}")

    def predicate(self, index: int) -> Value:
        """An operand that is a predicate, as a mask."""
        return ir.load("u32", self.slot(index)).to("u64")

    def first(self, index: int) -> Any:
        """A 32-bit operand that all active lanes agree on, read from the first of them."""
        return self.cells(index)[ir.intrinsic("cttz", self.mask)].to("u64")

    def key(self, step: Value, deeper: int = 0) -> Value:
        """The scheduler's key for lanes that will stand at `step`, so many calls `deeper` than now."""
        key: Value = (MAX_DEPTH - deeper - self.warp.depth) << DEPTH_SHIFT | step
        return key

    def go(self, step: Value) -> None:
        """Jump to a step's handler, or return to the scheduler if other lanes stand there or before it."""
        with when(step < self._limit):
            arguments = step, self.registers, self.mask, self.warp.address, self._limit
            ir.give(ir.call_address(ir.load("u64", step), *arguments, tail=True))
        ir.give(step)

    def fail(self, fault: Fault, lane: Value | None = None, address: Value | int = 0) -> None:
        """Record a fault, by default of the first active lane, and return from the handler."""
        lane = ir.intrinsic("cttz", self.mask) if lane is None else lane
        record_fault(self.warp.address, self.address, fault, lane, address)
        ir.give(FAULTED)


@Native
def record_fault(warp: Value, step: Value, fault: Value, lane: Value, address: Value) -> None:
    """Note a fault in the block's record, and make the whole launch stop."""
    block = block_at(warp_at(warp).block)
    block.fault = fault
    block.fault_step = step
    block.fault_warp = warp_at(warp).number
    block.fault_lane = lane
    block.fault_address = address
    launch_at(block.launch).failed = 1


def handler(body: Callable[..., Any]) -> Callable[..., Native]:
    """Turn `body(step, *parameters)` into a function from parameters to a handler, made once for each.

    If the body returns None, the lanes go on to the next step. Otherwise it returns the step that they go to,
    or PARKED, PAUSE or FAULTED.
    """

    @functools.cache
    def make(*parameters: Hashable) -> Native:
        def run(address: Value, registers: Value, mask: Value, warp: Value, limit: Value) -> Any:
            step = Step(address, registers, mask, warp, limit)
            result = body(step, *parameters)
            if result is None:
                step.go(step.next)
            return result

        return Native(run)

    return make


def mask_to_vector(mask: Value) -> Value:
    """A mask as a vector of 32 Booleans."""
    return mask.to("u32").view("u1", 32)


def are_active(mask: Value, lanes: Sequence[int] = range(32)) -> Any:
    """A vector of Booleans that says, for each of these lanes, whether a mask has it."""
    if list(lanes) == list(range(32)) and processor.has("avx512bw"):
        return mask_to_vector(mask)
    if len(lanes).bit_count() > 1:  # with AVX-512, LLVM 22 crashes on the form below for some such lengths
        return mask.to("s32") << ir.constant([31 - lane for lane in lanes], "s32") < 0
    return mask.to("u32") & ir.constant([1 << lane for lane in lanes], "u32") != 0


def mask_of(vector: Any) -> Value:
    """A vector of 32 Booleans as a mask."""
    mask: Value = vector.view("u32", 0).to("u64")
    return mask


@functools.cache
def merge(bits: int) -> Native:
    """A function that copies the masked lanes of one register to another."""

    def merge(destination: Value, source: Value, mask: Value) -> None:
        if bits == 1:
            old = ir.load("u32", destination)
            new = ir.load("u32", source)
            chosen = mask.to("u32")
            ir.store(destination, old & ~chosen | new & chosen)
        else:
            kind = f"u{bits}"
            chosen = (mask.to(kind) & ir.constant([1 << lane for lane in range(32)], kind)) != 0
            ir.store(destination, where(chosen, ir.load(kind, source, 32), ir.load(kind, destination, 32)))

    return Native(merge)


def changes_rounding(rounding: str) -> bool:
    """Whether a PTX modifier such as "rz" needs `start_rounding`."""
    return rounding in _ROUNDING


def start_rounding(rounding: str) -> None:
    """Make the processor round as a PTX modifier such as "rz" says, until `end_rounding`."""
    if rounding in _ROUNDING:
        ir.call("fesetround", "u32", 0, ir.constant(_ROUNDING[rounding], "u32"))


def end_rounding(rounding: str) -> None:
    if rounding in _ROUNDING:
        ir.call("fesetround", "u32", 0, ir.constant(0, "u32"))


def lanewise(
    step: Step, function: Callable[..., Any], outs: OperandTypes, ins: OperandTypes, rounding: str = ""
) -> None:
    """Apply a function of vectors to all lanes of the step's registers, whose outputs come first.

    The function runs for inactive lanes too, so it must not trap. `rounding` is a PTX modifier such as "rz".
    """
    # Unrolling pays for simple forms, and makes long ones slow to compile.
    with ir.building() as trial:
        function(*(Value("%x", kind, 8) for kind, _ in ins))
    simple = sum(9 if "div" in each or "call" in each else 1 for each in trial.lines) <= 12
    # Eight Booleans become bits in one instruction on x86, where 32 take a chain of shuffles.
    width = 8 if not simple or (outs[0][1] == 1 and ins and ins[0][1] > 1) else 32
    if not simple and processor.has("avx512f") and all(bits == 32 for _, bits in (*outs, *ins)):
        width = 16  # which fills a register
    # Where inactive lanes must keep their values, results go to scratch memory and are merged from there.
    keep = (ir.load("u64", step.address + 16) & step.warp.alive & ~step.mask) != 0
    scratch = [step.warp.scratch.address + 256 * index for index in range(len(outs))]
    targets = [where(keep, scratch[index], step.slot(index)) for index in range(len(outs))]
    sources = [step.slot(len(outs) + index) for index in range(len(ins))]
    start_rounding(rounding)
    masks = {index: ir.Variable(ir.constant(0, "u32")) for index, (_, bits) in enumerate(outs) if bits == 1}
    parts: Iterable[Any] = range(32 // width) if simple else ir.count(32 // width)
    for part in parts:
        given = zip(sources, ins, strict=True)
        results = function(
            *(_read(at + part * (width * bits // 8), kind, bits, width) for at, (kind, bits) in given)
        )
        for index, result in enumerate(results if isinstance(results, Sequence) else [results]):
            kind, bits = outs[index]
            result = result.spread(width)
            if bits == 1:
                shift = part * width if simple else (part * width).to("u32")
                masks[index].value |= result.view(f"u{width}", 0).to("u32") << shift
            else:
                ir.store(targets[index] + part * (width * bits // 8), as_register(result, kind, bits))
    for index, mask in masks.items():
        ir.store(targets[index], mask.value)
    end_rounding(rounding)
    with when(keep):
        for index, (_, bits) in enumerate(outs):
            merge(bits)(step.slot(index), scratch[index], step.mask)


def _read(address: Value, kind: str, bits: int, width: int) -> Value:
    """Load `width` lanes of a register of `bits` as a vector of type `kind`."""
    if bits == 1:
        return ir.load(f"u{width}", address).view("u1", width)
    return as_operand(ir.load(f"u{bits}", address, width), kind)


def as_operand(held: Value, kind: str) -> Value:
    """What a register holds, as a function's operand of type `kind`."""
    return held.to(f"u{kind[1:]}").view(kind)


def as_register(result: Value, kind: str, bits: int) -> Value:
    """A function's result of type `kind`, as a register of `bits` holds it. A wider one takes its sign."""
    whole = result.view(f"u{result.bits}") if result.kind[0] == "f" else result
    return whole.to(kind.replace("f", "u")).to(f"u{bits}")
