"""Whether a module's code might write through a pointer that it declares const."""

import functools
import re

from cudabench.compiler.build import Module

# The text is searched, and no syntax tree, since most such casts stand in macros. A false alarm costs a copy.
_CAST = re.compile(r"\bconst_cast\b|\((?![^()]*\bconst\b)[\w\s:<>]{1,80}\*\s*\)")


def casts_away_const(module: Module) -> bool:
    """Say whether what was compiled has a const_cast, or a C cast to a pointer that is not const."""
    host_functions = frozenset((each.file, each.line) for each in module.left_out if each.kind == "function")
    return _has_cast(tuple(module.sources.items()), host_functions)


@functools.lru_cache(64)
def _has_cast(sources: tuple[tuple[str, str], ...], host_functions: frozenset[tuple[str, int]]) -> bool:
    casts = [(file, match.start()) for file, text in sources for match in _CAST.finditer(text)]
    if not casts or not host_functions:
        return bool(casts)

    from cudabench.compiler.cpp.outline import Outline  # a plain kernel does not pay for this import

    outline = Outline(dict(sources))

    def is_left_out(file: str, offset: int) -> bool:
        if outline.files[file].code[offset] == " ":  # in a comment, or in a macro that any code can use
            return outline.files[file].plain[offset] == " "
        unmarked = (
            each for each in outline.around(file, offset) if each.kind == "function" and not each.is_marked
        )
        return any((file, outline.line(file, each.start)) in host_functions for each in unmarked)

    return not all(is_left_out(file, offset) for file, offset in casts)
