"""Compiling, checking and timing a kernel's variants on one device, here or in an executor's worker."""

import contextlib
import itertools
import socket
import sys
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cudabench import settings
from cudabench.analysis.bench.result import Timing, bench
from cudabench.analysis.compare import difference, result
from cudabench.api.launch import Launch
from cudabench.api.recipe import Recipe
from cudabench.compiler import pool
from cudabench.devices import selection
from cudabench.devices.process import staging
from cudabench.devices.process.client import Outcome
from cudabench.errors import ArgumentError, CompileError, KernelError, LaunchError, UnknownNameError
from cudabench.launching.arrays import Array
from cudabench.launching.geometry import Geometry
from cudabench.launching.invocation import Invocation, detached

_GLANCE_SECONDS, _FINAL_SECONDS, _FINALISTS = 0.03, 0.2, 4


@dataclass(frozen=True)
class Candidate:
    parameters: dict[str, Any]
    name: str  # of the kernel, with its template arguments
    defines: tuple[tuple[str, Any], ...]
    geometry: Geometry


@dataclass(frozen=True)
class Variant:
    """One point of a sweep.

    `status` is "ok", "wrong", "faulted", "cannot launch", "did not compile" or "not run"; `reason` explains.
    """

    parameters: dict[str, Any]
    status: str
    reason: str | None = None
    device: str | None = None
    timing: Timing | None = None
    _candidate: Candidate | None = field(default=None, repr=False, compare=False)

    @property
    def median_us(self) -> float | None:
        return self.timing.median_us if self.timing else None


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    args: tuple[Any, ...]
    expected: dict[str, Any]
    tolerance: tuple[float | None, float | None]
    path: str | None
    device: int | None
    timeout: float
    cooperative: bool
    measure: dict[str, Any]  # for bench


def arch_of(device: Any) -> str | None:
    known = device.index >= 0 and device._sm in pool.installation().targets
    return f"sm_{device._sm}" if known else None


def run_remotely(job: Job, candidates: list[Candidate], unique: str) -> list[Variant]:
    """`unique` keeps an executor from answering with an earlier sweep's results."""
    with _claim(job) as device:
        return list(dict(run(replace(job, device=device), candidates)).values())


def run(job: Job, candidates: list[Candidate]) -> Generator[tuple[int, Variant], None, None]:
    """Each one's result as it comes, and then the fastest few again, timed for longer."""
    path, session = selection.choose(job.path, job.device)
    trial, arch = _Trial(job, path, session.device.name), arch_of(session.device)
    launches: dict[int, tuple[Launch, Variant]] = {}
    with pool.sweep() as at_once:
        threads = ThreadPoolExecutor(at_once, "cudabench")
        try:
            builds = dict.fromkeys((each.name, each.defines) for each in candidates)
            kernels = {key: threads.submit(job.recipe.kernel, *key, arch) for key in builds}
            if session.is_cpu:  # compiling would take the cores that are being timed
                threads.shutdown()
            for index, candidate in enumerate(candidates):
                try:
                    launch = Launch(kernels[candidate.name, candidate.defines].result(), candidate.geometry)
                except (CompileError, UnknownNameError) as error:
                    yield index, trial.result(candidate, "did not compile", str(error))
                    continue
                launches[index] = launch, trial.judge(candidate, launch)
                yield index, launches[index][1]
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
    ranked = sorted(
        (each.median_us, index) for index, (_, each) in launches.items() if each.median_us is not None
    )
    for median, index in ranked[:_FINALISTS] if len(ranked) > 1 and not session.is_cpu else ():
        if median <= 1.1 * ranked[0][0]:
            yield index, trial.judge(candidates[index], launches[index][0], _FINAL_SECONDS)


@dataclass
class _Trial:
    job: Job
    path: str
    device: str
    passed: dict[str, Array] = field(default_factory=dict)  # most variants give the very same bytes

    def result(
        self, candidate: Candidate, status: str, reason: str | None, timing: Timing | None = None
    ) -> Variant:
        return Variant(candidate.parameters, status, reason, self.device, timing, candidate)

    def judge(self, candidate: Candidate, launch: Launch, seconds: float = _GLANCE_SECONDS) -> Variant:
        job = self.job
        try:
            call, _ = launch._trial(job.args, job.timeout, job.cooperative, {})
            if 0 in call.geometry.grid:
                raise LaunchError("The grid has no blocks.")
        except (ArgumentError, LaunchError) as error:
            return self.result(candidate, "cannot launch", str(error))
        references = result.references(job.expected, call)
        try:
            selection.choose(self.path, job.device)[1].run(
                copy := detached(call), self.path, job.timeout, Outcome(), True
            )
            if mistake := self._mistake(copy, references):
                return self.result(candidate, "wrong", mistake)
            timing = bench(call, self.path, job.device, 5 * job.timeout, seconds=seconds, **job.measure)
        except (LaunchError, KernelError) as error:
            ran = isinstance(error, KernelError) and error.kind != "unsupported"
            return self.result(candidate, "faulted" if ran else "cannot launch", str(error).split("\n")[0])
        return self.result(candidate, "ok", None, timing)

    def _mistake(self, results: Invocation, references: dict[str, Array]) -> str | None:
        for output in (each for each in results.buffers if each.name in references):
            data = staging.raw(output.data)
            if output.name in self.passed and np.array_equal(data, self.passed[output.name]):
                continue
            found = difference.between(output.data, references[output.name], output.type, *self.job.tolerance)
            if found.count:
                return found._describe(output.name)
            self.passed[output.name] = data
        return None


@contextlib.contextmanager
def _claim(job: Job) -> Iterator[int | None]:
    """A GPU of this machine that no other worker is timing on."""
    _, session = selection.choose(job.path, job.device)
    if session.is_cpu or sys.platform == "win32":
        yield job.device
        return
    import fcntl

    (folder := settings.cache_folder() / "locks").mkdir(parents=True, exist_ok=True)
    devices = selection.inventory().devices if job.device is None else [session.device]
    for device in itertools.cycle(devices):
        with open(folder / f"{socket.gethostname()}-{device.pci_id}", "w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.02)
                continue
            yield device.index
            return
