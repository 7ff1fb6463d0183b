"""The values of a program's __device__ and __constant__ variables.

This process holds them and sends them with each launch. So one value serves every path and template
instance, and outlives a fault. A launch on device memory does not wait, so its loaded module becomes their
holder until something else needs them.
"""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from cudabench.compiler.build import Module, Variable
from cudabench.devices.device import Device
from cudabench.devices.invocation import Array, Buffer
from cudabench.errors import KernelError
from cudabench.launching import capture


def is_plain(variable: Variable) -> bool:
    """Whether its bytes mean the same in any module, which an address does not."""
    return variable.storage.initial is not None and not variable.type.holds_address


@dataclass(frozen=True, eq=False)
class Resident:
    """A module that is loaded in this process."""

    device: Device
    handle: Any


class Variables:
    """Names are qualified. While there is a `holder`, the values in that module are the newest."""

    def __init__(self) -> None:
        self.holder: Resident | None = None
        self._held: list[Buffer] = []
        self._bytes: dict[str, Array] = {}

    @property
    def touched(self) -> list[str]:
        """The variables that may no longer have their initial values."""
        return list(self._bytes)

    def read(self, name: str, variable: Variable) -> Array:
        """A copy of the variable's bytes."""
        self._fetch()
        return self._storage(name, variable).copy()

    def write(self, name: str, data: bytes) -> None:
        self._take_back()
        self._bytes[name] = np.frombuffer(data, np.uint8).copy()

    def buffers(self, module: Module) -> list[Buffer]:
        """The variables that a launch from this module must carry. A plain call writes them back."""
        self._take_back()
        found = []
        for name, variable in module.variables.items():
            changes = not variable.storage.constant
            matters = variable.used and is_plain(variable) and not variable.type.const
            if matters and (changes or name in self._bytes):
                data = self._storage(name, variable)
                found.append(
                    Buffer(variable.symbol, variable.type, data, data, copied_in=True, copied_out=changes)
                )
        return found

    def hand_to(self, resident: Resident, module: Module) -> None:
        """Make a loaded module their holder."""
        if self.holder is not resident and module.variables:
            buffers = self.buffers(module)
            _copy(resident, buffers, upload=True)
            self.holder = resident
            self._held = buffers

    def _storage(self, name: str, variable: Variable) -> Array:
        if name not in self._bytes:
            initial = variable.storage.initial or b""
            data = np.zeros(variable.storage.size, np.uint8)
            data[: len(initial)] = np.frombuffer(initial, np.uint8)
            self._bytes[name] = data
        return self._bytes[name]

    def _fetch(self) -> None:
        if self.holder:
            _copy(self.holder, [each for each in self._held if each.copied_out], upload=False)

    def _take_back(self) -> None:
        with contextlib.suppress(KernelError):  # after a fault there, the last values seen remain
            self._fetch()
        self.holder = None


def _copy(resident: Resident, buffers: list[Buffer], upload: bool) -> None:
    if not buffers:
        return
    capture.refuse("Reading or setting a program's variable")
    device = resident.device
    device.synchronize_all()  # any stream may be using them
    for each in buffers:
        if address := device.variable(resident.handle, each.name):
            host = each.data.ctypes.data
            destination, source = (address, host) if upload else (host, address)
            device.copy(destination, source, each.data.nbytes)
    device.synchronize()
