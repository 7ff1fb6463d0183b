"""What each kernel of a linked CUBIN uses, with all that it calls.

ptxas reports a relocatable kernel without its callees. The linker's own report is no help: CUDA 12 prints it
to stderr, and 13.5 makes up a number of barriers where there are none.
"""

import io
import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from cudabench.compiler.targets import Target

# The attributes in the .nv.info sections, as `cuobjdump -elf` names them without EIATTR_.
_MIN_STACK_SIZE = 0x12
_REGCOUNT = 0x2F
_NUM_BARRIERS = 0x4C
_SIZED_FORMAT = 4  # the others hold their value in the two bytes where this has its length
_UNKNOWN_STACK = 2**32 - 1  # of a kernel that recurses
_RESERVED_SHARED = 1024  # for the system, which from sm_90 a CUBIN counts too


class Usage(NamedTuple):
    registers: int
    barriers: int
    stack_bytes: int
    shared_bytes: int


def usage(cubin: bytes, kernels: Iterable[str], target: Target) -> dict[str, Usage]:
    """Return the usage of these kernels, by symbol."""
    from elftools.elf.elffile import ELFFile  # slow to import, and most programs are not linked

    sections: dict[str, Any] = {each.name: each for each in ELFFile(io.BytesIO(cubin)).iter_sections()}
    symbols = [each.name for each in sections[".symtab"].iter_symbols()]
    totals = {}
    for attribute, value in _attributes(sections[".nv.info"].data() if ".nv.info" in sections else b""):
        if attribute in (_REGCOUNT, _MIN_STACK_SIZE):
            symbol, number = struct.unpack("<II", value)
            totals[symbols[symbol], attribute] = number
    reserved = _RESERVED_SHARED if target.capability >= 90 else 0
    found = {}
    for kernel in kernels:
        own = dict(_attributes(sections[f".nv.info.{kernel}"].data()))
        in_flags = sections[f".text.{kernel}"]["sh_flags"] >> 20 & 31  # where CUDA 12 has the barriers
        stack = totals.get((kernel, _MIN_STACK_SIZE), 0)
        shared = sections.get(f".nv.shared.{kernel}")
        found[kernel] = Usage(
            registers=totals[kernel, _REGCOUNT],
            barriers=own[_NUM_BARRIERS][0] if _NUM_BARRIERS in own else in_flags,
            stack_bytes=0 if stack == _UNKNOWN_STACK else stack,
            shared_bytes=max(shared["sh_size"] - reserved, 0) if shared else 0,
        )
    return found


def _attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(data):
        form, attribute, size = struct.unpack_from("<BBH", data, position)
        position += 4
        if form == _SIZED_FORMAT:
            yield attribute, data[position : position + size]
            position += size
        else:
            yield attribute, data[position - 2 : position]
