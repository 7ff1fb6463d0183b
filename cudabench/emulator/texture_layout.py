"""What a texture or surface object says about its texels, as plain data. Importing it does not load LLVM."""

from dataclasses import dataclass
from math import prod
from typing import Literal, get_args

import numpy as np

Filter = Literal["point", "linear"]
AddressMode = Literal["wrap", "clamp", "mirror", "border"]
ADDRESS_MODES: tuple[AddressMode, ...] = get_args(AddressMode)  # in the order of cudaTextureAddressMode
FACES = 6  # of a cubemap
# The largest extents on every GPU that CUDA supports, by geometry. A surface's are lower in one dimension.
_MAX_EXTENT = {"1d": (2**17,), "2d": (2**17, 2**16), "3d": (2**14,) * 3}
_MAX_DEEP = 2**13, 2**13, 2**15  # a 3-D texture may keep to these instead
_MAX_LAYERED = 2**15  # also for a cubemap and a 1-D surface
_MAX_SLICES = 2048
MAX_LINEAR_TEXELS = 2**28


@dataclass(frozen=True)
class TextureLayout:
    """The shape of some texels, and how they are read.

    They lie in C order as (slice, y, x, channel), where the slices are the depth, or else the layers with a
    cubemap's faces inside each. Mipmap levels follow one another, from the largest.
    """

    extent: tuple[int, ...]  # the width, then the height and the depth if it has them
    element: str  # NumPy's name for the type of one channel, such as "uint8"
    channels: int = 1
    layers: int = 0  # zero unless it is layered
    cubemap: bool = False
    resource: Literal["array", "linear", "pitched"] = "array"  # the last two are ordinary device memory
    pitch: int = 0  # the bytes from row to row of pitched memory
    surface: bool = False  # a surface ignores all the fields below
    filter: Filter = "point"
    address: tuple[AddressMode, AddressMode, AddressMode] = ("clamp", "clamp", "clamp")  # along x, y and z
    normalized: bool = False  # whether coordinates run from 0 to 1
    as_float: bool = False  # cudaReadModeNormalizedFloat: integers are read as 0 to 1, or -1 to 1
    border: tuple[int, ...] = (0, 0, 0, 0)  # the bits of four floats, or of integers if a fetch gives those
    levels: int = 1
    level_filter: Filter = "point"
    level_bias: float = 0.0
    level_range: tuple[float, float] = (0.0, 0.0)

    @property
    def texel_bytes(self) -> int:
        return np.dtype(self.element).itemsize * self.channels

    @property
    def geometry(self) -> str:
        """PTX's name for its shape, such as "2d", "a2d" if that is layered, or "cube"."""
        return ("a" if self.layers else "") + ("cube" if self.cubemap else f"{len(self.extent)}d")

    @property
    def gives_floats(self) -> bool:
        """Whether a fetch gives floats, and not integers."""
        return self.as_float or self.element.startswith("float")

    @property
    def array_extent(self) -> tuple[int, int, int]:
        """Its cudaExtent, which has zeros for missing dimensions, and counts layers and faces as depth."""
        width, height, depth = (*self.extent, 0, 0)[:3]
        return width, height, self.level_shape()[0] if self.layers or self.cubemap else depth

    def level_shape(self, level: int = 0) -> tuple[int, int, int]:
        """The slices, the height and the width of a mipmap level."""
        width, height, depth = (max(size >> level, 1) for size in (*self.extent, 1, 1)[:3])
        return depth * max(self.layers, 1) * (FACES if self.cubemap else 1), height, width

    def level_offset(self, level: int) -> int:
        """The bytes of all the levels before this one."""
        return self.texel_bytes * sum(prod(self.level_shape(each)) for each in range(level))

    @property
    def size(self) -> int:
        """The bytes from the first texel to the end of the last."""
        if self.pitch:
            width, height = self.extent
            return self.pitch * (height - 1) + width * self.texel_bytes
        return self.level_offset(self.levels)


def size_problem(layout: TextureLayout) -> str | None:
    """How a texture is too large for a GPU, to follow its name; or None if it is not."""
    most = _MAX_EXTENT.get(layout.geometry, (_MAX_LAYERED,) * len(layout.extent))
    if layout.resource == "linear":
        most = (MAX_LINEAR_TEXELS,)
    elif layout.surface and layout.geometry == "1d":
        most = (_MAX_LAYERED,)
    elif layout.geometry == "3d" and max(layout.extent[:2]) <= _MAX_DEEP[0]:
        most = _MAX_DEEP
    for axis, size, limit in zip(("width", "height", "depth"), layout.extent, most, strict=False):
        if size > limit:
            return f"has a {axis} of {size:,} texels, and a GPU allows {limit:,} for its shape"
    if layout.layers and (slices := layout.level_shape()[0]) > _MAX_SLICES:
        return f"has {slices:,} {'faces' if layout.cubemap else 'layers'}, and a GPU allows {_MAX_SLICES:,}"
    return None
