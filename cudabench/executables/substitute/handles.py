"""The numbers by which a program knows its streams, events, graphs and pools."""

import itertools
from typing import Generic, TypeVar

from cudabench.executables.substitute.codes import CallError

_Object = TypeVar("_Object")
_numbers = itertools.count(2**16, 16)


def new_handle() -> int:
    """Return a number that nothing else has had, so that a stale handle or one of another kind is refused."""
    return next(_numbers)


class Handles(Generic[_Object]):
    """The objects of one kind that exist. A handle of none raises CallError with this `code`."""

    def __init__(self, kind: str, code: int) -> None:
        self._kind = kind
        self._code = code
        self._objects: dict[int, _Object] = {}

    def add(self, made: _Object, handle: int | None = None) -> int:
        handle = handle or new_handle()
        self._objects[handle] = made
        return handle

    def __getitem__(self, handle: int) -> _Object:
        if handle not in self._objects:
            raise CallError(self._code, f"was given {self._kind} that does not exist")
        return self._objects[handle]

    def __len__(self) -> int:
        return len(self._objects)

    def remove(self, handle: int) -> _Object:
        removed = self[handle]
        del self._objects[handle]
        return removed

    def clear(self) -> None:
        self._objects.clear()
