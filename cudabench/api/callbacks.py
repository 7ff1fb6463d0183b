"""Calling a user's function with whichever named values it asks for."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from cudabench.errors import ArgumentError


def with_named(function: Callable[..., Any], role: str, values: Mapping[str, Any]) -> Any:
    """Call `function` with those of `values` that it has parameters for. `role` names it in errors."""
    wanted = inspect.signature(function).parameters
    if any(each.kind == each.VAR_KEYWORD for each in wanted.values()):
        return function(**values)
    if unknown := [
        name for name, each in wanted.items() if name not in values and each.default is each.empty
    ]:
        raise ArgumentError(f"{role} takes {unknown[0]}, but there are only: {', '.join(values) or 'none'}.")
    return function(**{name: value for name, value in values.items() if name in wanted})
