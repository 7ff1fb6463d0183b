"""A file's comments, literals and directives, set apart from its code with every offset unchanged."""

import re
from dataclasses import dataclass

from cudabench.compiler import text

WORD = re.compile(r"\b[A-Za-z_]\w*")
_DIRECTIVE = re.compile(r"^[ \t]*+(#[ \t]*+(\w*+))((?:[^\n\\]++|\\\n?)*+)", re.M)
_CLOSERS = {")": "(", "]": "[", "}": "{"}


@dataclass(frozen=True)
class Directive:
    """A preprocessor line with its continuations."""

    name: str  # such as "define"
    rest: str  # what follows the name, up to `end`
    start: int
    end: int


@dataclass(frozen=True)
class File:
    """Three texts of one length, so that an offset means the same place in each."""

    text: str
    plain: str  # in ASCII, with no comments, and with empty literals
    code: str  # that without the directives, and without the branches of an #if that would unpair brackets
    directives: list[Directive]


def read(source: str) -> File:
    plain = text.COMMENT_OR_LITERAL.sub(_emptied, source).encode("ascii", "replace").decode()
    directives = [
        Directive(match[2], match[3].replace("\\\n", "  "), match.start(1), match.end())
        for match in _DIRECTIVE.finditer(plain)
    ]
    return File(source, plain, _one_branch(plain, directives), directives)


def _emptied(match: re.Match[str]) -> str:
    """A comment loses its line ends too, since a directive goes on after it."""
    piece = match[0]
    kept = "" if piece[0] == "/" else "0" if piece[0] == "'" else '""'
    return kept.ljust(len(piece))


@dataclass
class _Conditional:
    depth: int  # of brackets, at the #if
    outer_hidden: bool
    settled: bool = False  # whether its remaining branches are hidden


def _one_branch(plain: str, directives: list[Directive]) -> str:
    """Blank the directives, `#if 0`, and the alternatives to a branch that leaves a bracket open or closed.

    All other branches stay, because only the compiler knows which of them count.
    """
    pieces = []
    opened: list[_Conditional] = []
    position = 0
    depth = 0
    hidden = False
    for directive in directives:
        piece = plain[position : directive.start]
        if not hidden:
            depth += sum(map(piece.count, "({")) - sum(map(piece.count, ")}"))
        pieces += [" " * len(piece) if hidden else piece, " " * (directive.end - directive.start)]
        position = directive.end
        if directive.name.startswith("if"):
            opened.append(_Conditional(depth, hidden))
            hidden = hidden or directive.rest.strip() == "0"
        elif directive.name.startswith("el") and opened:
            opened[-1].settled |= depth != opened[-1].depth
            hidden = opened[-1].outer_hidden or opened[-1].settled
        elif directive.name == "endif" and opened:
            hidden = opened.pop().outer_hidden
    return "".join([*pieces, plain[position:]])


def bracket_ends(code: str) -> dict[int, int]:
    """Map the offset of each opening bracket to the offset after its partner, if it has one.

    Braces pair among themselves, so that a forgotten parenthesis stays inside its function.
    """
    ends = {}
    opened: list[tuple[str, int]] = []
    for match in re.finditer(r"[][(){}]", code):
        bracket = match[0]
        if bracket not in _CLOSERS:
            opened.append((bracket, match.start()))
            continue
        while bracket == "}" and opened and opened[-1][0] != "{":
            opened.pop()
        if opened and opened[-1][0] == _CLOSERS[bracket]:
            ends[opened.pop()[1]] = match.end()
    return ends


def outside_brackets(code: str) -> str:
    """Return the code without what its brackets enclose."""
    pieces = []
    position = 0
    for start, end in sorted(bracket_ends(code).items()):
        if start >= position:
            pieces.append(code[position : start + 1])
            position = end - 1
    return "".join([*pieces, code[position:]])
