"""The declarations and the #include directives of all of a source's own files."""

import bisect
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from cudabench.compiler import includes
from cudabench.compiler.cpp import declarations, preprocessor
from cudabench.compiler.cpp.declarations import Declaration
from cudabench.compiler.cpp.macros import Macros
from cudabench.compiler.cpp.preprocessor import Directive, File


@dataclass(frozen=True, eq=False)
class Include:
    header: str  # "" if a macro names it
    quoted: bool
    file: str
    directive: Directive


class Outline:
    """What the reader finds in some files, the main one first. `definitions` has further #define lines."""

    def __init__(self, texts: Mapping[str, str], definitions: str = "") -> None:
        self.files = {name: preprocessor.read(text) for name, text in texts.items()}
        given = preprocessor.read(definitions)
        self.given_macros = set(Macros([given]).definitions)
        self.macros = Macros([*self.files.values(), given])
        self.includes = [each for name, file in self.files.items() for each in _includes(name, file)]
        self.declarations = {
            name: declarations.read(file.code, self.macros) for name, file in self.files.items()
        }
        self.fragments = self._fragments(next(iter(texts), ""))
        self.declarations |= {name: [] for name in self.fragments}
        self.file_of = {
            each: name
            for name, found in self.declarations.items()
            for outer in found
            for each in outer.with_members()
        }
        self._line_starts = {
            name: [0, *(match.end() for match in re.finditer("\n", file.text))]
            for name, file in self.files.items()
        }

    def __iter__(self) -> Iterator[Declaration]:
        """Yield the declarations that lie in no class."""
        for found in self.declarations.values():
            yield from found

    def plain(self, declaration: Declaration) -> str:
        """Return a declaration's text without comments and literals."""
        return self.files[self.file_of[declaration]].plain[declaration.start : declaration.end]

    def line(self, file: str, offset: int) -> int:
        return bisect.bisect_right(self._line_starts[file], offset)

    def offset(self, file: str, line: int, column: int) -> int:
        """Return the offset of a place in the compiler's log, which counts columns in bytes."""
        start, *end = self._line_starts[file][line - 1 : line + 1] or [len(self.files[file].text)]
        text = self.files[file].text[start : end[0] if end else None]
        return start + len(text.encode()[:column].decode(errors="ignore"))

    def around(self, file: str, offset: int) -> list[Declaration]:
        """Return the declarations that enclose a place, the outermost first."""
        found = []
        candidates = self.declarations[file]
        while index := bisect.bisect_right(candidates, offset, key=lambda each: each.start):
            if offset >= candidates[index - 1].end:
                break
            found.append(candidates[index - 1])
            candidates = found[-1].members
        return found

    def _fragments(self, main: str) -> set[str]:
        """Name the files that are included inside a declaration, such as a table's values."""
        inner = [each.header for each in self.includes if self.around(each.file, each.directive.start)]
        if "" in inner:
            inner += self.files.keys() - {main, *(each.header for each in self.includes)}
        found: set[str] = set()
        for name in inner:  # which grows meanwhile
            if name in self.files and name not in found:
                found.add(name)
                inner += [each.header for each in self.includes if each.file == name]
        return found


def _includes(name: str, file: File) -> Iterator[Include]:
    for directive in file.directives:
        if directive.name == "include":
            header, quoted = includes.header_in(file.text[directive.start : directive.end])
            yield Include(header, quoted, name, directive)
