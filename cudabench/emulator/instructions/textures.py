"""Texture fetches, surface loads and stores, and queries of both, through objects and not references."""

from typing import Any

from cudabench.emulator.instructions.float_formats import encode
from cudabench.emulator.jit import texture_access
from cudabench.emulator.jit.ir import Native
from cudabench.emulator.jit.texture_access import Form
from cudabench.emulator.kinds import Simple
from cudabench.emulator.lowering import Given, Lowering, flat, rule
from cudabench.emulator.ops import Source, UnsupportedError
from cudabench.emulator.texture_uses import USES, use_of
from cudabench.ptx.syntax import Address, Group, Name, Register, Variable

_GEOMETRY = r"\.(1d|2d|3d|a1d|a2d|cube|acube)"
_SURFACE_GEOMETRY = r"\.(1d|2d|3d|a1d|a2d)"
_SURFACE_VALUE = r"(?:\.v[24])?\.b(8|16|32|64)"
_BOUNDARY = r"\.(trap|clamp|zero)"
_AXES = "width", "height", "depth"


def _handle_and_coordinates(lower: Lowering, operand: Given) -> tuple[Source, list[Given]]:
    """Take apart [handle, {x, y}], or [handle]."""
    base = operand.base if isinstance(operand, Address) else operand
    handle, *rest = base.items if isinstance(base, Group) else [base]
    if isinstance(handle, Name | Variable) or len(rest) > 1:
        raise UnsupportedError("texture and surface references")
    return lower.source(handle, "u64"), flat(rest)


def _emit(lower: Lowering, handler: Native, outs: list[Any], ins: list[Source], *data: int) -> None:
    use = use_of(lower.opcode)
    assert use
    lower.emit(Simple.TEXTURE, handler, outs, ins, [*data, USES.index(use)])


def _fetch(lower: Lowering, form: Form) -> list[Register]:
    """Emit the fetch of a tex or a tld4, and give its four channels."""
    _, place, *rest = lower.operands
    handle, given = _handle_and_coordinates(lower, place)
    details = {"": 0, "level": 1, "grad": 2}[form.detail]
    if any(not isinstance(each, Group) for each in rest[details:]):
        raise UnsupportedError("a texture fetch that compares depths")
    form = form._replace(has_offsets=len(rest) > details)
    kind = "s32" if form.integer_coordinates else "f32"
    inputs = [lower.source(given.pop(0), "u32")] if form.is_layered else []
    inputs += [lower.source(each, kind) for each in given[: form.axes]]
    for index, operand in enumerate(rest):
        kind = "f32" if index < details else "s32"
        inputs += [lower.source(each, kind) for each in flat([operand])[: form.axes]]
    channels = [Register("", 32) for _ in range(4)]
    texel = Register("", 64)
    _emit(lower, texture_access.fetch(form), [*channels, texel], [handle, *inputs])
    if lower.observed:
        # An ordinary load of one texel shows the sanitizer its races, and whether it is initialised.
        byte = lower.value("mov.b32", 0)
        with lower.only_if(lower.value("setp.ne.u64", texel, 0, bits=1)):
            lower.run("ld.global.u8", byte, Address(texel, 0))
        for each in channels:
            lower.apply(lambda value, _: value, "u32", "u32 u32", [each, each, byte], variant="depends")
    return channels


def _give(lower: Lowering, values: list[Register]) -> None:
    """Set the destinations. A predicate after them says that the texels are resident, as they always are."""
    targets = flat(lower.operands[:1])
    for target, value in zip(targets, values, strict=False):
        lower.copy(target, value)
    for resident in targets[len(values) :]:
        lower.run("setp.eq.u32", resident, 0, 0)


@rule("tex", rf"(?:\.base|\.(level|grad))?{_GEOMETRY}\.(v4\.[usf]32|v4\.f16|v2\.f16x2)\.(s32|f32)")
def _tex(lower: Lowering, name: str, detail: Any, geometry: str, result: str, coordinates: str) -> None:
    if coordinates == "s32" and (detail or "cube" in geometry):
        raise UnsupportedError
    values = _fetch(lower, Form(geometry, coordinates == "s32", detail))
    if "f16" in result:
        for each in values:
            lower.apply(lambda value: encode(value.to("f64"), "f16", "rn"), "u32", "f32", [each, each])
    if "x2" in result:
        values = [lower.value("bfi.b32", high, low, 16, 16) for low, high in (values[:2], values[2:])]
    _give(lower, values)


@rule("tld4", r"\.(r|g|b|a)\.(2d|a2d|cube|acube)\.v4\.[usf]32\.f32")
def _gather(lower: Lowering, name: str, channel: str, geometry: str) -> None:
    _give(lower, _fetch(lower, Form(geometry, gathers="rgba".index(channel))))


@rule("txq", r"(?:\.level)?\.(width|height|depth)\.b32")
@rule("suq", r"\.(width|height|depth)\.b32")
def _query(lower: Lowering, name: str, axis: str) -> None:
    result, place, level = (*lower.operands, 0)[:3]
    handle, _ = _handle_and_coordinates(lower, place)
    _emit(lower, texture_access.query(_AXES.index(axis)), [result], [handle, lower.source(level, "s32")])


def _locate(lower: Lowering, place: Given, geometry: str, boundary: str, size: int) -> Register:
    """The address of so many bytes of a surface, or zero where the boundary mode leaves the access out."""
    handle, given = _handle_and_coordinates(lower, place)
    coordinates = [lower.source(each, "s32") for each in given[: sum(Form(geometry).input_counts)]]
    address = Register("", 64)
    _emit(lower, texture_access.locate(geometry, boundary), [address], [handle, *coordinates], size)
    return address


def _alignment_tests(lower: Lowering, address: Register, size: int) -> tuple[Register, Register]:
    """Whether an access can be made whole, and whether byte by byte. Rows of narrow texels start anywhere."""
    misaligned = lower.value("setp.ne.u64", lower.value("and.b64", address, size - 1, bits=64), 0, bits=1)
    present = lower.value("setp.ne.u64", address, 0, bits=1)
    return lower.value("xor.pred", present, misaligned, bits=1), misaligned


def _whole(values: list[Any], bits: str) -> tuple[str, Group]:
    """The end of the opcode of an ordinary load or store of these values, and its operand."""
    vector = f".v{len(values)}" if len(values) > 1 else ""
    return f"global{vector}.b{bits}", Group(tuple(values))


@rule("suld", rf"\.b{_SURFACE_GEOMETRY}(?:\.(?:ca|cg|cs|cv))?{_SURFACE_VALUE}{_BOUNDARY}")
def _surface_load(lower: Lowering, name: str, geometry: str, bits: str, boundary: str) -> None:
    width = int(bits) // 8
    kind = "b64" if width == 8 else "b32"
    targets = flat(lower.operands[:1])
    address = _locate(lower, lower.operands[1], geometry, boundary, width * len(targets))
    values = [lower.value(f"mov.{kind}", 0, bits=int(kind[1:])) for _ in targets]
    aligned, misaligned = _alignment_tests(lower, address, width * len(targets))
    suffix, whole = _whole(values, bits)
    with lower.only_if(aligned):
        lower.run(f"ld.{suffix}", whole, Address(address, 0))
    with lower.only_if(misaligned):
        for at in range(width * len(values)):
            value = values[at // width]
            byte = lower.value("ld.global.u8", Address(address, at), bits=value.bits)
            lower.run(f"bfi.{kind}", value, byte, value, at % width * 8, 8)
    _give(lower, values)


@rule("sust", rf"\.b{_SURFACE_GEOMETRY}(?:\.(?:wb|cg|cs|wt))?{_SURFACE_VALUE}{_BOUNDARY}")
def _surface_store(lower: Lowering, name: str, geometry: str, bits: str, boundary: str) -> None:
    width = int(bits) // 8
    wide = 64 if width == 8 else 32
    values = flat(lower.operands[1:])
    address = _locate(lower, lower.operands[0], geometry, boundary, width * len(values))
    aligned, misaligned = _alignment_tests(lower, address, width * len(values))
    suffix, whole = _whole(values, bits)
    with lower.only_if(aligned):
        lower.run(f"st.{suffix}", Address(address, 0), whole)
    with lower.only_if(misaligned):
        for at in range(width * len(values)):
            byte = lower.value(f"shr.b{wide}", values[at // width], at % width * 8, bits=wide)
            lower.run("st.global.u8", Address(address, at), byte)


@rule("sured", rf"\.b\.(add|min|max|and|or)\.(1d|2d|3d)\.([usb]32|[us]64){_BOUNDARY}")
def _surface_reduce(
    lower: Lowering, name: str, operation: str, geometry: str, kind: str, boundary: str
) -> None:
    address = _locate(lower, lower.operands[0], geometry, boundary, int(kind[1:]) // 8)
    with lower.only_if(lower.value("setp.ne.u64", address, 0, bits=1)):
        lower.run(f"red.global.{operation}.{kind}", Address(address, 0), lower.operands[1])
