"""Compiling, checking and timing a kernel's variants on one device, here or in an executor's worker."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cudabench.analysis.bench.result import Timing
from cudabench.analysis.bench.run import bench
from cudabench.analysis.compare import difference
from cudabench.analysis.compare.run import references
from cudabench.api import internals
from cudabench.api.launch import Launch
from cudabench.api.recipe import Recipe
from cudabench.compiler import pool
from cudabench.devices import selection
from cudabench.devices.device import DeviceInfo, sm_number
from cudabench.devices.invocation import Array, Invocation, raw
from cudabench.devices.process.proxy import Outcome, Proxy
from cudabench.errors import ArgumentError, CompileError, KernelError, LaunchError, UnknownNameError
from cudabench.launching import copies
from cudabench.launching.options import Placement
from cudabench.tuning.variant import Candidate, Variant

_FIRST_SECONDS = 0.03  # to time each variant
_FINAL_SECONDS = 0.2  # to time the fastest few again
_FINALISTS = 4


@dataclass(frozen=True)
class Job:
    """What all the variants of a sweep have in common. It can be sent to another machine."""

    recipe: Recipe
    args: tuple[Any, ...]
    expected: dict[str, Any]
    tolerance: tuple[float | None, float | None]
    where: Placement
    cooperative: bool
    measure: dict[str, Any]  # for bench


def arch_of(device: DeviceInfo) -> str | None:
    """The device's own target, if it has one and the compiler knows it."""
    capability = sm_number(device)
    return f"sm_{capability}" if capability in pool.installation().targets else None


def run_remotely(job: Job, candidates: list[Candidate], unique: str) -> list[Variant]:
    """Try some variants in an executor's worker. `unique` keeps it from answering from a cache."""
    with selection.claim(job.where.path, job.where.device) as device:
        claimed = replace(job, where=job.where._replace(device=device))
        return list(dict(run(claimed, candidates)).values())


def run(job: Job, candidates: list[Candidate]) -> Generator[tuple[int, Variant], None, None]:
    """Yield each variant's index and result, and then those of the fastest few again, timed for longer."""
    proxy = selection.choose(job.where.path, job.where.device)
    trial = _Trial(job, proxy)
    arch = arch_of(proxy.info)
    launches: dict[int, tuple[Launch, Variant]] = {}
    with pool.sweep() as at_once:
        threads = ThreadPoolExecutor(at_once, "cudabench")
        try:
            builds = dict.fromkeys((each.name, each.defines) for each in candidates)
            kernels = {key: threads.submit(job.recipe.kernel, *key, arch) for key in builds}
            if proxy.uses_host_cores:  # compiling would take the cores that are being timed
                threads.shutdown()
            for index, candidate in enumerate(candidates):
                try:
                    launch = Launch(kernels[candidate.name, candidate.defines].result(), candidate.config)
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
    for median, index in ranked[:_FINALISTS] if len(ranked) > 1 else ():
        if median <= 1.1 * ranked[0][0]:
            yield index, trial.judge(candidates[index], launches[index][0], _FINAL_SECONDS)


@dataclass
class _Trial:
    job: Job
    proxy: Proxy
    passed: dict[str, Array] = field(default_factory=dict)  # most variants give the very same bytes

    def result(
        self, candidate: Candidate, status: str, reason: str | None, timing: Timing | None = None
    ) -> Variant:
        return Variant(candidate.parameters, status, reason, self.proxy.info.name, timing, candidate)

    def judge(self, candidate: Candidate, launch: Launch, seconds: float = _FIRST_SECONDS) -> Variant:
        job = self.job
        try:
            call = internals.trial(launch, job.args, job.cooperative)
            if not call.config.blocks:
                raise LaunchError("The grid has no blocks.")
        except (ArgumentError, LaunchError) as error:
            return self.result(candidate, "cannot launch", str(error))
        wanted = references(job.expected, call)
        try:
            self.proxy.run(copy := copies.scratch(call), Outcome(), timeout=job.where.timeout, trial=True)
            if mistake := self._mistake(copy, wanted):
                return self.result(candidate, "wrong", mistake)
            patient = job.where._replace(timeout=job.where.timeout and 5 * job.where.timeout)
            timing = bench(call, patient, seconds=seconds, **job.measure)
        except LaunchError as error:
            return self.result(candidate, "cannot launch", str(error))
        except KernelError as error:
            return self.result(
                candidate, "cannot launch" if error.kind == "unsupported" else "faulted", error.summary
            )
        return self.result(candidate, "ok", None, timing)

    def _mistake(self, results: Invocation, references: dict[str, Array]) -> str | None:
        for output in (each for each in results.buffers if each.name in references):
            data = raw(output.data)
            if output.name in self.passed and np.array_equal(data, self.passed[output.name]):
                continue
            found = difference.between(output.data, references[output.name], output.type, *self.job.tolerance)
            if found.count:
                return difference.explain(output.name, found)
            self.passed[output.name] = data
        return None
