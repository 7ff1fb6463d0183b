"""Grading a kernel against a NumPy reference."""

import copy
import functools
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cudabench.analysis.check.run import check
from cudabench.analysis.compare import difference
from cudabench.analysis.profile.counts import COUNTERS
from cudabench.analysis.profile.run import profile
from cudabench.api import internals
from cudabench.api.callbacks import with_named
from cudabench.api.kernel import Kernel
from cudabench.api.launch import Launch
from cudabench.devices.invocation import Invocation
from cudabench.display.view import Block, Code, Result, Text, Title, to_text
from cudabench.errors import ArgumentError, KernelError, LaunchError, amended
from cudabench.launching.arrays import Out, unmarked
from cudabench.launching.options import time_limit

_TIMEOUT = 10


@dataclass(frozen=True, repr=False)
class Grade(Result):
    """True if the answer `passed`. Otherwise `message` explains the first failure."""

    name: str
    passed: bool
    message: str

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """The grade as JSON-ready data."""
        return dict(vars(self))

    def _view(self) -> list[Block]:
        if self.passed:
            return [Title("Passed:", "good", self.name), Text(self.message, "dim")]
        return [Title("Not passed yet:", "warn", self.name), Code(self.message, "warn", wrap=True)]


class _MistakeError(Exception):
    """The student's."""


class Exercise:
    """A task for a kernel, which `grade` checks on the CPU.

    `inputs(rng, size)` gives the kernel's arguments, in order, as a dict by name, with `cudabench.out` around
    the outputs. `reference` takes by name whichever of those it needs, and gives the outputs as a dict, or
    the only output. `launch(size)` gives what goes between a kernel's brackets. `limits` maps a profile's
    counters to their highest value, or to a function of the size.
    """

    def __init__(
        self,
        reference: Callable[..., Any],
        inputs: Callable[[np.random.Generator, Any], Mapping[str, Any]],
        *,
        launch: Callable[[Any], tuple[Any, ...]] | None = None,
        sizes: Iterable[Any] = (1, 31, 33, 257, 1000),
        seed: int = 0,
        rtol: float | None = None,
        atol: float | None = None,
        limits: Mapping[str, float | Callable[[Any], float]] | None = None,
        timeout: float | None = _TIMEOUT,
        cooperative: bool = False,
        name: str = "the exercise",
    ) -> None:
        self._reference, self._inputs, self._launch = reference, inputs, launch
        self._sizes, self._seed, self._limits = list(sizes), seed, dict(limits or {})
        self._tolerance = difference.tolerances(rtol, atol)
        self._timeout = time_limit(timeout, default=_TIMEOUT)
        self._cooperative, self._name = cooperative, name
        for label, function in (("reference", reference), ("inputs", inputs), ("launch", launch or len)):
            if not callable(function):
                raise ArgumentError(
                    f"{label} is {function!r}. Give a function; cudabench.Exercise? shows which."
                )
        if not self._sizes:
            raise ArgumentError("sizes is empty, so nothing would be graded. Give at least one.")
        for counter, limit in self._limits.items():
            if counter not in COUNTERS or not (callable(limit) or isinstance(limit, numbers.Real)):
                raise ArgumentError(
                    f"limits has {counter!r}: {limit!r}. Give a number for any of: {', '.join(COUNTERS)}."
                )

    def __repr__(self) -> str:
        return f"Exercise({self._name!r}, sizes={self._sizes})"

    def grade(self, answer: Kernel | Launch | Callable[[Any], Launch]) -> Grade:
        """Raise AssertionError, which explains the first failure, unless the answer passes at every size.

        The answer is a kernel, if the exercise has a `launch`; or a launch; or a function from a size to one.
        """
        __tracebackhide__ = True  # for pytest
        if not (found := self.attempt(answer)):
            failure = AssertionError(f"Not passed: {self._name}. {found.message}")
            lines = f"\x1b[31mAssertionError\x1b[0m: {failure}".splitlines()
            vars(failure)["_render_traceback_"] = functools.partial(list, lines)
            raise failure
        return found

    def attempt(self, answer: Kernel | Launch | Callable[[Any], Launch]) -> Grade:
        """Like `grade`, but a failure is shown and not raised, so that the rest of a notebook still runs."""
        for size in self._sizes:
            try:
                self._try(answer, size)
            except _MistakeError as mistake:
                return Grade(self._name, False, f"At size {size}: {mistake}")
        limits = f", and within the limit on {' and '.join(self._limits)}" * bool(self._limits)
        sizes = ", ".join(map(str, self._sizes))
        return Grade(self._name, True, f"Right values and no findings on the CPU, at size {sizes}{limits}.")

    def _configure(self, answer: Any, size: Any) -> Launch:
        if isinstance(answer, Kernel):
            if not self._launch:
                raise ArgumentError(
                    "This exercise leaves the grid to you. Write grade(lambda size: kernel[grid, block])."
                )
            return answer[self._launch(size)]
        try:
            found = answer(size) if callable(answer) and not isinstance(answer, Launch) else answer
        except LaunchError as error:
            raise _MistakeError(error) from None
        if not isinstance(found, Launch):
            raise ArgumentError(
                f"grade got {found!r}. Give a kernel, or a function that gives kernel[grid, block]."
            )
        return found

    def _try(self, answer: Any, size: Any) -> None:
        given = self._inputs(np.random.default_rng(self._seed), size)
        if not isinstance(given, Mapping):
            raise ArgumentError("inputs must give a dict of the kernel's arguments, by name and in order.")
        launch, expected = self._configure(answer, size), self._expected(given)
        try:
            call = internals.trial(launch, tuple(given.values()), self._cooperative)
            report, results = check(call, self._timeout)
            if not report:
                raise _MistakeError(
                    "the check found a bug:\n\n" + str(report.findings[0])
                    if report.findings
                    else report.notes[0]
                )
            self._compare(results, list(given), expected)
            counted = profile(call, None, self._timeout) if self._limits else None
        except (ArgumentError, LaunchError, KernelError) as error:
            if not isinstance(error, KernelError):
                raise _MistakeError(error) from None
            if error.kind == "unsupported":
                raise  # it could not be graded, which is not to say that it is wrong
            raise _MistakeError(amended(error, aftermath="")) from None
        for counter, limit in self._limits.items():
            assert counted
            if (total := counted.totals[counter]) > (most := limit(size) if callable(limit) else limit):
                worst = max(counted.lines, key=lambda line: counted.lines[line][counter], default=None)
                place = f" Line {worst} has the most." if worst and counted.lines[worst][counter] else ""
                summary = (
                    f"the values are right, but {counter} is {total:,}, and the limit is {most:,}.{place}"
                )
                raise _MistakeError(
                    to_text(
                        [Text(summary), *(Text(each[0].upper() + each[1:]) for each in counted.advice[:2])]
                    )
                )

    def _expected(self, given: Mapping[str, Any]) -> dict[str, Any]:
        plain = {name: unmarked(value) for name, value in given.items()}
        found = with_named(self._reference, "reference", copy.deepcopy(plain))
        outputs = [name for name, value in given.items() if isinstance(value, Out)]
        if not isinstance(found, Mapping) and found is not None and len(outputs) == 1:
            found = {outputs[0]: found}
        arrays = [name for name, value in plain.items() if isinstance(value, np.ndarray)]
        if not (isinstance(found, Mapping) and found and set(outputs) <= set(found) <= set(arrays)):
            raise ArgumentError(
                f"reference must give a dict with each out() array, and any other that changes. "
                f"The arrays are: {', '.join(arrays)}."
            )
        return {name: difference.reference(name, value, plain[name]) for name, value in found.items()}

    def _compare(self, results: Invocation, names: list[str], expected: dict[str, Any]) -> None:
        buffers = {each.position: each for each in results.buffers}
        for name, wanted in expected.items():
            buffer = buffers[results.function.entry.offsets[names.index(name)]]
            found = difference.between(buffer.array, wanted, buffer.type, *self._tolerance)
            if found.count:
                raise _MistakeError(difference.explain(buffer.name, found))
