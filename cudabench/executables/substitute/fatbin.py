"""Reading the PTX out of the fat binary that nvcc puts into a program."""

import struct

from cudabench.compiler import nvcc
from cudabench.executables.substitute.channel import Channel

_PTX_ENTRY = 1


def read_ptx(channel: Channel, wrapper: int) -> str:
    """Return the PTX behind a __fatBinC_Wrapper_t, with the user's files under their own names."""
    (start,) = channel.unpack("Q", wrapper + 8)
    _magic, _version, header_size, size = channel.unpack("IHHQ", start)
    entries = channel.read(start + header_size, size)
    offset = 0
    while offset < len(entries):
        kind, _version, header_size, size = struct.unpack_from("<HHIQ", entries, offset)
        offset += header_size
        if kind == _PTX_ENTRY:
            ptx = entries[offset : offset + size].partition(b"\0")[0].decode(errors="replace")
            return nvcc.without_build_folder(ptx)
        offset += size
    return ""
