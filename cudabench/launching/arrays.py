"""NumPy arrays as pointer arguments: checking them, and placing them in device memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from cudabench.compiler.ctype import CType
from cudabench.errors import ArgumentError
from cudabench.launching import views
from cudabench.launching.views import Array as Array
from cudabench.launching.views import View

# As cudaMalloc aligns. A gap at least this wide follows each array.
_ALIGNMENT = 256


@dataclass(slots=True)
class Out:
    _array: Any


def out(array: Any) -> Out:
    """Mark an argument as written only, so that it is not copied in.

    Elements that the kernel does not write are unspecified afterwards.
    """
    return array if isinstance(array, Out) else Out(array)


@dataclass(slots=True, eq=False)
class Buffer:
    """One array of a launch."""

    name: str
    type: CType  # of its elements
    array: Array  # the caller's
    data: Array  # the same in C order and native byte order: `array` itself where possible
    copied_in: bool
    copied_out: bool
    position: int  # of its pointer in the parameter block; -1 for a global variable
    offset: int = 0  # in the arena
    stands_in: bool = False  # for a device's array, where there is no GPU


@dataclass(slots=True)
class Remote:
    """An array of a launch that is in a GPU's memory already."""

    name: str
    type: CType
    view: View
    copied_in: bool
    position: int


def describe(value: object) -> str:
    """What a user passed, for a message."""
    if isinstance(value, Out):
        return f"out({describe(value._array)})"
    if isinstance(value, np.ndarray | View):
        return f"an array of {value.dtype} with shape {value.shape}"
    shown = repr(value) if not isinstance(value, int) or value.bit_length() < 256 else "of huge size"
    return f"the {type(value).__name__} {shown if len(shown) <= 40 else shown[:37] + '...'}"


def spell(dtype: np.dtype[Any]) -> str:
    """Python source for a dtype."""
    return f"np.{dtype.name}" if dtype.kind != "V" else f"np.{dtype!r}"


def buffer(name: str, pointer: CType, value: object, position: int) -> Buffer | Remote | None:
    """The buffer for a pointer argument, or None for a null pointer."""
    target = pointer.target
    assert target
    written_only = type(value) is Out
    array: Any = value._array if isinstance(value, Out) else value
    stands_in = not isinstance(array, np.ndarray)
    if type(array) is not np.ndarray:
        if value is None:
            return None
        if stands_in and (array := views.resolve(array)) is None:
            raise ArgumentError(f"{name} ({pointer.name}) got {describe(value)}. {_array_advice(target)}")
        if isinstance(array, View):
            return _remote(name, pointer, array, written_only, position)
        value = Out(array) if written_only else array
        array = array.view(np.ndarray)
    data, dtype = array, array.dtype
    if dtype is not target.element.dtype or not array.flags.c_contiguous:
        native = dtype.newbyteorder("=")
        if not target.accepts(native):
            raise ArgumentError(
                f"{name} ({pointer.name}) got {describe(value)}. {_dtype_advice(target, dtype)}"
            )
        if native != dtype or not array.flags.c_contiguous:
            data = array.astype(native, order="C")
    if written_only and (target.const or not array.flags.writeable):
        why = "the kernel cannot write to it" if target.const else "the array is read-only"
        raise ArgumentError(f"{name} ({pointer.name}) got out(...), but {why}. Pass it without out().")
    return Buffer(name, target, array, data, not written_only, not target.const, position, 0, stands_in)


def _remote(name: str, pointer: CType, view: View, written_only: bool, position: int) -> Remote:
    target, problem = pointer.target, ""
    assert target
    if not (view.dtype.isnative and target.accepts(view.dtype)):
        problem = _dtype_advice(target, view.dtype)
    elif not view.contiguous:
        problem = (
            "It is not contiguous, and device arrays are not copied: use .contiguous() or .copy() first."
        )
    elif view.address % target.alignment and view.nbytes:
        problem = (
            f"It does not start at a multiple of {target.alignment} bytes, as this type must. Pass a copy."
        )
    elif not (view.writable or target.const):
        problem = "It is read-only. Make the pointer const, or pass a writable array."
    elif written_only and target.const:
        problem = "The kernel cannot write to it. Pass it without out()."
    if problem:
        raise ArgumentError(f"{name} ({pointer.name}) got {describe(view)}. {problem}")
    return Remote(name, target, view, not written_only, position)


def _array_advice(target: CType) -> str:
    dtype = "" if target.kind in ("void", "opaque") else f", dtype={spell(target.element.dtype)}"
    return f"A pointer takes a device array, a NumPy array or None: pass np.array([...]{dtype})."


def _dtype_advice(target: CType, dtype: np.dtype[Any]) -> str:
    wanted = target.element.dtype
    if dtype.hasobject:
        return "Python objects cannot go to a kernel. Use a numeric or structured dtype."
    if wanted.names is not None:
        return f"It needs a structured dtype with the same layout: {spell(wanted)}"
    if target.element.kind == "bfloat16":
        return "It needs bfloat16 (from ml_dtypes), or uint16 that holds the bits."
    return f"It needs {wanted}: create the array with dtype={spell(wanted)}, or use .astype({spell(wanted)})."


def place(buffers: list[Buffer]) -> tuple[int, int, int]:
    """Give each buffer its offset. Returns the arena's size, where inputs end and where outputs start.

    Inputs come first and outputs last, so that a small launch moves each way in one copy.
    """
    inputs, both, outputs = [], [], []
    for group in _groups(buffers):
        first = group[0]
        if len(group) > 1 or (first.copied_in and first.copied_out):
            both.append(group)
        elif first.copied_in:
            inputs.append(group)
        else:
            outputs.append(group)
    outputs_start = _lay(inputs, 0)
    inputs_end = _lay(both, outputs_start)
    return _lay(outputs, inputs_end), inputs_end, outputs_start


def _lay(groups: list[list[Buffer]], end: int) -> int:
    for group in groups:
        if len(group) == 1:
            group[0].offset = end
            end += group[0].data.nbytes
        else:
            end = _lay_together(group, end)
        end += _ALIGNMENT + -end % _ALIGNMENT
    return end


def _lay_together(group: list[Buffer], start: int) -> int:
    addresses = [byte_bounds(each.data)[0] for each in group]
    lowest = min(addresses)
    # The widest type is the one that needs an aligned start.
    _, widest = min((-each.type.size, at) for each, at in zip(group, addresses, strict=True))
    start += -(widest - lowest) % _ALIGNMENT
    for each, address in zip(group, addresses, strict=True):
        each.offset = start + address - lowest
    return max(each.offset + each.data.nbytes for each in group)


def _groups(buffers: list[Buffer]) -> list[list[Buffer]]:
    """The buffers, with those that alias together."""
    # Distinct arrays that own their memory cannot overlap, and that is the common case.
    if len({id(each.array) for each in buffers if each.array.flags.owndata}) == len(buffers):
        return [[each] for each in buffers]
    groups: list[list[Buffer]] = []
    for each in buffers:
        joined = [group for group in groups if any([_alias(member, each) for member in group])]  # noqa: C419
        groups = [group for group in groups if group not in joined]
        groups.append([*(member for group in joined for member in group), each])
    return groups


def _alias(first: Buffer, second: Buffer) -> bool:
    one, other = first.array, second.array
    if not np.may_share_memory(one, other):
        return False
    if first.data is one and second.data is other:
        return True
    if one.__array_interface__ | {"data": byte_bounds(one)} == other.__array_interface__ | {
        "data": byte_bounds(other)
    }:
        second.data = first.data
        return True
    if all(each.copied_out and each.array.flags.writeable for each in (first, second)) and _overlap(
        one, other
    ):
        raise ArgumentError(
            f"{first.name} and {second.name} are different views of the same memory, not both contiguous, "
            "and the kernel may write to each. Pass a copy of one, or make one a const pointer."
        )
    return False


def _overlap(one: Array, other: Array) -> bool:
    try:
        return bool(np.shares_memory(one, other, max_work=10**6))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
