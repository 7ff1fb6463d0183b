"""A GPU in the caller's own process, for memory and streams that other libraries can see too."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver as cu

from cudabench.devices import loader
from cudabench.devices.cuda import failures
from cudabench.devices.cuda.driver import call
from cudabench.devices.protocol import CallError, Device, GpuBackend

_NOT_READY = 600
_UNTIMED = cu.CUevent_flags.CU_EVENT_DISABLE_TIMING.value


class Context:
    """The device's primary context, which CuPy, PyTorch and the runtime library share."""

    def __init__(self, device: Device) -> None:
        self.device, self.lock = device, threading.RLock()
        self._backends: dict[str, GpuBackend] = {}
        try:
            call(cu.cuInit, 0)
            self._handle = call(cu.cuDevicePrimaryCtxRetain, call(cu.cuDeviceGet, device.index))
        except CallError as error:
            raise failures.starting(error, "driver") from None

    def is_current(self) -> bool:
        return int(cu.cuCtxGetCurrent()[1]) == int(self._handle)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """For making CUDA calls. It leaves another library's choice of device as it was."""
        previous = cu.cuCtxGetCurrent()[1]
        if switches := int(previous) != int(self._handle):
            cu.cuCtxSetCurrent(self._handle)
        try:
            yield
        except CallError as error:
            raise failures.in_process(error) from None
        finally:
            if switches and int(previous):
                cu.cuCtxSetCurrent(previous)

    def call(self, name: str, *args: object) -> Any:
        with self.current():
            return call(getattr(cu, name), *args)

    def backend(self, path: str) -> GpuBackend:
        with self.lock, self.current():
            if path not in self._backends:
                self._backends[path] = loader.start(path, self.device)
            return self._backends[path]

    def allocate(self, size: int) -> int | None:
        """None if there is no room."""
        with self.current():
            try:
                return int(call(cu.cuMemAlloc, size))
            except CallError as error:
                if error.code != failures.OUT_OF_MEMORY:
                    raise
                return None

    def done(self, query: str, handle: Any) -> bool:
        with self.current():
            try:
                call(getattr(cu, query), handle)
            except CallError as error:
                if error.code != _NOT_READY:
                    raise
                return False
            return True

    def wait(self, query: str, handle: Any) -> None:
        """By polling, since Ctrl-C cannot end CUDA's own wait."""
        with self.current():
            ask, start = getattr(cu, query), time.perf_counter()
            while int(ask(handle)[0]) == _NOT_READY:
                if (waited := time.perf_counter() - start) > 0.005:
                    time.sleep(min(waited / 200, 0.005))
            call(ask, handle)

    def order(self, first: int, then: int) -> None:
        """Make one stream wait for what another has been given so far."""
        with self.current():
            event = call(cu.cuEventCreate, _UNTIMED)
            try:
                call(cu.cuEventRecord, event, first)
                call(cu.cuStreamWaitEvent, then, event, 0)
            finally:
                cu.cuEventDestroy(event)

    def follows_default(self, stream: int) -> bool:
        """Whether CUDA orders this stream with the default one by itself."""
        return not stream or not int(self.call("cuStreamGetFlags", stream))

    def is_capturing(self, stream: int) -> bool:
        return bool(stream and (status := cu.cuStreamIsCapturing(stream)[1]) and int(status))

    def capture(self, stream: int) -> Callable[[], Any]:
        """Start capturing. The call that this gives ends that, and gives a graph to launch."""
        self.call("cuStreamBeginCapture", stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)

        def end() -> Any:
            graph = self.call("cuStreamEndCapture", stream)
            try:
                return self.call("cuGraphInstantiate", graph, 0)
            finally:
                cu.cuGraphDestroy(graph)

        return end


def device_of(address: int) -> int | None:
    """The GPU that some memory is on, or None if no GPU can see it."""
    cu.cuInit(0)
    status, index = cu.cuPointerGetAttribute(
        cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
    )
    return None if status else int(index)
