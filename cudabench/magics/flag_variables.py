"""$VARIABLE and {expression} in the line of a magic for whole programs.

IPython's own expansion would also turn C's {1, 2} into (1, 2), and give up on the whole line at one unknown
name. Here only what names a Python variable is replaced, and between quotes its value stays in one word.
"""

import ast
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from IPython.core.error import UsageError

_PIECE = re.compile(r"""\\\$|\$(\w+(?:\.\w+)*)|\$?\{([^{}]+)\}|(["'“”‘’])""")
_SINGLE_QUOTES = "'‘’"
_PLACEHOLDER = re.compile("\0(\\d+)\0")


class Expanded(NamedTuple):
    """A line that is ready to be split into words, with a placeholder for each value between quotes."""

    line: str
    values: list[str]

    def filled(self, word: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self.values[int(found[1])], word)


def expand(line: str, namespace: Mapping[str, Any]) -> Expanded:
    """Put the variables' values into a line. As in a shell, single quotes around a $ keep it."""
    values: list[str] = []
    quote = ""

    def replace(piece: re.Match[str]) -> str:
        nonlocal quote
        name, expression, mark = piece.groups()
        if mark:
            kind = "'" if mark in _SINGLE_QUOTES else '"'
            quote = "" if quote == kind else quote or kind
        if name and quote != "'":
            value = _variable(name, namespace)
        else:
            value = _evaluated(expression, namespace) if expression else None
        if value is None or not quote:
            return piece[0] if value is None else value
        values.append(value)
        return f"\0{len(values) - 1}\0"

    return Expanded(_PIECE.sub(replace, line.replace("\0", "")), values)


def _variable(dotted: str, namespace: Mapping[str, Any]) -> str | None:
    """Follow the attributes that exist, and keep the rest as text, as in $name.cu."""
    name, *rest = dotted.split(".")
    if name not in namespace:
        return None
    value = namespace[name]
    while rest and hasattr(value, rest[0]):
        value = getattr(value, rest.pop(0))
    return ".".join([str(value), *rest])


def _evaluated(expression: str, namespace: Mapping[str, Any]) -> str | None:
    """Format it as an f-string would, unless it is no Python or names no variable."""
    for quotes in ('"""', "'''"):
        try:
            tree = ast.parse(f"f{quotes}{{{expression}}}{quotes}", mode="eval")
        except SyntaxError:
            continue
        if not any(isinstance(node, ast.Name) and node.id in namespace for node in ast.walk(tree)):
            return None
        try:
            return str(eval(compile(tree, "<flags>", "eval"), dict(namespace)))
        except Exception as error:
            raise UsageError(f"{{{expression}}} failed with {type(error).__name__}: {error}") from None
    return None
