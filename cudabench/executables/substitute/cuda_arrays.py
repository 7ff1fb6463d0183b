"""A program's CUDA arrays on the cpu path. Their texels are device memory, in `TextureLayout`'s order."""

import itertools
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

from cudabench.emulator.texture_layout import TextureLayout
from cudabench.errors import UnavailableError
from cudabench.executables.substitute.allocations import FROM_DEVICE, TO_DEVICE, Direction
from cudabench.executables.substitute.codes import (
    INVALID_DIRECTION,
    INVALID_HANDLE,
    INVALID_VALUE,
    CallError,
    check_not_null,
)
from cudabench.executables.substitute.rows import Rows
from cudabench.executables.substitute.state import State

CHANNEL_FORMAT = struct.Struct("<5i")  # cudaChannelFormatDesc
INVALID_CHANNEL_DESCRIPTOR = 20
# The flags of cudaMalloc3DArray.
LAYERED, SURFACE_LOAD_STORE, CUBEMAP, TEXTURE_GATHER = 1, 2, 4, 8
TO_ARRAY = (*TO_DEVICE, Direction.DEFAULT)
FROM_ARRAY = (*FROM_DEVICE, Direction.DEFAULT)
_KINDS = "int", "uint", "float"  # in the order of cudaChannelFormatKind
_NO_KIND = 3
_FIRST_HANDLE = 0xA000  # no pointer lies this low


@dataclass
class CudaArray:
    """An array, a mipmapped array, or one of its levels."""

    address: int
    layout: TextureLayout  # with nothing set but the shape and the type of the texels
    flags: int
    levels: list[int] = field(default_factory=list)  # the handles of a mipmapped array's levels
    is_level: bool = False


class CudaArrays:
    """The arrays that exist, by handle."""

    def __init__(self) -> None:
        self.by_handle: dict[int, CudaArray] = {}
        self._handles = itertools.count(_FIRST_HANDLE, 16)
        self.allocated = 0

    def add(self, array: CudaArray) -> int:
        handle = next(self._handles)
        self.by_handle[handle] = array
        return handle


def find_array(state: State, handle: int, *, mipmapped: bool = False) -> CudaArray:
    found = state.family(CudaArrays).by_handle.get(handle)
    if not found or bool(found.levels) != mipmapped:
        kind = "cudaMipmappedArray_t" if mipmapped else "cudaArray_t"
        raise CallError(INVALID_HANDLE, f"was given a {kind} that was never allocated, or that is freed")
    return found


def read_channel_format(state: State, address: int) -> tuple[str, int]:
    """Give the type of a channel, and how many there are, from a cudaChannelFormatDesc in the program."""
    check_not_null(address)
    *bits, kind = CHANNEL_FORMAT.unpack(state.channel.read(address, CHANNEL_FORMAT.size))
    if kind > _NO_KIND:
        raise UnavailableError(
            "The cpu path's textures hold plain integers and floats, and not compressed, planar or packed "
            "formats, so the program was ended. It needs a GPU."
        )
    channels = sum(map(bool, bits))
    widths = (16, 32) if kind == _KINDS.index("float") else (8, 16, 32)
    is_even = bits == [bits[0]] * channels + [0] * (4 - channels)
    if not (0 <= kind < _NO_KIND and channels in (1, 2, 4) and bits[0] in widths and is_even):
        raise CallError(
            INVALID_CHANNEL_DESCRIPTOR, "needs a format of 1, 2 or 4 equal channels of at most 32 bits"
        )
    return f"{_KINDS[kind]}{bits[0]}", channels


def channel_format(layout: TextureLayout) -> bytes:
    """The cudaChannelFormatDesc of some texels."""
    bits = 8 * layout.texel_bytes // layout.channels
    kind = _KINDS.index(layout.element.removesuffix(str(bits)))
    return CHANNEL_FORMAT.pack(*(bits if each < layout.channels else 0 for each in range(4)), kind)


def copied_array(state: State, handle: int, direction: int, allowed: Sequence[int]) -> CudaArray:
    """The array on one side of a copy, whose direction must be one of those `allowed`."""
    array = find_array(state, handle)
    if direction not in allowed:
        raise CallError(INVALID_DIRECTION, "was given a direction with the host on the array's side")
    return array


def box(array: CudaArray, corner: Sequence[int], extent: Sequence[int]) -> Rows:
    """Some rows of an array. The corner and the extent are each (x in bytes, y, z)."""
    slices, height, texels = array.layout.level_shape()
    pitch = texels * array.layout.texel_bytes
    sizes = pitch, height, slices
    if all(extent) and any(at + each > size for at, each, size in zip(corner, extent, sizes, strict=True)):
        raise CallError(
            INVALID_VALUE,
            f"was asked for {_dimensions(extent)} at {tuple(corner)} of an array of {_dimensions(sizes)}",
        )
    x, y, z = corner
    return Rows(
        array.address + (z * height + y) * pitch + x, pitch, extent[0], extent[1], extent[2], pitch * height
    )


def _dimensions(extent: Sequence[int]) -> str:
    return f"{extent[0]:,} bytes × {extent[1]:,} × {extent[2]:,}"


def array_sides(
    state: State, words: Sequence[int], direction: int
) -> tuple[Rows | None, Rows | None, Sequence[int]]:
    """The target and the source of a cudaMemcpy3DParms if they are arrays, and its extent in bytes.

    With an array on either side, the extent counts texels, as does a position in an array.
    """
    found: list[Rows | None] = []
    texel_sizes = set()
    extent = words[16:19]
    for (handle, x, y, z, pointer), allowed in ((words[8:13], TO_ARRAY), (words[:5], FROM_ARRAY)):
        if not handle:
            found.append(None)
            continue
        if pointer:
            raise CallError(INVALID_VALUE, "was given both an array and a pointer for one side")
        array = copied_array(state, handle, direction, allowed)
        texel_sizes.add(texel_bytes := array.layout.texel_bytes)
        if len(texel_sizes) > 1:
            raise CallError(INVALID_VALUE, "needs arrays whose texels have the same size")
        extent = words[16] * texel_bytes, *words[17:19]
        found.append(box(array, (x * texel_bytes, y, z), extent))
    pitches = [pitch for rows, pitch in zip(found, (words[13], words[5]), strict=True) if not rows]
    if texel_sizes and all(extent) and any(pitch < extent[0] for pitch in pitches):
        raise CallError(INVALID_VALUE, "was given a pitch that is less than a row. The extent counts texels")
    return found[0], found[1], extent
