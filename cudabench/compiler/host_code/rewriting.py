"""Editing a file so that all of the code that stays keeps its line and its column."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cudabench.compiler.cpp import declarations, macros
from cudabench.compiler.cpp.declarations import Declaration
from cudabench.compiler.cpp.macros import Macros
from cudabench.compiler.cpp.preprocessor import Directive, File

_FIRST_WORD = re.compile(r'(?:\s++|\[\[[^][]*+\]\]|extern\s*+"")*+(~?\w++)')
_CONSTEXPR = re.compile(r"\b(const(?:expr|eval))\b")
_BOTH_SIDES = "__host__ __device__"


class Edit(NamedTuple):
    """New text for a range, which is padded with spaces and keeps the range's line ends."""

    start: int
    end: int
    text: str = ""


class Abbreviations:
    """Macros for the prelude, with which a longer text fits into the room of a shorter one."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def of(self, text: str) -> str:
        return self._names.setdefault(" ".join(text.split()), f"_H{len(self._names)}")

    def definitions(self) -> str:
        return "".join(f"#define {name} {text}\n" for text, name in self._names.items())


def marked(file: File, function: Declaration, abbreviations: Abbreviations) -> Iterator[Edit]:
    """Add __device__ to a function."""
    word = _CONSTEXPR.search(file.code, function.specifiers, function.signature_end)
    if word := word or _FIRST_WORD.match(file.code, function.specifiers):
        mark = "__device__" if "__host__" in function.keywords else _BOTH_SIDES
        yield Edit(*word.span(1), abbreviations.of(f"{mark} {word[1]}"))


def deleted(file: File, function: Declaration, abbreviations: Abbreviations) -> Edit:
    """Replace a function by a deleted one of the same signature."""
    template = file.code[function.start : function.specifiers]
    signature = re.sub(r'extern\s*""', "", file.code[function.specifiers : function.signature_end])
    # A deleted virtual destructor would clash with those that the compiler writes for derived classes.
    body = "{}" if function.name.startswith("~") and "virtual" in function.keywords else "= delete;"
    return Edit(
        function.start, function.end, abbreviations.of(f"{template} {_BOTH_SIDES} {signature} {body}")
    )


def launchers_in_macros(file: File, known: Macros) -> Iterator[Declaration]:
    """Find the host functions in each macro that defines both a kernel and its launcher."""
    for definition in filter(None, map(macros.definition, file.directives)):
        if known.is_statement(definition.name) and "__global__" in known.keywords(definition.body):
            pasted = re.sub(r"\s*+##\s*+|\s++", _joined, definition.body)
            for each in declarations.read(pasted, known):
                if each.kind == "function" and not each.is_marked and "<<<" in pasted[each.start : each.end]:
                    start = definition.start + each.start
                    yield Declaration("function", start, definition.start + each.end, start, "")


def _joined(match: re.Match[str]) -> str:
    """Make one identifier of the two sides of a ##."""
    return "_" * len(match[0]) if "#" in match[0] else match[0]


def apply(file: File, edits: Iterable[Edit]) -> str:
    """Make the edits. Those of a declaration spare the directives in it, which other code may depend on."""
    spared = iter([each for each in file.directives if each.name not in ("include", "pragma")])
    directive = next(spared, None)
    pieces = []
    position = 0
    for start, end, text in sorted(edits):
        if start < position:  # it lies in a range that is gone already
            continue
        pieces.append(file.text[position:start])
        while directive and directive.start < end:
            if directive.start >= start:
                pieces += [_padded(text, file.text[start : directive.start]), _text_of(file, directive)]
                start = directive.end
                text = ""
            directive = next(spared, None)
        pieces.append(_padded(text, file.text[start:end]))
        position = end
    return "".join([*pieces, file.text[position:]])


def _text_of(file: File, directive: Directive) -> str:
    return file.text[directive.start : directive.end]


def _padded(text: str, old: str) -> str:
    """Write over some text with spaces, one for each byte, but leave its tabs and its line ends."""
    blank = re.sub(rb"[^\t\n\\]|\\(?!\n)", b" ", old.encode()).decode()
    room = len(blank) - len(blank.lstrip(" "))
    return text + blank[min(room, len(text)) :]
