"""`program.globals`: the values of a program's __device__ and __constant__ variables.

The caller's process holds them and sends them with each launch. So one value serves every path and
template instance, and outlives a fault. A launch on device memory does not wait, so its module holds
them until something else needs them.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cudabench.compiler import names
from cudabench.compiler.build import Module, Variable
from cudabench.errors import ArgumentError, KernelError, UnknownNameError
from cudabench.launching import values
from cudabench.launching.arrays import Array, Buffer
from cudabench.launching.resident import Loaded


class Globals(Mapping[str, Array]):
    """Reading gives a read-only NumPy copy; assign a whole value to change a variable."""

    def __init__(self, module: Module) -> None:
        self._variables = module.variables
        self._bytes: dict[str, Array] = {}
        self._holder: Loaded | None = None

    def __iter__(self) -> Iterator[str]:
        return (name for name, variable in self._variables.items() if _is_plain(variable))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"globals({', '.join(f'{name}: {self._variables[name].type.name}' for name in self)})"

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and any(name in (known, names.last(known)) for known in self)

    def __getitem__(self, name: str) -> Array:
        name, variable = self._find(name)
        dtype = variable.type.dtype
        if self._holder:
            self._holder.give_back()
        value = np.ndarray(dtype.shape, dtype.base, self._current(name, variable).copy())
        value.flags.writeable = False
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        name, variable = self._find(name)
        kind = variable.type
        if kind.const:
            raise ArgumentError(f"{name} is const, so its value is compiled into the code. Remove the const.")
        if isinstance(value, np.ndarray) and value.nbytes == kind.size and kind.accepts(value.dtype):
            data = np.array(value, order="C").tobytes()
        else:
            if (
                isinstance(value, np.ndarray)
                and kind.kind == "array"
                and value.size == np.prod(kind.dtype.shape)
            ):
                value = value.reshape(kind.dtype.shape)
            block = bytearray(kind.size)
            values.pack(name, kind, value, block, 0, [])
            data = bytes(block)
        self._take_back()
        self._bytes[name] = np.frombuffer(data, np.uint8).copy()

    def _take_back(self) -> None:
        if self._holder:
            with contextlib.suppress(KernelError):  # after a fault there, the last values seen remain
                self._holder.give_back()
            self._holder = None

    def _find(self, name: str) -> tuple[str, Variable]:
        matches = [known for known in self._variables if names.last(known) == name]
        name = matches[0] if name not in self._variables and len(matches) == 1 else name
        if name not in self._variables:
            known = f"The variables are: {', '.join(self)}." if self else "This program has none."
            raise UnknownNameError(f"There is no __device__ or __constant__ variable {name!r}. {known}")
        if not _is_plain(self._variables[name]):
            raise ArgumentError(
                f"{name} holds a device address, which means nothing outside its loaded module. "
                "Pass the array to the kernel as an argument instead."
            )
        return name, self._variables[name]

    def _current(self, name: str, variable: Variable) -> Array:
        if name not in self._bytes:
            initial = variable.storage.initial or b""
            data = np.zeros(variable.storage.size, np.uint8)
            data[: len(initial)] = np.frombuffer(initial, np.uint8)
            self._bytes[name] = data
        return self._bytes[name]

    def _buffers(self, module: Module) -> list[Buffer]:
        """The variables that a launch from this module must carry. A plain call writes them back."""
        self._take_back()
        found = []
        for name, variable in module.variables.items():
            changes = not variable.storage.constant
            if (
                variable.used
                and _is_plain(variable)
                and not variable.type.const
                and (changes or name in self._bytes)
            ):
                data = self._current(name, variable)
                found.append(Buffer(variable.symbol, variable.type, data, data, True, changes, -1))
        return found


def _is_plain(variable: Variable) -> bool:
    return variable.storage.initial is not None and not variable.type.holds_address
