"""The process that serves a program from `cudabench nvcc` where there is no GPU. launcher.cpp starts it."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from cudabench.compiler import diagnostics, text
from cudabench.errors import CudabenchError, KernelError, LaunchError, amended
from cudabench.executables.process import USED_DEVICE_POINTER
from cudabench.executables.substitute.messages import RunRequest
from cudabench.executables.substitute.server import Server

_MAX_REPORT_BYTES = 4096


def serve(words: Sequence[str]) -> NoReturn:
    """Answer the program's calls, say what went wrong, and exit with 1 if the program ignored a fault."""
    toolkit, built_at = words
    channel, memory, report_file, program = (
        int(os.environ[f"CUDABENCH_{name}"]) for name in ("CHANNEL", "MEMORY", "REPORT", "PROGRAM")
    )
    sources = _sources(Path(f"/proc/self/fd/{program}").read_bytes(), Path(toolkit), float(built_at))
    report = Server().serve(channel, memory, RunRequest(sources, f"{toolkit}/bin/ptxas"))
    messages = list(report.notes)
    if isinstance(error := report.error, KernelError):
        error = amended(error, diagnostics.quote(sources, error.file, error.line))
    if error:
        messages.append(str(error))
    if os.pread(report_file, _MAX_REPORT_BYTES, 0).startswith(b"touched"):
        messages.append(f"The program crashed. {USED_DEVICE_POINTER}")
    for message in messages:
        print(f"cudabench: {message}", file=sys.stderr, flush=True)
    # A launch that was refused, such as one of no blocks, leaves the program's own status.
    ignored = error and not isinstance(error, LaunchError) and not report.error_was_read
    os._exit(1 if ignored else 0)  # a kernel may still be running on another thread


def _sources(program: bytes, toolkit: Path, built_at: float) -> dict[str, str]:
    """Read the user's files that the program's PTX names. One that has changed since is left empty."""
    sources = {}
    for name in map(os.fsdecode, set(re.findall(rb'\n\s*\.file\s+\d+\s+"(.*?)"', program))):
        file = Path(name).resolve()
        if not file.is_relative_to(toolkit) and not file.is_relative_to("/usr/include"):
            try:
                sources[name] = text.read(file) if file.stat().st_mtime <= built_at else ""
            except (OSError, CudabenchError):
                sources[name] = ""
    return sources
