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
from cudabench.compiler.includes import stamp
from cudabench.errors import CompileError, UnavailableError


@dataclass(frozen=True)
class Toolchain:
    nvcc: str
    cxx: str
    home: Path  # of that nvcc's toolkit

    @property
    def identity(self) -> object:
        return [(each, stamp(os.path.realpath(each))) for each in (self.nvcc, self.cxx)]

    @property
    def folders(self) -> list[str]:
        """The options that let nvcc from a wheel find its libraries."""
        return [f"-L{self.home / 'lib'}"] * (self.home / "lib").is_dir()


def find_program(name: str) -> str | None:
    """Return the file of a program that comes with nvcc, such as "ncu", or None."""
    return toolkit.find_program(name)


def find() -> Toolchain:
    if sys.platform != "linux":
        raise UnavailableError(
            "Whole programs are built on Linux only. On Windows, use WSL, or %%cuda_kernel."
        )
    if not (nvcc := find_program("nvcc")):
        raise UnavailableError(
            'A whole program needs nvcc. Install it with: pip install "cuda-toolkit[nvcc]"'
        )
    if not (cxx := shutil.which("g++")):
        raise UnavailableError("nvcc needs a C++ compiler. Install g++, as with: apt-get install g++")
    told = subprocess.run(
        [nvcc, "--dryrun", "-E", "x.cu"], capture_output=True, text=True, errors="replace"
    ).stderr
    top = re.search(r"^#\$ TOP=(.*)", told, re.M)  # the nvcc on PATH may be a link or a script
    return Toolchain(nvcc, cxx, Path(top[1].strip() if top else Path(nvcc).parent.parent).resolve())


def end(process: "subprocess.Popen[bytes]") -> None:
    """With all that it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run(command: Sequence[str], folder: Path, what: str, own: Mapping[str, str]) -> str:
    """Gives the compiler's log. `own` has the text of the user's files, for quoting."""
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
    if not process.returncode:
        return log
    # The preprocessor and the host's compiler spell places differently from nvcc.
    found = diagnostics.parse(
        re.sub(r"^(\S+):(\d+):\d+: (?:fatal )?(error|warning):", r"\1(\2): \3:", log, flags=re.M), own
    )
    errors = [each for each in found if each.severity == "error" and each.line]
    shown = "\n\n".join(map(str, errors[:10])) or re.sub(r"\S*tmpxft\S* ", "", log)[-4000:]
    if "undefined reference to `main'" in log:
        shown = "It has no main(). For kernels alone, use %%cuda_kernel."
    raise CompileError(f"{what} did not build.\n\n{shown}", log, found)
