"""Everything that the substitute runtime remembers about one run of a program."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from cudabench.emulator.executor import Emulator
from cudabench.errors import LaunchError
from cudabench.executables.substitute.allocations import Allocations
from cudabench.executables.substitute.channel import Channel
from cudabench.executables.substitute.device_attributes import DEFAULT_LIMITS
from cudabench.executables.substitute.kernels import Kernel
from cudabench.executables.substitute.messages import RunReport, RunRequest
from cudabench.executables.substitute.missing_waits import MissingWaits
from cudabench.executables.substitute.streams import (
    DEFAULT,
    PER_THREAD,
    Event,
    NodeType,
    Position,
    Stream,
    Streams,
)
from cudabench.executables.substitute.units import Unit
from cudabench.ptx.indices import Dim3

_Family = TypeVar("_Family")


class CallConfiguration(NamedTuple):
    """What stood between <<< and >>>."""

    grid: Dim3
    block: Dim3
    shared: int
    stream: int


@dataclass
class HostThread:
    """What the runtime keeps for each of the program's threads."""

    id: int
    stream: Stream = field(default_factory=Stream)  # its cudaStreamPerThread
    configurations: list[CallConfiguration] = field(default_factory=list)
    last_error: int = 0
    unchecked: LaunchError | None = None  # a launch that failed, until the program asks for the last error

    def has_siblings(self) -> bool:
        """Say whether the program has other threads."""
        return len(list(Path(f"/proc/{self.id}/task").glob("*"))) > 1


@dataclass
class State:
    """The first argument of every function in `calls/`."""

    request: RunRequest
    channel: Channel
    emulator: Emulator
    memory: Allocations
    streams: Streams
    missing_waits: MissingWaits
    printed: list[bytes]  # by kernels, and not yet shown
    report: RunReport = field(default_factory=RunReport)
    limits: dict[int, int] = field(default_factory=DEFAULT_LIMITS.copy)
    thread: HostThread = field(default_factory=lambda: HostThread(0))  # the one that is calling
    per_thread_default: bool = False  # whether the caller was compiled with --default-stream per-thread
    running: Kernel | None = None
    sticky_error: int = 0  # after a kernel's fault, most calls return it
    units: list[Unit] = field(default_factory=list)
    # The next three are by the address of the function's or the variable's counterpart in host code.
    kernels: dict[int, Kernel] = field(default_factory=dict)
    variables: dict[int, tuple[Unit, str]] = field(default_factory=dict)
    variable_addresses: dict[int, int] = field(default_factory=dict)
    blocking_sync: bool = False  # cudaDeviceScheduleBlockingSync: the host sleeps, where else it would spin
    _families: dict[type, Any] = field(default_factory=dict)

    def family(self, kind: type[_Family]) -> _Family:
        """Return the one object of this class, in which a family of calls keeps what it must remember."""
        if kind not in self._families:
            self._families[kind] = kind()
        return cast(_Family, self._families[kind])

    def reset(self) -> None:
        """Forget the streams, the events and what the families remember, as cudaDeviceReset does."""
        self.streams.destroy_all()
        self._families.clear()

    def submit(
        self, stream: int, action: Callable[[Position], None], kind: NodeType, *, waits: bool = False
    ) -> None:
        """Put work on the stream with this handle. With `waits`, the host waits until it is done."""
        position = self.streams.enqueue(self.stream(stream))
        action(position)
        if waits:
            self.wait_for(position.stream)
            self.flush_printf()

    def is_capturing(self, stream: int) -> bool:
        """Say whether work for the stream with this handle goes into a graph."""
        return False

    def count_as_waited(self, position: Position) -> None:
        """Note for --check that the host may know that the work before this position is done."""
        self.wait_for(position.stream)

    def stream(self, handle: int) -> Stream:
        """Return the stream that a handle means in the current call."""
        if handle == PER_THREAD or (handle == DEFAULT and self.per_thread_default):
            return self.thread.stream
        return self.streams.stream(handle)

    def wait_for(self, reached: Stream | Event | None) -> None:
        """Let the host wait for a stream, for an event, or with None for the whole device."""
        self.streams.host_waits(reached)
        self.missing_waits.forget_finished()

    def flush_printf(self) -> None:
        """Show what kernels have printed. As on a GPU, that happens when the program waits."""
        if text := b"".join(self.printed):
            self.channel.print(text)
        self.printed.clear()
