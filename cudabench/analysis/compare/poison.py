"""Explaining a failure that comes from the poison in an out() array, which the user has never seen."""

from cudabench.analysis.compare import bits, difference, reruns
from cudabench.analysis.compare.difference import Reference, Tolerance
from cudabench.analysis.compare.reruns import Trial
from cudabench.devices.invocation import Invocation
from cudabench.devices.process.proxy import Proxy
from cudabench.errors import KernelError
from cudabench.launching import host_copies

_ADVICE = "and an out() array starts as garbage. Write it before reading it, or pass it without out()."


def explain(trial: Trial) -> str | None:
    """Say so if wrong elements were never written, or were computed from what an out() array held."""
    if not trial.poisoned:
        return None
    try:
        return _explain(trial)
    except KernelError:  # the mismatch itself is still reported
        return None


def explain_fault(proxy: Proxy, call: Invocation, error: KernelError, seconds: float) -> str | None:
    """Say so if a fault goes away when the out() arrays start as zeros, as a counter or an index must."""
    trial = Trial(proxy, call, outputs={}, references={}, tolerance=Tolerance(), seconds=seconds)
    if not trial.poisoned or error.kind in ("timeout", "unsupported"):
        return None
    try:
        reruns.run(trial, reruns.refilled(call, bits.fill_with_zeros))
    except KernelError:
        return None
    return f"With zeros in {' and '.join(trial.poisoned)} beforehand there is no fault, {_ADVICE}"


def _explain(trial: Trial) -> str | None:
    second = reruns.run(trial, reruns.refilled(trial.call, bits.fill_with_small_values))
    for output in trial.compared:
        name = output.name
        first = trial.outputs[name]
        reference = trial.references[name]
        wrong = difference.between(first, reference, trial.tolerance)._where
        unwritten = wrong & reruns.unwritten(trial, name, bits.fill_with_small_values, second[name])
        as_first = Reference(first, reference.type)
        moved = wrong & ~unwritten & difference.between(second[name], as_first, trial.tolerance)._where
        if moved.any() and _is_repeatable(trial, name, as_first):
            return (
                f"The values of {name} depend on what {' or '.join(trial.poisoned)} held before the launch, "
                f"{_ADVICE}"
            )
        if unwritten.any():
            return difference.explain_unwritten(name, unwritten)
    return None


def _is_repeatable(trial: Trial, name: str, first: Reference) -> bool:
    """Say whether the same poison gives the same output. After a race, it may not."""
    return difference.matches(
        reruns.run(trial, host_copies.scratch(trial.call))[name], first, trial.tolerance
    )
