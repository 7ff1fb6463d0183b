"""The program's processes and threads, as the runtime knows them."""

import contextlib
import threading
from dataclasses import dataclass, field
from pathlib import Path

from cudabench.errors import LaunchError
from cudabench.executables.substitute.channel import Connection, Role
from cudabench.executables.substitute.graphs import Work
from cudabench.executables.substitute.streams import Stream


@dataclass(eq=False)
class Process:
    """A process of the program, with the threads that library.cpp starts in it."""

    id: int
    helpers: dict[Role, Connection] = field(default_factory=dict)
    callback_lock: threading.Lock = field(default_factory=threading.Lock)  # one host function runs at a time

    def own_threads(self) -> dict[int, bool]:
        """Return the ids of the program's own threads, and for each whether it is computing."""
        helpers = {each.thread for each in self.helpers.values()}
        found = {}
        for status in Path(f"/proc/{self.id}/task").glob("*/stat"):
            with contextlib.suppress(OSError):  # it has just ended
                found[int(status.parent.name)] = status.read_bytes().rpartition(b") ")[2][:1]
        return {id: state == b"R" for id, state in found.items() if id not in helpers and state != b"Z"}


@dataclass(eq=False)
class HostThread:
    """What the runtime keeps for each of the program's threads."""

    id: int
    process: Process
    stream: Stream = field(default_factory=Stream)  # its cudaStreamPerThread
    last_error: int = 0
    unchecked: LaunchError | None = None  # a launch that failed, until the program asks for the last error
    capture_mode: int = 0  # from cudaThreadExchangeStreamCaptureMode
    node_work: Work | None = None  # the latest for the stream FOR_NODE
    # The next two are about its current call.
    per_thread_default: bool = False
    sleeps: bool = False  # where the real library would otherwise spin

    @property
    def runs_callbacks(self) -> bool:
        return self.id == self.process.helpers[Role.CALLBACK_HELPER].thread

    def has_siblings(self) -> bool:
        """Say whether the program has other threads."""
        return len(self.process.own_threads()) > 1
