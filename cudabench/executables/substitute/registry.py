"""The table of the runtime functions that the substitute has, and how their arguments are decoded."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NewType, TypeVar

from cudabench.executables.substitute.state import State
from cudabench.ptx.indices import Dim3

# A C int, unsigned or enum. The upper half of its word is arbitrary, and is dropped.
Int32 = NewType("Int32", int)
Signed32 = NewType("Signed32", int)  # likewise, for an int that may be negative

_Function = TypeVar("_Function", bound=Callable[..., int | None])
_LOW_HALF = 2**32 - 1
_DECORATIONS = re.compile(r"^__|_v\d$")  # the second says which version of a function it is


@dataclass(frozen=True)
class Handler:
    """The Python function that answers a call, and the annotations of its parameters after the state."""

    function: Callable[..., int | None]
    parameter_types: tuple[Any, ...]
    survives_fault: bool

    def __call__(self, state: State, words: Sequence[int]) -> int:
        remaining = iter(words)
        arguments = [_decode(parameter_type, remaining) for parameter_type in self.parameter_types]
        return self.function(state, *arguments) or 0


_handlers: dict[str, Handler] = {}


def runtime_call(*other_names: str, survives_fault: bool = False) -> Callable[[_Function], _Function]:
    """Let a function answer the runtime's call of its own name, and those of the `other_names`.

    It gets the `State`, and then as many of the call's arguments as it declares: an `int` is a pointer or a
    size_t, and the other types are `Int32`, `Signed32` and `Dim3`. It returns None for cudaSuccess, or raises
    CallError. Once a kernel has faulted, and in a host function, it is called only if it `survives_fault`.
    """

    def register(function: _Function) -> _Function:
        _state, *parameters = inspect.signature(function).parameters.values()
        handler = Handler(function, tuple(each.annotation for each in parameters), survives_fault)
        _handlers.update(dict.fromkeys([function.__name__, *other_names], handler))
        return function

    return register


@functools.cache
def find(symbol: str) -> Handler | None:
    """Return the handler for a symbol of the runtime library, such as cudaMemAdvise_v2."""
    return _handlers.get(_DECORATIONS.sub("", symbol))


def _decode(parameter_type: Any, words: Iterator[int]) -> int | Dim3:
    word = next(words)
    if parameter_type == Dim3:
        return word & _LOW_HALF, word >> 32, next(words) & _LOW_HALF
    if parameter_type is Signed32:
        return (word + 2**31 & _LOW_HALF) - 2**31
    return word & _LOW_HALF if parameter_type is Int32 else word
