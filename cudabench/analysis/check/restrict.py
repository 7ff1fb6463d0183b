"""Which pointers a source declares __restrict__. The compiler's debugging information does not say."""

from collections.abc import Iterable, Mapping

from cudabench.compiler import macros
from cudabench.compiler.cpp import variables
from cudabench.compiler.cpp.outline import Outline

_KEYWORDS = frozenset(["__restrict__", "__restrict"])


class RestrictFinder:
    """Knows the user's files, and the `defines` that they were compiled with."""

    def __init__(self, sources: Mapping[str, str], defines: Iterable[str]) -> None:
        definitions = macros.for_compiler(defines)[1]
        self._restricted: list[variables.Variable] = []
        if any("__restrict" in text for text in [definitions, *sources.values()]):
            outline = Outline(sources, definitions)
            found = list(variables.declared(outline))
            aliases = {
                each.name for each in outline.file_of if each.kind == "alias" and each.keywords & _KEYWORDS
            }
            aliases |= {
                each.name for each in found if "typedef" in each.keywords and each.keywords & _KEYWORDS
            }
            self._restricted = [
                each
                for each in found
                if each.keywords & _KEYWORDS or (each.type in aliases and not each.is_pointer)
            ]

    def line_of(self, name: str, file: str, line: int) -> int | None:
        """The line on which a variable is declared __restrict__, given where its declaration starts."""
        namesakes = (each for each in self._restricted if (each.name, each.file) == (name, file))
        return next((each.line for each in namesakes if each.first_line <= line <= each.line), None)
