"""What `nvcc` and NVIDIA's profilers mean in a notebook's shell commands, where the real ones are of no use.

A folder of small scripts goes first on PATH, so `!make`, %%bash and subprocess find them too.
"""

import ctypes
import functools
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from cudabench import settings, toolkit
from cudabench.compiler import subprocesses
from cudabench.errors import UnavailableError

_TOOLS_THAT_RUN_PROGRAMS = ("nvprof", "nsys", "ncu", "compute-sanitizer", "cuda-memcheck")
_NO_GPU = (
    "Note: there is no GPU here, so nvcc means `cudabench nvcc`. Its programs run their kernels on the CPU, "
    "so the times that they print are not a GPU's."
)
_NO_NVCC = "Note: there is no nvcc on PATH, so nvcc means `cudabench nvcc`."
_SHELL_CELL = re.compile(r"\s*%%(?:bash|sh|shell|script (?:ba)?sh)\s")
_MAY_RUN_COMMAND = re.compile(r"(?:^|=)\s*!|%(?:sx|sh|bash|script)|nvcc|subprocess|system\b|[Pp]open", re.M)
_IN_TOOLKIT = re.compile(r"(?<![\w./-])/usr/local/cuda[\d.-]*/bin/([\w-]+)(?![\w./-])")


class ShellCommands:
    """The scripts of one notebook. They are written again if something has cleared the temporary folder."""

    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    @functools.cached_property
    def _scripts(self) -> dict[str, str]:
        return _scripts()

    def install(self, shell: Any) -> None:
        if sys.platform != "linux":
            return
        self._before_cell(shell.history_manager.input_hist_raw[-1])
        shell.events.register("pre_run_cell", lambda info: self._before_cell(info.raw_cell))
        shell.input_transformers_cleanup.append(self._without_toolkit_folder)
        if not shell.find_cell_magic("shell"):  # Colab's name for it
            shell.magics_manager.register_alias("shell", "bash", "cell")

    def _before_cell(self, text: str) -> None:
        """Asking a driver for its GPUs takes a while, so that waits for a cell that may run a command."""
        if (self._folder or _MAY_RUN_COMMAND.search(text) or not _has_driver()) and self._scripts:
            self._put_first_on_path()

    def _put_first_on_path(self) -> None:
        """Do this before each cell, since notebooks often put the toolkit's own folder first."""
        if not self._folder or not Path(self._folder.name, toolkit.COMMANDS_MARKER).exists():
            try:
                self._folder = self._write()
            except OSError:  # with no temporary folder, nothing else that needs nvcc can work either
                return
        others = [each for each in os.get_exec_path() if each != self._folder.name]
        os.environ["PATH"] = os.pathsep.join([self._folder.name, *others])

    def _write(self) -> "tempfile.TemporaryDirectory[str]":
        folder = tempfile.TemporaryDirectory(prefix="cudabench-commands-", ignore_cleanup_errors=True)
        for name, script in self._scripts.items():
            Path(folder.name, name).write_bytes(os.fsencode(f"#!/bin/sh\n{script}\n"))
            Path(folder.name, name).chmod(0o700)
        Path(folder.name, toolkit.COMMANDS_MARKER).touch()
        return folder

    def _without_toolkit_folder(self, lines: list[str]) -> list[str]:
        """Turn /usr/local/cuda/bin/nvcc into nvcc in the shell commands of a cell."""
        all_of_them = bool(lines and _SHELL_CELL.match(lines[0]))
        if lines and lines[0].lstrip().startswith("%%") and not all_of_them:
            return lines

        def bare(path: re.Match[str]) -> str:
            return path[1] if path[1] in self._scripts else path[0]

        return [
            _IN_TOOLKIT.sub(bare, line) if all_of_them or line.lstrip().startswith("!") else line
            for line in lines
        ]


def _scripts() -> dict[str, str]:
    """Return the text of each script that this machine needs, by the command's name."""
    has_gpu = _has_gpu()
    path = os.pathsep.join(
        each for each in os.get_exec_path() if not Path(each, toolkit.COMMANDS_MARKER).exists()
    )
    scripts = {}
    if not has_gpu or not shutil.which("nvcc", path=path):
        notice = shlex.quote(_NO_NVCC if has_gpu else _NO_GPU)
        command = shlex.join(subprocesses.python_command("cudabench.cli", "main"))
        scripts["nvcc"] = f'mkdir "$0.told" 2>/dev/null && echo {notice} >&2\nexec {command} nvcc "$@"'
    command = shlex.join(subprocesses.python_command("cudabench.executables.missing_tools", "main"))
    for tool in _TOOLS_THAT_RUN_PROGRAMS:
        if not has_gpu or (tool == "nvprof" and not shutil.which(tool, path=path)):
            scripts[tool] = f'exec {command} {tool} {"gpu" if has_gpu else "cpu"} "$@"'
    return scripts


def _has_driver() -> bool:
    if settings.default_path() == "cpu":
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _has_gpu() -> bool:
    """Say whether programs would run on a GPU. With no driver this takes no time, and starts no process."""
    if not _has_driver():
        return False
    from cudabench.compiler import nvcc
    from cudabench.executables import architectures

    try:
        return architectures.gpu_capability(nvcc.find()) is not None
    except UnavailableError:  # with no nvcc to ask, the script will say what to install
        return True
