"""The shapes of the arrays that a source declares. PTX and DWARF give a shared array's bytes only."""

import ast
import operator
import re
from collections.abc import Iterable, Iterator
from typing import Any

from cudabench.compiler import names, text

_MEMORY_SPACE = re.compile(r"\b__(?:shared|constant|device)__\b")
_MACRO = re.compile(r"^[ \t]*+#[ \t]*+define[ \t]++(\w++)[ \t]++(.+)", re.M)
_DECLARATOR = re.compile(r"\b(\w++)\s*+((?:\[[^\[\]]*+\]\s*+)*+)(,|$)?")
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}
_MAX_EXPRESSION_LENGTH = 200
_MAX_NESTING = 8


def declared(sources: Iterable[str]) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """Return the name and shape of each __shared__, __constant__ or __device__ variable.

    A scalar's shape is empty. An array is left out unless its extents are plain arithmetic on constants.
    """
    code = text.code_only("\n".join(sources))
    statements = list(_with_functions(text.without_directives(code)))
    constants = _Constants(dict(_MACRO.findall(code)))
    for function, statement in statements:
        constants.note(function, statement)
    found = []
    for function, statement in statements:
        if not (space := _MEMORY_SPACE.search(statement)):
            continue
        for declarator in _DECLARATOR.finditer(statement[space.end() :].partition("=")[0]):
            name, extents, end = declarator.groups()
            if end is None:  # a word of the type
                continue
            sizes = [constants.evaluate(each, function) for each in re.findall(r"\[([^\]]*)\]", extents)]
            shape = tuple(size for size in sizes if size is not None)
            if len(shape) == len(sizes):
                found.append((name, shape))
    return tuple(found)


def _with_functions(code: str) -> Iterator[tuple[str, str]]:
    """Yield each statement after the name of the function that it lies in, or after ""."""
    functions = [""]  # for each open brace
    for head, mark in text.statements(code):
        if mark == ";" or (mark == "{" and "=" in head):
            yield functions[-1], head
        if mark == "{":
            name = functions[-1] or (names.function_name(head) or "").rpartition("::")[2]
            functions.append(name[:_MAX_EXPRESSION_LENGTH])
        elif mark == "}" and len(functions) > 1:
            functions.pop()


class _Constants:
    """The macros and the constants of a source. A function's own constant hides one outside it."""

    def __init__(self, macros: dict[str, str]) -> None:
        self._expressions = {("", name): replacement for name, replacement in macros.items()}
        self._values: dict[tuple[str, str], int | None] = {}

    def note(self, function: str, statement: str) -> None:
        """Remember the constant that a statement defines, if it does."""
        left, equals, expression = statement.partition("=")
        words = left.split()
        if equals and ("const" in words or "constexpr" in words):
            self._expressions[function, words[-1]] = expression

    def evaluate(self, expression: str, function: str, depth: int = 0) -> int | None:
        """Evaluate C arithmetic as Python, which differs only in the suffixes of numbers."""
        expression = expression.strip()
        if len(expression) > _MAX_EXPRESSION_LENGTH or depth > _MAX_NESTING:
            return None
        try:
            tree = ast.parse(re.sub(r"(?<=\d)[uUlL]+\b", "", expression), mode="eval")
            return self._value(tree.body, function, depth)
        except (SyntaxError, ValueError, LookupError, ArithmeticError, RecursionError):
            return None

    def _value(self, node: ast.expr, function: str, depth: int) -> int:
        value = None
        match node:
            case ast.Constant(int(number)):
                value = number
            case ast.Name(name):
                key = (function, name) if (function, name) in self._expressions else ("", name)
                if key not in self._values:
                    self._values[key] = self.evaluate(self._expressions[key], key[0], depth + 1)
                value = self._values[key]
            case ast.BinOp(left, sign, right):
                apply = _OPERATORS[type(sign)]
                value = apply(self._value(left, function, depth), self._value(right, function, depth))
        if value is None or abs(value) >= 2**64:
            raise ValueError
        return value
