"""The parent's device memory that a child has mapped for isolated launches."""

import contextlib
from collections.abc import Collection

from cudabench.devices.cuda.errors import CudaError
from cudabench.devices.device import Device, SharedMemory

# Mapping takes a millisecond, so mappings are kept. But memory that the parent frees stays taken until its
# mapping is closed, so only this much is kept beyond what the launch at hand needs.
_SPARE_BYTES = 2**30
_SPARE_MAPPINGS = 64


class Mappings:
    def __init__(self) -> None:
        self._addresses: dict[SharedMemory, int] = {}  # the most recently used is last

    def address(self, device: Device, memory: SharedMemory, needed: Collection[SharedMemory]) -> int:
        """Where the memory is in this process. Nothing that is `needed` is closed to make room for it."""
        if (address := self._addresses.pop(memory, None)) is None:
            spare = [each for each in self._addresses if each not in needed]
            while len(spare) > _SPARE_MAPPINGS or sum(each.size for each in spare) > _SPARE_BYTES:
                self._close(device, spare.pop(0))
            address = device.open_shared(memory)
        self._addresses[memory] = address
        return address

    def __bool__(self) -> bool:
        return bool(self._addresses)

    def close_all(self, device: Device) -> None:
        for each in list(self._addresses):
            self._close(device, each)

    def _close(self, device: Device, memory: SharedMemory) -> None:
        with contextlib.suppress(CudaError):
            device.close_shared(self._addresses.pop(memory))
