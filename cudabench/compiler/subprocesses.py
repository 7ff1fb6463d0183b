"""Running a compiler or a built program so that neither it nor its children can outlive this process."""

import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

# It leads a process group, and kills the group when its standard input closes, as it does if we are killed.
_GUARD = ["/bin/sh", "-c", "trap '' HUP INT QUIT TERM; read line; kill -s KILL 0"]
_TICK_MILLISECONDS = 50


@contextlib.contextmanager
def started(command: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a process whose output and errors go to one pipe. Leaving the block kills it and its children."""
    with (
        subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0) as guard,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=guard.pid,
            **options,
        ) as process,
    ):
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(guard.pid, signal.SIGKILL)
            process.kill()  # it may have left the group
            process.wait()


def output(process: "subprocess.Popen[bytes]") -> Iterator[bytes]:
    """Yield what a process prints until it ends, and an empty piece for each short wait in between."""
    import fcntl

    assert process.stdout
    pipe = process.stdout.fileno()
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    capacity = fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)
    while process.poll() is None:
        if not poller.poll(_TICK_MILLISECONDS):
            yield b""
        elif piece := os.read(pipe, capacity):
            yield piece
        else:  # it has closed its output, usually because it is ending
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_TICK_MILLISECONDS / 1000)
            yield b""
    # One read empties the pipe. A child of the process may hold it open, and write on for ever.
    if poller.poll(0):
        yield os.read(pipe, capacity)


def resident_bytes(process: "subprocess.Popen[bytes]") -> int:
    """Return the memory of a process together with all that it has started."""
    import psutil

    total = 0
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(process.pid)
        for member in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += member.memory_info().rss
    return total
