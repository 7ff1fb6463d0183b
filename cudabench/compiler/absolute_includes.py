"""Headers that a macro names by their absolute path, as in `#define CONFIG "/data/config.h"`.

The compiler asks us for any other header that a macro names. These it would open by itself, so that neither
the cache nor a package would notice a change in them.
"""

import os
import re
from pathlib import Path

from cudabench.compiler import text
from cudabench.compiler.request import Request
from cudabench.errors import CompileError

_COMPUTED_INCLUDE = re.compile(r"#[ \t]*include[ \t]+[A-Za-z_]")
_DIRECTIVE = re.compile(r"#[ \t]*(?:define|include(?=[ \t]+[A-Za-z_])).*")
# In quotes, in angle brackets, or bare as the argument of a macro that quotes it.
_PATH = re.compile(r'["<(=][ \t]*((?:[A-Za-z]:[/\\]|/)[^"<>()\n\0]+)')


def add_to(request: Request) -> None:
    """If the source has an #include of a macro, add each file that a macro names in full."""
    sources = request.sources
    if not any(map(_COMPUTED_INCLUDE.search, sources.own.values())):
        return
    seen: set[str] = set()
    while paths := _paths_in_macros(request) - seen:  # a new header can name others
        seen |= paths
        for path in sorted(filter(_is_text_file, paths)):
            sources.add_computed(path)


def _paths_in_macros(request: Request) -> set[str]:
    directives = [line for source in request.sources.own.values() for line in _DIRECTIVE.findall(source)]
    return {path for line in [*directives, *request.defines] for path in _PATH.findall(line)}


def _is_text_file(path: str) -> bool:
    try:
        return os.path.isfile(path) and "\0" not in text.read(Path(path))
    except CompileError:  # it is too large, or cannot be read
        return False
