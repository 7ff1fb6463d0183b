"""Handlers. A step is a run of words: its handler, the next step, whether inactive lanes' registers must be
kept, then the offsets of its registers (outputs first) and its other data."""

import functools
import platform
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from cudabench.emulator.jit import ir
from cudabench.emulator.jit.ir import Cells, Native, Value, when, where
from cudabench.emulator.jit.state import DEPTH_SHIFT, FAULTED, MAX_DEPTH, Fault, block_at, launch_at, warp_at
from cudabench.emulator.kinds import OperandTypes

HEADER = 3
# The arguments of C's fesetround.
if sys.platform == "win32":
    _ROUNDING = {"rm": 0x100, "rp": 0x200, "rz": 0x300}
elif platform.machine() == "x86_64":
    _ROUNDING = {"rm": 0x400, "rp": 0x800, "rz": 0xC00}
else:  # aarch64
    _ROUNDING = {"rm": 0x800000, "rp": 0x400000, "rz": 0xC00000}


class Step:
    """A handler's view of its step."""

    def __init__(self, address: Value, registers: Value, mask: Value, warp: Value, limit: Value) -> None:
        self._limit = limit
        self.address = address
        self.registers = registers
        self.mask = mask
        self.warp = warp_at(warp)

    @property
    def next(self) -> Value:
        return ir.load("u64", self.address + 8)

    def word(self, index: int | Value) -> Value:
        return ir.load("u64", self.address + 8 * (HEADER + index))

    def slot(self, index: int | Value) -> Value:
        """The address of a register: 32 lanes of 32 or 64 bits, or a predicate's 32 bits."""
        return self.registers + self.word(index)

    def cells(self, index: int | Value, bits: int = 32) -> Cells:
        return Cells(self.slot(index), f"u{bits}")

    def predicate(self, index: int) -> Value:
        return ir.load("u32", self.slot(index)).to("u64")

    def first(self, index: int) -> Any:
        """A 32-bit operand that all active lanes agree on."""
        return self.cells(index)[ir.intrinsic("cttz", self.mask)].to("u64")

    def key(self, step: Value, deeper: int = 0) -> Value:
        key: Value = (MAX_DEPTH - deeper - self.warp.depth) << DEPTH_SHIFT | step
        return key

    def go(self, step: Value) -> None:
        """Jump to a step's handler, or return to the scheduler if other lanes stand there or before it."""
        with when(step < self._limit):
            arguments = step, self.registers, self.mask, self.warp.address, self._limit
            ir.give(ir.call_address(ir.load("u64", step), *arguments, tail=True))
        ir.give(step)

    def fail(self, fault: Fault, lane: Value | None = None, address: Value | int = 0) -> None:
        lane = ir.intrinsic("cttz", self.mask) if lane is None else lane
        record_fault(self.warp.address, self.address, fault, lane, address)
        ir.give(FAULTED)


@Native
def record_fault(warp: Value, step: Value, fault: Value, lane: Value, address: Value) -> None:
    block = block_at(warp_at(warp).block)
    block.fault = fault
    block.fault_step = step
    block.fault_warp = warp_at(warp).number
    block.fault_lane = lane
    block.fault_address = address
    launch_at(block.launch).failed = 1


def handler(body: Callable[..., Any]) -> Callable[..., Native]:
    """Makes `body(step, *parameters)` a family of handlers. Giving nothing means the next step."""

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
    """A mask as a vector."""
    return mask.to("u32").view("u1", 32)


def mask_of(vector: Any) -> Value:
    mask: Value = vector.view("u32", 0).to("u64")
    return mask


@functools.cache
def merge(bits: int) -> Native:
    """Copies the masked lanes of one register to another."""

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


def lanewise(
    step: Step, function: Callable[..., Any], outs: OperandTypes, ins: OperandTypes, rounding: str = ""
) -> None:
    """Apply a function of vectors to all lanes. It runs for inactive ones too, so it must not trap."""
    # Unrolling pays for simple forms, and makes long ones slow to compile.
    with ir.building() as trial:
        function(*(Value("%x", kind, 8) for kind, _ in ins))
    simple = sum(9 if "div" in each or "call" in each else 1 for each in trial.lines) <= 12
    # Eight mask_to_vector become bits in one instruction on x86, where 32 take a chain of shuffles.
    width = 8 if not simple or (outs[0][1] == 1 and ins and ins[0][1] > 1) else 32
    keep = (ir.load("u64", step.address + 16) & step.warp.alive & ~step.mask) != 0
    scratch = [step.warp.scratch.address + 256 * index for index in range(len(outs))]
    targets = [where(keep, scratch[index], step.slot(index)) for index in range(len(outs))]
    sources = [step.slot(len(outs) + index) for index in range(len(ins))]
    if rounding in _ROUNDING:
        ir.call("fesetround", "u32", 0, ir.constant(_ROUNDING[rounding], "u32"))
    masks = {index: ir.Variable(ir.constant(0, "u32")) for index, (_, bits) in enumerate(outs) if bits == 1}
    parts: Iterable[Any] = range(32 // width) if simple else ir.count(4)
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
            else:  # a register wider than the result takes its sign
                whole = result.view(f"u{result.bits}") if result.kind[0] == "f" else result
                ir.store(
                    targets[index] + part * (width * bits // 8),
                    whole.to(kind.replace("f", "u")).to(f"u{bits}"),
                )
    for index, mask in masks.items():
        ir.store(targets[index], mask.value)
    if rounding in _ROUNDING:
        ir.call("fesetround", "u32", 0, ir.constant(0, "u32"))
    with when(keep):
        for index, (_, bits) in enumerate(outs):
            merge(bits)(step.slot(index), scratch[index], step.mask)


def _read(address: Value, kind: str, bits: int, width: int) -> Value:
    if bits == 1:
        return ir.load(f"u{width}", address).view("u1", width)
    return ir.load(f"u{bits}", address, width).to(f"u{kind[1:]}").view(kind)
