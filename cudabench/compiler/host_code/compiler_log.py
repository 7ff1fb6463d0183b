"""Reading from a log where each error lies, and which #include directives the compiler reached."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from cudabench.compiler import diagnostics
from cudabench.errors import Diagnostic

_MARKER = re.compile(r"^cudabench/include/(\d+)\.h\(1\): remark.*\n(?: .*\n?)*\n?", re.M)
_MESSAGE_START = re.compile(r"\n(?=\S)(?!.*\(\d+\): note)")
_UNUSED = re.compile(r": warning #(?:177|550)-D")
_PLACE = re.compile(r"(\S.*?)\((\d+)\): ")
_INSTANTIATED = re.compile(r"at line \d+ of (.+)")
_CARET = re.compile(r"^  ([ \t]*)\^", re.M)
_UNKNOWN_NAME = re.compile(
    r"is undefined|is not a (?:template|type name)|has no member|must be a (?:class or )?namespace name"
    r"|no storage class|explicit type is missing|incomplete type"
)


def marker(number: int) -> tuple[str, str]:
    """Return the name and the first line of a header that shows in the log when it is included."""
    return f"cudabench/include/{number}.h", '#pragma message("")\n'


def markers(log: str) -> list[int]:
    return [int(number) for number in _MARKER.findall(log)]


def cleaned(log: str, is_orphan: Callable[[str, int, int], bool]) -> str:
    """Remove the markers, and the warnings that something is unused if left-out code may be its user."""
    kept = []
    for message in _MESSAGE_START.split(_MARKER.sub("", log + "\n")):
        is_unused = _UNUSED.search(message.partition("\n")[0])
        if not (is_unused and is_orphan(*_place(message))):
            kept.append(message)
    return "\n".join(kept).strip()


def _place(message: str) -> tuple[str, int, int]:
    """Return a message's file, line and column, or "" and zeros."""
    place = _PLACE.match(message)
    caret = _CARET.search(message)
    return (place[1], int(place[2]), len(caret[1]) if caret else 0) if place else ("", 0, 0)


@dataclass(frozen=True)
class Error:
    """An error, with the compiler's own words and the place that it gave."""

    diagnostic: Diagnostic
    words: str
    file: str  # "" if it gave none
    line: int
    column: int
    last_marker: int | None
    is_in_users_template: bool  # whether it arose in one that the user's code instantiates

    @property
    def quoted_names(self) -> list[str]:
        """The identifiers that the message quotes."""
        without_arguments = re.sub(r"<[^()\"]*>::", "::", self.words)
        quoted = re.findall(r'"([^"(<]*)[^"]*"|: (\w+) is not a template', without_arguments)
        return re.findall(r"~?[A-Za-z_]\w*", " ".join(map("".join, quoted)))

    @property
    def lacks_a_name(self) -> bool:
        """Whether a missing declaration could have caused it."""
        return _UNKNOWN_NAME.search(self.words) is not None


def errors(log: str, own: Mapping[str, str], ptx: str) -> list[Error]:
    found = []
    last_marker = None
    for message in _MESSAGE_START.split(log):
        last_marker = next(iter(markers(message + "\n")), last_marker)
        for diagnostic in diagnostics.parse(message, own, ptx):
            if diagnostic.severity == "error":
                file, line, column = _place(message)
                error = Error(
                    diagnostic=diagnostic,
                    words=message.partition("\n")[0],
                    file=file,
                    line=line,
                    column=column,
                    last_marker=last_marker,
                    is_in_users_template=any(file in own for file in _INSTANTIATED.findall(message)),
                )
                found.append(error)
    return found
