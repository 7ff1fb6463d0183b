"""The handlers that fetch from textures, find a place in a surface, and answer queries about both.

The first input of each is the handle, and the last operand is the index of its use in `texture_uses.USES`.
"""

from typing import Any, Literal, NamedTuple

from cudabench.emulator.jit import ir
from cudabench.emulator.jit.ir import Value, Variable, maximum, minimum, when, where
from cudabench.emulator.jit.scheduler import ALL
from cudabench.emulator.jit.step import Step, handler
from cudabench.emulator.jit.texture_filter import filtered, filtered_alone, gathered, unfiltered
from cudabench.emulator.jit.texture_footprint import (
    ONE,
    Neighbours,
    clip,
    fill_quad,
    fixed_point,
    level_from_gradients,
    level_pitch,
    level_size,
    neighbours,
    project_on_cube,
    quad_at,
    share,
    signed,
    texel_position,
)
from cudabench.emulator.jit.texture_handles import LEVEL_STEPS, Problem, Reading, fail, lanes_with_descriptors
from cudabench.emulator.texture_layout import FACES

_GATHER_ORDER = 2, 3, 1, 0  # the corners of a quad, anticlockwise from (x, y + 1)
_LAYER_MASK = 2**16 - 1  # a surface ignores a layer's other bits


class Form(NamedTuple):
    """What kind of fetch an instruction is."""

    geometry: str
    integer_coordinates: bool = False
    detail: Literal["", "level", "grad"] = ""
    has_offsets: bool = False
    gathers: int | None = None  # the channel, for tld4

    @property
    def is_layered(self) -> bool:
        return self.geometry.startswith("a")

    @property
    def is_cube(self) -> bool:
        return self.geometry.endswith("cube")

    @property
    def axes(self) -> int:
        """How many coordinates it has, besides a layer."""
        return 3 if self.is_cube else int(self.geometry[-2])

    @property
    def input_counts(self) -> tuple[int, int, int, int]:
        """How many inputs follow the handle: for the layer, coordinates, level of detail and offsets."""
        detail = {"": 0, "level": 1, "grad": 2 * self.axes}[self.detail]
        return int(self.is_layered), self.axes, detail, self.axes if self.has_offsets else 0


class _Request(NamedTuple):
    """One lane's fetch, with a cubemap's direction resolved to a slice and coordinates."""

    slice: Any
    coordinates: list[Any]
    offsets: list[Any]
    level: Any  # in LEVEL_STEPS


def _request(descriptor: Any, form: Form, inputs: list[Value]) -> _Request:
    remaining = iter(inputs)
    layers, given, details, offsets = ([next(remaining) for _ in range(count)] for count in form.input_counts)
    zero = ir.constant(0, "s64")
    layer = layers[0].to("s64") if layers else zero
    if not form.integer_coordinates:
        layer = minimum(layer, signed(descriptor.layers) - 1)
    coordinates: list[Any] = [
        each.view("s32").to("s64") if form.integer_coordinates else each.view("f32") for each in given
    ]
    gradients: list[Any] = [each.view("f32") for each in details]
    along = [gradients[: form.axes], gradients[form.axes :]]
    if form.is_cube:
        face, coordinates, along = project_on_cube(coordinates, along if form.detail == "grad" else [])
        layer = layer * FACES + face
    level = zero
    if form.detail == "level":
        level = fixed_point(gradients[0], LEVEL_STEPS, 64, "trunc") + signed(descriptor.level_bias)
    elif form.detail == "grad":
        level = level_from_gradients(descriptor, *along) + signed(descriptor.level_bias)
    level = clip(level, signed(descriptor.first_level), signed(descriptor.last_level))
    level = where(descriptor.level_linear != 0, level, level + LEVEL_STEPS // 2 & -LEVEL_STEPS)
    four_bits = [(each.view("s32") << 28 >> 28).to("s64") for each in offsets]
    return _Request(layer, coordinates, [*four_bits, zero, zero, zero], level)


def _footprint(descriptor: Any, form: Form, request: _Request, quads: Value) -> Any:
    """Fill a QUAD for each slice of each mipmap level that a fetch takes in. Gives how many."""
    coordinates = request.coordinates
    if form.geometry == "1d":  # the texture unit has one row at y = 0, where half of a border shows
        coordinates = [*coordinates, ir.constant(0, "f32")]
    count = Variable(0)
    coarser = request.level & LEVEL_STEPS - 1
    for turn in ir.count(where(coarser == 0, 1, 2)):
        level = (request.level >> 8).view("u64") + turn
        weight = where(turn == 0, ONE - coarser, coarser)
        x, y, *depth = [
            neighbours(
                descriptor,
                axis,
                each,
                level_size(descriptor, axis, level),
                request.offsets[axis],
                form.gathers is not None,
            )
            for axis, each in enumerate(coordinates)
        ] + [Neighbours(*[ir.constant(0, "s64")] * 3)] * (len(coordinates) == 1)
        if not depth:
            fill_quad(quad_at(quads, count.value), descriptor, level, x, y, request.slice, weight)
            count.value += 1
            continue
        (z,) = depth
        far = weight - share(weight, ONE - z.weight)
        for side in ir.count(where(z.weight == 0, 1, 2)):
            index = where(side == 0, z.low, z.high)
            fill_quad(
                quad_at(quads, count.value),
                descriptor,
                level,
                x,
                y,
                index,
                where(side == 0, weight - far, far),
            )
            count.value += 1
    return count.value


def _texel_at(descriptor: Any, request: _Request) -> Any:
    """The host address of the texel at integer coordinates. Outside the texture it is zero."""
    level = (request.level >> 8).view("u64")
    zero = ir.constant(0, "s64")
    x, y, z = (a + b for a, b in zip((*request.coordinates, zero, zero)[:3], request.offsets, strict=False))
    width, height, depth = (level_size(descriptor, axis, level) for axis in range(3))
    inside = (
        (x | y | z >= 0)
        & (x < width)
        & (y < height)
        & (z < depth)
        & (request.slice < signed(descriptor.layers))
    )
    inside &= descriptor.extent[0] != 0  # linear memory may be empty
    row = (request.slice + z) * height + y
    offset = row * level_pitch(descriptor, level) + x * signed(descriptor.texel_bytes)
    return where(inside, descriptor.host + descriptor.level_offsets[level] + offset, descriptor.at("zeros"))


def _whole_warp(step: Step, descriptor: Any, form: Form) -> None:
    """Do the common case with vectors: all lanes have one handle, and each takes one texel of it unblended.

    If the fetch is such a case, the handler goes on to the next step from here.
    """
    handles = step.cells(5, 64)
    is_plain = (descriptor.levels == 1) & ((descriptor.linear == 0) | (descriptor.reading == Reading.FLOAT))
    with when((step.mask == ALL) & is_plain & (ir.reduce("or", handles.all() ^ handles[0]) == 0)):
        offsets = step.warp.scratch
        strides = signed(descriptor.texel_bytes), level_pitch(descriptor, 0)
        wrong = Variable(ir.constant(0, "s64", 8))
        for part in ir.count(4):
            offset: Any = 0
            for axis, stride in enumerate(strides[: form.axes]):
                size = signed(descriptor.extent[axis])
                given = ir.load("u32", step.slot(6 + axis) + 32 * part, 8)
                if form.integer_coordinates:
                    position = given.view("s32").to("s64") * ONE
                else:
                    position = texel_position(
                        descriptor, axis, given.view("f32"), size, ir.constant(0, "s64"), False
                    )
                # The sign shows a place outside, and the low bits one between texels.
                wrong.value |= position | (size - 1) * ONE - position
                offset += (position >> 8) * stride
            ir.store(offsets.address + 64 * part, offset)
        with when(ir.reduce("or", wrong.value) & (2**63 | ONE - 1) == 0):
            ir.store(step.slot(4), offsets.all() + descriptor.start)
            for channel in range(4):
                ir.store(step.slot(channel), ir.constant(0, "u32", 32))
            host = descriptor.host
            for each in ir.count(descriptor.channels):
                results = step.cells(each)
                for lane in ir.count(32):
                    results[lane] = unfiltered(descriptor.address, host + offsets[lane], each)
                if not form.integer_coordinates:
                    with when(descriptor.linear != 0):
                        ir.store(results.address, filtered_alone(results.all()))
            step.go(step.next)


@handler
def fetch(step: Step, form: Form) -> None:
    """Do tex or tld4. The outputs are four channels, and the address of a texel that was read, or zero."""
    count = sum(form.input_counts)
    results = [step.cells(index) for index in range(4)]
    sources = [step.cells(6 + index) for index in range(count)]
    quads = step.warp.scratch.address
    for lane, descriptor in lanes_with_descriptors(step, 5, step.word(6 + count)):
        if form in (Form("2d"), Form("1d", integer_coordinates=True)):
            with when(lane == 0):
                _whole_warp(step, descriptor, form)
        request = _request(descriptor, form, [each[lane] for each in sources])
        if form.integer_coordinates:
            texel = _texel_at(descriptor, request)
        else:
            quad_count = _footprint(descriptor, form, request, quads)
            texel = quad_at(quads, 0).texels[0]
        is_own = texel - descriptor.address < descriptor.dtype.itemsize
        step.cells(4, 64)[lane] = where(is_own, 0, texel - descriptor.host + descriptor.start)
        for result in results:
            result[lane] = 0
        if form.gathers is not None:
            with when(descriptor.channels > form.gathers):
                for result, corner in zip(results, _GATHER_ORDER, strict=True):
                    result[lane] = gathered(
                        descriptor.address, quad_at(quads, 0).texels[corner], form.gathers
                    )
            continue
        filters = (descriptor.linear | descriptor.level_linear != 0) & (descriptor.reading != Reading.BITS)
        for channel in ir.count(descriptor.channels):
            if form.integer_coordinates:
                step.cells(channel)[lane] = unfiltered(descriptor.address, texel, channel)
                continue
            with when(filters):
                step.cells(channel)[lane] = filtered(descriptor.address, quads, quad_count, channel)
            with when(~filters):
                step.cells(channel)[lane] = unfiltered(descriptor.address, texel, channel)


@handler
def locate(step: Step, geometry: str, boundary: str) -> None:
    """Find the address of a surface access, which is zero if it is to be left out.

    The operands are the address to set, the handle, any layer, the coordinates, and the bytes of the access.
    """
    form = Form(geometry)
    count = sum(form.input_counts)
    size = signed(step.word(2 + count))
    for lane, descriptor in lanes_with_descriptors(step, 1, step.word(3 + count)):
        given = [step.cells(2 + index)[lane].view("s32").to("s64") for index in range(count)]
        zero = ir.constant(0, "s64")
        x, y, z = (*given[form.is_layered :], zero, zero)[:3]
        row_bytes = signed(descriptor.extent[0] * descriptor.texel_bytes)
        height = signed(descriptor.extent[1])
        slices = signed(descriptor.extent[2] * descriptor.layers)
        if form.is_layered:
            z = given[0] & _LAYER_MASK
        handle = step.cells(1, 64)[lane]
        with when(x & size - 1 != 0):
            fail(step, Problem.MISALIGNED, lane, handle, x, y, z, size)
        if boundary == "clamp":
            x = maximum(minimum(x, row_bytes - size & -size), 0)
            y = clip(y, 0, height - 1)
            z = clip(z, 0, slices - 1)
        inside = (x | y | z >= 0) & (x + size <= row_bytes) & (y < height) & (z < slices)
        if boundary == "trap":
            with when(~inside):
                fail(step, Problem.OUTSIDE, lane, handle, x, y, z, size)
        step.cells(0, 64)[lane] = where(inside, descriptor.start + (z * height + y) * row_bytes + x, 0)


@handler
def query(step: Step, axis: int) -> None:
    """Give the size along an axis. The operands are the result, the handle and the mipmap level."""
    for lane, descriptor in lanes_with_descriptors(step, 1, step.word(3)):
        level = step.cells(2)[lane].to("u64")
        size = descriptor.queried[axis]
        # Layers and missing dimensions do not shrink.
        shrunk = where(descriptor.extent[axis] > 1, maximum(size >> minimum(level, 63), 1), size)
        step.cells(0)[lane] = where(level < descriptor.levels, shrunk, 0)
