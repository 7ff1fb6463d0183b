"""Finding out whether a kernel computed the outputs that matched.

An output can match by being left alone: it was right before the launch, or its poison equals what is
expected. A GPU does not tell what a kernel wrote, so the launch is run again on outputs that start otherwise.
"""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from cudabench.analysis.compare import bits, difference
from cudabench.analysis.compare.difference import Difference, Reference, Tolerance
from cudabench.devices.invocation import Array, Buffer, Invocation, raw
from cudabench.devices.process.proxy import Outcome, Proxy
from cudabench.display.view import count
from cudabench.errors import KernelError
from cudabench.launching import copies


@dataclass(frozen=True)
class Verdict:
    """The status "unchecked" means that the outputs match without showing that the kernel is right."""

    status: Literal["passed", "failed", "unchecked"]
    reason: str | None = None
    notes: tuple[str, ...] = ()  # what a pass does not cover
    mismatches: Mapping[str, Difference] = field(default_factory=dict)  # that only a rerun showed


@dataclass(frozen=True)
class Match:
    """A launch whose outputs matched their references."""

    proxy: Proxy
    call: Invocation  # with the caller's arrays, as they were before
    outputs: Mapping[str, Array]
    references: Mapping[str, Reference]
    tolerance: Tolerance
    seconds: float  # that the launch took, copies included


class _Evidence(NamedTuple):
    """What the reruns showed of one output."""

    computed: bool  # whether the kernel gave any of its elements their values
    note: str | None = None
    doubt: str | None = None


def confirm(match: Match) -> Verdict:
    """Give the verdict on outputs that have the expected values."""
    if verdict := _nothing_shown(match) or _depends_on_poison(match):
        return verdict
    evidence = [_examine(match, each) for each in _compared(match)]
    if doubt := next((each.doubt for each in evidence if each.doubt), None):
        return Verdict("unchecked", doubt)
    if not any(each.computed for each in evidence):
        return Verdict("unchecked", _already_right(" and ".join(each.name for each in _compared(match))))
    notes = [*(each.note for each in evidence), _depends_on_variables(match)]
    return Verdict("passed", notes=tuple(filter(None, notes)))


def confirm_agreement(match: Match) -> Verdict:
    """Give the verdict on outputs that only agree with another path's.

    Nothing tells an input behind a pointer that is not const from an output, so one computed array will do.
    """
    if verdict := _nothing_shown(match) or _depends_on_poison(match):
        return Verdict("unchecked", verdict.reason)
    outputs = _compared(match)
    before = _arrays(copies.scratch(match.call))
    if any(not np.array_equal(raw(before[each.name]), raw(match.outputs[each.name])) for each in outputs):
        return Verdict("passed")
    if any(_examine(match, each).computed for each in outputs):
        return Verdict("passed")
    return Verdict("unchecked", "The kernel left every array as it was, so the paths agree only on that.")


def _nothing_shown(match: Match) -> Verdict | None:
    if not _compared(match):
        return Verdict("unchecked", "The arrays to compare have no elements.")
    for name, reference in match.references.items():
        if difference.is_too_loose(match.outputs[name], reference, match.tolerance):
            reason = f"{name} matches only because the tolerance is so wide that zeros would match too."
            return Verdict("unchecked", f"{reason} Give a smaller one or, if zeros are right, expect 0.")
    return None


def _depends_on_poison(match: Match) -> Verdict | None:
    """Run again with other poison in the out() arrays. Nothing may change, and none may be left."""
    poisoned = " and ".join(each.name for each in match.call.arrays if not each.copied_in)
    if not poisoned:
        return None
    rerun = f"In a second run, with other values in {poisoned} beforehand"
    try:
        second = _run(match, _with_other_poison(match.call))
    except KernelError as error:
        return Verdict("failed", f"{rerun}: {error.summary}")
    for output in _compared(match):
        name = output.name
        if np.array_equal(raw(second[name]), raw(match.outputs[name])):
            continue
        if (unwritten := _unwritten(match, name, second[name])).any():
            found = difference.never_written(unwritten)
            reason = (
                f"{_some(found, name)} never written, starting at {difference.element_name(name, found)}."
            )
            return Verdict("failed", reason, mismatches={name: found})
        found = difference.between(second[name], match.references[name], match.tolerance)
        if found.count:
            cause = "The kernel reads an out() array before writing it, or differs from run to run."
            reason = f"{rerun}, {difference.explain(name, found)} {cause}"
            return Verdict("failed", reason, mismatches={name: found})
    return None


def _depends_on_variables(match: Match) -> str | None:
    """Return a note if the outputs rest on global variables that an earlier launch may have filled."""
    call = match.call
    buffers = {each.name: each for each in call.buffers if each.is_variable and each.copied_out}
    changed = {}
    for name, variable in call.module.variables.items():
        buffer = buffers.get(variable.symbol)
        if buffer and buffer.data.tobytes().rstrip(b"\0") != (variable.storage.initial or b"").rstrip(b"\0"):
            changed[name] = buffer
    if not changed:
        return None
    # A trial loads the module afresh, so a variable that is not sent along has its initial value.
    fresh = replace(call, buffers=[each for each in call.buffers if each not in changed.values()])
    with contextlib.suppress(KernelError):
        if _all_match(match, _run(match, copies.scratch(fresh))):
            return None
    return (
        f"The outputs depend on what an earlier launch or assignment already put in {' or '.join(changed)}."
    )


def _with_other_poison(call: Invocation) -> Invocation:
    copy = copies.scratch(call)
    pairs = list(zip(call.buffers, copy.buffers, strict=True))
    poisoned = [each.data for original, each in pairs if not original.copied_in]
    for number, array in enumerate(poisoned):
        bits.poison_differently(array, number)
    for original, each in pairs:
        if original.copied_in and any(np.may_share_memory(each.data, array) for array in poisoned):
            raw(each.data)[:] = raw(original.data)  # an input wins over its alias
    return copy


def _unwritten(match: Match, name: str, second: Array) -> Array:
    """Return a mask of the elements in which some scalar kept its poison in both runs."""
    poison = _arrays(copies.scratch(match.call))[name]
    other_poison = _arrays(_with_other_poison(match.call))[name]
    kept = bits.both(bits.unchanged(poison, match.outputs[name]), bits.unchanged(other_poison, second))
    poisoned = [~same for same in bits.unchanged(poison, other_poison)]
    return bits.elements(bits.both(kept, poisoned), second.shape)


def _examine(match: Match, output: Buffer) -> _Evidence:
    """Find out whether the kernel wrote the elements that were right before it ran, by making them wrong."""
    name = output.name
    if not any(each.copied_in and np.may_share_memory(each.data, output.data) for each in match.call.arrays):
        return _Evidence(computed=True)  # it held nothing but poison
    before = output.data if output.copied_in else _arrays(copies.scratch(match.call))[name]
    if difference.matches(before, match.references[name], match.tolerance):
        return _examine_all_right(match, name, before)
    # A kernel that works in place, scatters or accumulates may rightly leave elements alone.
    suspects = bits.unchanged(before, match.outputs[name])
    if not any(each.any() for each in suspects):
        return _Evidence(computed=True)
    _, untouched = _run_altered(match, name, suspects)
    left = bits.elements(bits.both(suspects, untouched), before.shape)
    return _Evidence(computed=True, note=_left_alone(match, name, left) if left.any() else None)


def _examine_all_right(match: Match, name: str, before: Array) -> _Evidence:
    """Examine an output that matched before the launch, as it does if an earlier launch has filled it."""
    outputs, untouched = _run_altered(match, name, None)
    missed = bits.elements(untouched, before.shape)
    if outputs:
        missed = missed | difference.between(outputs[name], match.references[name], match.tolerance)._where
    if not missed.any():
        return _Evidence(computed=True)
    missed = missed & bits.elements(bits.unchanged(before, match.outputs[name]), before.shape)
    if not missed.any():  # the kernel works in place, and changed every element a little
        return _Evidence(computed=True, note=f"{name} was already within the tolerance before the launch.")
    # Zeros are how an array is prepared, while other values are likely to be an earlier result.
    only_zeros = not (missed & bits.elements(bits.nonzero(before), before.shape)).any()
    is_read = outputs is None or not _all_match(match, outputs, apart_from=name)
    is_input = is_read and all(each.all() for each in untouched)
    if only_zeros or is_input:
        return _Evidence(computed=not missed.all(), note=_left_alone(match, name, missed))
    return _Evidence(computed=False, doubt=_already_right(name, None if missed.all() else missed))


def _all_match(match: Match, outputs: Mapping[str, Array], apart_from: str | None = None) -> bool:
    return all(
        difference.matches(outputs[name], reference, match.tolerance)
        for name, reference in match.references.items()
        if name != apart_from
    )


def _run_altered(
    match: Match, name: str, masks: list[Array] | None
) -> tuple[dict[str, Array] | None, list[Array]]:
    """Run with some scalars of one output altered, or all. Return the outputs, and what was not written.

    The array may hold indices, lengths or a lock. If the kernel then fails, there are no outputs.
    """
    copy = copies.scratch(match.call)
    array = _arrays(copy)[name]
    bits.alter(array, masks)
    altered = array.copy()
    try:
        outputs = _run(match, copy)
    except KernelError:
        return None, bits.unchanged(altered, altered)
    return outputs, bits.unchanged(altered, outputs[name])


def _run(match: Match, copy: Invocation) -> dict[str, Array]:
    # Other values could make a loop endless.
    match.proxy.run(copy, Outcome(), timeout=math.ceil(2 + 10 * match.seconds), trial=True)
    return _arrays(copy)


def _arrays(call: Invocation) -> dict[str, Array]:
    return {each.name: each.data for each in call.arrays}


def _compared(match: Match) -> list[Buffer]:
    return [each for each in match.call.arrays if each.name in match.references and each.data.size]


def _some(found: Difference, name: str) -> str:
    if found._where.size == 1:
        return f"The only element of {name} was"
    verb = "was" if found.count == 1 else "were"
    return f"{found.count:,} of the {count(found._where.size, 'element')} of {name} {verb}"


def _left_alone(match: Match, name: str, where: Array) -> str:
    found = difference.never_written(where)
    first = difference.element_name(name, found)
    part = " in some field" if match.outputs[name].dtype.names else ""
    return f"{_some(found, name)} already right{part} and not changed by the kernel, starting at {first}."


def _already_right(name: str, missed: Array | None = None) -> str:
    what = "it"
    if missed is not None:
        found = difference.never_written(missed)
        what = f"{count(found.count, 'element')}, starting at {difference.element_name(name, found)}"
    return (
        f"Before the launch, {name} already had the expected values. Started from other values, the kernel "
        f"did not restore {what}. Mark a pure output with cudabench.out(), and give a kernel that works in "
        "place values that it must change."
    )
