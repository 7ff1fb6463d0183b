"""A small launch that keeps its parameters becomes a graph, which is a third quicker than its three calls."""

import contextlib
from collections.abc import Callable
from typing import Any

from cudabench.devices.cuda.errors import CudaError
from cudabench.devices.device import Device

_REPEATS = 32  # by then a graph would have repaid the time that it takes to make


class LaunchGraph:
    """Counts how often one launch has come in a row. `graph` is None until it has been captured."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._repeats = 0
        self.launch: object = None
        self.graph: Any = None

    def count(self, launch: object, enqueue: Callable[[int], object]) -> None:
        """Note a launch that has just succeeded. `enqueue` puts its copies and its kernel on a stream."""
        if launch != self.launch:
            self.clear()
            self.launch = launch
        self._repeats += 1
        if self._repeats == _REPEATS:
            with contextlib.suppress(CudaError):  # the plain calls still work
                self._capture(enqueue)

    def _capture(self, enqueue: Callable[[int], object]) -> None:
        with contextlib.ExitStack() as cleanup:
            stream = self._device.create_stream(blocking=False)
            cleanup.callback(self._device.destroy_stream, stream)
            self._device.begin_capture(stream)
            try:
                enqueue(stream)
            except CudaError:
                self._device.destroy_graph(self._device.end_capture(stream))
                raise
            self.graph = self._device.end_capture(stream)

    def clear(self) -> None:
        if self.graph is not None:
            self._device.destroy_graph(self.graph)
        self._repeats = 0
        self.launch = self.graph = None
