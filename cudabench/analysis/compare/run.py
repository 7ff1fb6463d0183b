"""Running one launch through several paths, and comparing the outputs."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

from cudabench.analysis.bench.run import bench
from cudabench.analysis.compare import difference
from cudabench.analysis.compare.difference import Difference
from cudabench.analysis.compare.path_result import PathResult
from cudabench.analysis.compare.result import Comparison
from cudabench.devices import selection
from cudabench.devices.invocation import Array, Buffer, Invocation, raw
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
    difference.tolerances(rtol, atol)
    chosen = selection.PATHS if paths is None else [paths] if isinstance(paths, str) else list(paths)
    if not chosen:
        raise ArgumentError("paths is empty. Name some of runtime, driver and cpu, or leave it out.")
    outputs = _outputs(call)
    wanted = references(expected, call)
    results: dict[str, PathResult] = {}
    for path in sorted(dict.fromkeys(map(selection.check_path, chosen)), key=_goes_last):
        optional = paths is None and any(each.launched for each in results.values())
        results[path] = _run(call, where._replace(path=path), optional, locate=len(chosen) == 1)

    def differences(got: Mapping[str, Array], wanted: Mapping[str, Array]) -> dict[str, Difference]:
        return {
            name: difference.between(got[name], wanted[name], outputs[name].type, rtol, atol)
            for name in wanted
        }

    ran = [each for each in results.values() if each.ran]
    for index, result in enumerate(ran):
        if timed and (len(ran) == 1 or not selection.choose(result.path, where.device).uses_host_cores):
            result.timing = bench(call, where._replace(path=result.path))
        result.against_expected = differences(result.outputs, wanted)
        for other in ran[index + 1 :]:
            found = differences(result.outputs, other.outputs)
            result.against_paths[other.path] = other.against_paths[result.path] = found
    return Comparison(results, call.function.name, _required=paths is not None)


def _goes_last(path: str) -> bool:
    """The paths keep the order that they were named in, but for the last of all, which may be given up."""
    return path == selection.PATHS[-1]


def _outputs(call: Invocation) -> dict[str, Buffer]:
    return {each.name: each for each in call.arrays if each.copied_out}


def references(expected: Mapping[str, Any] | None, call: Invocation) -> dict[str, Array]:
    """Check `expected` against the launch's outputs, and give each value its output's shape."""
    outputs = _outputs(call)
    known = f"The outputs (arrays for pointers that are not const) are: {', '.join(outputs) or 'none'}."
    if expected is not None and not isinstance(expected, Mapping):
        raise ArgumentError(f"expected must be a dict of arrays by parameter name. {known}")
    for name in expected or ():
        if name not in outputs:
            raise ArgumentError(f"expected names {name!r}, which is not an output. {known}")
    return {
        name: difference.reference(name, value, outputs[name].data)
        for name, value in (expected or {}).items()
    }


def _run(original: Invocation, where: Placement, optional: bool, locate: bool) -> PathResult:
    """A slow path that is `optional` is given up after a moment. `locate` looks for a fault's line."""
    assert where.path
    result = PathResult(where.path)
    outcome = Outcome()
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
            result._failed = kind not in (None, "unsupported")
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
