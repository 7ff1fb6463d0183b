"""The shapes of the arrays that a source declares. PTX and DWARF give a shared array's bytes only."""

from collections.abc import Iterable, Iterator

from cudabench.compiler.cpp import variables
from cudabench.compiler.cpp.constants import Constants
from cudabench.compiler.cpp.outline import Outline
from cudabench.compiler.cpp.variables import Variable

_MEMORY_SPACES = ("__shared__", "__constant__", "__device__")


def declared(sources: Iterable[str]) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """Return the name and shape of each __shared__, __constant__ or __device__ variable.

    A scalar's shape is empty. An array is left out unless its extents are plain arithmetic on constants.
    """
    return tuple((variable.name, shape) for variable, shape in with_variables(sources))


def with_variables(sources: Iterable[str]) -> Iterator[tuple[Variable, tuple[int, ...]]]:
    """Like `declared`, but with all that is known of each variable, such as its function."""
    texts = {str(index): source for index, source in enumerate(sources)}
    if not any(space in text for text in texts.values() for space in _MEMORY_SPACES):
        return
    outline = Outline(texts)
    found = list(variables.declared(outline))
    expressions = {("", name): each[-1].body for name, each in outline.macros.definitions.items()}
    for each in found:
        if each.value and not each.keywords.isdisjoint(("const", "constexpr")):
            expressions[each.function, each.name] = each.value
    constants = Constants(expressions)
    for variable in found:
        if not variable.keywords.isdisjoint(_MEMORY_SPACES):
            sizes = [constants.evaluate(each, variable.function) for each in variable.extents]
            shape = tuple(size for size in sizes if size is not None)
            if len(shape) == len(sizes):
                yield variable, shape
