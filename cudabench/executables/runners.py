"""The two ways to run a built program: on NVIDIA's runtime library, or on our substitute for it."""

import contextlib
import os
import socket
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from cudabench import toolkit
from cudabench.devices.device import DeviceInfo, sm_number
from cudabench.devices.process import shared_memory
from cudabench.errors import KernelError, UnavailableError
from cudabench.executables import process
from cudabench.executables.process import Exit
from cudabench.executables.record import Record
from cudabench.worker import Worker, WorkerDiedError


class Session(NamedTuple):
    """What the substitute runtime library needs to know of one run."""

    sources: dict[str, str]
    ptxas: str
    check: bool = False
    counters: bool = False


class Runner(Protocol):
    """It runs a program once, and must be closed. It can start up while the program is built."""

    capability: int | None  # to build machine code for, or None for PTX and the substitute
    place: str

    def profiler(self, command: Sequence[str]) -> list[str]:
        """What to put before the program in order to run it under this profiler."""

    def run(self, command: Sequence[str], session: Session, quiet: bool) -> tuple[Exit, Record]: ...

    def close(self) -> None: ...


class _OnNvidiasLibrary:
    def __init__(self, info: DeviceInfo) -> None:
        self.capability = sm_number(info)
        self.place = info.name

    def profiler(self, command: Sequence[str]) -> list[str]:
        if not (found := toolkit.find_program(command[0])):
            raise UnavailableError(
                f"{command[0]} was not found. It comes with the CUDA toolkit: put it on PATH."
            )
        return [found, *command[1:]]

    def run(self, command: Sequence[str], session: Session, quiet: bool) -> tuple[Exit, Record]:
        return process.execute(command, {}, lambda: None, quiet), Record()

    def close(self) -> None:
        """It holds nothing."""


class _OnTheSubstitute:
    """A child process answers the program's calls, over a socket."""

    capability: int | None = None
    place = "the CPU (not a GPU time)"

    def __init__(self, info: DeviceInfo) -> None:
        with contextlib.ExitStack() as cleanup:
            theirs, self._socket = socket.socketpair()
            cleanup.enter_context(self._socket)
            self._memory = int(shared_memory.create(0))
            cleanup.callback(os.close, self._memory)
            self._channel = theirs.fileno()
            with theirs:
                self._worker = Worker("cudabench.executables.runtime:Runtime", [self._channel, self._memory])
            cleanup.callback(self._worker.close)
            self.close = cleanup.pop_all().close

    def profiler(self, command: Sequence[str]) -> list[str]:
        raise UnavailableError(
            f"{command[0]} needs a GPU. On the CPU, %%cuda --counters counts the memory traffic."
        )

    def run(self, command: Sequence[str], session: Session, quiet: bool) -> tuple[Exit, Record]:
        self._worker.send("serve", self._channel, self._memory, *session)
        descriptors = {"CHANNEL": self._socket.fileno(), "MEMORY": self._memory}
        # Once only the program has the socket, its end closes it, and so ends the child's serving.
        ended = process.execute(command, descriptors, self._socket.close, quiet)
        try:
            return ended, self._worker.receive()
        except WorkerDiedError as error:
            raise KernelError(f"The process that runs the program's kernels ended with {error}") from None


BY_PATH: dict[str, Callable[[DeviceInfo], Runner]] = {
    "runtime": _OnNvidiasLibrary,
    "driver": _OnNvidiasLibrary,
    "cpu": _OnTheSubstitute,
}
