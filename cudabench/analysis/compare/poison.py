"""Explaining a mismatch that comes from the poison in an out() array, which the user has never seen."""

from cudabench.analysis.compare import bits, difference, reruns
from cudabench.analysis.compare.difference import Reference
from cudabench.analysis.compare.reruns import Trial
from cudabench.errors import KernelError
from cudabench.launching import copies


def explain(trial: Trial) -> str | None:
    """Say so if wrong elements were never written, or were computed from what an out() array held."""
    if not trial.poisoned:
        return None
    try:
        return _explain(trial)
    except KernelError:  # the mismatch itself is still reported
        return None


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
                "and an out() array starts as garbage. Write it before reading it, or pass it without out()."
            )
        if unwritten.any():
            return difference.explain_unwritten(name, unwritten)
    return None


def _is_repeatable(trial: Trial, name: str, first: Reference) -> bool:
    """Say whether the same poison gives the same output. After a race, it may not."""
    return difference.matches(reruns.run(trial, copies.scratch(trial.call))[name], first, trial.tolerance)
