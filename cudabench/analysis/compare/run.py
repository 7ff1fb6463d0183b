"""Running one launch through several paths, and comparing the outputs."""

import hashlib
import itertools
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from cudabench.analysis.bench.run import bench
from cudabench.analysis.compare import difference, rounding
from cudabench.analysis.compare.confirmation import Match, confirm, confirm_agreement
from cudabench.analysis.compare.difference import Difference, Reference, Tolerance
from cudabench.analysis.compare.path_result import PathResult
from cudabench.analysis.compare.result import Comparison
from cudabench.analysis.compare.rounding import Compared
from cudabench.devices import selection
from cudabench.devices.invocation import Buffer, Invocation, raw
from cudabench.devices.process.proxy import Outcome
from cudabench.errors import ArgumentError, CudabenchError, KernelError
from cudabench.launching import copies
from cudabench.launching.options import Placement

_CPU_SECONDS = 2


def compare(
    call: Invocation,
    where: Placement,
    *,
    expected: Mapping[str, Any] | None,
    rtol: float | None,
    atol: float | None,
    paths: Sequence[str] | None,
    timed: bool,
) -> Comparison:
    """Run on each path that is named, or else on all that can run, and compare the outputs."""
    tolerance = difference.checked_tolerance(rtol, atol)
    chosen = _chosen(paths)
    wanted = references(expected, call)
    results: dict[str, PathResult] = {}
    for path in chosen:
        optional = paths is None and any(each.launched for each in results.values())
        results[path] = _run(call, where._replace(path=path), optional, locate=len(chosen) == 1)
    ran = [each for each in results.values() if each.ran]
    compared: list[Compared] = []

    def differences(result: PathResult, against: Mapping[str, Reference]) -> dict[str, Difference]:
        found = {}
        for name, reference in against.items():
            found[name] = difference.between(result.outputs[name], reference, tolerance)
            compared.append(Compared(result.outputs[name], reference, found[name]))
        return found

    for result in ran:
        result.against_expected = differences(result, wanted)
    for result, other in itertools.combinations(ran, 2):
        found = differences(result, _as_references(other, call))
        result.against_paths[other.path] = other.against_paths[result.path] = found
    for result in ran:
        if result.status == "passed":
            _confirm(result, call, where, wanted, tolerance, [each for each in ran if each is not result])
        if timed and (len(ran) == 1 or not selection.choose(result.path, where.device).uses_host_cores):
            result.timing = bench(call, where._replace(path=result.path))
    notes = [note for result in ran for note in result._notes]
    if only_rounding := rounding.explain(call, compared):
        notes.append(only_rounding)
    return Comparison(
        results=results,
        notes=tuple(dict.fromkeys(notes)),
        notices=call.notices,
        _kernel=call.function.name,
        _required=paths is not None,
    )


def references(expected: Mapping[str, Any] | None, call: Invocation) -> dict[str, Reference]:
    """Check `expected` against the launch's outputs, and give each value its output's shape."""
    outputs = _outputs(call)
    known = f"The outputs (arrays for pointers that are not const) are: {', '.join(outputs) or 'none'}."
    if expected is not None and not isinstance(expected, Mapping):
        raise ArgumentError(f"expected must be a dict of arrays by parameter name. {known}")
    found = {}
    for name, value in (expected or {}).items():
        if name not in outputs:
            raise ArgumentError(f"expected names {name!r}, which is not an output. {known}")
        found[name] = Reference(difference.shaped_like(outputs[name].data, name, value), outputs[name].type)
    return found


def _chosen(paths: Sequence[str] | None) -> list[str]:
    """Return the paths in the order given, except that the one that may be given up comes last."""
    given = selection.PATHS if paths is None else [paths] if isinstance(paths, str) else list(paths)
    if not given:
        raise ArgumentError("paths is empty. Name some of runtime, driver and cpu, or leave it out.")
    distinct = dict.fromkeys(map(selection.check_path, given))
    return sorted(distinct, key=lambda path: path == selection.PATHS[-1])


def _outputs(call: Invocation) -> dict[str, Buffer]:
    return {each.name: each for each in call.arrays if each.copied_out}


def _as_references(result: PathResult, call: Invocation) -> dict[str, Reference]:
    return {name: Reference(result.outputs[name], each.type) for name, each in _outputs(call).items()}


def _confirm(
    result: PathResult,
    call: Invocation,
    where: Placement,
    wanted: Mapping[str, Reference],
    tolerance: Tolerance,
    others: list[PathResult],
) -> None:
    """Take back a path's pass unless the kernel computed the outputs that matched."""
    proxy = selection.choose(result.path, where.device)
    against = wanted or _as_references(others[0], call)
    match = Match(proxy, call, result.outputs, against, tolerance, result._seconds)
    verdict = confirm(match) if wanted else confirm_agreement(match)
    result.reason = verdict.reason
    result.against_expected |= verdict.mismatches
    result._overruled = None if verdict.status == "passed" else verdict.status
    result._notes = verdict.notes


def _run(original: Invocation, where: Placement, optional: bool, locate: bool) -> PathResult:
    """Run once on copies. A slow path that is `optional` is soon given up. `locate` seeks a fault's line."""
    assert where.path
    result = PathResult(where.path)
    outcome = Outcome()
    start = time.monotonic()
    call = copies.scratch(original)
    gives_up = False
    try:
        proxy = selection.choose(where.path, where.device)
        result.device = proxy.info.name
        gives_up = optional and proxy.uses_host_cores and (where.timeout or math.inf) > _CPU_SECONDS
        if call.config.blocks:
            proxy.run(call, outcome, timeout=_CPU_SECONDS if gives_up else where.timeout, trial=True)
        else:
            result.reason = "The grid has no blocks, so there is nothing to launch."
    except CudabenchError as error:
        if locate and isinstance(error, KernelError):
            error = proxy.locate(error, original)
        kind = error.kind if isinstance(error, KernelError) else None
        if gives_up and kind == "timeout":
            result.reason = f"Gave up after {_CPU_SECONDS} s, since a GPU ran. To wait, name it in paths=."
        else:
            result.reason = str(error)
            result._overruled = None if kind in (None, "unsupported") else "failed"
    result._seconds = time.monotonic() - start
    result.image = outcome.image
    result.launched = outcome.launched
    result.ran = outcome.read_back
    result.time_us = outcome.kernel_us
    result.stdout = outcome.stdout
    if result.ran:
        result.outputs = {name: each.array for name, each in _outputs(call).items()}
        result.sha256 = {
            name: hashlib.sha256(raw(data).data).hexdigest() for name, data in result.outputs.items()
        }
    return result
