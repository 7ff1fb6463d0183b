"""The two ways to run a built program: on NVIDIA's runtime library, or on our substitute for it."""

import contextlib
import os
import socket
from collections.abc import Callable, Sequence
from typing import Protocol

from cudabench import toolkit
from cudabench.devices.device import DeviceInfo, sm_number
from cudabench.devices.process import shared_memory
from cudabench.errors import KernelError, UnavailableError
from cudabench.executables import process
from cudabench.executables.process import Command, Exit
from cudabench.executables.substitute.messages import RunReport, RunRequest
from cudabench.worker import Worker, WorkerDiedError


class Runner(Protocol):
    """Runs a program once, and must then be closed. It can start up while the program is being built."""

    capability: int | None  # to build machine code for, or None for PTX and the substitute
    place: str  # where the program runs, in words

    def profiler(self, command: Sequence[str]) -> list[str]:
        """Return what to put before the program in order to run it under this profiler."""

    def run(self, command: Command, request: RunRequest, quiet: bool) -> tuple[Exit, RunReport]: ...

    def close(self) -> None: ...


class _OnNvidiasLibrary:
    """The program uses the GPU by itself."""

    def __init__(self, info: DeviceInfo) -> None:
        self.capability = sm_number(info)
        self.place = info.name

    def profiler(self, command: Sequence[str]) -> list[str]:
        if not (found := toolkit.find_program(command[0])):
            raise UnavailableError(
                f"{command[0]} was not found. It comes with the CUDA toolkit: put it on PATH."
            )
        return [found, *command[1:]]

    def run(self, command: Command, request: RunRequest, quiet: bool) -> tuple[Exit, RunReport]:
        return process.execute(command, {}, lambda: None, quiet), RunReport()

    def close(self) -> None:
        """Do nothing, since this runner holds no resource."""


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
                self._worker = Worker(
                    "cudabench.executables.substitute.server:Server", [self._channel, self._memory]
                )
            cleanup.callback(self._worker.close)
            self.close = cleanup.pop_all().close

    def profiler(self, command: Sequence[str]) -> list[str]:
        raise UnavailableError(
            f"{command[0]} needs a GPU. On the CPU, %%cuda --counters counts the memory traffic."
        )

    def run(self, command: Command, request: RunRequest, quiet: bool) -> tuple[Exit, RunReport]:
        self._worker.send("serve", self._channel, self._memory, request)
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
