"""The shapes of the arrays that a source declares. PTX and DWARF give a shared array's bytes only."""

from collections.abc import Iterable, Iterator

from cudabench.compiler.cpp import variables
from cudabench.compiler.cpp.constants import Constants
from cudabench.compiler.cpp.outline import Outline
from cudabench.compiler.cpp.variables import Variable

_MEMORY_SPACES = ("__shared__", "__constant__", "__device__")


def declared(sources: Iterable[str]) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """Return the name and shape of each __shared__, __constant__ or __device__ variable.

    One inside a function is named as in "transpose::tile". A scalar's shape is empty. An array is left out
    unless its extents are plain arithmetic on constants.
    """
    texts = list(sources)
    if not any(space in text for text in texts for space in _MEMORY_SPACES):
        return ()
    return tuple(
        (f"{variable.function}::{variable.name}" if variable.function else variable.name, shape)
        for variable, shape in with_variables(texts)
        if shape is not None and not variable.keywords.isdisjoint(_MEMORY_SPACES)
    )


def with_variables(sources: Iterable[str]) -> Iterator[tuple[Variable, tuple[int, ...] | None]]:
    """Yield every variable and field, with its shape if that is known."""
    outline = Outline({str(index): source for index, source in enumerate(sources)})
    found = list(variables.declared(outline))
    expressions = {("", name): each[-1].body for name, each in outline.macros.definitions.items()}
    for each in found:
        if each.value and not each.keywords.isdisjoint(("const", "constexpr")):
            expressions[each.function, each.name] = each.value
    constants = Constants(expressions)
    for variable in found:
        sizes = [constants.evaluate(each, variable.function) for each in variable.extents]
        shape = tuple(size for size in sizes if size is not None)
        yield variable, shape if len(shape) == len(sizes) else None
