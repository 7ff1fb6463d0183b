"""The parent's device memory that a child has mapped for isolated launches."""

import contextlib
from collections.abc import Sequence

from cudabench.devices.cuda.errors import CudaError
from cudabench.devices.device import Device, SharedMemory
from cudabench.errors import LaunchError

# Mapping takes a millisecond, so mappings are kept. But memory that the parent frees stays taken until its
# mapping is closed, so only this much is kept beyond what the launch at hand needs.
_SPARE_BYTES = 2**30
_SPARE_MAPPINGS = 64


class MappingError(LaunchError):
    """The child could not map some memory, so nothing was launched. Copying it will work."""


class Mappings:
    def __init__(self) -> None:
        self._addresses: dict[SharedMemory, int] = {}  # the most recently used is last

    def addresses(self, device: Device, needed: Sequence[SharedMemory]) -> list[int]:
        """Where each of these is in this process."""
        with contextlib.suppress(CudaError):
            return [self._address(device, each, needed) for each in needed]
        self.close_all(device)  # the mapping of memory that the parent has freed can be in a new one's way
        try:
            return [self._address(device, each, needed) for each in needed]
        except CudaError as error:
            raise MappingError(f"The child process cannot map the arrays: {error}.") from None

    def _address(self, device: Device, memory: SharedMemory, needed: Sequence[SharedMemory]) -> int:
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
