"""The `link` argument of `cudabench.compile`."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from cudabench.api.old_code import Watch
from cudabench.compiler import link, linked_sources, names
from cudabench.compiler.build import Module, Variable
from cudabench.compiler.linked_sources import Library
from cudabench.compiler.request import Request
from cudabench.errors import CompileError
from cudabench.launching.variables import Variables
from cudabench.ptx.link import kept_apart


class Linkable(Protocol):
    """What is needed of a `Program`, whose file imports this one."""

    _module: Module
    _variables: Variables
    _watch: Watch

    def _source(self, purpose: str) -> Request: ...

    def _touched(self) -> Iterable[tuple[str, Variable]]: ...


class Linked(NamedTuple):
    programs: list[Linkable]
    libraries: tuple[Library, ...]  # their sources, and those of what they are linked with in turn


def checked(given: object, program_type: type[Linkable]) -> Linked:
    """Check the argument. A kernel stands for its program, and a `Recipe` gives the sources themselves."""
    programs = []
    found = []
    for label, value in _labelled(given, program_type).items():
        kernel = getattr(value, "kernel", value)  # that of a package's launcher
        program = getattr(kernel, "program", kernel)
        if isinstance(value, Library):
            found.append(value)
        elif isinstance(program, program_type):
            found += link.library_of(program._source("be linked"), label)
            program._watch.check()
            programs.append(program)
        else:
            what = label if isinstance(given, Mapping) else "this"
            raise CompileError(
                f"Only a Program can be linked, and {what} is of type {type(value).__name__}. "
                "Give what cudabench.compile returned, or what a cell bound with -p NAME."
            )
    return Linked(programs, linked_sources.distinct(found))


def _labelled(given: object, program_type: type[Linkable]) -> Mapping[str, object]:
    if isinstance(given, Mapping):
        for label in given:
            if not (isinstance(label, str) and label.isidentifier()):
                raise CompileError(f"link has the key {label!r}. Use a plain name, such as 'lib'.")
        return given
    if given is None:
        return {}
    items = (
        given
        if isinstance(given, Iterable) and not isinstance(given, str | bytes | program_type)
        else [given]
    )
    return {f"linked{number}": each for number, each in enumerate(items, 1)}


def adopt(program: Linkable, linked: Linked) -> None:
    """Start a new program's copies of linked variables from their present values, and watch their cells."""
    variables = program._module.variables
    known = {names.stable(each.symbol): name for name, each in variables.items()}
    for library in linked.programs:
        program._watch.linked.append(library._watch)
        unit = 1 + linked.libraries.index(link.library_of(library._source("be linked"), "")[0])
        for name, variable in library._touched():
            symbol = names.stable(variable.symbol)
            own = known.get(kept_apart(symbol, unit)) or known.get(symbol)
            if own and variables[own].storage.size == variable.storage.size:
                program._variables.write(own, library._variables.read(name, variable).tobytes())
