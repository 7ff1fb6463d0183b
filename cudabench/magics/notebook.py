"""What the magics remember of a notebook: its headers, and which cell bound which kernels."""

import builtins
import keyword
import re
import sys
from argparse import Namespace
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError
from IPython.display import display

from cudabench.api import internals
from cudabench.api.choice import bindings
from cudabench.api.program import Program, compile
from cudabench.compiler import cells, names, request, text
from cudabench.errors import CompileError

if TYPE_CHECKING:
    from cudabench.magics.programs import Groups
    from cudabench.widgets.inspector import Inspector


@dataclass(eq=False)
class _Cell:
    id: str | None  # JupyterLab sends one; other front ends may not
    marks: set[str] = field(default_factory=set)  # its kernels' names, its label and its -p variable
    broken: bool = False
    inspector: "Inspector | None" = None


class Notebook:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._headers: dict[str, str] = {}
        self._cells: list[_Cell] = []

    def keep_header(self, name: str, body: str) -> None:
        name = request.header_name(name)
        self._headers[name] = text.clean(as_in_gutter(body), name)

    @cached_property
    def groups(self) -> "Groups":
        from cudabench.magics.programs import Groups

        return Groups()

    def save_in_group(self, given: Namespace, body: str) -> None:
        self.groups.save(given.group, given.name, as_in_gutter(body))

    def run_program(self, given: Namespace, body: str | None) -> None:
        """A cell's, or else a group's."""
        if body is None:
            self.groups.run_group(given, self._headers)
        else:
            self.groups.run_cell(as_in_gutter(body), given, self._headers)

    def compile_cell(self, line: str, body: str, cell_id: str | None) -> None:
        marks: set[str] = set()
        try:
            given = cells.parse(cells.KERNEL, line)
            marks = {f"label {given.label}"} if given.label else set()
            marks |= {f"program {given.program}"} if given.program else set()
            variables = {request.header_name(file): variable for file, variable in given.headers}
            program = compile(
                as_in_gutter(body),
                name=given.label or request.DEFAULT_NAME,
                headers=self._headers | {file: self._variable(name) for file, name in variables.items()},
                defines=dict(given.defines),
                include_dirs=given.include_dirs,
                options=given.options,
                arch=given.arch,
                templates=given.templates,
            )
        except BaseException:
            for cell in self._earlier(cell_id, marks | _mentioned(body)):
                cell.broken = True
            raise
        bound = bindings(program)
        cell = self._remember(cell_id, marks | set(bound))
        self._guard(program, cell, variables)
        for name, value in bound.items():
            self._bind(name, value)
        if given.program:
            if given.program in bound:
                print(f"Note: -p made {given.program} the Program, which hides its kernel of that name.")
            self._shell.user_ns[given.program] = program
        self._show(program, cell, given.quiet)

    def _variable(self, name: str) -> Any:
        if name not in self._shell.user_ns:
            raise UsageError(
                f"-H needs the Python variable {name}, which is not defined. Run its cell first."
            )
        return self._shell.user_ns[name]

    def _earlier(self, cell_id: str | None, marks: set[str]) -> list[_Cell]:
        """Earlier runs of this cell: by its id where both have one, otherwise by what it declares."""
        return [
            cell
            for cell in self._cells
            if (cell.id == cell_id if cell.id and cell_id else cell.marks & marks)
        ]

    def _remember(self, cell_id: str | None, marks: set[str]) -> _Cell:
        earlier = self._earlier(cell_id, marks)
        for cell in earlier:
            cell.broken = False
        # Without an id, a cell that shares only some names may be another cell, which keeps the rest.
        same = next((cell for cell in earlier if cell_id or cell.marks == marks), None)
        for cell in earlier:
            cell.marks -= marks
        if not same:
            self._cells.append(same := _Cell(cell_id))
        same.id = cell_id
        same.marks |= marks
        return same

    def _guard(self, program: Program, cell: _Cell, variables: dict[str, str]) -> None:
        used = internals.request_of(program).sources.given_used
        watch = internals.watch_of(program)

        def guard() -> None:
            if cell.broken:
                raise CompileError(
                    f"The cell of this kernel ({program.name}) failed to compile when it last ran, so "
                    "this is old code. Fix the cell and run it again."
                )
            for name, old in used.items():
                now = (
                    self._shell.user_ns.get(variables[name], old)
                    if name in variables
                    else self._headers[name]
                )
                if isinstance(now, str) and now != old:
                    watch.header_changed(name)

        watch.check_cell = guard

    def _bind(self, name: str, value: object) -> None:
        namespace = self._shell.user_ns
        if keyword.iskeyword(name):
            print(f"Note: {name} is a Python keyword, so this kernel is bound as {name}_.")
            name += "_"
        elif isinstance(namespace.get(name), ModuleType):
            print(f"Note: {name} is now this kernel, and hides the module that you imported under that name.")
        elif hasattr(builtins, name):
            print(
                f"Note: {name} is now this kernel, and hides Python's builtin; `del {name}` brings that back."
            )
        namespace[name] = value

    def _show(self, program: Program, cell: _Cell, quiet: bool) -> None:
        # An id proves that the old widget is off the page; without one it may belong to another cell.
        if cell.inspector and cell.id:
            from cudabench.widgets.live import discard

            discard(cell.inspector)
            cell.inspector = None
        if quiet:
            for each in program.diagnostics:
                print(each, file=sys.stderr)
        elif any(kind.__name__ == "TerminalInteractiveShell" for kind in type(self._shell).__mro__):
            print(program)
        else:
            from cudabench.widgets.inspector import Inspector

            cell.inspector = Inspector(program)
            display(program)
            display(cell.inspector)  # an output of its own, so that a saved notebook keeps the card


def as_in_gutter(body: str) -> str:
    return "\n" + body  # the magic's own line is line 1


def _mentioned(body: str) -> set[str]:
    """The kernels that a cell seems to declare, even if it is too broken to compile."""
    body = body[: text.MAX_BYTES]
    found = {names.last(name) for name in names.declared_kernels(body)}
    return found | set(re.findall(r"\bvoid\s+(\w+)", text.code_only(body)))
