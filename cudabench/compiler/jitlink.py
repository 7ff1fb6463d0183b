"""PTX to a linked CUBIN with nvJitLink, which needs no GPU and no driver.

It is called through ctypes, because CUDA 12's bindings look for a driver first.
"""

import ctypes
import re
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import NamedTuple

from cudabench import toolkit
from cudabench.errors import UnavailableError

NO_DEVICE_RUNTIME = (
    "On a GPU, a kernel that launches kernels needs the cudadevrt library, which was not found. "
    'Install it with: pip install "cuda-toolkit[cudart]>=12.9"'
)
# Values of nvJitLinkInputType.
_PTX = 2
_LIBRARY = 6
_DEVICE_RUNTIME_CALL = re.compile(r"^\.extern \.func\s+(?:\([^)]*\)\s*)?(?:__)?(?:cuda|cnp)[A-Z]", re.M)


class Assembled(NamedTuple):
    cubin: bytes  # empty after an error
    log: str


def needs_device_runtime(ptx: str) -> bool:
    """Say whether the code launches kernels, or makes another call that only the library cudadevrt has."""
    return _DEVICE_RUNTIME_CALL.search(ptx) is not None


def libraries() -> tuple[str, str | None]:
    """Return the files of nvJitLink and of cudadevrt, which CUDA 12.8's wheels lack."""
    linker = toolkit.find_library("nvJitLink")
    return linker, toolkit.find_device_runtime(linker)


def assemble(ptx: str, target: str, options: Sequence[str] = ()) -> Assembled:
    """Make machine code for a target such as "sm_90". Raise UnavailableError if a library is missing."""
    file, device_runtime = libraries()
    inputs = [(_PTX, ptx.encode() + b"\0", b"linked.ptx")]
    if needs_device_runtime(ptx):
        if not device_runtime:
            raise UnavailableError(NO_DEVICE_RUNTIME)
        inputs.append((_LIBRARY, Path(device_runtime).read_bytes(), b"cudadevrt"))
    try:
        library = ctypes.CDLL(file)
    except OSError as error:
        raise UnavailableError(f"{file} cannot be loaded ({error}). Reinstall nvJitLink.") from None
    words = [f"-arch={target}", "-lineinfo", *options]
    linker = c_void_p()
    if library.nvJitLinkCreate(byref(linker), len(words), (c_char_p * len(words))(*map(str.encode, words))):
        return Assembled(b"", f"error: {file} does not take {' '.join(words)}")

    def get(what: str) -> bytes:
        size = c_size_t()
        getattr(library, f"nvJitLinkGet{what}Size")(linker, byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        getattr(library, f"nvJitLinkGet{what}")(linker, buffer)
        return buffer.raw[: size.value]

    try:
        status = 0
        for kind, data, name in inputs:
            status = status or library.nvJitLinkAddData(linker, kind, data, c_size_t(len(data)), name)
        status = status or library.nvJitLinkComplete(linker)
        cubin = b"" if status else get("LinkedCubin")
        log = b"\n".join([get("ErrorLog"), get("InfoLog")])
    finally:
        library.nvJitLinkDestroy(byref(linker))
    if status and b"error" not in log:  # CUDA 12 prints some of its errors to stderr
        log += b"\nerror: nvJitLink failed with status %d" % status
    return Assembled(cubin, log.translate(None, b"\0\r").decode(errors="replace").strip())
