"""Building a program, running it, and saying what went wrong."""

import contextlib
import signal
import statistics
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
from cudabench.devices.cuda import errors
from cudabench.devices.cuda.errors import CudaError
from cudabench.display import view
from cudabench.display.view import Result
from cudabench.emulator.observations import Checked
from cudabench.errors import CudabenchError, KernelError, LaunchError, amended
from cudabench.executables import build, runners
from cudabench.executables.process import Exit
from cudabench.executables.record import Record
from cudabench.executables.runners import Runner, Session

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
    proxy = selection.emulator() if observed else selection.choose(options.path, None)
    tools = nvcc.find()

    def new_runner() -> contextlib.closing[Runner]:
        return contextlib.closing(runners.BY_PATH[proxy.path](proxy.info))

    with tempfile.TemporaryDirectory() as folder, new_runner() as first:
        profiler = first.profiler(options.profiler) if options.profiler else []
        built = build.executable(tools, files, options.compiler, first.capability, Path(folder))
        plain = Session(nvcc.user_sources(files, options.compiler), str(tools.home / "bin" / "ptxas"))
        for each in diagnostics.parse(built.log, plain.sources):
            print(each, file=sys.stderr)
        command = [*profiler, str(built.file)]

        def again(session: Session) -> float:
            with new_runner() as runner:
                return _run_once(runner, command, session, show, quiet=True)

        # One run has one observer, so counting comes second where both are asked for.
        session = plain._replace(check=options.check, counters=options.counters and not options.check)
        seconds = _run_once(first, command, session, show, quiet=options.timeit)
        if options.check and options.counters:
            again(plain._replace(counters=True))
        if options.timeit:
            runs = [seconds, *(again(plain) for _ in range(_TIMED_RUNS - 1))]
            median = view.duration(statistics.median(runs) * 1e6)
            spread = view.duration(statistics.stdev(runs) * 1e6)
            print(f"{median} ± {spread} for the whole program on {first.place} (median of {len(runs)} runs)")


def _run_once(
    runner: Runner, command: list[str], session: Session, show: Callable[[Result], object], quiet: bool
) -> float:
    """Gives the seconds that the program took. Raises if it failed."""
    start = time.perf_counter()
    ended, record = runner.run(command, session, quiet)
    seconds = time.perf_counter() - start
    for each in record.observed.values():
        if isinstance(each.seen, Checked):
            show(check.report(each.kernel, each.config, each.seen, session.sources, ""))
        else:
            show(profile.result(each.kernel, each.config, each.seen, session.sources, 0))
    if (session.check or session.counters) and not record.observed and not record.error:
        record.notes.append("The program launched no kernel, so there is nothing to show.")
    for note in dict.fromkeys(record.notes):
        print(note, file=sys.stderr)
    if error := _failure(ended, record, session.sources):
        raise error
    return seconds


def _failure(ended: Exit, record: Record, sources: dict[str, str]) -> CudabenchError | None:
    if isinstance(error := record.error, KernelError):
        return amended(error, diagnostics.quote(sources, error.file, error.line))
    if error:
        return error
    if ended.report[:1].isdigit():  # watcher.cpp saw an error that the program never asked for
        code, name, meaning = ended.report.split("\n")[0].split(" ", 2)
        found = errors.while_running(
            CudaError("A launch", int(code), name, meaning), "A kernel", launched=False
        )
        if isinstance(found, KernelError):
            return amended(found, "%%cuda --check finds the line.")
        return LaunchError(f"{found} The program did not check.")
    if (number := -ended.status) > 0:
        why = _TOUCHED if ended.report.startswith("touched") else ""
        return CudabenchError(f"The program was ended by signal {number} ({signal.strsignal(number)}).{why}")
    return CudabenchError(f"The program ended with exit status {ended.status}.") if ended.status else None
