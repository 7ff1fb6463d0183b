"""A launch's addresses and threads in the words of its source."""

import re
from dataclasses import dataclass
from math import prod

from cudabench.display.view import count
from cudabench.emulator.jit.state import Space
from cudabench.emulator.memory import AddressSpace, Region
from cudabench.emulator.translate import Plan
from cudabench.ptx.indices import Dim3, unravel


@dataclass
class Names:
    kernel: str
    plan: Plan
    grid: Dim3
    block: Dim3
    space: AddressSpace
    shapes: tuple[tuple[str, tuple[int, ...]], ...]

    def position(self, block: int, thread: int) -> tuple[Dim3, Dim3]:
        return unravel(block, self.grid), unravel(thread, self.block)

    def opcode(self, step: int) -> str:
        source = self.plan.sources.get(step)
        return source.opcode if source else ""

    def width(self, step: int) -> int:
        """The bytes of one element, to judge by the instruction."""
        typed = re.search(r"\.b?[bsuf](\d+)(x2)?$", self.opcode(step))
        return max(int(typed[1]) // (4 if typed[2] else 8), 1) if typed else 1

    def part(self, address: int, width: int) -> tuple[str, int, int, tuple[int, ...]]:
        """The nearest variable's name, the offset from it, its bytes, and its shape if it is indexed."""
        region = self.space.around(address)
        assert region
        offset = address - region.start
        name, start, length, known = min(
            region.parts, key=lambda part: max(part[1] - offset, offset - part[1] - part[2] + 1)
        )
        shapes = [] if known else [each for label, each in self.shapes if label == name and all(each)]
        fitting = [each for each in shapes if length and length % prod(each) == 0]
        shape = min(fitting, key=lambda each: abs(length // prod(each) - width), default=None)
        return name, offset - start, length, (length // (known or width),) if shape is None else shape

    def element(self, address: int, width: int, extent: bool = False) -> str:
        """Such as tile[3][4], and with `extent` how large that array is."""
        region, (name, offset, length, shape) = self.space.around(address), self.part(address, width)
        assert region
        if region.space in (Space.LOCAL, Space.PARAM) or " " in name or (not shape and offset):
            return f"byte {offset} of {name}" + f" ({count(length, 'byte')})" * extent
        index, indices = offset // (length // prod(shape) if prod(shape) else width), ""
        for size in shape[:0:-1]:
            index, last = divmod(index, size)
            indices = f"[{last}]{indices}"
        sizes = " × ".join(map(str, shape))
        ending = f", which has {sizes} element{'s' * (sizes != '1')}" * extent
        return f"{name}[{index}]{indices}{ending}" if shape else name

    def bad_access(self, step: int, address: int, size: int) -> tuple[str, str, str]:
        """The kind of fault, what the thread did, and the likely fix."""
        opcode, region = self.opcode(step), self.space.around(address)
        writes = opcode.startswith(("st", "wmma.store"))
        verb = "updated" if opcode.startswith(("atom", "red")) else "wrote" if writes else "read"
        if address < 2**18:
            return "out-of-bounds", f"{verb} through a null pointer", "Pass an array for it, or test it first"
        if not region and 2**46 <= address < 2**48:
            what = f"{verb} through a host pointer, {address:#x}"
            return "out-of-bounds", what, "A kernel needs device memory, as from cudaMalloc and cudaMemcpy"
        if not region:
            what = f"{verb} address {address:#x}, which is in no array"
            return "out-of-bounds", what, "Check how that pointer or its index is computed"
        if region.freed:
            what = f"{verb} {region.parts[0][0]}, which has been freed or belongs to an earlier launch"
            return "out-of-bounds", what, "Do not keep the pointer beyond that"
        name, offset, length, _ = self.part(address, self.width(step))
        if not 0 <= offset < length or (address % size == 0 and offset + size > length):
            wide = f"{size} bytes at " if 0 <= offset < length else ""
            what = f"{verb} {wide}{self.element(address, self.width(step), extent=True)}"
            return "out-of-bounds", what, self._fix(region, offset, bool(wide))
        if address % size:
            what = (
                f"{verb} {size} bytes at byte {offset} of {name}, whose address is not a multiple of {size}"
            )
            return "misaligned", what, f"Start at a multiple of {size} bytes, or use a narrower type"
        memory = str(region.space.name).lower()
        what = f"{verb} {name} with {opcode}, which cannot be used on {memory} memory"
        return "out-of-bounds", what, "Keep that variable in global or shared memory"

    def _fix(self, region: Region, offset: int, partly: bool) -> str:
        if offset < 0:
            return "The index is negative: treat the first threads apart, or look for an int that overflows"
        if region is self.plan.layout.dynamic_shared:
            return "Its size in bytes is the third number in kernel[grid, block, shared_bytes]"
        if partly:
            return "Handle the last few elements one by one"
        if region.space == Space.GLOBAL and not region.from_heap:
            return "Guard the access, as in if (i < n), and check the index against the array's size"
        return "Make it large enough for every index, or guard the access"
