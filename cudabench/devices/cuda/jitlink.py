"""PTX to machine code with nvJitLink, for a driver that is older than the PTX."""

import ctypes

from cudabench import toolkit
from cudabench.errors import UnavailableError


def assemble(ptx: bytes, target: str) -> bytes:
    from cuda.bindings import nvjitlink

    file = toolkit.find_library("nvJitLink")
    try:
        ctypes.CDLL(file)  # the bindings use the one that is already loaded
        linker = nvjitlink.create(2, [f"-arch={target}", "-lineinfo"])
        try:
            nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx, len(ptx), "kernel")
            nvjitlink.complete(linker)
            cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
            nvjitlink.get_linked_cubin(linker, cubin)
        finally:
            nvjitlink.destroy(linker)
    except Exception as error:  # the bindings' errors have no common base
        raise UnavailableError(
            f"The driver is too old for this PTX, and nvJitLink could not assemble it ({error}). "
            f'Compile with arch="{target}", or update the driver.'
        ) from None
    return bytes(cubin)
