"""Building a program, running it, and saying what went wrong."""

import codecs
import contextlib
import os
import select
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudabench.analysis.check import result as check
from cudabench.analysis.profile import result as profile
from cudabench.compiler import diagnostics, nvcc
from cudabench.devices import selection
from cudabench.devices.cuda import failures
from cudabench.devices.process import shared_memory
from cudabench.devices.protocol import CallError
from cudabench.display import view
from cudabench.display.view import Result
from cudabench.emulator.observations import Checked
from cudabench.errors import CudabenchError, KernelError, LaunchError, UnavailableError
from cudabench.executables import build
from cudabench.executables.record import Record
from cudabench.worker import Worker, WorkerDiedError

_TIMED_RUNS = 5
_TOUCHED = " It used a device pointer in host code. Copy with cudaMemcpy, or use cudaMallocManaged."


@dataclass(frozen=True)
class Options:
    compiler: Sequence[str] = ()
    profiler: Sequence[str] = ()  # its name, then its arguments
    timeit: bool = False
    check: bool = False
    counters: bool = False
    path: str | None = None


def run(files: Mapping[str, str], options: Options, show: Callable[[Result], object]) -> None:
    """`files` has the .cu files and any headers. The output goes to sys.stdout, and results to `show`."""
    observed = options.check or options.counters
    if observed and options.path not in (None, "auto", "cpu"):
        raise LaunchError("--check and --counters watch the cpu path, and no other. Leave out --path.")
    _, session = selection.choose("cpu" if observed else options.path, None)
    tools, profiler = nvcc.find(), _profiler(options.profiler, session.is_cpu)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        executor = stack.enter_context(_Executor()) if session.is_cpu else None  # it starts during the build
        built = build.executable(
            tools, files, options.compiler, None if executor else session.device._sm, Path(folder)
        )
        own = build.reached(files, options.compiler)
        for each in diagnostics.parse(built.log, own):
            print(each, file=sys.stderr)
        command, ptxas = [*profiler, str(built.file)], str(tools.home / "bin" / "ptxas")

        def once(executor: "_Executor | None", seen: tuple[bool, bool], quiet: bool) -> float:
            if executor:
                executor.serve(own, ptxas, *seen)
            start = time.perf_counter()
            status, reported = _execute(command, executor, quiet)
            seconds, record = time.perf_counter() - start, executor.record() if executor else Record()
            for each in record.observed.values():
                name, shape = each.kernel, each.geometry
                show(
                    check.report(name, shape, each.seen, own, "")
                    if isinstance(each.seen, Checked)
                    else profile.result(name, shape, each.seen, own, 0)
                )
            if any(seen) and not record.observed and not record.error:
                record.notes.append("The program launched no kernel, so there is nothing to show.")
            for note in dict.fromkeys(record.notes):
                print(note, file=sys.stderr)
            _judge(status, reported, record, own)
            return seconds

        def again(seen: tuple[bool, bool]) -> float:
            with _Executor() if executor else contextlib.nullcontext() as fresh:
                return once(fresh, seen, quiet=True)

        seconds = once(executor, (options.check, options.counters and not options.check), options.timeit)
        if options.check and options.counters:
            again((False, True))
        if options.timeit:
            runs = [seconds, *(again((False, False)) for _ in range(_TIMED_RUNS - 1))]
            median, spread = (
                view.duration(each(runs) * 1e6) for each in (statistics.median, statistics.stdev)
            )
            where = "the CPU (not a GPU time)" if executor else session.device.name
            print(f"{median} ± {spread} for the whole program on {where} (median of {len(runs)} runs)")


def _profiler(command: Sequence[str], on_cpu: bool) -> list[str]:
    if command and on_cpu:
        raise UnavailableError(
            f"{command[0]} needs a GPU. On the CPU, %%cuda --counters counts the memory traffic."
        )
    if command and not (found := nvcc.find_program(command[0])):
        raise UnavailableError(f"{command[0]} was not found. It comes with the CUDA toolkit: put it on PATH.")
    return [str(found), *command[1:]] if command else []


class _Executor(contextlib.ExitStack):
    """The child that answers one run's calls."""

    def __init__(self) -> None:
        super().__init__()
        theirs, self.socket = socket.socketpair()
        self.enter_context(self.socket)
        self.memory, self._channel = int(shared_memory.create(0)), theirs.fileno()
        self.callback(os.close, self.memory)
        with theirs:
            self._worker = Worker("cudabench.executables.runtime:Runtime", [self._channel, self.memory])
        self.callback(self._worker.close)

    def serve(self, *settings: object) -> None:
        self._worker.send("serve", self._channel, self.memory, *settings)

    def record(self) -> Record:
        try:
            found: Record = self._worker.receive()
        except WorkerDiedError as error:
            raise KernelError(f"The process that runs the program's kernels ended with {error}") from None
        return found


def _execute(command: list[str], executor: _Executor | None, quiet: bool) -> tuple[int, str]:
    """The exit status, and what the linked-in code reported."""
    with tempfile.TemporaryFile() as report:
        shared = {"REPORT": report.fileno()}
        shared |= {"CHANNEL": executor.socket.fileno(), "MEMORY": executor.memory} if executor else {}
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL if quiet else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {f"CUDABENCH_{name}": str(number) for name, number in shared.items()},
            pass_fds=list(shared.values()),
            start_new_session=True,
        ) as process:
            try:
                if executor:
                    executor.socket.close()
                _relay(process)
                status = process.wait()
            finally:
                nvcc.end(process)
        report.seek(0)
        return status, report.read().decode(errors="replace")


def _relay(process: "subprocess.Popen[bytes]") -> None:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    while process.stdout:
        if not select.select([process.stdout], [], [], 0.1)[0]:
            if process.poll() is not None:  # something that it started may still hold the pipe
                break
        elif data := os.read(process.stdout.fileno(), 2**16):
            print(decoder.decode(data), end="", flush=True)
        else:
            break


def _judge(status: int, reported: str, record: Record, own: dict[str, str]) -> None:
    if isinstance(error := record.error, KernelError):
        error.args = (f"{error}\n{diagnostics.quote(own, error.file, error.line)}".strip(),)
    if error:
        raise error
    if reported[:1].isdigit():
        code, name, meaning = reported.split("\n")[0].split(" ", 2)
        found = failures.running(CallError("A launch", int(code), name, meaning), "A kernel", accepted=False)
        fix = (
            "%%cuda --check finds the line."
            if isinstance(found, KernelError)
            else "The program did not check."
        )
        found.args = (f"{found} {fix}",)
        raise found
    if status < 0:
        why = _TOUCHED * reported.startswith("touched")
        raise CudabenchError(f"The program was ended by signal {-status} ({signal.strsignal(-status)}).{why}")
    if status:
        raise CudabenchError(f"The program ended with exit status {status}.")
