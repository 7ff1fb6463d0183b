"""Running a launch under the sanitizer."""

from cudabench.analysis.check.result import Report, report
from cudabench.analysis.observing import observe
from cudabench.devices.invocation import Invocation
from cudabench.emulator.options import unpack_mask


def check(call: Invocation, timeout: float | None) -> tuple[Report, Invocation]:
    """Give the report, and a copy of the launch whose buffers hold its results and say what is `written`."""
    name = call.function.name
    if not call.config.blocks * call.config.threads:
        return Report([], ["The grid has no blocks, so nothing ran."], "", name, 0), call
    outcome, copy = observe(call, "check", timeout)
    if outcome.observations.needs_taint:
        del copy  # so that the two copies of the arrays are never in memory together
        outcome, copy = observe(call, "taint", timeout)
    for buffer, mask in zip(copy.buffers, outcome.observations.written, strict=True):
        buffer.written = None if mask is None else unpack_mask(mask, buffer.data.nbytes)
    return report(name, call.config, outcome.observations, call.module.sources, outcome.stdout), copy
