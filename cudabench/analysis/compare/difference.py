"""How two outputs differ, element by element."""

import math
import numbers
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cudabench.compiler.ctype import CType
from cudabench.devices.invocation import Array
from cudabench.display import view
from cudabench.errors import ArgumentError
from cudabench.launching import memory
from cudabench.launching.arrays import describe

_RTOL = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Difference:
    """One output against a reference. `tolerance` is (rtol, atol), or None for an exact comparison."""

    count: int
    first_index: tuple[int, ...] | None
    max_abs_error: float
    tolerance: tuple[float, float] | None
    _where: Array = field(repr=False, compare=False)
    _example: str = field(repr=False, compare=False)


def explain(name: str, found: Difference) -> str:
    """Describe an output's first mismatch, and say how many there are."""
    index = ", ".join(map(str, found.first_index or ()))
    total = view.count(found._where.size, "element")
    verb = "is" if found.count == 1 else "are"
    return f"{name}[{index}] is {found._example}. {found.count:,} of its {total} {verb} wrong."


def reference(name: str, value: object, output: Array) -> Array:
    """What the user expects of an output, in the output's shape."""
    value = memory.on_host(value)
    try:
        wanted = np.asarray(
            value, output.dtype if output.dtype.names and not hasattr(value, "dtype") else None
        )
    except (TypeError, ValueError):
        wanted = np.asarray(None)
    fields = len(wanted.dtype.names or ()), len(output.dtype.names or ())
    if fields[0] != fields[1] or (wanted.dtype.kind in "OSUmM" and wanted.dtype != output.dtype):
        raise ArgumentError(
            f"expected[{name!r}] is {describe(value)}. Give an array like {name}: {output.dtype}."
        )
    if wanted.ndim == 0:
        return np.broadcast_to(wanted, output.shape)
    # Only a flat array may stand for another shape: a transposed one is a mistake.
    if wanted.size != output.size or (
        min(wanted.ndim, output.ndim) > 1 and wanted.squeeze().shape != output.squeeze().shape
    ):
        raise ArgumentError(
            f"expected[{name!r}] has shape {wanted.shape}, and {name} has {output.shape}. Reshape it."
        )
    return wanted.reshape(output.shape)


def tolerances(rtol: float | None, atol: float | None) -> tuple[float | None, float | None]:
    for label, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
            raise ArgumentError(f"{label} is {value!r}. Give a number that is not negative.")
    return rtol, atol


def between(got: Array, wanted: Array, kind: CType, rtol: float | None, atol: float | None) -> Difference:
    where = np.zeros(got.size, bool)
    largest, tolerances = 0.0, []
    for ours, theirs, precision in _columns(got.reshape(-1), wanted.reshape(-1), kind.element):
        tolerance = _tolerance(theirs, precision, rtol, atol) if precision else None
        tolerances += [tolerance] if tolerance else []
        for start in range(0, got.size, _CHUNK):  # in pieces, to bound the temporary arrays
            part = slice(start, start + _CHUNK)
            wrong, error = _mismatches(ours[part], theirs[part], tolerance)
            where[part] |= wrong.reshape(len(wrong), -1).any(axis=1)
            largest = max(largest, error)
    count, first, example = int(where.sum()), None, ""
    if count:
        first = tuple(map(int, np.unravel_index(where.argmax(), got.shape)))
        example = f"{_numbers(got, kind.element)[first]!s}, not {_numbers(wanted, kind.element)[first]!s}"
    return Difference(count, first, largest, max(tolerances, default=None), where.reshape(got.shape), example)


def _numbers(array: Array, kind: CType) -> Array:
    if kind.kind == "bfloat16" and array.dtype == np.uint16:
        return (array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32) if "float" in array.dtype.name and array.dtype.kind != "f" else array


def _columns(got: Array, wanted: Array, kind: CType) -> list[tuple[Array, Array, str | None]]:
    """The plain arrays inside two possibly structured ones, each with its float type, if it has one."""
    if got.dtype.names:
        theirs = wanted.dtype.names or ()
        pairs = zip(
            got.dtype.names, got.dtype.names if set(theirs) == set(got.dtype.names) else theirs, strict=True
        )
        types = {name: each.element for name, _, each in kind.fields}
        return [each for a, b in pairs for each in _columns(got[a], wanted[b], types.get(a, kind))]
    if kind.kind == "bfloat16" or got.dtype.name == "bfloat16":
        return [(_numbers(got, kind), _numbers(wanted, kind), "bfloat16")]
    precision = np.finfo(got.dtype).dtype.name if got.dtype.kind in "fc" else None
    return [(_numbers(got, kind), _numbers(wanted, kind), precision)]


def _tolerance(wanted: Array, precision: str, rtol: float | None, atol: float | None) -> tuple[float, float]:
    relative = _RTOL.get(precision, 1e-12)
    if atol is None:
        # A fixed atol would pass anything where the values are tiny, so it follows their usual size.
        sizes = np.abs(wanted[:: len(wanted) // 4096 | 1].astype(np.complex128))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        typical = min(float(np.median(sizes)), 10.0) if sizes.size else 0.0
        atol = float(f"{(relative if rtol is None else min(rtol, relative)) * typical:.1g}")
    return relative if rtol is None else rtol, atol


def _mismatches(got: Array, wanted: Array, tolerance: tuple[float, float] | None) -> tuple[Array, float]:
    """Where they differ, and the largest error. NaN equals NaN, and is infinitely far from a number."""
    same: Any = got == wanted
    if same.all():
        return ~same, 0.0
    if got.dtype.kind not in "biufc":
        return ~same, math.inf
    with np.errstate(all="ignore"):
        if got.dtype.kind in "iu" and wanted.dtype.kind in "iu" and got.itemsize == 8:
            # float64 cannot tell large neighbours apart.
            return ~same, float(np.abs(got[~same].astype(object) - wanted[~same].astype(object)).max())
        wide = np.complex128 if "c" in (got.dtype.kind, wanted.dtype.kind) else np.float64
        got, wanted = got.astype(wide), wanted.astype(wide)
        same |= np.isnan(got) & np.isnan(wanted)
        error = np.where(same, 0.0, np.nan_to_num(np.abs(got - wanted), nan=np.inf, posinf=np.inf))
        if tolerance:
            same |= np.isfinite(error) & (error <= tolerance[1] + tolerance[0] * np.abs(wanted))
    return ~same, float(error.max())
