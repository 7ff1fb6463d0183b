"""Matches that show little, because of the tolerance, the inputs or the expected values."""

import math
import re
from typing import Any

import numpy as np

from cudabench.analysis.compare import difference, formats
from cudabench.analysis.compare.difference import Column, Reference, Tolerance
from cudabench.analysis.compare.reruns import Trial
from cudabench.compiler.ctype import CType
from cudabench.devices.invocation import Array, Buffer, Invocation, raw

_COARSE = re.compile(r"\b(sin|cos|tanh)\.approx\.")
_FAR = (0.1, 0.0)  # rtol and atol
_SAMPLE = 4096
_NOISE = {"float64": 64, "float32": 16, "float16": 1, "bfloat16": 1}  # in epsilons
_SEVERAL = 16  # elements; fewer may well be equal
_EXACT = 2**22  # above this, a float32 is often a whole number by rounding
_SMALLEST_NORMAL = {"float64": 2.0**-1022, "float32": 2.0**-126, "float16": 2.0**-14, "bfloat16": 2.0**-126}


def is_too_loose(got: Array, reference: Reference, tolerance: Tolerance) -> bool:
    """Say whether an output matches only under a tolerance that zeros would pass as well."""
    if tolerance == Tolerance():
        return False
    for column in difference.columns(got, reference):
        if limits := difference.limits_of(column, tolerance):
            rtol, atol = limits
            if _largest(_sample(column)) * (1 - rtol) > atol:  # which settles it for nearly every array
                continue
            largest = _largest(column)
            zeros_pass = math.inf in limits or (largest > 0 and largest * (1 - rtol) <= atol)
            if zeros_pass and not difference.is_within(column, (0, largest / 10)):
                return True
    return False


def is_within_but_distinct(values: Array, reference: Reference, tolerance: Tolerance) -> bool:
    """Say whether some values match a reference, although they differ by more than their type rounds."""
    columns = difference.columns(values, reference)
    limits = [difference.limits_of(each, tolerance) for each in columns]
    # The sample comes first, since nearly every array that is tried is nothing like the reference.
    if not all(map(difference.is_within, map(_sample, columns), limits)):
        return False
    return all(map(difference.is_within, columns, limits)) and not all(map(_is_only_rounded, columns))


def _is_only_rounded(column: Column) -> bool:
    if column.precision not in formats.EPSILON:
        return difference.is_within(column, None)
    return difference.is_within(column, (0, formats.EPSILON[column.precision] * _largest(column)))


def _largest(column: Column) -> float:
    """The greatest size of a finite expected value."""
    return float(difference.magnitudes(column.wanted[np.isfinite(column.wanted)]).max(initial=0))


def weakness(name: str, got: Array, reference: Reference, tolerance: Tolerance) -> str | None:
    """Say why a match shows little, if it does."""
    if _has_unnamed_bit_fields(got.dtype, reference.type.element):
        return f"The bit-fields of {name} were not compared. Give its dtype an integer field in their place."
    for column in difference.columns(got, reference):
        limits = difference.limits_of(column, tolerance)
        if not (limits and column.got.size):
            continue
        sample = _sample(column)
        if not np.isfinite(sample.wanted).any() and not np.isfinite(column.wanted).any():
            what = "NaN" if np.isnan(column.wanted).all() else "infinite or NaN"
            return f"Every expected value of {name} is {what}, so check the inputs and the reference."
        if np.isfinite(sample.wanted).mean() < 0.1:
            what = "NaN" if np.isnan(sample.wanted).mean() > 0.9 else "infinite or NaN"
            return f"Nearly every expected value of {name} is {what}, so check the inputs and the reference."
        if np.isnan(sample.wanted).mean() > 0.5:
            return f"Most expected values of {name} are NaN, so check the inputs and the reference."
        if note := (
            _far_off(name, sample, limits)
            or _spread_is_hidden(name, sample, limits)
            or _whole_numbers_differ(name, column)
            or _line_of_zeros(name, column, got.shape)
        ):
            return note
    return None


def only_zeros(trial: Trial) -> str | None:
    """Return a note if the outputs are all zeros and so is an input, as one from np.empty often is."""
    if not all(_is_zero(trial.outputs[name]) for name in trial.references):
        return None
    zeros = [each.name for each in _inputs(trial) if each.data.size > 1 and _is_zero(each.data)]
    return f"The input {zeros[0]} and the outputs are all zeros, which shows little." if zeros else None


def sameness(trial: Trial) -> str | None:
    """Return a note if the inputs or the outputs do not vary, so that a wrong index would match as well."""
    # An array of zeros is more likely to be a workspace.
    inputs = [each for each in _inputs(trial) if each.data.size >= _SEVERAL and not _is_zero(each.data)]
    if not inputs:
        return None
    if all(_is_uniform(each.data) for each in inputs + [each for each in trial.compared if each.copied_in]):
        return f"All values of the input {inputs[0].name} are equal, so a wrong index would match too."
    if all(each.data.size >= _SEVERAL and _is_uniform(trial.outputs[each.name]) for each in trial.compared):
        return f"All values of {trial.compared[0].name} are equal, so a wrong index or formula could match."
    return None


def coarse_on_a_gpu(call: Invocation) -> str | None:
    """Return a note for a pass on the emulator, if that computes an instruction far better than a GPU."""
    symbol = re.escape(call.function.symbol)
    another_kernel = rf"\.entry\s+(?!\s|{symbol}[\s(]).*?(?=\.(?:entry|func)\s|\Z)"
    if not (found := _COARSE.search(re.sub(another_kernel, "", call.module.ptx, flags=re.S))):
        return None
    return f"The CPU computes the fast {found[1]} more exactly than a GPU, which may miss this tolerance."


def _inputs(trial: Trial) -> list[Buffer]:
    return [each for each in trial.call.arrays if each.copied_in and each.name not in trial.references]


def _is_zero(array: Array) -> bool:
    data = raw(array)
    return not (data[:_SAMPLE].any() or data.any())


def _is_uniform(array: Array) -> bool:
    data = raw(array)
    return all(
        np.array_equal(part[array.itemsize :], part[: -array.itemsize]) for part in (data[:_SAMPLE], data)
    )


def _whole_numbers_differ(name: str, column: Column) -> str | None:
    """Return a note if a count or an index is wrong in a float, where a large one leaves room for that."""
    if column.precision != "float32" or "c" in (column.got.dtype.kind, column.wanted.dtype.kind):
        return None
    for part in (_sample(column), column):
        with np.errstate(invalid="ignore"):
            if not all(((each % 1 == 0) & (np.abs(each) < _EXACT)).all() for each in (part.got, part.wanted)):
                return None
    error = np.abs(column.got - column.wanted).max()
    if not error:
        return None
    return f"The values of {name} are whole numbers, which do not round, and yet are off by up to {error:g}."


def _line_of_zeros(name: str, column: Column, shape: tuple[int, ...]) -> str | None:
    """Return a note if a whole row or column is 0 in place of small values, as when a guard is too strict."""
    if len(shape) < 2 or column.got.ndim > 1 or column.precision not in formats.EPSILON:
        return None
    is_zero = column.got.reshape(-1, shape[-1]) == 0
    wanted = column.wanted.reshape(is_zero.shape)
    typical = difference.median_size(column.wanted)
    noise = max(4 * formats.EPSILON[column.precision] * typical, _SMALLEST_NORMAL[column.precision])
    for word, zeros, values in (("Column", is_zero.T, wanted.T), ("Row", is_zero, wanted)):
        lines = np.flatnonzero(zeros.all(axis=1) & (zeros.shape[1] >= _SEVERAL))
        missed = lines[(np.abs(values[lines]) > noise).mean(axis=1) > 0.5]
        if missed.size:
            return (
                f"{word} {missed[0]} of {name} is all zeros, and matches only because its values are small."
            )
    return None


def _sample(column: Column) -> Column:
    """Pick scattered elements. A regular step could meet only one column of a matrix."""
    if len(column.got) <= _SAMPLE:
        return column
    chosen = np.random.default_rng(0).integers(len(column.got), size=_SAMPLE)
    return column._replace(got=column.got[chosen], wanted=column.wanted[chosen])


def _far_off(name: str, column: Column, limits: tuple[float, float]) -> str | None:
    """Return a note if many values have not one right digit. A few near zero do not, after any sum."""
    sizes = difference.magnitudes(column.wanted)
    # A GPU may flush what is smaller to zero.
    counted = np.isfinite(sizes) & (sizes >= _SMALLEST_NORMAL.get(column.precision or "", 2.0**-6))
    far = counted & difference.mismatches(column.got, column.wanted, _FAR)[0]
    if far.sum() < 2 or far.sum() <= 0.1 * counted.sum():
        return None
    rtol, atol = limits
    cause = f"rtol is {rtol:g}" if rtol > _FAR[0] else f"they are small beside atol={atol:g}"
    share = "Most" if far.mean() > 0.5 else f"{100 * far.sum() / counted.sum():.0f}% of the nonzero"
    return f"{share} values of {name} are off by over 10%, and match only because {cause}."


def _spread_is_hidden(name: str, column: Column, limits: tuple[float, float]) -> str | None:
    """Return a note if the tolerance lets a constant pass, and the errors are about as large."""
    finite = np.isfinite(column.wanted) & np.isfinite(column.got)
    if not finite.any():
        return None
    column = column._replace(got=column.got[finite], wanted=column.wanted[finite])
    mean = column.wanted.astype(np.result_type(column.wanted, np.float64)).mean()
    constant = column._replace(got=np.full(column.got.shape, mean))
    # Values that are meant to be equal still differ by the reference's own rounding.
    noise = (_NOISE.get(column.precision or "", 0) * formats.EPSILON.get(column.precision or "", 0), 0)
    is_noise = difference.is_within(constant, noise) or not np.abs(column.wanted - mean).any()
    if is_noise or not difference.is_within(constant, limits):
        return None
    if difference.is_within(column, (0, float(np.abs(column.wanted - mean).max()) / 4)):
        return None
    return f"The tolerance is wider than the spread of the values of {name}, so a constant would match too."


def _has_unnamed_bit_fields(dtype: np.dtype[Any], kind: CType) -> bool:
    """Say whether a struct has bit-fields in bytes that are only padding to its dtype."""
    fields = {offset: part for part, offset, *_ in (dtype.fields or {}).values()}
    named = {start + each for start, part in fields.items() for each in range(part.itemsize)}
    return any(
        offset + field.shift // 8 not in named
        if field.bits
        else offset in fields and _has_unnamed_bit_fields(fields[offset].base, field.element)
        for _, offset, field in kind.fields
    )
