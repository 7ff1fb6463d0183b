"""Compiling, checking and timing a kernel's variants on one device."""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cudabench import settings
from cudabench.analysis.bench.result import Timing
from cudabench.analysis.bench.run import bench
from cudabench.analysis.compare import (
    caveats,
    const_inputs,
    difference,
    poison,
    repetition,
    rounding,
    spot_check,
)
from cudabench.analysis.compare.confirmation import Verdict, confirm
from cudabench.analysis.compare.difference import Tolerance
from cudabench.analysis.compare.expected import references
from cudabench.analysis.compare.reruns import Trial
from cudabench.analysis.compare.rounding import Compared
from cudabench.analysis.compare.spot_check import SpotCheck
from cudabench.analysis.estimate.result import Estimate
from cudabench.analysis.model.card import Card
from cudabench.analysis.statics import with_statics
from cudabench.api import internals
from cudabench.api.kernel import Kernel
from cudabench.api.launch import Launch
from cudabench.compiler import pool
from cudabench.compiler.ctype import CType
from cudabench.devices.device import DeviceInfo, sm_number
from cudabench.devices.invocation import Array, Invocation, raw
from cudabench.devices.process.proxy import Outcome, Proxy
from cudabench.errors import (
    ArgumentError,
    CompileError,
    CudabenchError,
    KernelError,
    LaunchError,
    UnknownNameError,
)
from cudabench.launching import host_copies
from cudabench.launching.options import Placement
from cudabench.tuning import kernel_code, side_effects, spare_threads, tails, zeroing
from cudabench.tuning.builder import Builder
from cudabench.tuning.variant import Candidate, Inputs, Variant

_FIRST_SECONDS = 0.03  # to time each variant
_FINAL_SECONDS = 0.2  # to time the fastest few again
_MOST_CHECKERS = 6  # a race check takes about five times as long as a GPU spends on a variant


@dataclass(frozen=True)
class Job:
    """What all the variants of a sweep have in common. It can be sent to another machine."""

    builder: Builder
    inputs: list[Inputs]
    tolerance: Tolerance
    where: Placement
    check: bool  # whether to look for races
    measure: dict[str, Any]  # for bench
    card: Card | None  # whose estimates take the place of timings


def arch_of(device: DeviceInfo) -> str | None:
    """The device's own target, if it has one and the compiler knows it."""
    capability = sm_number(device)
    return f"sm_{capability}" if capability in pool.installation().targets else None


class Right(NamedTuple):
    variant: Variant
    launch: Launch
    was_checked_whole: bool
    seconds: float  # that its first launch took, copies included


class _Tried(NamedTuple):
    """A variant that has run. If it was right, its race check may still be under way."""

    variant: Variant
    launch: Launch | None = None
    checking: Future[SpotCheck] | None = None
    seconds: float = 0
    timed_out: bool = False

    @property
    def is_ready(self) -> bool:
        return self.checking is None or self.checking.done()

    @property
    def was_checked_whole(self) -> bool:
        return self.checking is not None and not self.checking.result().gap

    def finished(self) -> Variant:
        """Wait for the race check, and return the variant with its outcome."""
        return _with_outcome(self.variant, self.checking.result()) if self.checking else self.variant


def _with_outcome(variant: Variant, checked: SpotCheck) -> Variant:
    if checked.bugs:
        return replace(variant, status="wrong", reason=spot_check.describe(checked.bugs[0]), timing=None)
    return replace(variant, notes=(*variant.notes, checked.gap)) if checked.gap else variant


@contextlib.contextmanager
def compiling(
    trials: "Trials", candidates: list[Candidate], arch: str | None
) -> Iterator[dict[str, Future[Kernel]]]:
    """Start to compile every build. Leaving the block cancels what remains, and the checks too."""
    with pool.sweep() as at_once:
        compilers = ThreadPoolExecutor(at_once, "cudabench")
        try:
            builds = {each.build: (each.name, each.defines, arch) for each in candidates}
            kernels = {key: compilers.submit(trials.job.builder.kernel, *how) for key, how in builds.items()}
            if trials.proxy.uses_host_cores and not trials.job.card:  # it would take the cores being timed
                compilers.shutdown()
            yield kernels
        finally:
            for threads in (compilers, *trials.checkers):
                threads.shutdown(wait=False, cancel_futures=True)


def try_all(trials: "Trials", candidates: list[Candidate]) -> Generator[tuple[int, _Tried], None, None]:
    """Yield each variant once it has been checked. The CPU compiles and checks while a GPU times."""
    unchecked: deque[tuple[int, _Tried]] = deque()
    with compiling(trials, candidates, arch_of(trials.proxy.info)) as kernels:
        for index, candidate in enumerate(candidates):
            unchecked.append((index, trials.attempt(candidate, kernels[candidate.build])))
            while unchecked and unchecked[0][1].is_ready:
                yield unchecked.popleft()
        yield from unchecked


class Trials:
    """Tries one variant after another on one device."""

    def __init__(self, job: Job, proxy: Proxy) -> None:
        self.job = job
        self.proxy = proxy
        emulators = 1 if proxy.uses_host_cores else min(_MOST_CHECKERS, max(settings.cores() // 2, 1))
        self.checkers = [ThreadPoolExecutor(1, "cudabench") for _ in range(emulators)]
        self._turns = itertools.cycle(range(emulators))
        # Most variants give the very same bytes, which need not be compared with `expected` again.
        self._matched: dict[tuple[int, str, CType], Array] = {}
        self._unsized_seen: set[str] = set()
        self._fragile_inputs: set[str] = set()
        self._needs_zeros: dict[tuple[str | None, int], tuple[str, ...]] = {}

    @property
    def device(self) -> str:
        """What the variants are ranked on."""
        return self.proxy.info.name

    def prepare(
        self, candidate: Candidate, compiled: Future[Kernel]
    ) -> tuple[Variant, tuple[Launch, Invocation] | None]:
        """Return a variant with its launch and that launch's arguments, or else with why there is none."""
        variant = Variant(candidate.parameters, "ok", device=self.device, _candidate=candidate)
        try:
            launch = Launch(compiled.result(), candidate.config)
        except (CompileError, UnknownNameError) as error:
            return replace(variant, status="did not compile", reason=str(error)), None
        except ArgumentError as error:  # the value of one of the program's variables does not suit it
            return failed(variant, error), None
        try:
            call = self._trial(launch, variant)
            if not call.config.blocks:
                raise LaunchError("The grid has no blocks.")
        except (ArgumentError, LaunchError) as error:
            return failed(variant, error), None
        return replace(variant, _code=kernel_code.digest(call)), (launch, call)

    def attempt(self, candidate: Candidate, compiled: Future[Kernel]) -> _Tried:
        """Run a variant and, if its outputs are right, start its race check and time it."""
        variant, prepared = self.prepare(candidate, compiled)
        if not prepared:
            return _Tried(variant)
        launch, call = prepared
        try:
            trial, after = self._run(with_statics(call), candidate.inputs)
            verdict = self._judge(trial, after, candidate.inputs)
            if verdict.status != "passed":
                status = "wrong" if verdict.status == "failed" else "unchecked"
                return _Tried(replace(variant, status=status, reason=verdict.reason))
            checking = self._start_check(call)
            variant = self._with_handicaps(variant, candidate, trial)
            timing = self._time(variant, call, _FIRST_SECONDS)
        except (LaunchError, KernelError) as error:
            return _Tried(failed(variant, error), timed_out=getattr(error, "kind", "") == "timeout")
        notes = (*verdict.notes, *spare_threads.repeats(call), *kernel_code.notes(call))
        return _Tried(replace(variant, timing=timing, notes=notes), launch, checking, trial.seconds)

    def _with_handicaps(self, variant: Variant, candidate: Candidate, trial: Trial) -> Variant:
        """Find out what may make its time unfair. That takes launches, so only where there is a cause."""
        if not self._unsized_seen.issuperset(candidate.unsized):
            self._unsized_seen.update(candidate.unsized)
            variant = replace(variant, _excess=spare_threads.excess(trial))
        if tails.is_reduction(trial):
            variant = replace(variant, _end_effects=tails.end_effects(trial, self._fragile_inputs))
        if (key := (variant._code, candidate.inputs)) not in self._needs_zeros:
            self._needs_zeros[key] = zeroing.needed(trial)
        return replace(variant, _needs_zeros=self._needs_zeros[key])

    def time_again(self, right: Right) -> Variant:
        try:
            call = self._trial(right.launch, right.variant)
            variant = replace(right.variant, timing=self._time(right.variant, call, _FINAL_SECONDS))
        except (LaunchError, KernelError) as error:
            return failed(right.variant, error)
        return replace(variant, _first_us=right.variant.median_us)

    def try_ends(self, right: Right) -> Variant:
        assert right.variant._candidate
        call = self._trial(right.launch, right.variant)
        wanted = references(self.job.inputs[right.variant._candidate.inputs].expected, call)
        trial = Trial(self.proxy, call, {}, wanted, self.job.tolerance, right.seconds)
        return replace(right.variant, _end_effects=tails.end_effects(trial, self._fragile_inputs))

    def check_fully(self, right: Right) -> Variant:
        call = spot_check.prepared(self._trial(right.launch, right.variant))
        return _with_outcome(right.variant, spot_check.check_fully_if_cheap(call))

    def _trial(self, launch: Launch, variant: Variant) -> Invocation:
        assert variant._candidate
        args = self.job.inputs[variant._candidate.inputs].args
        return internals.trial(launch, args, cooperative=False)  # its configuration has the options

    def _run(self, call: Invocation, inputs: int) -> tuple[Trial, Invocation]:
        """Run on copies, and also return the copy of the launch."""
        job = self.job
        wanted = references(job.inputs[inputs].expected, call)
        start = time.monotonic()
        copy = host_copies.scratch(const_inputs.watched(call))
        try:
            self.proxy.run(copy, Outcome(), timeout=job.where.timeout, trial=True)
        except KernelError as error:
            if cause := poison.explain_fault(self.proxy, call, error, time.monotonic() - start):
                raise KernelError(f"{cause} {error.summary}") from None
            raise
        seconds = time.monotonic() - start
        outputs = {
            new.name: new.data for old, new in zip(call.arrays, copy.arrays, strict=True) if old.copied_out
        }
        return Trial(self.proxy, call, outputs, wanted, job.tolerance, seconds), copy

    def _judge(self, trial: Trial, copy: Invocation, inputs: int) -> Verdict:
        job, call, outputs, wanted = self.job, trial.call, trial.outputs, trial.references
        compared = {}
        for name, reference in wanted.items():
            known = self._matched.get((inputs, name, reference.type))
            if known is None or not np.array_equal(raw(outputs[name]), known):
                found = difference.between(outputs[name], reference, job.tolerance)
                compared[name] = Compared(outputs[name], reference, found)
        if reason := rounding.explain_mismatch(call, compared):
            cause = poison.explain(trial)
            return Verdict("failed", f"{reason} {cause}" if cause else reason)
        if changed := const_inputs.changed(call, copy):
            return Verdict("failed", f"The values are right. {changed}")
        self._matched |= {(inputs, name, wanted[name].type): raw(outputs[name]) for name in compared}
        verdict = confirm(trial)
        if verdict.status == "passed" and job.check and (reason := repetition.works_only_once(trial)):
            fix = "Reset that in the kernel, or give check=False if the host does before each launch."
            return Verdict("failed", f"{reason} {fix}")
        doubts = [
            caveats.sameness(trial),
            caveats.coarse_on_a_gpu(call) if self.proxy.uses_host_cores else None,
        ]
        notes = (*verdict.notes, *filter(None, doubts), *side_effects.notes(call, copy, wanted))
        return replace(verdict, notes=notes)

    def _start_check(self, call: Invocation) -> Future[SpotCheck] | None:
        if not self.job.check:
            return None
        turn = next(self._turns)
        checking = self.checkers[turn].submit(spot_check.check, spot_check.prepared(call), turn)
        if self.proxy.uses_host_cores:  # it would take the cores that are being timed
            checking.result()
        return checking

    def _time(self, variant: Variant, call: Invocation, seconds: float) -> Timing | Estimate:
        where = self.job.where
        patient = where._replace(timeout=where.timeout and 5 * where.timeout)
        return bench(call, patient, seconds=seconds, **self.job.measure)


def failed(variant: Variant, error: CudabenchError) -> Variant:
    if isinstance(error, KernelError):
        status = "cannot launch" if error.kind == "unsupported" else "faulted"
        return replace(variant, status=status, reason="\n".join([error.summary, *error.details]), timing=None)
    return replace(variant, status="cannot launch", reason=str(error), timing=None)
