"""The values of constant expressions, as far as they are plain arithmetic on whole numbers."""

import ast
import operator
import re
from collections.abc import Mapping
from typing import Any

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}
_MAX_EXPRESSION_LENGTH = 200
_MAX_NESTING = 8


class Constants:
    """Knows expressions by their function, or "", and their name. A function's own constant hides another."""

    def __init__(self, expressions: Mapping[tuple[str, str], str]) -> None:
        self._expressions = expressions
        self._values: dict[tuple[str, str], int | None] = {}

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
