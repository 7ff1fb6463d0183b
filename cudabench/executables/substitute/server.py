"""The child process's loop, which answers a program's calls of the CUDA runtime until the program ends."""

import contextlib
import ctypes
import select
from concurrent import futures

from cudabench.emulator.executor import Emulator
from cudabench.errors import CudabenchError, UnavailableError
from cudabench.executables.substitute import calls, registry
from cudabench.executables.substitute.allocations import Allocations
from cudabench.executables.substitute.channel import Call, Channel
from cudabench.executables.substitute.codes import CallError
from cudabench.executables.substitute.messages import RunReport, RunRequest
from cudabench.executables.substitute.missing_waits import MissingWaits
from cudabench.executables.substitute.state import HostThread, State
from cudabench.executables.substitute.streams import Streams

_TICK_SECONDS = 0.1
_MAX_PRINTED_BYTES = 64 * 2**20


class Server:
    """The object that a `Worker` serves. Its emulator warms up while the program is still being built."""

    def __init__(self) -> None:
        self._blocks_started = ctypes.c_uint64()
        self._printed: list[bytes] = []
        self._printed_bytes = 0
        self._emulator = Emulator(ctypes.addressof(self._blocks_started), self._keep_printed)
        self._emulator.warm_up()
        calls.load_all()

    def _keep_printed(self, text: bytes) -> None:
        """Keep a kernel's text until the program waits. Like a GPU's buffer, this one loses the oldest."""
        if text:
            self._printed_bytes = len(text) + (self._printed_bytes if self._printed else 0)
            if self._printed_bytes > _MAX_PRINTED_BYTES:
                self._printed[:] = [b"[Earlier output of kernels was dropped.]\n"]
                self._printed_bytes = len(text)
            self._printed.append(text)

    def serve(self, socket: int, memory_file: int, request: RunRequest) -> RunReport:
        """Serve one run of a program. `socket` and `memory_file` are descriptors that it shares."""
        channel = Channel(socket)
        streams = Streams()
        state = State(
            request=request,
            channel=channel,
            emulator=self._emulator,
            memory=Allocations(self._emulator.space, channel, memory_file, tracks_written=request.check),
            streams=streams,
            missing_waits=MissingWaits(channel, streams),
            printed=self._printed,
        )
        # An endless kernel cannot be stopped, so the calls are answered on a thread that can be left behind.
        serving = futures.ThreadPoolExecutor(1).submit(_answer_calls, state)
        hangup = select.poll()
        hangup.register(socket, select.POLLRDHUP)
        while not futures.wait([serving], _TICK_SECONDS).done:
            if hangup.poll(0) and (kernel := state.running):
                state.report.notes.append(f"The program ended while {kernel.name} was running.")
                return state.report
        serving.result()
        return state.report


def _answer_calls(state: State) -> None:
    """Answer the program's calls until it ends."""
    channel = state.channel
    threads: dict[int, HostThread] = {}
    with contextlib.suppress(EOFError, ConnectionError), contextlib.closing(channel):
        while True:
            call = channel.next_call()
            if call.thread not in threads:
                threads[call.thread] = HostThread(call.thread)
            state.thread = threads[call.thread]
            state.per_thread_default = call.per_thread_default
            try:
                channel.answer(_answer(state, call))
            except CudabenchError as error:
                state.report.error = error
                channel.end_program()
    for thread in threads.values():
        state.report.error = state.report.error or thread.unchecked


def _answer(state: State, call: Call) -> int:
    """Return what the call returns. Raise CudabenchError if the program cannot go on."""
    handler = registry.find(call.name)
    if not handler:
        raise UnavailableError(
            f"The cpu path's runtime library lacks {call.name}, so the program was ended. It needs a GPU."
        )
    try:
        if state.sticky_error and not handler.survives_fault:
            state.flush_printf()
            raise CallError(state.sticky_error)
        return handler(state, call.words)
    except CallError as error:
        state.thread.last_error = error.code
        if error.reason:
            state.report.add_note(f"{call.name} failed: it {error.reason}.")
        return error.code
