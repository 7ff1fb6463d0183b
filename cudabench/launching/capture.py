"""Which threads are capturing a `Graph`, and what each has been given so far."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from cudabench.devices.device import Device
from cudabench.devices.invocation import View
from cudabench.errors import LaunchError
from cudabench.launching import foreign_streams
from cudabench.worker import after_fork


@dataclass
class Capture:
    device: Device
    stream: int
    before_launch: list[Callable[[], object]] = field(default_factory=list)  # of each launch of the graph
    views: list[View] = field(default_factory=list)
    kept: list[object] = field(default_factory=list)  # alive for as long as the graph
    count: int = 0  # of launches and copies

    @property
    def calls_back(self) -> bool:
        """Whether its steps are Python calls, so that we see them run. Otherwise CUDA runs them."""
        return self.device.cuda_stream(self.stream) is None


by_thread: dict[int, Capture] = {}
after_fork(by_thread.clear)


def current() -> Capture | None:
    return by_thread.get(threading.get_ident())


def refuse(what: str, device: Device | None = None) -> None:
    """Raise if this thread is capturing a Graph, or on the `device` a graph of CuPy's or PyTorch's."""
    if current() or (device and foreign_streams.capturing_stream(device) is not None):
        raise LaunchError(
            f"{what} waits for the device, which a Graph cannot capture. Do it outside the with block."
        )
