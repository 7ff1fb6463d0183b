"""The shapes of the arrays that a source declares. PTX and DWARF give a shared array's bytes only."""

import ast
import operator
import re
from collections.abc import Iterable
from typing import Any

from cudabench.compiler import text

_DECLARATION = re.compile(r"\b__(?:shared|constant|device)__\b([^;={]*)[;=]")
_CONSTANT = re.compile(
    r"^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(.+)|\bconst(?:expr)?\b[\w ]*?(\w+) *=([^;]+);", re.M
)
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}


def declared(sources: Iterable[str]) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """Return the name and shape of each __shared__, __constant__ or __device__ variable.

    A scalar's shape is empty. An array is left out unless its extents are plain arithmetic on constants.
    """
    code = text.code_only("\n".join(sources))
    constants = {
        macro or variable: replacement or initializer
        for macro, replacement, variable, initializer in _CONSTANT.findall(code)
    }
    found = []
    for declaration in _DECLARATION.findall(code):
        for name, extents in re.findall(r"(\w+)\s*((?:\[[^\]]*\]\s*)*)(?:,|$)", declaration):
            try:
                trees = [_parse(each) for each in re.findall(r"\[([^\]]*)\]", extents)]
                found.append((name, tuple(_value(each, constants, depth=0) for each in trees)))
            except (SyntaxError, ValueError, LookupError, ArithmeticError, RecursionError):
                continue
    return tuple(found)


def _parse(expression: str) -> ast.expr:
    """Parse C arithmetic as Python, which differs only in the suffixes of numbers."""
    return ast.parse(re.sub(r"(?<=\d)[uUlL]+\b", "", expression.strip()), mode="eval").body


def _value(node: ast.expr, constants: dict[str, str], depth: int) -> int:
    """Evaluate an extent. `depth` counts the constants being expanded, which may refer to each other."""
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name) if depth < 8:
            return _value(_parse(constants[name]), constants, depth + 1)
        case ast.BinOp(left, sign, right):
            apply = _OPERATORS[type(sign)]
            return int(apply(_value(left, constants, depth), _value(right, constants, depth)))
    raise ValueError
