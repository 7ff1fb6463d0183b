"""Preparing a launch on device memory to run in the child, where a fault cannot harm this process."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cudabench.devices.device import Device
from cudabench.devices.invocation import Invocation, SharedPointer, View
from cudabench.devices.process import faults
from cudabench.devices.process.mappings import MappingError
from cudabench.devices.process.proxy import Outcome, Proxy
from cudabench.errors import KernelError
from cudabench.launching import host_copies, interop, streams


def streams_before(device: Device, call: Invocation, stream: Any) -> set[int]:
    """The streams whose work the launch must come after."""
    found = {each.view.stream for each in call.device_buffers} | {streams.handle_on(device, stream)}
    return {each for each in found if each is not None}


def for_child(
    device: Device, call: Invocation, stream: Any, share: bool
) -> tuple[Invocation, Callable[[], None]]:
    """The launch on memory that the child can map and on copies of the rest, and a call to copy back."""
    for each in streams_before(device, call, stream):
        device.synchronize(each)
    parameters = bytearray(call.parameters)
    pointers = []
    unshared = []
    for buffer in call.device_buffers:
        if share and buffer.view.nbytes and (found := device.share(buffer.view.address)):
            memory, offset = found
            struct.pack_into("<Q", parameters, buffer.position, offset)
            pointers.append(SharedPointer(buffer.position, memory))
        else:
            unshared.append(buffer)
    call = replace(call, parameters=bytes(parameters), device_buffers=unshared, shared=tuple(pointers))
    return host_copies.on_host(call, stream) if unshared else (call, lambda: None)


@dataclass
class Mapped:
    """An isolated launch whose arrays were all mapped, and which needed nothing else from this process."""

    device: Device
    proxy: Proxy
    timeout: float | None


class Repeater:
    """Repeats such a launch on arrays of the same kinds. `pack` writes a parameter block, or else raises."""

    def __init__(self, mapped: Mapped, call: Invocation, stream: Any, pack: Callable[..., None]) -> None:
        self._mapped = mapped
        self._pack = pack
        self._streams = streams_before(mapped.device, call, stream)
        offsets = call.function.entry.offsets
        self._pointers = [(offsets.index(each.position), each.position) for each in call.device_buffers]
        # Without their owners, which this must not keep alive.
        self._buffers = [replace(each, view=replace(each.view, owner=None)) for each in call.device_buffers]
        self._call = replace(call, device_buffers=[])

    def launch(self, arrays: Sequence[Any], values: list[Any]) -> bool:
        """Launch and wait, or give False and launch nothing. `values` has each pointer's address."""
        device, proxy = self._mapped.device, self._mapped.proxy
        shared = []
        for index, position in self._pointers:
            if not (found := device.share(values[index])):
                return False
            memory, values[index] = found
            shared.append(SharedPointer(position, memory))
        block = bytearray(len(self._call.parameters))
        self._pack(block, 0, *values)
        for each in self._streams:
            device.synchronize(each)
        call = replace(self._call, parameters=bytes(block), shared=tuple(shared))
        try:
            proxy.run(call, Outcome(), timeout=self._mapped.timeout)
        except MappingError:
            return False
        except KernelError as error:
            raise self._located(error, call, arrays) from None
        return True

    def _located(self, error: KernelError, call: Invocation, arrays: Sequence[Any]) -> KernelError:
        views = [each for each in map(interop.resolve, arrays) if isinstance(each, View)]
        buffers = [replace(each, view=view) for each, view in zip(self._buffers, views, strict=True)]
        call = replace(call, device_buffers=buffers, shared=())
        if not faults.is_worth_a_rerun(error, call):
            return error
        return self._mapped.proxy.locate(error, host_copies.on_host(call)[0])
