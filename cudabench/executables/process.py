"""Running a built program, with its output relayed to the cell."""

import codecs
import os
import select
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from cudabench.compiler import nvcc


class Exit(NamedTuple):
    """How a program ended."""

    status: int  # negative for a signal
    report: str  # what watcher.cpp or library.cpp wrote from inside the program


def execute(
    command: Sequence[str], descriptors: Mapping[str, int], started: Callable[[], object], quiet: bool
) -> Exit:
    """Run a program to its end, and call `started` once it exists.

    It inherits the `descriptors`, and finds the number of the one named X in the variable CUDABENCH_X.
    """
    with tempfile.TemporaryFile() as report:
        inherited = {"REPORT": report.fileno(), **descriptors}
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL if quiet else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {f"CUDABENCH_{name}": str(number) for name, number in inherited.items()},
            pass_fds=list(inherited.values()),
            start_new_session=True,
        ) as process:
            try:
                started()
                _relay(process)
                status = process.wait()
            finally:
                nvcc.end(process)
        report.seek(0)
        return Exit(status, report.read().decode(errors="replace"))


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
