"""From a fetch's coordinates to its texels and their weights, in the fixed point that a GPU uses.

NVIDIA documents only that weights have eight fractional bits. The rest was worked out from recorded fetches,
which tests/texture_unit replays.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cudabench.emulator.jit import ir
from cudabench.emulator.jit.ir import Native, Record, Value, Variable, give, maximum, minimum, when, where
from cudabench.emulator.jit.state import record_type
from cudabench.emulator.jit.texture_handles import BORDER, CLAMP, LEVEL_STEPS, MIRROR, WRAP

ONE = 256  # the sum of a fetch's weights
POSITION_BITS = 9  # one more than a weight has, for rounding
# The texels (x, y), (x + 1, y), (x, y + 1) and (x + 1, y + 1) of one slice, by their host addresses.
QUAD = record_type("", texels=("u8", 4), weights=("u8", 4))
_SMALLEST_NORMAL = 2.0**-126


class Neighbours(NamedTuple):
    """Two indices along an axis, which are negative in the border, and the weight of the second."""

    low: Any
    high: Any
    weight: Any


def signed(word: Value) -> Any:
    return word.view("s64")


def clip(value: Any, low: Any, high: Any) -> Any:
    return minimum(maximum(value, low), high)


def fixed_point(number: Value, one: Any, limit: Any, rounding: str = "floor") -> Any:
    """An f32 within plus and minus `limit`, times `one`, as an integer. NaN and subnormals count as zero."""
    wide = where(ir.intrinsic("fabs", number) >= _SMALLEST_NORMAL, number, 0).to("f64")
    return ir.intrinsic(rounding, clip(wide, -limit, limit) * one).to("s64")


@Native
def _index_outside(word: Value, length: Value, mode: Value) -> Value:
    """Apply an address mode to an index that is out of range."""
    index = signed(word)
    size = signed(length)
    with when(mode == CLAMP):
        give(clip(index, 0, size - 1))
    with when(mode == BORDER):
        give(-1)
    period = where(mode == MIRROR, 2 * size, size)
    place = (index % period + period) % period
    return where(place < size, place, period - 1 - place)


def _addressed(index: Any, size: Any, mode: Any) -> Any:
    found = Variable(index)
    with when(index.view("u64") >= size.view("u64")):
        found.value = signed(_index_outside(index, size, mode))
    return found.value


def level_size(descriptor: Any, axis: int, level: Any) -> Any:
    return signed(maximum(descriptor.extent[axis] >> level, 1))


def level_pitch(descriptor: Any, level: Any) -> Any:
    row_bytes = level_size(descriptor, 0, level) * signed(descriptor.texel_bytes)
    return where(descriptor.pitch != 0, signed(descriptor.pitch), row_bytes)


def texel_position(
    descriptor: Any, axis: int, coordinate: Value, size: Any, offset: Any, gathers: bool
) -> Any:
    """A coordinate, or a vector of them, in 256ths of a texel from the centre of the first one."""
    mode = descriptor.address_modes[axis]
    bits = signed(descriptor.coordinate_bits[axis])
    normalized = descriptor.normalized != 0
    repeats = (mode == WRAP) | (mode == MIRROR)
    # Beyond these limits the result is the same, and the products below would overflow.
    limit = where(normalized & ~repeats, ir.constant(2.0**6, "f64"), 2.0**26)
    position = fixed_point(coordinate, (1 << bits).to("f64"), limit)
    position &= where(repeats, (where(mode == WRAP, 1, 2).view("s64") << bits) - 1, -1)
    position = position * where(normalized, size, 1) >> bits - POSITION_BITS
    position += offset << POSITION_BITS

    from_centre = (position + 1 >> 1) - ONE // 2
    if gathers:
        return from_centre
    from_centre = where(mode == CLAMP, clip(from_centre, 0, (size - 1) * ONE), from_centre)
    nearest = position >> POSITION_BITS
    nearest = where(mode == CLAMP, clip(nearest, 0, size - 1), nearest)
    return where(descriptor.linear != 0, from_centre, nearest * ONE)


def neighbours(
    descriptor: Any, axis: int, coordinate: Value, size: Any, offset: Any, gathers: bool
) -> Neighbours:
    """The texels around a coordinate. Unless it `gathers`, one with no weight is replaced by the other."""
    position = texel_position(descriptor, axis, coordinate, size, offset, gathers)
    mode = descriptor.address_modes[axis]
    low = position >> 8
    weight = position & ONE - 1
    high = low + 1 if gathers else where(weight == 0, low, low + 1)
    return Neighbours(_addressed(low, size, mode), _addressed(high, size, mode), weight)


def share(weight: Any, fraction: Any) -> Any:
    """A fraction of a weight, rounded."""
    return weight * fraction + ONE // 2 >> 8


def fill_quad(
    quad: Any, descriptor: Any, level: Any, x: Neighbours, y: Neighbours, z: Any, weight: Any
) -> None:
    """Set a QUAD to the texels of slice `z`, and split its `weight` among them."""
    texel_bytes = signed(descriptor.texel_bytes)
    pitch = level_pitch(descriptor, level)
    start = descriptor.host + descriptor.level_offsets[level] + z * level_size(descriptor, 1, level) * pitch
    for corner, (row, column) in enumerate((row, column) for row in y[:2] for column in x[:2]):
        inside = start + row * pitch + column * texel_bytes
        quad.texels[corner] = where(z | row | column < 0, descriptor.at("border"), inside)
    # Each column's weight is split so that the sum stays exact.
    right = share(weight, x.weight)
    left = weight - right
    first = share(left, ONE - y.weight)
    last = share(right, y.weight)
    for corner, each in enumerate((first, right - last, left - first, last)):
        quad.weights[corner] = each


def quad_at(quads: Value, index: Any) -> Any:
    return Record(QUAD, quads + index * QUAD.itemsize)


def project_on_cube(
    direction: list[Any], gradients: list[list[Any]]
) -> tuple[Any, list[Any], list[list[Any]]]:
    """The face that a direction points at, and the coordinates and their gradients on that face."""

    def sizes(vector: list[Any]) -> list[Any]:
        return [where(each == each, ir.intrinsic("fabs", each), -1) for each in vector]

    size_x, size_y, size_z = sizes(direction)
    scale = 1 / maximum(maximum(size_x, size_y), size_z)
    scale = where(scale >= _SMALLEST_NORMAL, scale, 0)
    on_cube = [each * scale for each in direction]
    size_x, size_y, size_z = sizes(on_cube)
    is_z = (size_z >= size_x) & (size_z >= size_y)
    is_y = size_y >= size_x

    def by_axis(x: Any, y: Any, z: Any) -> Any:
        return where(is_z, z, where(is_y, y, x))

    negative = by_axis(*on_cube) < 0

    def across_face(vector: list[Any]) -> list[Any]:
        x, y, _ = vector
        flipped_x, _, flipped_z = (where(negative, -each, each) for each in vector)
        return [by_axis(-flipped_z, x, flipped_x), by_axis(-y, flipped_z, -y)]

    face = signed(by_axis(0, 2, 4) + negative.to("u64"))
    # From -1..1 to 0..1, rounding down where a float addition would round to nearest.
    coordinates = [
        (fixed_point(each, 2**20, 2) + 2**20).to("f32") * 2.0**-21 for each in across_face(on_cube)
    ]
    changes = []
    for gradient in gradients:
        # A GPU projects the neighbouring direction too, and takes the difference.
        moved = [each + change for each, change in zip(direction, gradient, strict=True)]
        depth = ir.intrinsic("fabs", by_axis(*moved))
        changes.append(
            across_face([(each / depth - at) / 2 for each, at in zip(moved, on_cube, strict=True)])
        )
    return face, coordinates, changes


def _rough_length(vector: Sequence[Any]) -> Any:
    """The texture unit's estimate of a vector's length, which needs no square root."""
    a, b, c = (ir.intrinsic("fabs", each) for each in (*vector, *[ir.constant(0, "f64")] * 2)[:3])
    largest = maximum(maximum(a, b), c)
    smallest = minimum(minimum(a, b), c)
    return largest + (a + b + c - largest - smallest) * (11 / 32) + smallest / 4


def level_from_gradients(descriptor: Any, along_x: Sequence[Any], along_y: Sequence[Any]) -> Any:
    """The level of detail in LEVEL_STEPS, from how coordinates change between neighbouring pixels."""
    sizes = [descriptor.extent[axis].to("f64") for axis in range(len(along_x))]
    dx = [each.to("f64") * size for each, size in zip(along_x, sizes, strict=True)]
    dy = [each.to("f64") * size for each, size in zip(along_y, sizes, strict=True)]
    diagonals = [[a + b * sign for a, b in zip(dx, dy, strict=True)] for sign in (1, -1)]
    diagonal = maximum(_rough_length(diagonals[0]), _rough_length(diagonals[1])) * (11 / 16)
    longest = maximum(maximum(_rough_length(dx), _rough_length(dy)), diagonal)
    return fixed_point(ir.call("log2", "f64", 0, longest).to("f32"), LEVEL_STEPS, 64, "rint")
