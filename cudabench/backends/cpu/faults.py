"""What went wrong in a grid, as a KernelError that names the line, the thread and the array."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cudabench.backends.cpu.contexts import Context, view
from cudabench.backends.cpu.grid import Grid
from cudabench.backends.cpu.memory import AddressSpace, Region
from cudabench.backends.cpu.native.state import (
    DEFERRED,
    DEPTH_SHIFT,
    FINISH,
    MAX_DEPTH,
    MEETING,
    STEP_MASK,
    Fault,
    Space,
)
from cudabench.backends.cpu.translate import Plan
from cudabench.backends.protocol import Dim3
from cudabench.display.view import count
from cudabench.errors import KernelError
from cudabench.ptx.syntax import Instruction

Place = tuple[str | None, int | None]


def own_place(instructions: Iterable[Instruction | None], files: dict[int, str]) -> Place:
    """The innermost line in `files`, from an instruction and then the calls that led to it."""
    places = (place for each in instructions if each for place in each.location)
    return next(((files[file], line) for file, line in places if file in files), (None, None))


def prefix(place: Place) -> str:
    return f"{place[0]}, line {place[1]}: " if place[1] else ""


@dataclass
class Explainer:
    name: str
    plan: Plan
    grid: Grid
    block: Dim3
    space: AddressSpace
    files: dict[int, str]  # the user's own

    def error(self) -> KernelError | None:
        contexts = sorted(self.grid.contexts.values(), key=lambda each: int(each.block["index"]))
        if context := next((each for each in contexts if each.block["fault"]), None):
            return (
                self._deadlock(context) if context.block["fault"] == Fault.DEADLOCK else self._fault(context)
            )
        if self.grid.frozen:
            return self._spin(next(each for each in contexts if each.block["running"]))
        return None

    def _place(self, context: Context, warp: int, lane: int, step: int, depth: int) -> Place:
        calls = view("u8", int(context.warps[warp]["returns"]), 32 * (depth + 1))[lane::32][:depth]
        return own_place((self.plan.sources.get(int(each)) for each in (step, *calls[::-1])), self.files)

    def _error(self, context: Context, thread: int, place: Place, kind: str, what: str) -> KernelError:
        x, y, _ = self.block
        block: Any = tuple(int(context.block[f"ctaid_{axis}"]) for axis in "xyz")
        position = (thread % x, thread // x % y, thread // (x * y))
        message = f"{prefix(place)}in {self.name}, thread {position} of block {block} {what}."
        return KernelError(message, kind, *place, block, position)

    def _fault(self, context: Context) -> KernelError:
        fault, step, warp, lane, address, size = (
            int(context.block[f"fault{name}"])
            for name in ("", "_step", "_warp", "_lane", "_address", "_size")
        )
        if fault == Fault.ADDRESS:
            source = self.plan.sources[step]
            kind, what = self._access(source.opcode if source else "", address, size)
        elif fault == Fault.HOST:
            kind, what = self.grid.host_errors[context.address].args
        elif fault == Fault.STACK:
            kind, what = (
                "stack-overflow",
                f"overflowed its stack, {self.plan.layout.depth_limit:,} calls deep",
            )
        elif fault == Fault.CALL:
            kind, what = (
                "other",
                f"jumped to {address:#x}, where there is no code. Check its function pointers",
            )
        else:
            kind, what = "trap", "ran a trap"
        place = self._place(context, warp, lane, step, int(context.warps[warp]["depth"]))
        return self._error(context, 32 * warp + lane, place, kind, what)

    def _access(self, opcode: str, address: int, size: int) -> tuple[str, str]:
        writes = opcode.startswith(("st", "wmma.store"))
        verb = "updated" if opcode.startswith(("atom", "red")) else "wrote" if writes else "read"
        region = self.space.around(address)
        if not region:
            where = (
                "through a null pointer" if address < 2**18 else f"address {address:#x}, which is in no array"
            )
            return "out-of-bounds", f"{verb} {where}"
        if region.freed:
            return (
                "out-of-bounds",
                f"{verb} {region.parts[0][0]}, which has been freed or belongs to an earlier launch",
            )
        offset = address - region.start
        name, start, length, width = min(
            region.parts, key=lambda part: max(part[1] - offset, offset - part[1] - part[2] + 1)
        )
        typed = re.search(r"\.b?[bsuf](\d+)(x2)?$", opcode)
        width = width or (int(typed[1]) // (4 if typed[2] else 8) if typed else 0) or 1
        what, offset = _element(region, name, offset - start, length, width), offset - start
        if not 0 <= offset < length or (address % size == 0 and offset + size > length):
            wide = f"{size} bytes at " if 0 <= offset < length else ""
            return "out-of-bounds", f"{verb} {wide}{what}{self._advice(region)}"
        if address % size:
            return (
                "misaligned",
                f"{verb} {size} bytes at byte {offset} of {name}, whose address is not a multiple of {size}",
            )
        memory = str(region.space.name).lower()
        return "out-of-bounds", f"{verb} {name} with {opcode}, which cannot be used on {memory} memory"

    def _advice(self, region: Region) -> str:
        if region is self.plan.layout.dynamic_shared:
            return ". Its size in bytes is the third number in kernel[grid, block, shared_bytes]"
        return ""

    def _groups(self, context: Context, prefix: str) -> list[tuple[int, Place, int, int]]:
        """Of each group of lanes: its first thread, its place, its lanes and what it waits for."""
        found = []
        for number, warp in enumerate(context.warps):
            for index in range(int(warp[f"{prefix}_count"])):
                key, mask = int(warp[f"{prefix}_keys"][index]), int(warp[f"{prefix}_masks"][index])
                lane, step = (mask & -mask).bit_length() - 1, key & STEP_MASK
                waits = prefix == "wait" and warp["wait_kinds"][index] != DEFERRED
                step = self.plan.pauses.get(step, step) if waits else step
                place = self._place(context, number, lane, step, MAX_DEPTH - (key >> DEPTH_SHIFT))
                found.append((32 * number + lane, place, mask, int(warp["wait_kinds"][index]) % FINISH))
        return sorted(found, key=lambda each: each[0])

    def _deadlock(self, context: Context) -> KernelError:
        groups = self._groups(context, "wait")
        totals: dict[tuple[Place, int], int] = {}
        for _, place, mask, kind in groups:
            totals[place, kind] = totals.get((place, kind), 0) + mask.bit_count()
        waits = []
        for ((_, line), kind), threads in totals.items():
            where = "a warp operation" if kind == MEETING else f"barrier {kind % 16}"
            waits.append(f"{count(threads, 'thread')} at {where} on line {line}")
        what = f"is in a deadlock: threads wait for others that never come ({'; '.join(waits[:4])})"
        return self._error(context, *groups[0][:2], "deadlock", what)

    def _spin(self, context: Context) -> KernelError:
        what = "is in a deadlock: it spins on memory that no thread will change"
        if not self.grid.all_started:
            what += f". Not all blocks have started: a GPU holds about {self.grid.resident:,} at once"
        spinning = self._groups(context, "ready") or self._groups(context, "wait")
        return self._error(context, *spinning[0][:2], "deadlock", what)


def _element(region: Region, name: str, offset: int, length: int, width: int) -> str:
    if region.space in (Space.LOCAL, Space.PARAM) or " " in name:
        return f"byte {offset} of {name} ({count(length, 'byte')})"
    return f"{name}[{offset // width}], which has {length // width} element{'s' * (length // width != 1)}"
