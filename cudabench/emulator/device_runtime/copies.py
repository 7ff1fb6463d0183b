"""The kernels behind a copy or a memset from the device.

As on a GPU, those are launches like any other. So their order, bounds and races need no code of their own.
"""

import struct
from typing import NamedTuple

from cudabench.emulator.options import Shape

_THREADS = 256
# Each thread moves one element of a box. A fill has its pattern in the place of the source's address.
_KERNEL = """
.entry {name}(.param .align 8 .b8 given[72]) {{
    .reg .pred outside;
    .reg .b32 block, thread, value;
    .reg .b64 x, y, z, width, height, depth, to, from, pitch, slice;
    mov.u32 block, %ctaid.x;
    mov.u32 thread, %tid.x;
    cvt.u64.u32 x, thread;
    mad.wide.u32 x, block, {threads}, x;
    ld.param.u64 width, [given+48];
    ld.param.u64 height, [given+56];
    ld.param.u64 depth, [given+64];
    div.u64 y, x, width;
    rem.u64 x, x, width;
    div.u64 z, y, height;
    rem.u64 y, y, height;
    setp.ge.u64 outside, z, depth;
    @outside ret;
    ld.param.u64 to, [given];
    ld.param.u64 pitch, [given+8];
    ld.param.u64 slice, [given+16];
    mad.lo.u64 to, x, {size}, to;
    mad.lo.u64 to, y, pitch, to;
    mad.lo.u64 to, z, slice, to;
    ld.param.u64 from, [given+24];
    {get}
    st.b{bits} [to], value;
}}
"""
_LOAD = """ld.param.u64 pitch, [given+32];
    ld.param.u64 slice, [given+40];
    mad.lo.u64 from, x, {size}, from;
    mad.lo.u64 from, y, pitch, from;
    mad.lo.u64 from, z, slice, from;
    ld.b{bits} value, [from];"""

PTX = ".version 8.0\n" + "".join(
    _KERNEL.replace("{get}", get).format(name=f"{name}{size}", threads=_THREADS, size=size, bits=8 * size)
    for name, get in (("copy", _LOAD), ("fill", "cvt.u32.u64 value, from;"))
    for size in (1, 4)
)


class Pitched(NamedTuple):
    """One side of a copy."""

    address: int
    pitch: int = 0  # the bytes from row to row
    slice: int = 0  # and from one slice of rows to the next


def launch_of(target: Pitched, source: Pitched | int, box: tuple[int, int, int]) -> tuple[str, Shape, bytes]:
    """The kernel, shape and parameters that fill a box from a source, or with one byte's value.

    The box is its width in bytes, its height and its depth.
    """
    width, height, depth = box
    is_copy = isinstance(source, Pitched)
    aligned = (*target, *(source if isinstance(source, Pitched) else ()), width)
    size = 1 if any(each % 4 for each in aligned) else 4
    if not isinstance(source, Pitched):
        source = Pitched(source % 256 * 0x01010101)
    blocks = -(-width // size * height * depth // _THREADS)
    parameters = struct.pack("<9Q", *target, *source, width // size, height, depth)
    return f"{'copy' if is_copy else 'fill'}{size}", Shape((blocks, 1, 1), (_THREADS, 1, 1)), parameters
