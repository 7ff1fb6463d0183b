"""What compiled code takes from a launch: its constants, and the arrays that they point into."""

import ctypes
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cudabench.emulator.block_slots import SlotLayout
from cudabench.emulator.code_order import reached
from cudabench.emulator.compiled.affine import UNIFORM, Shape, trailing_zeros, wrapped
from cudabench.emulator.compiled.flow import Flow
from cudabench.emulator.jit.state import REGION, Space
from cudabench.emulator.kinds import Access, Lanewise
from cudabench.emulator.memory import AddressSpace, Region, window_of
from cudabench.emulator.ops import Constant, Parameter, Source, storage
from cudabench.emulator.plan import Plan

_T = TypeVar("_T")
_OF_THE_BLOCK = re.compile(r"%n?tid\.[xyz]")
_SCALES = re.compile(r"(mul|mad|shl)(24)?\..*[bsu](32|64)")
# -1.0 and -0.0 in f64. If LLVM saw them, it would make a product or a difference a negation, even of a NaN.
_NEGATING = (0xBFF0 << 48, 1 << 63)


class Origin(NamedTuple):
    """The region that an address is expected in. An address elsewhere is left to the interpreter."""

    record: int  # the address of a copy of its REGION record, which each launch fills in
    space: Space
    stride: int  # for local memory
    fixed: tuple[int, ...]  # the record's start, size and host, if they are the same in every launch


def _sources(flow: Flow, of_constant: Callable[[Constant], Iterable[_T]], other: Iterable[_T]) -> Any:
    """For each operand, the marks of the constants that it is computed from. Loads and such bring `other`."""
    marks: dict[Source, frozenset[_T]] = defaultdict(frozenset)
    constants = {each for op in flow.ops for each in op.ins if isinstance(each, Constant)}
    marks |= {each: frozenset(of_constant(each)) for each in constants}
    changed = True
    while changed:
        changed = False
        for op in flow.ops:
            given = [marks[each] for each in op.ins if each.bits > 1]
            found = frozenset[_T]().union(*given) if isinstance(op.kind, Lanewise) else frozenset(other)
            for each in op.outs:
                if not found <= marks[each]:
                    marks[each] |= found
                    changed = True
    return marks


def _number(parameter: Parameter, parameters: bytes) -> int:
    return int.from_bytes(parameters[parameter.offset : parameter.offset + parameter.size], "little")


class Inputs:
    """Code is compiled for one shape of block, and for the values of the kernel's strides.

    Those are the parameters that multiply a thread's index, such as a matrix's width. Without them, the
    lanes of a warp that spans two rows would lie at unknown offsets.
    """

    def __init__(self, plan: Plan, flow: Flow, launch: SlotLayout, space: AddressSpace) -> None:
        self._block = launch.block
        lanes = {each: self._lanes(plan, launch, each) for each in plan.file.constants}
        self._fixed = {each: _number(each, launch.parameters) for each in self._strides(flow, lanes)}
        self.shapes = {each: self._shape(each, table) for each, table in lanes.items()}

        regions = {each: self._region(plan, space, each, int(table[0, 0])) for each, table in lanes.items()}
        # An array is known by the parameter that points to it, and a variable by its address.
        anchors = {
            each: (each.value if isinstance(each.value, Parameter) else region.start, region)
            for each, region in regions.items()
            if region
        }
        self._records = np.zeros(len(anchors), REGION)
        self._origins = {}
        for index, (anchor, region) in enumerate(anchors.values()):
            is_fixed = region.space == Space.SHARED and region is not plan.layout.dynamic_shared
            fixed = (region.start, region.size, region.host) if is_fixed else ()
            self._origins[anchor] = Origin(
                self._records[index:].ctypes.data, region.space, region.stride, fixed
            )
        self._anchors = _sources(flow, lambda each: anchors.get(each, ())[:1], ())

    def origin(self, address: Source, spaces: int) -> Origin | None:
        """The one region in these spaces that an address is computed from, if there is just one."""
        found = [self._origins[each] for each in self._anchors[address]]
        found = [each for each in found if each.space & spaces]
        is_whole = storage(address) == 64 or not spaces & Space.GLOBAL
        return found[0] if len(found) == 1 and is_whole else None

    def suit(self, launch: SlotLayout) -> bool:
        """Whether code that was compiled for these inputs can run another launch."""
        fixed = self._fixed.items()
        return launch.block == self._block and all(_number(each, launch.parameters) == n for each, n in fixed)

    def bind(self, launch: SlotLayout, space: AddressSpace) -> None:
        """Fill in the origins' records. Where a pointer leads elsewhere this time, the record is empty."""
        size = REGION.itemsize
        for anchor, origin in self._origins.items():
            address = _number(anchor, launch.parameters) if isinstance(anchor, Parameter) else anchor
            region = space.around(address)
            if region and not region.freed and region.space == origin.space:
                ctypes.memmove(origin.record, space.address + window_of(address) * size, size)
            else:
                ctypes.memset(origin.record, 0, size)

    @staticmethod
    def _lanes(plan: Plan, launch: SlotLayout, constant: Constant) -> Any:
        """A constant's value in each lane of each warp. A predicate has its one mask instead."""
        start = plan.file.offsets[constant]
        bits = storage(constant)
        by_warp = np.frombuffer(launch.constants[0], np.uint8).reshape(launch.warps, -1)
        return by_warp[:, start : start + 4 * bits].view("u8" if bits == 64 else "u4")

    @staticmethod
    def _strides(flow: Flow, lanes: dict[Constant, Any]) -> set[Parameter]:
        """The parameters in any factor by which lanes' different numbers are multiplied, for an address."""

        def marks(constant: Constant) -> list[Any]:
            if isinstance(constant.value, Parameter):
                return [constant.value]
            return ["lanes differ"] if (lanes[constant] != lanes[constant][:, :1]).any() else []

        sources = _sources(flow, marks, ["unknown"])
        arithmetic = [op for op in flow.ops if isinstance(op.kind, Lanewise)]
        in_addresses = reached(
            ((result, each) for op in arithmetic for result in op.outs for each in op.ins),
            (op.ins[-1] for op in flow.ops if isinstance(op.kind, Access)),
        )
        found = set()
        for op in arithmetic:
            if op.outs[0] in in_addresses and _SCALES.fullmatch(op.opcode):
                for index, factor in (op.ins[:2], op.ins[1::-1]):
                    if "lanes differ" in sources[index] and not sources[factor] & {"lanes differ", "unknown"}:
                        found |= sources[factor]
        return found

    def _shape(self, constant: Constant, table: Any) -> Shape | None:
        value = constant.value
        bits = storage(constant)
        if bits == 1:
            return UNIFORM if isinstance(value, str) or value in (0, 2**32 - 1) else None
        of_the_block = isinstance(value, str) and _OF_THE_BLOCK.fullmatch(value)
        if value in _NEGATING or not (of_the_block or isinstance(value, int | tuple) or value in self._fixed):
            return UNIFORM
        if (table == table[0]).all():
            return Shape(wrapped(table[0].tolist(), bits), bits)
        offsets = table - table[:, :1]
        if (offsets != offsets[0]).any():
            return None
        zeros = trailing_zeros(int(np.bitwise_or.reduce(table[:, 0])), bits)
        return Shape(wrapped(offsets[0].tolist(), bits), zeros)

    @staticmethod
    def _region(plan: Plan, space: AddressSpace, constant: Constant, address: int) -> Region | None:
        """The region that a constant points into, if it is a pointer and the region outlives the launch."""
        is_array = isinstance(constant.value, Parameter)
        if not (is_array or isinstance(constant.value, int)) or not (region := space.around(address)):
            return None
        if region.freed or region.from_heap or not 0 <= address - region.start <= region.size:
            return None
        may_be_freed = any("free" in each.lower() for each in plan.layout.host_frames)
        if is_array and (region.space != Space.GLOBAL or may_be_freed):
            return None
        return None if plan.layout.distributed and region.space == Space.SHARED else region
