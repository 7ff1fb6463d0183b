"""How an output differs from the values that it should have, element by element."""

import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cudabench.compiler.ctype import CType
from cudabench.devices.invocation import Array
from cudabench.display import view
from cudabench.errors import ArgumentError
from cudabench.launching import memory
from cudabench.launching.arrays import describe

_RTOL = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
_FLOAT16_STEP = 2.0**-24  # between its values below 6e-5, which no kernel can give more exactly
_CHUNK = 1 << 20  # elements are compared in pieces, to bound the temporary arrays


class Tolerance(NamedTuple):
    """The user's tolerance for floats. None stands for the default of each type."""

    rtol: float | None = None
    atol: float | None = None
    scale: float = 0  # the default atol is at least what values of this size would get


class Reference(NamedTuple):
    """The values that an output should have, and the C++ type that says how to read its bits."""

    values: Array
    type: CType


class Column(NamedTuple):
    """A plain array, or one field of a structured one, beside its reference."""

    got: Array
    wanted: Array
    precision: str | None  # the name of its float type, if it has one


@dataclass(frozen=True)
class Difference:
    """One output against a reference. `tolerance` is (rtol, atol), or None for an exact comparison."""

    count: int
    first_index: tuple[int, ...] | None
    max_abs_error: float
    tolerance: tuple[float, float] | None
    _where: Array = field(repr=False, compare=False)  # a mask of the mismatches
    _example: str = field(repr=False, compare=False)  # the first one, such as "1.0, not 1.5"


def explain(name: str, found: Difference, *, values: bool = True) -> str:
    """Describe an output's first mismatch, with or without its values, and say how many there are."""
    total = view.count(found._where.size, "element")
    verb = "is" if found.count == 1 else "are"
    first = f"{element_name(name, found)} is {found._example if values else 'wrong'}"
    if found._where.size == 1:
        return f"{first}."
    return f"{first}. {found.count:,} of its {total} {verb} wrong."


def explain_unwritten(name: str, where: Array) -> str:
    found = never_written(where)
    return f"{some_elements(name, found)} never written, starting at {element_name(name, found)}."


def some_elements(name: str, found: Difference) -> str:
    """Start a sentence about the mismatches, such as "3 of the 8 elements of y were"."""
    if found._where.size == 1:
        return f"The only element of {name} was"
    verb = "was" if found.count == 1 else "were"
    return f"{found.count:,} of the {view.count(found._where.size, 'element')} of {name} {verb}"


def element_name(name: str, found: Difference) -> str:
    """Name the first mismatch, such as "c[3, 4]"."""
    return f"{name}[{', '.join(map(str, found.first_index or (0,)))}]"


def shaped_like(output: Array, name: str, value: object) -> Array:
    """Check what the user expects of an output, and return it in the output's shape."""
    value = memory.on_host(value)
    dtype = output.dtype if output.dtype.names and not hasattr(value, "dtype") else None
    try:
        wanted = np.asarray(value, dtype)
    except (TypeError, ValueError):
        wanted = np.asarray(None)
    same_fields = len(wanted.dtype.names or ()) == len(output.dtype.names or ())
    if not same_fields or (wanted.dtype.kind in "OSUmM" and wanted.dtype != output.dtype):
        raise ArgumentError(
            f"expected[{name!r}] is {describe(value)}. Give an array like {name}: {output.dtype}."
        )
    if wanted.ndim == 0:
        return np.broadcast_to(wanted, output.shape)
    # Only a flat array may stand for another shape: a transposed one is a mistake.
    either_flat = min(wanted.ndim, output.ndim) <= 1
    if wanted.size != output.size or not (either_flat or wanted.squeeze().shape == output.squeeze().shape):
        raise ArgumentError(
            f"expected[{name!r}] has shape {wanted.shape}, and {name} has {output.shape}. Reshape it."
        )
    return wanted.reshape(output.shape)


def checked_tolerance(rtol: float | None, atol: float | None) -> Tolerance:
    for label, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
            raise ArgumentError(f"{label} is {value!r}. Give a number that is not negative.")
    return Tolerance(None if rtol is None else float(rtol), None if atol is None else float(atol))


def between(got: Array, reference: Reference, tolerance: Tolerance) -> Difference:
    """Compare an output with its reference. An element of a struct is wrong if any of its fields is."""
    where = np.zeros(got.size, bool)
    largest = 0.0
    used = []
    for column in columns(got, reference):
        limits = _limits(column, tolerance)
        if limits:
            used.append(limits)
        for part, wrong, error in _compare_in_pieces(column, limits):
            where[part] |= wrong.reshape(len(wrong), -1).any(axis=1)
            largest = max(largest, error)
    where = where.reshape(got.shape)
    first = _first(where)
    example = ""
    if first is not None:
        kind = reference.type.element
        example = f"{_numbers(got, kind)[first]!s}, not {_numbers(reference.values, kind)[first]!s}"
    return Difference(int(where.sum()), first, largest, max(used, default=None), where, example)


def matches(got: Array, reference: Reference, tolerance: Tolerance) -> bool:
    """Say whether `between` would find no mismatch, which is quicker where there is one."""
    return not any(
        wrong.any()
        for column in columns(got, reference)
        for _, wrong, _ in _compare_in_pieces(column, _limits(column, tolerance))
    )


def never_written(where: Array) -> Difference:
    """Return the difference of an output in which the kernel did not write the masked elements."""
    return Difference(int(where.sum()), _first(where), math.inf, None, where, "never written")


def is_too_loose(got: Array, reference: Reference, tolerance: Tolerance) -> bool:
    """Say whether an output matches only under a tolerance that zeros would pass as well."""
    if tolerance == Tolerance():
        return False
    for column in columns(got, reference):
        if limits := _limits(column, tolerance):
            sizes = np.abs(column.wanted[np.isfinite(column.wanted)]).astype(np.float64)
            largest = float(sizes.max(initial=0))
            rtol, atol = limits
            zeros_pass = math.inf in limits or (largest > 0 and largest * (1 - rtol) <= atol)
            if zeros_pass and any(
                wrong.any() for _, wrong, _ in _compare_in_pieces(column, (0, largest / 10))
            ):
                return True
    return False


def weakness(name: str, got: Array, reference: Reference, tolerance: Tolerance) -> str | None:
    """Say why a match shows little, if it does."""
    for column in columns(got, reference):
        if not column.precision or column.got.size < 2:
            continue
        step = len(column.got) // 4096 | 1
        sample = Column(column.got[::step], column.wanted[::step], column.precision)
        if np.isnan(sample.wanted).all() and np.isnan(column.wanted).all():
            return f"Every expected value of {name} is NaN, so check the inputs and the reference."
        if tolerance.atol:
            far = _mismatches(sample.got, sample.wanted, (0.1, 0))[0] & (sample.wanted != 0)
            if far.mean() > 0.5:
                return (
                    f"Most values of {name} are off by over 10%, and match only because they are small "
                    f"beside atol={tolerance.atol:g}."
                )
    return None


def columns(got: Array, reference: Reference) -> list[Column]:
    """Take an output and its reference apart into plain arrays, whose first axis runs over the elements."""
    return _columns(got.reshape(-1), reference.values.reshape(-1), reference.type.element)


def _columns(got: Array, wanted: Array, kind: CType) -> list[Column]:
    if ours := got.dtype.names:
        theirs = wanted.dtype.names or ()
        pairs = zip(ours, ours if set(theirs) == set(ours) else theirs, strict=True)
        types = {name: each.element for name, _, each in kind.fields}
        return [each for a, b in pairs for each in _columns(got[a], wanted[b], types.get(a, kind))]
    precision = None
    if kind.kind == "bfloat16" or got.dtype.name == "bfloat16":
        precision = "bfloat16"
    elif got.dtype.kind in "fc":
        precision = np.finfo(got.dtype).dtype.name
    return [Column(_numbers(got, kind), _numbers(wanted, kind), precision)]


def _numbers(array: Array, kind: CType) -> Array:
    """Convert the float types that NumPy lacks, and bfloat16 that is held as uint16, to float32."""
    if kind.kind == "bfloat16" and array.dtype == np.uint16:
        return (array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32) if "float" in array.dtype.name and array.dtype.kind != "f" else array


def median_size(values: Array) -> float:
    """Return the median magnitude of a sample of the finite values other than zero, or else 0."""
    sizes = np.abs(values[:: len(values) // 4096 | 1].astype(np.complex128))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0


def _first(where: Array) -> tuple[int, ...] | None:
    return tuple(map(int, np.unravel_index(where.argmax(), where.shape))) if where.any() else None


def _limits(column: Column, tolerance: Tolerance) -> tuple[float, float] | None:
    """Return a column's rtol and atol with the defaults filled in, or None if it is compared exactly."""
    if not column.precision:
        return None
    default = _RTOL.get(column.precision, 1e-12)
    rtol = default if tolerance.rtol is None else tolerance.rtol
    if tolerance.atol is not None:
        return rtol, tolerance.atol
    # A fixed atol would pass anything where the values are tiny, so it follows their usual size.
    typical = max(min(median_size(column.wanted), 10.0), tolerance.scale)
    atol = min(rtol, default) * typical
    if column.precision == "float16" and rtol and typical > _FLOAT16_STEP:
        atol = max(atol, _FLOAT16_STEP)
    return rtol, float(f"{atol:.1g}")


def _compare_in_pieces(
    column: Column, limits: tuple[float, float] | None
) -> Iterator[tuple[slice, Array, float]]:
    """Yield each piece of a column, a mask of its mismatches, and its largest error."""
    for start in range(0, len(column.got), _CHUNK):
        part = slice(start, start + _CHUNK)
        yield part, *_mismatches(column.got[part], column.wanted[part], limits)


def _mismatches(got: Array, wanted: Array, limits: tuple[float, float] | None) -> tuple[Array, float]:
    """Return the mismatches and the largest error. NaN equals NaN, but is infinitely far from a number."""
    with np.errstate(all="ignore"):
        if got.dtype.kind in "iu" and got.itemsize == 8 and wanted.dtype.kind in "iuf":
            return _mismatches_of_64_bits(got, wanted)
        same: Any = got == wanted
        if same.all():
            return ~same, 0.0
        if got.dtype.kind not in "biufc":
            return ~same, math.inf
        wide = np.complex128 if "c" in (got.dtype.kind, wanted.dtype.kind) else np.float64
        got = got.astype(wide)
        wanted = wanted.astype(wide)
        same |= np.isnan(got) & np.isnan(wanted)
        error = np.where(same, 0.0, np.nan_to_num(np.abs(got - wanted), nan=np.inf, posinf=np.inf))
        if limits:
            rtol, atol = limits
            same |= np.isfinite(error) & (error <= atol + rtol * np.abs(wanted))
    return ~same, float(error.max())


def _mismatches_of_64_bits(got: Array, wanted: Array) -> tuple[Array, float]:
    """Compare long integers exactly. As float64, large neighbours would be equal."""
    wrong = got != wanted
    if wanted.dtype.kind == "f":
        wrong |= got != wanted.astype(got.dtype)
    pairs = zip(got[wrong].tolist(), wanted[wrong].tolist(), strict=True)
    errors = (abs(ours - (int(theirs) if theirs % 1 == 0 else theirs)) for ours, theirs in pairs)
    return wrong, max((math.inf if math.isnan(each) else float(each) for each in errors), default=0.0)
