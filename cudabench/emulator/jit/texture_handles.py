"""What a texture or surface handle stands for in machine code, and the test that a handle is fit for a use.

A handle is the address of an empty region, which no load or store can touch. Its host memory holds a
DESCRIPTOR.
"""

import enum
from collections.abc import Iterator
from typing import Any

from cudabench.emulator.jit import ir
from cudabench.emulator.jit.ir import Record, Value, Variable, when
from cudabench.emulator.jit.memory_access import region_of
from cudabench.emulator.jit.state import Fault, record_type
from cudabench.emulator.jit.step import Step

SEAL = 0x7E87_0B1E_C75E_A1ED  # with the handle, tells a descriptor from the memory of an empty array
MAX_LEVELS = 18
LEVEL_STEPS = 256  # a level of detail has eight fractional bits
# In the order of cudaTextureAddressMode.
WRAP, CLAMP, MIRROR, BORDER = range(4)


class Reading(enum.IntEnum):
    """How the bits of a channel become a fetch's result."""

    BITS = 0  # as they are, for integers
    FLOAT = 1
    HALF = 2
    NORMALIZED = 3


class Problem(enum.IntEnum):
    """Why an instruction faulted. It is left in the warp's scratch memory, followed by any coordinates."""

    HANDLE = 0
    MISMATCH = 1
    FREED = 2
    OUTSIDE = 3
    MISALIGNED = 4


DESCRIPTOR = record_type(
    "seal "  # SEAL ^ the handle
    "uses "  # a bit for each of `texture_uses.USES` that fits
    "start host "  # of the texels, as kernels see it and on the host
    "channels channel_bytes texel_bytes signed reading "
    "pitch "  # of pitched memory, and otherwise zero
    "layers "  # at least one. A surface counts a cubemap's faces
    "linear normalized "
    "levels level_linear level_bias first_level last_level",  # the last three are in LEVEL_STEPS
    extent=("u8", 3),
    address_modes=("u8", 3),
    coordinate_bits=("u8", 3),  # how many fractional bits of a coordinate count
    level_offsets=("u8", MAX_LEVELS),
    queried=("u8", 3),  # what txq and suq give as the width, the height and the depth
    border=("u8", 2),  # a texel of the texture's own type
    zeros=("u8", 2),
)


def fail(step: Step, problem: Problem, lane: Value, handle: Value, *coordinates: Value) -> None:
    """Record a fault for `texture_objects.explain`, and return from the handler."""
    for index, word in enumerate((problem, *coordinates)):
        step.warp.scratch[index] = word
    step.fail(Fault.TEXTURE, lane, handle)


def lanes_with_descriptors(step: Step, operand: int, use: Value) -> Iterator[tuple[Value, Any]]:
    """Loop over the active lanes, giving each with the descriptor of its handle, which is this operand."""
    handles = step.cells(operand, 64)
    known = Variable(~handles[ir.intrinsic("cttz", step.mask)])
    address = Variable(0)
    for lane in ir.lanes_of(step.mask):
        handle = handles[lane]
        with when(handle != known.value):
            region = region_of(step.warp, handle)
            with when((region.start != handle) | (region.size != 0) | (region.host == 0)):
                fail(step, Problem.HANDLE, lane, handle)
            descriptor = Record(DESCRIPTOR, region.host)
            with when(descriptor.seal != handle ^ SEAL):
                fail(step, Problem.HANDLE, lane, handle)
            with when(descriptor.uses >> use & 1 == 0):
                fail(step, Problem.MISMATCH, lane, handle)
            texels = region_of(step.warp, descriptor.start)
            with when(texels.host - texels.start != descriptor.host - descriptor.start):
                fail(step, Problem.FREED, lane, handle)
            known.value = handle
            address.value = region.host
        yield lane, Record(DESCRIPTOR, address.value)
