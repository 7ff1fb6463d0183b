"""Finding and running nvcc and the C++ compiler."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudabench import settings, toolkit
from cudabench.compiler import diagnostics
from cudabench.compiler.includes import Sources, stamp
from cudabench.errors import CompileError, UnavailableError


@dataclass(frozen=True)
class Toolchain:
    """The programs that build host and device code together."""

    nvcc: str
    cxx: str  # the host's C++ compiler
    home: Path  # of that nvcc's toolkit

    @property
    def identity(self) -> object:
        """JSON-ready data for a cache key, which changes when either compiler does."""
        return [(each, stamp(os.path.realpath(each))) for each in (self.nvcc, self.cxx)]

    @property
    def folders(self) -> list[str]:
        """The options that let nvcc from a wheel find its libraries."""
        libraries = self.home / "lib"
        return [f"-L{libraries}"] if libraries.is_dir() else []


def find() -> Toolchain:
    """Return the toolchain, or raise UnavailableError with what to install."""
    if sys.platform != "linux":
        raise UnavailableError(
            "Whole programs are built on Linux only. On Windows, use WSL, or %%cuda_kernel."
        )
    if not (nvcc := toolkit.find_program("nvcc")):
        raise UnavailableError(
            'A whole program needs nvcc. Install it with: pip install "cuda-toolkit[nvcc]"'
        )
    if not (cxx := shutil.which("g++")):
        raise UnavailableError("nvcc needs a C++ compiler. Install g++, as with: apt-get install g++")
    # The nvcc on PATH may be a link or a script, so it is asked where its toolkit is.
    dry_run = subprocess.run(
        [nvcc, "--dryrun", "-E", "x.cu"], capture_output=True, text=True, errors="replace"
    )
    top = re.search(r"^#\$ TOP=(.*)", dry_run.stderr, re.M)
    home = Path(top[1].strip()) if top else Path(nvcc).parent.parent
    return Toolchain(nvcc, cxx, home.resolve())


def user_sources(files: Mapping[str, str], options: Sequence[str]) -> dict[str, str]:
    """Return the texts of the .cu files and of the user's headers that they include, in memory or on disk."""
    include_dirs = [Path(option.removeprefix("-I")) for option in options if option.startswith("-I")]
    found: dict[str, str] = {}
    for name, text in files.items():
        if name.endswith(".cu"):
            sources = Sources(name, files, Path.cwd(), include_dirs)
            sources.add_source(text)
            found |= sources.own
    return found


def write_sources(files: Mapping[str, str], folder: Path) -> None:
    """Write texts under their names into the folder that a compiler will run in."""
    for name, text in files.items():
        file = (folder / name).resolve()
        if not file.is_relative_to(folder.resolve()):
            raise CompileError(f"The name {name!r} leads out of the program's folder. Use a plain name.")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")


def end(process: "subprocess.Popen[bytes]") -> None:
    """Kill a process that leads its own session, and every process that it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run(command: Sequence[str], folder: Path, what: str, own: Mapping[str, str]) -> str:
    """Run a compiler in `folder` and return its log, or raise CompileError.

    `what` is the name of the product in messages, and `own` has the text of the user's files for quoting.
    """
    environment = os.environ | {"TMPDIR": str(folder), "LC_ALL": "C"}
    with subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        try:
            log = process.communicate(timeout=settings.compile_seconds())[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise CompileError(
                f"Building {what} passed the time limit. Raise CUDABENCH_COMPILE_SECONDS."
            ) from None
        finally:
            end(process)
    log = re.sub(r"^\./", "", log.replace(f"{folder}/", ""), flags=re.M).strip()
    if process.returncode:
        raise _failure(what, log, own)
    return log


def _failure(what: str, log: str, own: Mapping[str, str]) -> CompileError:
    # The preprocessor and the host's compiler write file:line:column, where nvcc writes file(line).
    in_nvcc_style = re.sub(r"^(\S+):(\d+):\d+: (?:fatal )?(error|warning):", r"\1(\2): \3:", log, flags=re.M)
    found = diagnostics.parse(in_nvcc_style, own)
    errors = [each for each in found if each.severity == "error" and each.line]
    if "undefined reference to `main'" in log:
        shown = "It has no main(). For kernels alone, use %%cuda_kernel."
    elif errors:
        shown = "\n\n".join(map(str, errors[:10]))
    else:
        shown = re.sub(r"\S*tmpxft\S* ", "", log)[-4000:]  # without the names of nvcc's temporary files
    return CompileError(f"{what} did not build.\n\n{shown}", log, found)
