"""The recorded cases. Each draws its texels and coordinates from a seed that its name gives."""

import itertools
import zlib
from dataclasses import replace

import numpy as np

from cudabench.emulator.texture_layout import ADDRESS_MODES, TextureLayout
from texture_unit.kernels import WORDS, Case

_COUNT = 48
_NARROW = "uint8", "int8", "uint16", "int16"
_FILTERS = "point", "linear"
_ODD = [-0.0, np.nan, np.inf, -np.inf, 1e-45, -1e-45, -1e-30, 1 - 2**-24, 3e38, -65537.25, 2**23 + 1, 2.0**32]
_BORDER = tuple(np.array([0.3, -2, 7, 0.9], np.float32).view(np.uint32).tolist())
_SHAPES = [
    TextureLayout((5,), "float32"),
    TextureLayout((5, 3), "float32"),
    TextureLayout((5, 3, 6), "float32"),
    TextureLayout((5,), "float32", layers=3),
    TextureLayout((5, 3), "float32", layers=3),
    TextureLayout((5, 5), "float32", cubemap=True),
    TextureLayout((4, 4), "float32", cubemap=True, layers=2),
    TextureLayout((5, 3), "float32", resource="pitched", pitch=96),
]


def _texels(random, layout, values):
    if values == "bits" or not layout.element.startswith("float"):
        return random.randint(0, 256, layout.size).astype(np.uint8)
    limits = np.finfo(layout.element)
    count = layout.size // limits.dtype.itemsize
    numbers = random.uniform(-1, 1, count)
    if values == "wide":
        numbers = np.ldexp(numbers, random.randint(-14, 14, count).astype(np.int32))
    elif values == "tiny":
        numbers *= 4 * float(limits.tiny)
    elif values == "odd":
        odd = [
            0,
            -0.0,
            -0.0,
            -0.0,
            1,
            -1,
            np.inf,
            -np.inf,
            np.nan,
            -float(limits.tiny) / 4,
            float(limits.max),
        ]
        numbers = random.choice(odd, count)
    return numbers.astype(layout.element).view(np.uint8)


def _coordinates(random, size, normalized, ordinary):
    """Some anywhere, some within an ulp of where a texel or a weight changes, and the odd ones."""
    scale = size if normalized else 1
    if ordinary:
        return (random.uniform(0, size, _COUNT) / scale).astype(np.float32)
    count = (_COUNT - len(_ODD)) // 3
    steps = (
        random.randint(-size, 2 * size, 2 * count) + np.r_[[0] * count, random.randint(0, 512, count)] / 512
    )
    edges = (steps / scale).astype(np.float32)
    edges = (edges.view(np.int32) + random.randint(-1, 2, 2 * count) * (edges != 0)).astype(np.int32)
    anywhere = random.uniform(-size / 2, 1.5 * size, count) / scale
    return random.permutation(np.r_[edges.view(np.float32), anywhere, _ODD].astype(np.float32))


def _case(name, layout, opcode, columns, values="plain"):
    """`columns(random)` gives the inputs by their positions."""
    random = np.random.RandomState(zlib.crc32(name.encode()))
    given = {at: np.asarray(each) for at, each in columns(random).items()}
    inputs = np.zeros((max(map(len, given.values())), WORDS), np.uint32)
    for at, each in given.items():
        inputs[:, at] = each.astype(np.float32).view(np.uint32) if each.dtype.kind == "f" else each % 2**32
    return Case(name, layout, _texels(random, layout, values), opcode, inputs)


def _integers(random, low, high, count=_COUNT):
    return random.randint(low, high, count).astype(np.int64)


def _fetch(name, layout, instruction="tex", *, result=None, ordinary=False, values="plain", suffix="f32"):
    def columns(random):
        if suffix == "s32":
            found = [_integers(random, -1, size + 2) for size in layout.extent]
        elif layout.cubemap:
            found = [_coordinates(random, 2, False, ordinary) - np.float32(1) for _ in range(3)]
        else:
            found = [_coordinates(random, size, layout.normalized, ordinary) for size in layout.extent]
        if layout.layers:
            found.insert(0, random.choice(np.array([-1, *range(layout.layers + 1), 65536], np.int64), _COUNT))
        inputs = dict(enumerate(found))
        if "level" in instruction:
            inputs[4] = _coordinates(random, layout.levels, False, ordinary)
        elif "grad" in instruction:
            inputs |= {at: random.uniform(-0.2, 0.2, _COUNT) for at in range(4, 10)}
        elif "offset" in suffix:
            inputs |= {at: _integers(random, -8, 8) for at in range(9, 12)}
        return inputs

    result = result or (
        "v4.f32" if layout.gives_floats else "v4.s32" if layout.element[0] == "i" else "v4.u32"
    )
    return _case(name, layout, f"{instruction}.{layout.geometry}.{result}.{suffix}", columns, values)


def _addressing():
    for shape, turn, normalized, filter in itertools.product(_SHAPES, range(4), (False, True), _FILTERS):
        address = tuple(ADDRESS_MODES[(turn + axis) % 4] for axis in range(3))
        layout = replace(shape, address=address, normalized=normalized, filter=filter, border=_BORDER)
        name = f"{shape.resource} {shape.geometry} {address[0]} {normalized} {filter}"
        yield _fetch(name, layout)
        if filter == "linear" and len(shape.extent) == 2:
            yield _fetch(f"{name} gather", layout, "tld4.r")
        if filter == "linear" and shape.geometry in ("2d", "3d"):
            yield _fetch(f"{name} offset", layout, suffix="f32+offset")
    for shape in _SHAPES[1:5]:
        yield _fetch(f"{shape.geometry} by integers", shape, suffix="s32")
    # A GPU keeps more bits of a normalised coordinate in a larger texture.
    sizes = [2**power + more for power in range(13, 17) for more in (0, 1)]
    for extent in [
        *((size - 3,) for size in sizes[::2]),
        *((size,) for size in sizes),
        (40000, 7),
        (7, 40000),
    ]:
        layout = TextureLayout(extent, "uint8", filter="linear", normalized=True, as_float=True)
        yield _fetch(f"large {extent}", layout, ordinary=True)


def _filtering():
    kinds = [(each, "bits") for each in _NARROW]
    kinds += itertools.product(("float32", "float16"), ("plain", "wide", "tiny", "odd", "bits"))
    for (element, values), extent in itertools.product(kinds, ((16,), (6, 6), (4, 4, 4))):
        layout = TextureLayout(extent, element, 4, filter="linear", as_float=element in _NARROW)
        yield _fetch(f"filtered {element} {values} {extent}", layout, ordinary=True, values=values)


def _formats():
    elements = [(each, False) for each in (*_NARROW, "uint32", "int32", "float16", "float32")]
    elements += [(each, True) for each in _NARROW]
    for (element, as_float), channels in itertools.product(elements, (1, 2, 4)):
        layout = TextureLayout(
            (5, 3), element, channels, as_float=as_float, address=("border",) * 3, border=_BORDER
        )
        name = f"{element} {as_float} {channels}"
        yield _fetch(f"read {name}", layout, values="bits")
        if channels == 2:
            yield _fetch(f"gathered {name}", layout, "tld4.g", ordinary=True)
            yield _fetch(f"linear {name}", replace(layout, extent=(20,), resource="linear"), suffix="s32")
        if channels == 4 and layout.gives_floats:
            yield _fetch(f"halves {name}", layout, result="v4.f16", ordinary=True, values="wide")
            yield _fetch(f"pairs {name}", layout, result="v2.f16x2", ordinary=True, values="tiny")


def _mipmaps():
    shapes = [
        TextureLayout((16,), "float32"),
        TextureLayout((20, 12), "float32"),
        TextureLayout((20, 12), "uint8", as_float=True),
        TextureLayout((16, 8, 8), "float32"),
        TextureLayout((16, 16), "float16", layers=2),
        TextureLayout((16, 16), "float32", cubemap=True),
    ]
    for shape in shapes:
        shape = replace(shape, levels=4, normalized=True, level_range=(0, 9), address=("wrap",) * 3)
        name = f"{shape.geometry} {shape.element}"
        for filter, level_filter in itertools.product(_FILTERS, _FILTERS):
            layout = replace(shape, filter=filter, level_filter=level_filter)
            yield _fetch(f"level {name} {filter} {level_filter}", layout, "tex.level")
        biased = replace(layout, level_bias=0.7, level_range=(0.6, 2.3))
        yield _fetch(f"level {name} biased", biased, "tex.level")
        yield _fetch(f"level {name} base", biased)
        if shape.element == "float32":
            # Each level holds its own number, so that the result is the level of detail.
            case = _fetch(f"gradients {name}", layout, "tex.grad", ordinary=True)
            for level in range(layout.levels):
                case.texels[layout.level_offset(level) :].view(np.float32)[:] = level
            yield case


def _surface(name, layout, instruction, value, size, boundary):
    slices, height, width = layout.level_shape()
    geometry = "a2d" if layout.cubemap else layout.geometry
    lengths = [width * layout.texel_bytes // size, height, slices][: len(layout.extent)]
    lengths = [slices, *lengths] if geometry.startswith("a") else lengths
    margin = 0 if boundary == "trap" else 2

    def columns(random):
        # Stores would race where several are clamped to one place, so that takes a single thread.
        count = 1 if (instruction, boundary) == ("sust", "clamp") else _COUNT
        places = random.permutation(
            list(itertools.product(*(range(-margin, each + margin) for each in lengths)))
        )
        found = dict(enumerate(places[:count].astype(np.int64).T))
        found[int(geometry.startswith("a"))] *= size
        return found | {at: _integers(random, 0, 2**31 - 1, len(found[0])) for at in range(4, 8)}

    opcode = (
        f"sured.b.{value}.{geometry}.u32.{boundary}"
        if instruction == "sured"
        else f"{instruction}.b.{geometry}.{value}.{boundary}"
    )
    return _case(f"{name} {opcode}", replace(layout, surface=True), opcode, columns, "bits")


def _surfaces():
    for instruction, boundary in itertools.product(("suld", "sust"), ("trap", "clamp", "zero")):
        for shape in _SHAPES[:6]:
            yield _surface(f"surface {shape.geometry}", shape, instruction, "b32", 4, boundary)
    values = {"b8": 1, "b16": 2, "v4.b8": 4, "b64": 8, "v4.b32": 16, "v2.b64": 16}
    for instruction, (value, size) in itertools.product(("suld", "sust"), values.items()):
        yield _surface("odd rows", TextureLayout((37, 3), "uint8"), instruction, value, size, "zero")
    for operation in ("add", "max"):
        yield _surface("surface", TextureLayout((5, 3), "uint32"), "sured", operation, 4, "trap")


def _queries():
    mipmapped = TextureLayout((20, 12), "uint8", levels=3, normalized=True)
    shapes = [*_SHAPES, TextureLayout((20,), "float32", resource="linear"), mipmapped]
    for (number, shape), axis in itertools.product(enumerate(shapes), ("width", "height", "depth")):
        yield _case(f"txq {number} {axis}", shape, f"txq.{axis}.b32", lambda _: {0: np.zeros(1, np.int64)})
        yield _case(
            f"txq.level {number} {axis}",
            shape,
            f"txq.level.{axis}.b32",
            lambda _: {0: np.arange(-1, 5, dtype=np.int64)},
        )
        if shape.resource == "array" and shape.levels == 1:
            surface = replace(shape, surface=True)
            yield _case(
                f"suq {number} {axis}", surface, f"suq.{axis}.b32", lambda _: {0: np.zeros(1, np.int64)}
            )


FAMILIES = {
    "addressing": _addressing,
    "filtering": _filtering,
    "formats": _formats,
    "mipmaps": _mipmaps,
    "surfaces": _surfaces,
    "queries": _queries,
}
