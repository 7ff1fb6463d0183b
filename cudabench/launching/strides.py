"""Warning when a view is copied to C order while its own strides are passed beside it."""

import numbers
import re
from collections import Counter
from collections.abc import Sequence

from cudabench.compiler.build import Function
from cudabench.devices.invocation import Array, Buffer
from cudabench.errors import warn

_STRIDE_NAME = re.compile(r"stride|pitch|step|^ld(_?\w|im)?$|^inc_?\w?$|^s_?\w\d?$", re.IGNORECASE)
_TELLING = 8  # a smaller number too often equals a stride by chance
_Number = tuple[str, int]  # a parameter and its value


def warn_of_old_strides(function: Function, args: Sequence[object], buffers: Sequence[Buffer]) -> None:
    """A kernel that steps through the copy with the view's strides would use the wrong elements."""
    copied = [each for each in buffers if each.data is not each.array and each.array.size > 1]
    if not copied:
        return
    numbers_given = [
        (name, int(value))
        for (name, kind), value in zip(function.parameters, args, strict=True)
        if kind.kind in ("int", "uint") and isinstance(value, numbers.Integral)
    ]
    sizes = {size for each in buffers for size in (*each.array.shape, each.array.size)}
    for buffer in copied:
        if found := _as_a_run(buffer, numbers_given) or _alone(buffer, numbers_given, sizes):
            name, value = found
            warn(
                f"{function.name}: {name} is {value}, a stride of the view {buffer.name}. But the kernel "
                f"gets a copy in C order, whose strides are {_in_elements(buffer.data)} elements. Pass "
                "those, or pass the whole array and not a view of it."
            )


def _in_elements(array: Array) -> tuple[int, ...]:
    return tuple(each // array.itemsize for each in array.strides)


def _as_a_run(buffer: Buffer, given: list[_Number]) -> _Number | None:
    """All of the view's strides in a row. Only their order tells a transposed square's from its copy's."""
    view = buffer.array
    if view.ndim < 2 or 1 in view.shape or view.strides == buffer.data.strides:
        return None
    runs = (given[start : start + view.ndim] for start in range(len(given)))
    wanted = view.strides, _in_elements(view)
    found = next((run for run in runs if tuple(value for _, value in run) in wanted), None)
    return max(found, key=lambda each: abs(each[1])) if found else None


def _alone(buffer: Buffer, given: list[_Number], sizes: set[int]) -> _Number | None:
    """One stride, which its name gives away, or a value that no array's size explains."""
    explained = Counter[int](buffer.array.shape) | Counter(sizes)
    times = Counter(value for _, value in given)
    suspects = [(name, value) for name, value in given if value in _lost_strides(buffer, name)]
    named = (each for each in suspects if _STRIDE_NAME.search(each[0]))
    odd = (each for each in suspects if abs(each[1]) >= _TELLING and times[each[1]] > explained[each[1]])
    return next(named, None) or next(odd, None)


def _lost_strides(buffer: Buffer, name: str) -> set[int]:
    """The strides that the view has and its copy lacks: in elements or, as a pitch always is, in bytes."""
    view, copy = buffer.array, buffer.data
    in_bytes = {each for each, size in zip(view.strides, view.shape, strict=True) if size > 1} - set(
        copy.strides
    )
    if re.search("pitch|byte", name, re.IGNORECASE):
        return in_bytes
    return (in_bytes - set(_in_elements(copy))) | {each // view.itemsize for each in in_bytes}
