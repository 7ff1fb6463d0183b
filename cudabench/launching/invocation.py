"""A launch as plain data, checked and ready for any path."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cudabench.compiler.build import Function, Module
from cudabench.devices.process import staging
from cudabench.errors import ArgumentError
from cudabench.launching import arrays, values
from cudabench.launching.arrays import Buffer, Remote
from cudabench.launching.geometry import Geometry


@dataclass(slots=True)
class Invocation:
    module: Module
    function: Function
    geometry: Geometry
    cooperative: bool
    parameters: bytes  # pointers to buffers are still zero
    buffers: list[Buffer]  # arrays, then global variables under their symbols
    remote: list[Remote]


def signature(function: Function) -> str:
    return f"{function.name}({', '.join(f'{kind.name} {name}' for name, kind in function.parameters)})"


def bind(function: Function, args: Sequence[object]) -> tuple[bytes, list[Buffer], list[Remote]]:
    """The parameter block and the arrays for these arguments."""
    if len(args) != len(function.parameters):
        missing = ", ".join(name for name, _ in function.parameters[len(args) :])
        raise ArgumentError(
            f"{signature(function)} takes {len(function.parameters)} arguments and got {len(args)}. "
            + (f"Missing: {missing}." if missing else "Remove the extra ones.")
        )
    block = bytearray(function.entry.size)
    found: list[Buffer | Remote] = []
    try:
        for (name, kind), offset, value in zip(
            function.parameters, function.entry.offsets, args, strict=True
        ):
            values.pack(name, kind, value, block, offset, found)
    except ArgumentError as error:
        raise ArgumentError(f"{function.name}: {error}") from None
    buffers = [each for each in found if isinstance(each, Buffer)]
    return bytes(block), buffers, [each for each in found if isinstance(each, Remote)]


def detached(original: Invocation) -> Invocation:
    """The same launch on copies, which alias as the originals do.

    An out() array is filled with a value that no kernel is likely to mean, so that what an earlier launch
    left in device memory cannot pass for a result.
    """
    size, _, _ = arrays.place(original.buffers)
    memory = np.zeros(size, np.uint8)
    copies = []
    for each in sorted(original.buffers, key=lambda each: each.copied_in):
        place = memory[each.offset : each.offset + each.data.nbytes]
        floats = each.data.dtype.kind in "fc" or each.type.element.kind == "bfloat16"
        place[:] = staging.raw(each.data) if each.copied_in else 0xFF if floats else 0xCD
    for each in original.buffers:
        data = np.ndarray(each.data.shape, each.data.dtype, memory, each.offset)
        copies.append(replace(each, array=data, data=data, copied_in=True))
    return replace(original, buffers=copies)
