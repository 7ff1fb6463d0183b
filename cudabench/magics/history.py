"""Which cell compiled which program, and whether that code is still in its cell.

JupyterLab and VS Code send the id of each cell that runs. Without one, a cell is recognised by its marks: the
names of its kernels, its label and its -p variable.
"""

import weakref
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from cudabench.api.old_code import OLD_CODE, CellState, Watch
from cudabench.magics.running_cell import RunningCell

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Code:
    """All that a compile depends on."""

    lines: tuple[str, ...]
    flags: object
    headers: Mapping[str, str]


@dataclass
class _Compiled:
    """One successful compile by %%cuda_kernel."""

    cell: RunningCell  # the last that compiled this code
    code: Code
    subject: str  # what a notice calls it
    kernels: frozenset[str]
    marks: frozenset[str]
    own_marks: set[str] = field(default_factory=set)  # those that no other cell has taken over
    failed: bool = False
    notice: str | None = None


class History:
    """Keeps the `Watch` of each program that is still in use up to date."""

    def __init__(self) -> None:
        self._compiled: weakref.WeakKeyDictionary[Watch, _Compiled] = weakref.WeakKeyDictionary()
        self._header_cells: dict[str, RunningCell] = {}
        self._lost_headers: set[str] = set()  # still in memory, but no longer in any cell

    def cell_started(self, cell: RunningCell) -> None:
        """Take the code of an edited or deleted cell for old, until it is compiled again."""
        for each in self._compiled.values():
            if each.cell.id in cell.deleted:
                each.notice = f"{OLD_CODE} The cell of {each.subject} has been deleted."
                each.failed = False
            elif cell.is_edit_of(each.cell):
                each.notice = _changed(each)
                each.failed = False
        for name, home in self._header_cells.items():
            if home.id in cell.deleted or cell.is_edit_of(home):
                self._lost_headers.add(name)
        self._publish()

    def header_kept(self, cell: RunningCell, name: str) -> None:
        self._header_cells[name] = cell
        self._lost_headers.discard(name)
        self._publish()

    def failed(self, cell: RunningCell, marks: set[str]) -> None:
        """Stop the kernels that this cell compiled before."""
        for each in self._compiled.values():
            if _same_cell(each.cell, cell, each.own_marks & marks):
                each.failed = True
        self._publish()

    def compiled(
        self,
        cell: RunningCell,
        watch: Watch,
        code: Code,
        name: str,
        kernels: Collection[str],
        marks: set[str],
    ) -> None:
        """Add the program `name`, and compare the earlier ones of its cell with it."""
        subject = _listed(kernels) or name
        new = _Compiled(cell, code, subject, frozenset(kernels), frozenset(marks), set(marks))
        for old in self._compiled.values():
            if _same_cell(old.cell, cell, old.own_marks & marks):
                old.failed = False
                # A cell that shares only some marks may be another cell, and the first keeps the rest.
                old.own_marks = old.own_marks - marks or old.own_marks
            if old.code == code and _same_cell(old.cell, cell, old.marks & marks):
                old.cell = cell
                old.notice = None
                old.own_marks = set(old.marks)
            elif old.cell is cell and cell.id:
                continue  # Python code in one cell can compile several programs
            elif _same_cell(old.cell, cell, old.marks & marks):
                old.notice = _replaced(old, new)
        self._compiled[watch] = new
        self._publish()

    def _publish(self) -> None:
        for watch, each in self._compiled.items():
            notice = each.notice
            if not notice and (lost := sorted(self._lost_headers & watch.memory_headers.keys())):
                notice = f"{OLD_CODE} {each.subject} uses the header {lost[0]}, which is no longer in a cell."
            if (state := CellState(each.failed, notice)) != watch.cell:  # a new one resets the fast launchers
                watch.cell = state


def _same_cell(one: RunningCell, other: RunningCell, shared_marks: Collection[str]) -> bool:
    return one.id == other.id if one.id and other.id else bool(shared_marks)


def _changed(old: _Compiled) -> str:
    return f"{OLD_CODE} The cell of {old.subject} has changed since this was compiled."


def _replaced(old: _Compiled, new: _Compiled) -> str:
    """Say how an earlier compile differs from its cell's latest one, and no more surely than is known."""
    gone = _listed(sorted(old.kernels - new.kernels))
    if (old.code.lines, old.code.flags) == (new.code.lines, new.code.flags):
        return f"{OLD_CODE} The cell of {old.subject} has run again since, with other headers."
    if old.cell.id and new.cell.id:
        return f"{_changed(old)} It no longer defines {gone}." if gone else _changed(old)
    if not gone:
        return f"{OLD_CODE} There is a newer definition of {old.subject}."
    shared = _listed(sorted(old.marks & new.marks))
    return (
        f"This may be old code. A cell with {shared}, like the cell of {gone}, has run since without {gone}."
    )


def _listed(names: Iterable[str]) -> str:
    listed = list(names)
    text = ", ".join(listed[:_NAMES_SHOWN])
    return f"{text} and {len(listed) - _NAMES_SHOWN} more" if len(listed) > _NAMES_SHOWN else text
