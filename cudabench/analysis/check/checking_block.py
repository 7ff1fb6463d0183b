"""`cudabench.checking()`: checking every launch in a `with` block, each on what the ones before it left."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from cudabench.analysis.check import view
from cudabench.analysis.check.result import Finding, Report
from cudabench.analysis.check.run import check
from cudabench.compiler.build import Module
from cudabench.compiler.cpp import variables
from cudabench.compiler.cpp.outline import Outline
from cudabench.devices import arena, selection
from cudabench.devices.invocation import Invocation, raw
from cudabench.devices.process.proxy import Outcome
from cudabench.display.view import Block, Text, Title, blocks_of, count
from cudabench.errors import KernelError
from cudabench.launching import checking_blocks
from cudabench.ptx import outline

_OPEN = "The with block has not ended yet."


@dataclass(frozen=True, repr=False)
class BlockReport(Report):
    """What the launches of a `checking()` block met. A bug that several launches meet is one finding."""

    launches: list[str] = field(default_factory=list)  # the kernel of each

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON-ready data."""
        return super().to_dict() | {
            "kernel": ", ".join(dict.fromkeys(self.launches)),
            "launches": len(self.launches),
        }

    def _view(self) -> list[Block]:
        scope = f"in {count(len(self.launches), 'launch', 'launches')} on the CPU."
        if self.findings:
            blocks: list[Block] = [Title(count(len(self.findings), "finding"), "bad", scope)]
        else:
            blocks = [
                Title("Not fully checked", "warn", scope)
                if self.notes
                else Title("No findings", "good", scope)
            ]
        for each in self.findings[: view.SHOWN]:
            title, *rest = blocks_of(each)
            assert isinstance(title, Title)
            blocks += [replace(title, text=f"in {each.kernel}: {title.text}".rstrip(": ")), *rest]
        if len(self.findings) > view.SHOWN:
            blocks.append(Text(f"... and {len(self.findings) - view.SHOWN} more in .findings.", "dim"))
        blocks += [Text(note, "warn") for note in self.notes]
        return blocks + view.remarks(self.notices, self.caveats)


class _Watcher:
    def __init__(self) -> None:
        self.report = BlockReport([], [_OPEN], "", "", 0)

    def run(self, call: Invocation, outcome: Outcome, timeout: float | None) -> None:
        name = call.function.name
        if _keeps_state(call.module):
            # A check runs in a module of its own, where that state would be missing.
            _miss_everywhere(
                f"{name} was run but not checked: it keeps pointers or static variables between launches."
            )
            selection.emulator().run(call, outcome, timeout=timeout)
            for each in call.buffers:
                each.written = None if each.copied_out else each.written
            return
        try:
            found, results = check(call, timeout)
        except KernelError as error:
            _miss_everywhere(f"{name} was not checked to its end: {error.summary}")
            raise
        for watcher in checking_blocks.open_now:
            assert isinstance(watcher, _Watcher)
            watcher._add(name, found)
        _write_back(call, results)
        outcome.image = f"PTX for {call.module.target.named('compute')}"
        outcome.stdout = found.stdout

    def miss(self, what: str) -> None:
        _add_new(self.report.notes, [what])

    def _add(self, kernel: str, found: Report) -> None:
        report = self.report
        report.launches.append(kernel)
        vars(report)["stdout"] += found.stdout
        _add_new(report.notes, [f"{kernel}: {each}" for each in found.notes])
        _add_new(report.caveats, [f"{kernel}: {each}" for each in found.caveats])
        _add_new(report.notices, found.notices)
        for each in found.findings:
            index = next((n for n, old in enumerate(report.findings) if _is_same_bug(old, each)), None)
            if index is None:
                report.findings.append(each)
            else:
                report.findings[index] = replace(old := report.findings[index], count=old.count + each.count)


def _add_new(known: list[str], sentences: list[str]) -> None:
    known += [each for each in sentences if each not in known]


def _miss_everywhere(what: str) -> None:
    for watcher in checking_blocks.open_now:
        watcher.miss(what)


def _is_same_bug(one: Finding, other: Finding) -> bool:
    return all(
        getattr(one, name) == getattr(other, name) for name in ("kernel", "kind", "file", "lines", "variable")
    )


def _keeps_state(module: Module) -> bool:
    """Whether a launch can leave something in its module, or on the heap, that is not carried with it."""
    if any(
        each.used and each.type.holds_address and not each.type.const for each in module.variables.values()
    ):
        return True
    statics = [
        symbol
        for symbol, each in outline.variables(module.ptx).items()
        if symbol.startswith("_ZZ") and not each.constant
    ]
    if any(not symbol.endswith(_mangled_tables(module)) for symbol in statics):
        return True
    return bool(re.search(r"\.func\b[^;{]*\bmalloc\b", module.ptx))


def _mangled_tables(module: Module) -> tuple[str, ...]:
    """How the symbols of `static const` arrays end. PTX does not tell them from those that can change."""
    tables: set[str] = set()
    others: set[str] = set()
    for each in variables.declared(Outline(module.sources)):
        if "static" in each.keywords:
            is_table = not each.is_pointer and not each.keywords.isdisjoint(("const", "constexpr"))
            (tables if is_table else others).add(each.name)
    return tuple(f"E{len(name)}{name}" for name in tables - others)


def _write_back(call: Invocation, results: Invocation) -> None:
    after = dict(zip(call.buffers, results.buffers, strict=True))
    written, read_only = arena.outputs(call.buffers)
    for each in read_only:
        arena.check_unchanged(each, raw(after[each].data), written)
    with arena.uninterrupted():
        for each in written:
            raw(each.data)[:] = raw(after[each].data)
            if each.data is not each.array:
                each.array[...] = each.data
            each.written = after[each].written


@contextlib.contextmanager
def checking() -> Iterator[Report]:
    """Run every launch of a `with` block on the CPU, and check it. The launches do change their arrays.

    It gives a report that is complete once the block has ended. Each finding names its `kernel`.
    """
    watcher = _Watcher()
    checking_blocks.open_now.append(watcher)
    try:
        yield watcher.report
    except BaseException as error:
        watcher.miss(f"The block was ended early by {type(error).__name__}.")
        raise
    finally:
        with contextlib.suppress(ValueError):  # a forked copy has none open
            checking_blocks.open_now.remove(watcher)
        watcher.report.notes.remove(_OPEN)
        if not (watcher.report.launches or watcher.report.notes):
            watcher.miss("No kernel was launched in the block.")
