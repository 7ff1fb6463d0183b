"""The findings of --check in a program's host code."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from cudabench.compiler import nvcc
from cudabench.emulator.observations import Found
from cudabench.executables.substitute.messages import EarlyAccess
from cudabench.ptx.outline import Place


def missing_wait(access: EarlyAccess, frames: Sequence[int], program: Path, own: Mapping[str, str]) -> Found:
    """Word an access that came too early. `frames` are the addresses in the program of its call stack."""
    host_verb = "wrote" if access.host_writes else "read"
    device_verb = "writing" if access.device_writes else "reading"
    what = (
        f"the host {host_verb} {access.element} without waiting for "
        f"{access.operation}, which on a GPU may still be {device_verb} it"
    )
    fix = "Call cudaDeviceSynchronize() first, or cudaStreamSynchronize() on that stream"
    place = _first_own_line(frames, program, own)
    return Found("race", (place,), block=None, thread=None, what=what, fix=fix, count=1, variable=None)


def _first_own_line(frames: Sequence[int], program: Path, own: Mapping[str, str]) -> Place:
    """Return the innermost line of a call stack that is in the user's files."""
    command = ["addr2line", "--inlines", "-e", str(program), *map(hex, frames)]  # it comes with the linker
    lines = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    for file, line in re.findall(r"^(.+):(\d+)", nvcc.without_build_folder(lines), flags=re.M):
        if file in own:
            return file, int(line)
    return None, None
