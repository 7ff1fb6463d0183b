"""Running one launch through several paths, and judging the outputs."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cudabench.analysis.bench.result import Timing, bench
from cudabench.analysis.compare import difference, view
from cudabench.analysis.compare.difference import Difference
from cudabench.devices import selection
from cudabench.devices.invocation import Array, Buffer, Invocation, raw
from cudabench.devices.process.proxy import Outcome
from cudabench.display.view import Block, Result, json_number
from cudabench.errors import ArgumentError, CudabenchError, KernelError
from cudabench.launching import copies
from cudabench.launching.options import Placement

if TYPE_CHECKING:
    from cudabench.display.figure import Figure

_CPU_SECONDS = 2


@dataclass
class PathResult:
    """One column of a comparison. `ran` means loaded, launched and read back; `reason` says why not."""

    path: str
    reason: str | None = None
    device: str | None = None
    image: str | None = None
    launched: bool = False
    ran: bool = False
    time_us: float | None = None
    timing: Timing | None = None
    stdout: str = ""
    outputs: dict[str, Array] = field(default_factory=dict, repr=False)
    sha256: dict[str, str] = field(default_factory=dict)
    against_expected: dict[str, Difference] = field(default_factory=dict)
    against_paths: dict[str, dict[str, Difference]] = field(default_factory=dict)
    _failed: bool = field(default=False, repr=False)

    @property
    def loaded(self) -> bool:
        return self.image is not None

    @property
    def max_abs_error(self) -> float | None:
        """The largest error against `expected`, or None without one."""
        return max((each.max_abs_error for each in self.against_expected.values()), default=None)

    @property
    def status(self) -> str:
        """One of "passed", "failed", "unchecked" (it ran, with nothing to compare) and "not run"."""
        others = [each for by_name in self.against_paths.values() for each in by_name.items()]
        # Where `expected` has shown which path is wrong, the right one is not blamed for differing from it.
        blamed = [each for name, each in others if name not in self.against_expected]
        checks = [each for each in [*self.against_expected.values(), *blamed] if each._where.size]
        if self._failed or any(each.count for each in checks):
            return "failed"
        return "passed" if checks else "unchecked" if self.ran else "not run"

    def to_dict(self) -> dict[str, Any]:
        """Everything but the output arrays, JSON-ready."""
        plain = "path status reason device image loaded launched ran time_us stdout sha256"
        return {
            **{name: getattr(self, name) for name in plain.split()},
            "timing": self.timing and self.timing.to_dict(),
            "max_abs_error": json_number(self.max_abs_error),
            "against_expected": _plain(self.against_expected),
            "against_paths": {path: _plain(by_name) for path, by_name in self.against_paths.items()},
        }


def _plain(differences: dict[str, Difference]) -> dict[str, Any]:
    return {
        name: {
            "count": each.count,
            "first_index": None if each.first_index is None else list(each.first_index),
            "max_abs_error": json_number(each.max_abs_error),
            "tolerance": each.tolerance and list(each.tolerance),
        }
        for name, each in differences.items()
    }


@dataclass(repr=False)
class Comparison(Result):
    """The paths side by side. True if something was really compared and nothing failed."""

    results: dict[str, PathResult]
    _kernel: str
    _required: bool

    @property
    def ok(self) -> bool:
        statuses = {each.status for each in self.results.values()}
        missing = self._required and "not run" in statuses
        return "passed" in statuses and "failed" not in statuses and not missing and not self._mismatches()

    def __bool__(self) -> bool:
        return self.ok

    def plot(self) -> "Figure":
        """A matplotlib picture of where the outputs differ."""
        from cudabench.analysis.compare.plot import draw

        return draw(self._mismatches() or self._differences())

    def to_dict(self) -> dict[str, Any]:
        """The comparison as JSON-ready data, without the output arrays."""
        results = {path: each.to_dict() for path, each in self.results.items()}
        return {"kernel": self._kernel, "ok": self.ok, "results": results}

    def _differences(self) -> dict[str, Difference]:
        """Every comparison once, under a caption."""
        found: dict[str, Difference] = {}
        seen = set()
        for path, result in self.results.items():
            seen.add(path)
            for other, by_name in {"expected": result.against_expected, **result.against_paths}.items():
                if other not in seen:
                    found |= {f"{name}: {path} against {other}": each for name, each in by_name.items()}
        return found

    def _mismatches(self) -> dict[str, Difference]:
        return {caption: each for caption, each in self._differences().items() if each.count}

    def _view(self) -> list[Block]:
        return view.blocks(self)


def compare(
    call: Invocation,
    where: Placement,
    *,
    expected: Mapping[str, Any] | None,
    rtol: float | None,
    atol: float | None,
    named: Sequence[str] | None,
    timed: bool,
) -> Comparison:
    difference.tolerances(rtol, atol)
    chosen = selection.PATHS if named is None else [named] if isinstance(named, str) else list(named)
    if not chosen:
        raise ArgumentError("paths is empty. Name some of runtime, driver and cpu, or leave it out.")
    outputs = _outputs(call)
    wanted = references(expected, call)
    results: dict[str, PathResult] = {}
    for path in sorted(dict.fromkeys(map(selection.check_path, chosen)), key=_goes_last):
        optional = named is None and any(each.launched for each in results.values())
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
    return Comparison(results, call.function.name, _required=named is not None)


def _goes_last(path: str) -> bool:
    """The paths keep the order that they were named in, but for the last of all, which may be given up."""
    return path == selection.PATHS[-1]


def _outputs(call: Invocation) -> dict[str, Buffer]:
    return {each.name: each for each in call.arrays if each.copied_out}


def references(expected: Mapping[str, Any] | None, call: Invocation) -> dict[str, Array]:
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
            result.reason, result._failed = str(error), kind not in (None, "unsupported")
    result.image, result.launched, result.ran = outcome.image, outcome.launched, outcome.read_back
    result.time_us, result.stdout = outcome.kernel_us, outcome.stdout
    if result.ran:
        result.outputs = {name: each.array for name, each in _outputs(call).items()}
        result.sha256 = {
            name: hashlib.sha256(raw(data).data).hexdigest() for name, data in result.outputs.items()
        }
    return result
