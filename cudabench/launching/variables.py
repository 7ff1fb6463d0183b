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
        self._anchors: dict[Resident, Module] = {}

    @property
    def touched(self) -> list[str]:
        """The variables that may no longer have their initial values."""
        return list(self._bytes)

    def read(self, name: str, variable: Variable) -> Array:
        """A copy of the variable's bytes."""
        self._fetch()
        return self._storage(name, variable).copy()

    def write(self, name: str, data: bytes) -> None:
        for resident in self._anchors:
            capture.refuse("Setting a program's variable", resident.device)
        self._fetch_if_possible()
        self._bytes[name] = np.frombuffer(data, np.uint8).copy()
        self._update_anchors()

    def buffers(self, module: Module) -> list[Buffer]:
        """The variables that a launch from this module must carry. A plain call writes them back."""
        self._fetch_if_possible()
        return self._as_buffers(module)

    def _as_buffers(self, module: Module) -> list[Buffer]:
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
            self._fetch_if_possible()
            self._upload(resident, module, wait=True)

    def anchor(self, resident: Resident, module: Module) -> None:
        """Keep a module's values current for good, since another library's graph may launch it any time.

        This is called during that graph's capture, when nothing may wait for the device.
        """
        if module.variables:
            if self.holder is not resident:
                self._fetch()  # refuses if another module holds values that a kernel may have changed
                self._upload(resident, module, wait=False)
            self._anchors[resident] = module

    def after_launch(self, resident: Resident | None) -> None:
        """Note that a launch in this module, or with None in a child, may have changed them."""
        if resident is None:
            self._update_anchors()
        elif self._anchors and resident not in self._anchors:
            self._fetch()
            self._update_anchors()

    def _update_anchors(self) -> None:
        """The values here are now the newest."""
        self.holder = None
        for resident, module in self._anchors.items():
            with contextlib.suppress(KernelError):  # after a fault there, no graph can run any more
                self._upload(resident, module, wait=True)

    def _upload(self, resident: Resident, module: Module, wait: bool) -> None:
        buffers = self._as_buffers(module)
        if buffers and wait:
            _wait_for(resident.device)
        for address, each in _addresses(resident, buffers):
            resident.device.copy_now(address, each.data.ctypes.data, each.data.nbytes)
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
        changing = [each for each in self._held if each.copied_out]
        if self.holder and changing:
            _wait_for(self.holder.device)
            for address, each in _addresses(self.holder, changing):
                self.holder.device.copy_now(each.data.ctypes.data, address, each.data.nbytes)

    def _fetch_if_possible(self) -> None:
        with contextlib.suppress(KernelError):  # after a fault there, the last values seen remain
            self._fetch()


def _wait_for(device: Device) -> None:
    capture.refuse("Reading or setting a program's variable", device)
    device.synchronize_all()  # any stream may be using them


def _addresses(resident: Resident, buffers: list[Buffer]) -> list[tuple[int, Buffer]]:
    found = ((resident.device.variable(resident.handle, each.name), each) for each in buffers)
    return [(address, each) for address, each in found if address]
