"""Which instructions can use which textures. A GPU reports no mismatch, and gives zeros or garbage."""

import itertools
from typing import NamedTuple

from cudabench.emulator.texture_layout import TextureLayout

# PTX's geometries, with CUDA's names for them. tex1Dfetch is tex.1d with an integer coordinate.
_FUNCTIONS = {
    "1d": "1D",
    "2d": "2D",
    "3d": "3D",
    "a1d": "1DLayered",
    "a2d": "2DLayered",
    "cube": "Cubemap",
    "acube": "CubemapLayered",
    "fetch": "1Dfetch",
}
_SHAPES = {"1d": "1-D", "2d": "2-D", "3d": "3-D", "a1d": "layered 1-D", "a2d": "layered 2-D"}
_SHAPES |= {"cube": "cubemap", "acube": "layered cubemap"}


class Use(NamedTuple):
    """What an instruction expects of its handle."""

    surface: bool
    geometry: str = ""  # empty for a query, which takes any
    floats: bool = False  # whether it fetches floats

    @property
    def function(self) -> str:
        """What CUDA C++ calls it."""
        name = _FUNCTIONS.get(self.geometry)
        if not name:
            return "suq" if self.surface else "txq"
        return f"surf{name}read or surf{name}write" if self.surface else f"tex{name}"


# Machine code knows a use by its index here.
USES = [Use(*each) for each in itertools.product((False, True), ("", *_FUNCTIONS), (False, True))]


def use_of(opcode: str) -> Use | None:
    """What an instruction expects, or None if it takes neither a texture nor a surface."""
    name, *modifiers = opcode.split(".")
    if name not in ("tex", "tld4", "txq", "suld", "sust", "sured", "suq"):
        return None
    geometry = next((each for each in modifiers if each in _FUNCTIONS), "")
    if name not in ("tex", "tld4"):
        return Use(name != "txq", geometry)
    *_, result, coordinates = modifiers
    return Use(False, "fetch" if (geometry, coordinates) == ("1d", "s32") else geometry, result[0] == "f")


def geometries(layout: TextureLayout) -> list[str]:
    """The geometries that reach every texel, with the usual one first."""
    if layout.resource == "linear":
        return ["fetch"]
    if layout.surface:
        return ["a2d" if layout.cubemap else layout.geometry]
    # To the texture unit, one row and one layer are special cases of layers of rows.
    if layout.geometry in ("1d", "2d", "a2d") and layout.layers <= 1:
        is_one_row = layout.level_shape()[1] == 1
        return [layout.geometry, "2d", "a2d", *(["1d"] if is_one_row else [])]
    return [layout.geometry]


def describe(layout: TextureLayout) -> str:
    """Name a texture, as in "a 2-D texture of 640 × 480 texels"."""
    kind = "surface" if layout.surface else "texture"
    shape = (
        f"{kind} over linear memory" if layout.resource == "linear" else f"{_SHAPES[layout.geometry]} {kind}"
    )
    return f"a {shape} of {' × '.join(map(str, layout.extent))} texels"


def mismatch(layout: TextureLayout, use: Use, *, allow_punning: bool = False) -> str | None:
    """Why the use does not fit and what to do, to follow "uses NAME"; or None if it fits.

    With `allow_punning`, 32-bit integers and floats may be fetched as each other, which keeps their bits.
    """
    usual = Use(layout.surface, geometries(layout)[0])
    if use.surface != layout.surface:
        wanted = "surface" if use.surface else "texture"
        return f"with {use.function}, but it is {describe(layout)}. That needs a {wanted} object"
    if not use.geometry:
        return None
    if use.geometry not in geometries(layout):
        return f"with {use.function}, but it is {describe(layout)}. Use {usual.function}"
    if layout.surface or use.floats == layout.gives_floats or (allow_punning and "32" in layout.element):
        return None
    if layout.gives_floats:
        read = f"{layout.element} that is read as floats" if layout.as_float else layout.element
        return f"to fetch integers, but it holds {read}. Use {use.function}<float>, or its vectors"
    fix = "convert it to float32" if "32" in layout.element else "read it as normalised floats"
    return f"to fetch floats, but it holds {layout.element}. Fetch integers, or {fix}"
