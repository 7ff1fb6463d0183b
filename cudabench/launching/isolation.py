"""Preparing a launch on device memory to run in the child, where a fault cannot harm this process."""

import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cudabench.devices.device import Device
from cudabench.devices.invocation import Invocation, SharedPointer
from cudabench.launching import copies, ordering


def for_child(device: Device, call: Invocation, stream: Any) -> tuple[Invocation, Callable[[], None]]:
    """The launch on memory that the child can map, and on host copies of the rest; and a call to copy back.

    It waits for the work that the launch would have been queued behind.
    """
    views = [each.view for each in call.device_buffers]
    device.synchronize(ordering.enqueue(device, stream, views, lambda queue: None).stream)
    parameters = bytearray(call.parameters)
    pointers = []
    unshared = []
    for each in call.device_buffers:
        view = each.view
        if view.nbytes and (found := device.share(view.address, view.nbytes)):
            memory, offset = found
            struct.pack_into("<Q", parameters, each.position, offset)
            pointers.append(SharedPointer(each.position, memory))
        else:
            unshared.append(each)
    call = replace(call, parameters=bytes(parameters), device_buffers=unshared, shared=tuple(pointers))
    return copies.on_host(call, stream) if unshared else (call, lambda: None)
