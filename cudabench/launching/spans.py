"""An array for a `cuda::std::span` or `mdspan`, whose extents and strides come from its shape."""

from math import prod
from typing import Any

from cudabench.compiler.ctype import CType, Span
from cudabench.devices.invocation import Array, Buffer, DeviceBuffer, View
from cudabench.errors import ArgumentError
from cudabench.launching import arrays, interop


def pack(name: str, kind: CType, value: Any, block: bytearray, at: int) -> Buffer | DeviceBuffer:
    """Write the extents and strides into `block`, and give the buffer for the pointer."""
    span = kind.span
    assert span
    array = interop.resolve(arrays.unmarked(value))
    assert array is not None

    def refusal(fix: str) -> ArgumentError:
        return ArgumentError(f"{name} ({kind.name}) got {arrays.describe(array)}. {fix}")

    label = name
    if span.layout == "left" and len(span.extents) > 1 and len(array.shape) > 1:
        label = f"{name}.T"  # whose C order is this one's Fortran order
        value = _transposed(value, array, len(span.extents))
        if value is None:
            raise refusal("layout_left takes a NumPy array, or a CuPy or PyTorch one in Fortran order.")
    pointer = CType("pointer", kind.name, kind.name, 8, target=span.element)
    buffer = arrays.buffer(label, pointer, value, at + span.pointer_offset)
    assert buffer
    shape = _shape(span, array)
    if shape is None or any(
        fixed not in (None, size) for fixed, size in zip(span.extents, shape, strict=True)
    ):
        raise refusal(f"It needs {_wanted(span, array)}.")
    dynamic = [size for fixed, size in zip(span.extents, shape, strict=True) if fixed is None]
    strides = [prod(shape[axis + 1 :]) for axis in range(len(span.stride_offsets))]
    if index := span.index:
        if max(prod(shape), *shape, 0) >= 2 ** (8 * index.size - (index.kind == "int")):
            raise refusal(f"Its index type, {index.name}, cannot count so many elements. Use a wider one.")
        for offset, number in zip(span.extent_offsets + span.stride_offsets, dynamic + strides, strict=True):
            block[at + offset : at + offset + index.size] = number.to_bytes(index.size, "little")
    return buffer


def _transposed(value: Any, array: Array | View, rank: int) -> Any:
    """The argument with its first `rank` axes reversed, or None if its library has no such view."""
    axes = (*reversed(range(min(rank, len(array.shape)))), *range(rank, len(array.shape)))
    given = arrays.unmarked(value)
    if not (reorder := getattr(given, "permute", None) or getattr(given, "transpose", None)):
        return None
    return arrays.out(reorder(axes)) if given is not value else reorder(axes)


def _parts(span: Span, array: Array | View) -> int:
    """How many of the array's items make one element, as four floats make a float4."""
    return max(span.element.size // array.dtype.itemsize, 1)


def _shape(span: Span, array: Array | View) -> tuple[int, ...] | None:
    """The array's shape in elements, or None if it has the wrong axes."""
    parts = _parts(span, array)
    if span.flat:
        count, rest = divmod(prod(array.shape), parts)
        return None if rest else (count,)
    rank = len(span.extents)
    if len(array.shape) < rank or prod(array.shape[rank:]) != parts:
        return None
    return array.shape[:rank] if parts > 1 or len(array.shape) == rank else None


def _wanted(span: Span, array: Array | View) -> str:
    parts = _parts(span, array)
    if span.flat:
        (fixed,) = span.extents
        return f"a multiple of {parts} items" if fixed is None else f"{fixed * parts:,} items"
    sizes = ["any" if fixed is None else str(fixed) for fixed in span.extents]
    if parts > 1:
        sizes.append(str(parts))
    return f"the shape ({', '.join(sizes)}{',' if len(sizes) == 1 else ''})"
