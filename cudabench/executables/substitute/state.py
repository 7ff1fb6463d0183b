"""Everything that the substitute runtime remembers about one run of a program."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cudabench.emulator.executor import Emulator
from cudabench.errors import LaunchError
from cudabench.executables.substitute.allocations import Allocations
from cudabench.executables.substitute.channel import Channel
from cudabench.executables.substitute.device_attributes import DEFAULT_LIMITS
from cudabench.executables.substitute.kernels import Kernel, Unit
from cudabench.executables.substitute.messages import RunReport, RunRequest
from cudabench.executables.substitute.streams import Streams
from cudabench.ptx.indices import Dim3


class CallConfiguration(NamedTuple):
    """What stood between <<< and >>>."""

    grid: Dim3
    block: Dim3
    shared: int
    stream: int


@dataclass
class HostThread:
    """What the runtime keeps for each of the program's threads."""

    configurations: list[CallConfiguration] = field(default_factory=list)
    last_error: int = 0
    unchecked: LaunchError | None = None  # a launch that failed, until the program asks for the last error


@dataclass
class State:
    """The first argument of every function in `calls/`."""

    request: RunRequest
    channel: Channel
    emulator: Emulator
    memory: Allocations
    printed: list[bytes]  # by kernels, and not yet shown
    report: RunReport = field(default_factory=RunReport)
    streams: Streams = field(default_factory=Streams)
    limits: dict[int, int] = field(default_factory=DEFAULT_LIMITS.copy)
    thread: HostThread = field(default_factory=HostThread)  # the one that is calling
    running: Kernel | None = None
    sticky_error: int = 0  # after a kernel's fault, most calls return it
    units: list[Unit] = field(default_factory=list)
    # The next three are by the address of the function's or the variable's counterpart in host code.
    kernels: dict[int, Kernel] = field(default_factory=dict)
    variables: dict[int, tuple[Unit, str]] = field(default_factory=dict)
    variable_addresses: dict[int, int] = field(default_factory=dict)

    def flush_printf(self) -> None:
        """Show what kernels have printed. As on a GPU, that happens when the program waits."""
        if text := b"".join(self.printed):
            self.channel.print(text)
        self.printed.clear()
