"""What an edit did to the PTX and the resources."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from cudabench.analysis import listings
from cudabench.api.kernel import Kernel
from cudabench.api.program import Program
from cudabench.compiler import names
from cudabench.compiler.build import Module
from cudabench.display.view import Block, Changes, Result, Table, Text, Title, count
from cudabench.errors import ArgumentError

_NUMBERED = re.compile(r"(%[a-z]+|\$L__BB|__local_depot)(\d[\d_]*)\b")
_CONTEXT, _SHOWN = 2, 400


@dataclass(frozen=True, repr=False)
class Diff(Result):
    """`resources[kernel][name]` is a pair of before and after, with None where there is no such kernel."""

    added: list[str]
    removed: list[str]
    resources: dict[str, dict[str, tuple[int | None, int | None]]]
    _lines: list[str]  # each starts with +, - or a space

    @property
    def changed(self) -> bool:
        figures = (pair for each in self.resources.values() for pair in each.values())
        return bool(self.added or self.removed) or any(before != after for before, after in figures)

    @property
    def text(self) -> str:
        """The changed lines, with a little around them."""
        changes = [index for index, line in enumerate(self._lines) if line[0] != " "]
        near = {index + step for index in changes for step in range(-_CONTEXT, _CONTEXT + 1)}
        shown = sorted(near & {*range(len(self._lines))})
        return "\n".join("  ...\n" * (n != shown[0] and n - 1 not in near) + self._lines[n] for n in shown)

    def to_dict(self) -> dict[str, Any]:
        """The difference as JSON-ready data."""
        resources = {
            kernel: {name: list(pair) for name, pair in each.items()}
            for kernel, each in self.resources.items()
        }
        return {"changed": self.changed, "added": self.added, "removed": self.removed, "resources": resources}

    def _view(self) -> list[Block]:
        if not self.changed:
            return [
                Title("No change", "", "in the PTX or the resources, but for the numbering of registers.")
            ]

        def cell(before: int | None, after: int | None) -> str | Text:
            old, new = ("–" if each is None else f"{each:,}" for each in (before, after))
            return Text(old, "dim") if old == new else f"{old} → {new}"

        rows = [[kernel, *(cell(*pair) for pair in each.values())] for kernel, each in self.resources.items()]
        lines, summary = (
            self.text.split("\n"),
            f"{count(len(self.added), 'line')} of PTX added, {len(self.removed):,} removed.",
        )
        blocks: list[Block] = [Title("Changed:", "", summary)]
        blocks += [
            Table(["kernel", "registers", "shared bytes", "local bytes", "spilled bytes"], rows)
        ] * bool(rows)
        blocks += [Changes(lines[:_SHOWN])] * bool(self.text)
        return blocks + [Text(f"... and {len(lines) - _SHOWN:,} more lines in .text.", "dim")] * (
            len(lines) > _SHOWN
        )


def diff(before: Program | Kernel, after: Program | Kernel) -> Diff:
    """Compare two programs or two kernels, ignoring how registers and labels are numbered.

    Two kernels are compared whatever their names.
    """
    kinds = {type(before), type(after)}
    if kinds not in ({Program}, {Kernel}):
        raise ArgumentError("diff takes two programs or two kernels. A kernel's program is kernel.program.")
    (old, old_kernels), (new, new_kernels) = _parts(before), _parts(after)
    if isinstance(before, Kernel) and isinstance(after, Kernel):
        label = " → ".join(dict.fromkeys([before.name, after.name]))
        old_kernels, new_kernels = {label: before}, {label: after}
    resources = {}
    for name in old_kernels | new_kernels:
        pair = [asdict(each[name].resources) if name in each else {} for each in (old_kernels, new_kernels)]
        resources[name] = {figure: (pair[0].get(figure), pair[1].get(figure)) for figure in pair[0] | pair[1]}
    lines = list(_align(old, new))
    added, removed = ([line[1:].strip() for line in lines if line[0] == sign] for sign in "+-")
    return Diff(added, removed, resources, lines)


def _parts(subject: Program | Kernel) -> tuple[list[str], dict[str, Kernel]]:
    text = _code(subject._module)
    if isinstance(subject, Program):
        return text.split("\n"), dict(subject.kernels)
    symbol = re.escape(subject.lowered_name)
    # Device functions stay, since the kernel may call them.
    text = re.sub(rf"^[.\w ]*\.entry (?!{symbol}\().*?^\}}\n?", "", text + "\n", flags=re.M | re.S)
    return re.sub(rf"(?<![\w$]){symbol}(?=\(|_param_)", "kernel", text).rstrip().split("\n"), {}


def _code(module: Module) -> str:
    text = "\n".join(line.text for line in listings.ptx(module) if not re.match(r"\s*\.reg\s", line.text))
    return re.sub(r"\b_ZZ\w+", lambda match: names.variable(match[0]), text)


def _align(old: list[str], new: list[str]) -> Iterator[str]:
    """Lines are matched without their numbers. A match stands if it uses the registers that correspond."""
    one, other = ([_NUMBERED.sub(r"\1", line) for line in each] for each in (old, new))
    matcher = difflib.SequenceMatcher(None, one, other, autojunk=len(new) > 2000)
    forward: dict[str, str] = {}
    backward: dict[str, str] = {}
    for tag, start, end, first, last in matcher.get_opcodes():
        if tag != "equal":
            yield from ("-" + line for line in old[start:end])
            yield from ("+" + line for line in new[first:last])
            continue
        for before, after in zip(old[start:end], new[first:last], strict=True):
            found = ([match[0] for match in _NUMBERED.finditer(line)] for line in (before, after))
            pairs = list(zip(*found, strict=False))
            # Only two registers that are both known to belong elsewhere prove a change, such as a swap.
            if any(forward.get(a, b) != b and backward.get(b, a) != a for a, b in pairs):
                yield from ("-" + before, "+" + after)
            else:
                yield " " + after
            for a, b in pairs:
                forward.setdefault(a, b)
                backward.setdefault(b, a)
