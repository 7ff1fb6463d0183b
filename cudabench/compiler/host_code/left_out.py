"""The record of what was left out of a source, and its wording."""

from collections.abc import Sequence
from typing import NamedTuple

from cudabench.errors import Diagnostic

_NAMES_SHOWN = 8


class LeftOut(NamedTuple):
    """A declaration or an #include that was not compiled."""

    kind: str  # "function", "variable", "type", "macro", "code", "header" or "missing header"
    name: str
    file: str
    line: int


def missing_headers(left_out: Sequence[LeftOut]) -> list[Diagnostic]:
    """Warn of each header that was not found and is not a known library's, since it may hold kernels."""
    advice = (
        "so it was left out. If it has device code, give its folder with -I, or run a %%cuda_header cell."
    )
    return [
        Diagnostic("warning", each.file, each.line, f'"{each.name}" was not found, {advice}')
        for each in left_out
        if each.kind == "missing header"
    ]


def summary(left_out: Sequence[LeftOut], main_file: str) -> str:
    """Say in a sentence what was left out: the main file's part by name, and that of its headers by file."""
    own = [each for each in left_out if each.file == main_file]
    parts = [
        _some(
            [f"{each.name}()" if each.kind == "function" else each.name for each in own if each.kind in kinds]
        )
        for kinds in (("function",), ("variable", "type", "macro", "code"), ("header", "missing header"))
    ]
    if headers := _some([each.file for each in left_out if each.file != main_file]):
        parts.append(f"parts of {headers}")
    return f"Host code was left out: {'; '.join(filter(None, parts))}."


def _some(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _NAMES_SHOWN
    return ", ".join(distinct[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
