"""Finding a launch's bugs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cudabench.analysis.observing import observe
from cudabench.compiler import diagnostics
from cudabench.devices.config import LaunchConfig
from cudabench.devices.invocation import Invocation
from cudabench.display.view import Block, Code, Result, Text, Title, count
from cudabench.emulator.observations import Checked, Found
from cudabench.ptx.indices import Dim3

_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Finding(Result):
    """One bug. `block` and `thread` are those of its first example, and `count` is how often it happened."""

    kind: str
    file: str | None
    line: int | None
    lines: list[int]
    block: Dim3 | None
    thread: Dim3 | None
    message: str
    variable: str | None
    count: int
    _what: str = field(compare=False)
    _fix: str = field(compare=False)
    _excerpt: str = field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The finding as JSON-ready data."""
        public = {name: value for name, value in vars(self).items() if name[0] != "_"}
        return {
            name: list(value) if isinstance(value, tuple | list) else value for name, value in public.items()
        }

    def _view(self) -> list[Block]:
        lines = " and ".join(", ".join(map(str, self.lines)).rsplit(", ", 1))
        place = f"{self.file}, line{'s' * (len(self.lines) > 1)} {lines}" if self.line else ""
        times = f" ({self.count:,} times)" if self.count > 1 and self.thread else ""
        blocks: list[Block] = [Title(self.kind, "bad", place + times, mark=False)]
        blocks += [Code(self._excerpt, "bad")] if self._excerpt else []
        return [*blocks, Text(self._what), *([Text(f"Likely fix: {self._fix}", "dim")] if self._fix else [])]


@dataclass(frozen=True, repr=False)
class Report(Result):
    """What `launch.check` found. True if the launch ran to its end without a finding."""

    findings: list[Finding]
    notes: list[str]
    stdout: str
    _kernel: str
    _threads: int

    @property
    def ok(self) -> bool:
        return not self.findings and not self.notes

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON-ready data."""
        findings = [each.to_dict() for each in self.findings]
        return {
            "kernel": self._kernel,
            "ok": self.ok,
            "findings": findings,
            "notes": self.notes,
            "stdout": self.stdout,
        }

    def _view(self) -> list[Block]:
        scope = f"in {self._kernel}, with {count(self._threads, 'thread')} on the CPU and these arguments."
        if self.ok:
            return [Title("No findings", "good", scope)]
        found = Title(count(len(self.findings), "finding"), "bad", scope)
        blocks: list[Block] = [found if self.findings else Title("Not fully checked:", "warn", self._kernel)]
        blocks += [block for each in self.findings[:_SHOWN] for block in each._view()]
        if len(self.findings) > _SHOWN:
            blocks.append(Text(f"... and {len(self.findings) - _SHOWN} more in .findings.", "dim"))
        return blocks + [Text(note, "warn") for note in self.notes]


def check(call: Invocation, timeout: float | None) -> tuple[Report, Invocation]:
    """The report, and the copy of the launch that holds its results."""
    name, threads = call.function.name, call.config.blocks * call.config.threads
    if not threads:
        return Report([], ["The grid has no blocks, so nothing ran."], "", name, 0), call
    outcome, copy = observe(call, "check", timeout)
    if outcome.observations.needs_taint:
        del copy
        outcome, copy = observe(call, "taint", timeout)
    return report(name, call.config, outcome.observations, call.module.sources, outcome.stdout), copy


def report(
    kernel: str, config: LaunchConfig, checked: Checked, sources: Mapping[str, str], stdout: str
) -> Report:
    findings = [_finding(each, sources) for each in checked.findings]
    return Report(findings, checked.notes, stdout, kernel, config.blocks * config.threads)


def _finding(found: Found, sources: Mapping[str, str]) -> Finding:
    places = [(file, line) for file, line in found.places if file and line]
    file, line = places[0] if places else (None, None)
    files = {each for each, _ in places}
    quoted = (
        diagnostics.quote(sources, *each) + f"    // {each[0]}" * (len(files) > 1) for each in sorted(places)
    )
    what, fix = f"{found.what[0].upper()}{found.what[1:]}.", f"{found.fix}." if found.fix else ""
    lines = sorted({each for _, each in places})
    message = f"{what} {fix}".strip()
    facts = found.block, found.thread, message, found.variable, found.count
    return Finding(found.kind, file, line, lines, *facts, what, fix, "\n".join(quoted))
