"""One set of an exercise's inputs with their right outputs, and an answer's trial on it."""

import copy
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cudabench.analysis.check.result import Finding
from cudabench.analysis.check.run import check
from cudabench.analysis.compare import bits, difference, rounding
from cudabench.analysis.compare.confirmation import Verdict, confirm
from cudabench.analysis.compare.difference import Reference, Tolerance
from cudabench.analysis.compare.reruns import Trial
from cudabench.analysis.compare.rounding import Compared
from cudabench.api.callbacks import with_named
from cudabench.compiler.ctype import CType
from cudabench.devices import selection
from cudabench.devices.invocation import Array, Buffer, Invocation
from cudabench.errors import ArgumentError
from cudabench.launching.arrays import Out, unmarked

_BY_DTYPE = CType("void", "void", "void")  # an array of this type is read as its dtype says


class MistakeError(Exception):
    """A mistake of the student's, as opposed to one in the exercise."""


@dataclass(frozen=True)
class Case:
    """Arrays have the teacher's names here. Those in neither `expected` nor `scratch` are inputs."""

    arguments: Mapping[str, Any]
    expected: dict[str, Array]
    scratch: set[str]  # which the kernel may leave in any state

    @property
    def scale(self) -> float:
        """The usual size of the expected floats, in the output where they are smallest."""
        floats = [each.reshape(-1) for each in self.expected.values() if each.dtype.kind in "fc"]
        return min(map(difference.median_size, floats), default=0)

    def describe(self) -> str:
        """List the arguments without their values, for a student whose parameters do not fit them."""
        return ", ".join(f"{name} ({_kind(value)})" for name, value in self.arguments.items())


def _kind(argument: object) -> str:
    value = unmarked(argument)
    if not isinstance(value, np.ndarray):
        return type(value).__name__
    return f"{value.dtype} output" if isinstance(argument, Out) else f"{value.dtype} array"


def prepare(arguments: object, reference: Callable[..., Any]) -> Case:
    """Check what the teacher's `inputs` gave, and work out the right outputs."""
    if not isinstance(arguments, Mapping):
        raise ArgumentError("inputs must give a dict of the kernel's arguments, by name and in order.")
    plain = {name: unmarked(value) for name, value in arguments.items()}
    found = with_named(reference, "reference", copy.deepcopy(plain))
    outputs = [name for name, value in arguments.items() if isinstance(value, Out)]
    if not isinstance(found, Mapping):
        found = {outputs[0]: found} if len(outputs) == 1 and found is not None else {}
    arrays = {name: value for name, value in plain.items() if isinstance(value, np.ndarray)}
    values = {name: value for name, value in found.items() if value is not None}
    if not (values and set(outputs) <= set(found) <= set(arrays)):
        raise ArgumentError(
            "reference must give a dict with each out() array, and any other that changes. "
            f"The arrays are: {', '.join(arrays)}."
        )
    expected = {name: difference.shaped_like(arrays[name], name, value) for name, value in values.items()}
    return Case(arguments, expected, scratch=set(found) - set(values))


def judge(case: Case, call: Invocation, tolerance: Tolerance, timeout: float | None, unseen: bool) -> Verdict:
    """Check a launch and its outputs, and raise MistakeError at the first mistake.

    If the inputs are `unseen`, the message keeps their values from the student.
    """
    if not any(each.size for each in case.expected.values()) and not call.config.blocks:
        return Verdict("unchecked", "The arrays to compare have no elements.")
    # Every array is copied back, since a cast can write through a const pointer.
    watched = [each if each.is_variable else replace(each, copied_out=True) for each in call.buffers]
    call = replace(call, buffers=watched)
    buffers = _buffers(case, call)
    start = time.monotonic()
    report, results = check(call, timeout)
    seconds = time.monotonic() - start
    scratch = {buffers[name].name for name in case.scratch}
    if bugs := [each for each in report.findings if not _is_unused_scratch(each, scratch)]:
        raise MistakeError(f"the check found a bug:\n\n{bugs[0]}")
    if report.notes:
        raise MistakeError(report.notes[0])
    after = {each.name: each.data for each in results.arrays}
    references = {buffers[name].name: _reference(buffers[name], each) for name, each in case.expected.items()}
    compared = {
        name: Compared(after[name], reference, difference.between(after[name], reference, tolerance))
        for name, reference in references.items()
    }
    if mismatch := rounding.explain_mismatch(call, compared, values=not unseen):
        raise MistakeError(mismatch)
    changeable = [buffers[name].data for name in (*case.expected, *case.scratch)]
    for each in call.arrays:
        if not any(np.may_share_memory(each.data, other) for other in changeable):
            _require_unchanged(each, after[each.name])
    outputs = {name: after[name] for name in references}
    verdict = confirm(Trial(selection.emulator(), call, outputs, references, tolerance, seconds))
    if verdict.status == "failed":
        raise MistakeError(verdict.reason)
    return verdict


def _is_unused_scratch(finding: Finding, scratch: set[str]) -> bool:
    """Say whether a finding is only that no thread wrote some part of the scratch space."""
    return finding.kind == "uninitialized" and finding.thread is None and finding.variable in scratch


def _buffers(case: Case, call: Invocation) -> dict[str, Buffer]:
    """Return the buffer of each array that the kernel may change, by the teacher's name for it."""
    by_position = {each.position: each for each in call.arrays}
    found = {}
    function = call.function
    for name, offset, parameter in zip(
        case.arguments, function.entry.offsets, function.parameters, strict=True
    ):
        if name in case.expected or name in case.scratch:
            if offset not in by_position:
                raise MistakeError(f"{parameter[0]} must be a pointer, since the kernel is to write to it.")
            found[name] = by_position[offset]
    return found


def _reference(buffer: Buffer, values: Array) -> Reference:
    """Read an output as the exercise means it, whatever type the student declares.

    Only a reference of floats says that an array of uint16 holds the bits of bfloat16.
    """
    says_floats = not values.dtype.names and any(
        each.dtype.kind not in "biu" for each in (values, buffer.data)
    )
    return Reference(values, buffer.type if says_floats else _BY_DTYPE)


def _require_unchanged(buffer: Buffer, after: Array) -> None:
    changed = bits.elements(bits.changed(buffer.data, after), after.shape)
    if changed.any():
        index = ", ".join(map(str, np.argwhere(changed)[0]))
        raise MistakeError(
            f"the outputs are right, but the kernel changed {buffer.name}[{index}], and {buffer.name} is an "
            "input. Declare its pointer const, and the compiler will find the line."
        )
