"""Which pointers a source declares __restrict__. The compiler's debugging information does not say."""

import re
from collections.abc import Iterable, Mapping

from cudabench.compiler import text

_KEYWORD = r"\b__restrict(?:__)?\b"
# A macro, a -D option, a typedef or an alias declaration that stands for it.
_ALIASES = (
    rf"#[ \t]*define[ \t]+(\w+)[ \t].*{_KEYWORD}",
    rf"^(\w+)=.*{_KEYWORD}",
    rf"\btypedef\b[^;]*{_KEYWORD}\s*(\w+)\s*;",
    rf"\busing\s+(\w+)\s*=[^;]*{_KEYWORD}",
)


class RestrictFinder:
    """Knows the user's files, and the `defines` that they were compiled with."""

    def __init__(self, sources: Mapping[str, str], defines: Iterable[str]) -> None:
        self._lines = {name: text.code_only(source).split("\n") for name, source in sources.items()}
        code = "\n".join([*defines, *(line for lines in self._lines.values() for line in lines)])
        self._spellings = []
        if re.search(_KEYWORD, code):
            aliases = (name for pattern in _ALIASES for name in re.findall(pattern, code, re.M))
            self._spellings = [_KEYWORD, *(rf"\b{name}\b" for name in aliases)]

    def line_of(self, name: str, file: str, line: int) -> int | None:
        """The line on which a variable is declared __restrict__, given where its declaration starts."""
        if not self._spellings:
            return None
        first, *rest = self._lines[file][line - 1 : line + 99] or [""]
        declaration = first
        if not first.rstrip().endswith((";", "{", "}")):  # it goes on, as a list of parameters may
            declaration += "\n" + re.split(r"[;{]", "\n".join(rest), maxsplit=1)[0]
        pattern = rf"(?:{'|'.join(self._spellings)})\s*(?:const\s+)?{re.escape(name)}\b"
        match = re.search(pattern, declaration)
        return line + declaration.count("\n", 0, match.start()) if match else None
