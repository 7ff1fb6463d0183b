"""Emitting a segment: a straight run of steps that are compiled together.

A segment makes all its tests before it changes anything, so the interpreter can always take over at its
start. Values stay in the processor's registers within a segment, and in the register file between two.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cudabench.emulator.compiled import shapes
from cudabench.emulator.compiled.accesses import Accesses, blend
from cudabench.emulator.compiled.affine import Affine
from cudabench.emulator.compiled.analysis import Analysis
from cudabench.emulator.compiled.bounds import Bounds, Place, Request
from cudabench.emulator.instructions.float_formats import Canonical
from cudabench.emulator.jit import control, ir, processor
from cudabench.emulator.jit.ir import Value, when, where
from cudabench.emulator.jit.memory_access import PASSES_ARGUMENT
from cudabench.emulator.jit.state import PROGRESS
from cudabench.emulator.jit.step import are_active
from cudabench.emulator.kinds import Access, Lanewise, Shuffle, WarpSync
from cudabench.emulator.ops import Constant, Op, Source, storage
from cudabench.ptx.syntax import Register


class Lanes(NamedTuple):
    """The lanes that run a segment. `registers` and `memory` are the addresses in their warp's record."""

    warp: Any
    registers: Value
    memory: Value
    mask: Value
    note: Callable[[Value], None]  # adds to the warp's activity


def _plain(value: Value, lanes: int = 32) -> Value:
    """A value as an ordinary vector, or with no lanes as an ordinary scalar."""
    return Value(value.spread(lanes).text, value.kind, lanes)


def _as_stored(value: Value) -> Value:
    """All the lanes of a value, as the register file has them. A predicate's are the bits of a mask."""
    return _plain(value).view("u32", 0) if value.bits == 1 else _plain(value)


class Segment:
    """Emits the INLINE steps of one segment, and reads operands for the step that follows them."""

    def __init__(self, kernel: Analysis, accesses: Accesses, steps: range, lanes: Lanes) -> None:
        self._kernel = kernel
        self._flow = kernel.flow
        self._shapes = kernel.shapes
        self._accesses = accesses
        self._steps = steps
        self._lanes = lanes
        self._doubts: list[Value] = []
        self._exchanged: Value | None = None
        # A value is known by the step that writes it, or None for one from before, and by its operand.
        self._values: dict[tuple[int | None, Source], Value] = {}
        self._writer: dict[Source, int | None] = defaultdict(lambda: None)
        self._reads: dict[int, list[tuple[int | None, Source]]] = {}
        for step in steps:
            op = self._flow.ops[step]
            self._reads[step] = [(self._writer[each], each) for each in op.ins]
            self._writer |= dict.fromkeys(op.outs, step)

    def write(self, leave: Callable[[], None], live_after: int) -> None:
        """Emit the tests, which `leave` if one fails, and then the work."""
        early = self._needed_by_tests()
        for step in sorted(early):
            self._compute(step)
        places = self._test(leave)
        for step in self._steps:
            op = self._flow.ops[step]
            if isinstance(op.kind, Access):
                self._access(step, op.kind, places[step])
            elif step not in early:
                self._compute(step)
            for each in op.outs:
                if self._writer[each] == step and live_after & self._flow.bit[each]:
                    self._keep(step, each)

    def operand(self, operand: Source) -> Value:
        """What an operand holds after the segment's steps."""
        return self._value(self._writer[operand], operand)

    def spread(self, operand: Source) -> None:
        """Put an operand's lanes in the register file, where a handler looks for them."""
        if isinstance(operand, Register) and self._shapes.of[operand]:
            ir.store(self._slot(operand), _as_stored(self.operand(operand)))

    def _needed_by_tests(self) -> set[int]:
        """The steps that have doubts, and those that compute what is tested."""
        needed = set()
        for step in reversed(self._steps):
            op = self._flow.ops[step]
            if self._shapes.has_doubts(op):
                needed.add(step)
            operands = op.ins if step in needed else self._kernel.tested(op)
            needed |= {
                writer for writer, each in self._reads[step] if each in operands and writer is not None
            }
        return needed

    def _test(self, leave: Callable[[], None]) -> dict[int, Place]:
        """Test the addresses, the doubts, and that no warp operation lacks a member."""
        lanes = self._lanes
        is_partial = self._shapes.waiting[self._steps.start] or self._flow.ops[self._steps.start].guarded
        bounds = Bounds(self._accesses.tables, lanes.warp, lanes.memory, lanes.mask if is_partial else None)
        requests = {}
        places = {}
        failures = self._doubts.copy()
        for step in self._steps:
            op = self._flow.ops[step]
            if isinstance(op.kind, Access):
                address = self._value(*self._reads[step][-1])
                origin = self._kernel.inputs.origin(op.ins[-1], op.kind.spaces)
                if self._shapes.has_regular_address(op):
                    assert isinstance(address, Affine)
                    requests[step] = Request(op.kind, address, origin)
                else:
                    assert origin
                    places[step] = bounds.test_lanes(op.kind, _plain(address), origin, lanes.mask)
            elif isinstance(op.kind, WarpSync):
                width = 0 if shapes.is_uniform(self._shapes.of[op.ins[0]]) else 32
                members = _plain(self._value(*self._reads[step][0]), width)
                failures.append(control.absent_members(lanes.warp, lanes.mask, members))
        if not (requests or places or failures):
            return {}
        places |= zip(requests, bounds.test(list(requests.values())), strict=True)
        wrong = bounds.wrong
        for each in failures:
            wrong |= each.to("u64")
        with when(wrong != 0, rarely=True):
            leave()
        return places

    def _value(self, writer: int | None, operand: Source) -> Value:
        if (writer, operand) not in self._values:
            self._values[writer, operand] = self._load(operand)
        return self._values[writer, operand]

    def _load(self, operand: Source) -> Value:
        """Read an operand from the register file."""
        file = self._kernel.file
        shape = self._shapes.of.get(operand)
        bits = storage(operand)
        kind = f"u{bits}"
        offset = file.offsets[operand]
        if self._kernel.known(operand) and shape and bits > 1:
            return Affine(None, shape, kind, 0, [])
        if shape is None:
            slot = self._slot(operand)
            return are_active(ir.load("u32", slot)) if bits == 1 else ir.load(kind, slot, 32)
        # A constant's offsets start from zero, so its first lane is its number.
        place = self._lanes.registers + (offset if isinstance(operand, Constant) else file.scalars[offset])
        return (
            ir.load("u32", place).to("u1") if bits == 1 else Affine(ir.load(kind, place), shape, kind, 0, [])
        )

    def _define(self, step: int, results: list[Value]) -> None:
        """Note a step's results, each in the shape of its register."""
        for register, value in zip(self._flow.ops[step].outs, results, strict=True):
            shape = self._shapes.of[register]
            if shape is None:
                value = _plain(value)
            elif isinstance(value, Affine) and value.shape != shape:
                number = value.number(value.shape.offsets[0] - shape.offsets[0])
                value = Affine(number, shape, value.kind, 0, [])
            self._values[step, register] = value

    def _keep(self, step: int, register: Register) -> None:
        """Write a result to the register file."""
        value = self._values[step, register]
        file = self._kernel.file
        if self._shapes.of[register]:
            number = value.number(0) if isinstance(value, Affine) else value.to("u32")
            ir.store(self._lanes.registers + file.scalars[file.offsets[register]], number)
            return
        others_need_it = self._flow.live_at(self._shapes.waiting[step]) & self._flow.bit[register]
        slot = self._slot(register)
        mask = self._lanes.mask
        if not (others_need_it or self._flow.ops[step].guarded):
            ir.store(slot, _as_stored(value))
        elif register.bits == 1:
            ir.store(slot, _as_stored(value) & mask.to("u32") | ir.load("u32", slot) & ~mask.to("u32"))
        else:
            blend(slot, value, mask)

    def _slot(self, operand: Source) -> Any:
        return self._lanes.registers + self._kernel.file.offsets[operand]

    def _compute(self, step: int) -> None:
        op = self._flow.ops[step]
        operands = [self._value(*each) for each in self._reads[step]]
        if isinstance(op.kind, Lanewise):
            self._define(step, self._lanewise(op, op.kind, operands))
        elif isinstance(op.kind, WarpSync):
            self._exchange(op.kind.value_bits, operands)
        elif isinstance(op.kind, Shuffle):
            self._define(step, self._shuffle(op, operands))
        else:
            assert op.function
            self._define(step, [shapes.uniform(op.function(self._lanes.warp).to(f"u{storage(op.outs[0])}"))])

    def _lanewise(self, op: Op, kind: Lanewise, operands: list[Value]) -> list[Value]:
        if self._shapes.is_affine(op):
            lanes = shapes.lanes_for(op, [self._shapes.of[each] for each in op.ins])
        else:
            lanes = 32
            operands = list(map(_plain, operands))
        results = []
        given = shapes.apply(op, operands, lanes, self._doubts)
        for register, result, types in zip(op.outs, given, kind.outs, strict=True):
            if isinstance(result, Canonical) and register not in self._kernel.shows_nan_bits:
                result = result.raw
            results.append(shapes.held(result, *types))
        return results

    def _exchange(self, bits: int, operands: list[Value]) -> None:
        """Offer each lane's value to a warp operation. Other lanes keep what they last offered."""
        if bits:
            cells = getattr(self._lanes.warp, f"exchange{bits}")
            offered = _plain(operands[1]).to(f"u{bits}")
            self._exchanged = where(are_active(self._lanes.mask), offered, cells.all())
            ir.store(cells.address, self._exchanged)

    def _shuffle(self, op: Op, operands: list[Value]) -> list[Value]:
        assert op.function
        if not all(map(self._kernel.known, op.ins)):
            lanes = ir.constant(range(32), "s32")
            source, inside = op.function(lanes, *(_plain(each).to("s32") for each in operands))
            return [processor.permute(self._lanes.warp.exchange32, where(inside, source, lanes)), inside]
        own = np.arange(32)
        source, inside = op.function(own, *(np.array(self._kernel.known(each)) for each in op.ins))
        values = self._lanes.warp.exchange32.all() if self._exchanged is None else self._exchanged
        picked = values.pick(np.where(inside, source, own).tolist())
        return [picked, ir.constant(inside.tolist(), "u1")]

    def _access(self, step: int, access: Access, place: Place) -> None:
        op = self._flow.ops[step]
        lanes = self._lanes
        values = [_plain(self._value(*each)).to(access.element_type) for each in self._reads[step][:-1]]
        if access.mode == "store":
            self._accesses.store(access, place, lanes.mask, values)
            if not access.spaces & PASSES_ARGUMENT:
                lanes.note(place.space)
            return
        if access.mode == "load":
            found = self._accesses.load(access, place, lanes.mask)
        else:
            assert op.function
            old, changed = self._accesses.atomic(access, place, lanes.mask, lanes.warp, op.function, values)
            lanes.note(where(changed, PROGRESS, 0))
            found = [old]
        wide = [value.to(f"u{storage(each)}") for each, value in zip(op.outs, found, strict=True)]
        self._define(step, [each if each.lanes else shapes.uniform(each) for each in wide])
