"""PTX to a linked CUBIN with nvJitLink, which needs no GPU and no driver."""

import ctypes
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from cudabench import toolkit

_DEVICE_RUNTIME_CALL = re.compile(r"^\.extern \.func\s+(?:\([^)]*\)\s*)?(?:__)?(?:cuda|cnp)[A-Z]", re.M)


class Assembled(NamedTuple):
    cubin: bytes  # empty after an error
    log: str


def needs_device_runtime(ptx: str) -> bool:
    """Say whether the code launches kernels, or makes another call that only the library cudadevrt has."""
    return _DEVICE_RUNTIME_CALL.search(ptx) is not None


def files_for(ptx: str) -> list[str]:
    """Return the linker's library, and then the device runtime's if this code needs that."""
    linker = toolkit.find_library("nvJitLink")
    return [linker, toolkit.find_device_runtime(linker)] if needs_device_runtime(ptx) else [linker]


def assemble(ptx: str, target: str, options: Sequence[str] = ()) -> Assembled:
    """Make machine code for a target such as "sm_90". Raise UnavailableError if a library is missing."""
    from cuda.bindings import nvjitlink

    library, *archives = files_for(ptx)
    ctypes.CDLL(library)  # the bindings use the one that is already loaded
    every_option = [f"-arch={target}", "-lineinfo", *options]
    try:
        linker = nvjitlink.create(len(every_option), every_option)
    except nvjitlink.nvJitLinkError as error:
        return Assembled(b"", f"error: {library} does not take {' '.join(every_option)} ({error})")

    def read(size_of: Callable[[int], int], fill: Callable[[int, bytearray], None]) -> bytes:
        data = bytearray(size_of(linker))
        if data:
            fill(linker, data)
        return bytes(data)

    try:
        inputs = [(nvjitlink.InputType.PTX, ptx.encode() + b"\0", "linked.ptx")]
        inputs += [(nvjitlink.InputType.LIBRARY, Path(each).read_bytes(), "cudadevrt") for each in archives]
        try:
            for kind, data, name in inputs:
                nvjitlink.add_data(linker, kind, data, len(data), name)
            nvjitlink.complete(linker)
            cubin = read(nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin)
        except nvjitlink.nvJitLinkError:
            cubin = b""
        log = read(nvjitlink.get_error_log_size, nvjitlink.get_error_log)
        log += read(nvjitlink.get_info_log_size, nvjitlink.get_info_log)
    finally:
        nvjitlink.destroy(linker)
    return Assembled(cubin, log.replace(b"\r", b"").replace(b"\0", b"\n").decode(errors="replace").strip())
