"""Finding and running nvcc and the C++ compiler."""

import functools
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudabench import toolkit
from cudabench.compiler import diagnostics, subprocesses
from cudabench.compiler.includes import stamp
from cudabench.compiler.pool import Limits
from cudabench.errors import CompileError, UnavailableError

# The folder that nvcc runs in, and the one inside it that holds links to the user's folders.
SOURCES = "cudabench-sources"
LINKS = "cudabench-links"
_BUILD_FOLDERS = re.compile(
    rf"(?<![\w./+-])(?:/[\w./+-]*?/{SOURCES}/)?+(?:\./)*+(?:{LINKS}/\d+/)?+(?<=/)", re.ASCII
)
_MAX_LOG_BYTES = 16 * 2**20
_CHECK_SECONDS = 0.25  # measuring the memory means listing every process


@dataclass(frozen=True)
class Toolchain:
    """The programs that build host and device code together."""

    nvcc: str
    cxx: str  # the host's C++ compiler
    home: Path  # of that nvcc's toolkit
    major: int  # its version of CUDA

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
    return Toolchain(nvcc, cxx, *_toolkit(nvcc, os.path.realpath(nvcc)))


@functools.cache
def _toolkit(nvcc: str, link_target: str) -> tuple[Path, int]:
    """Ask nvcc, which may be a link or a script, for its folder and version. A new link is asked again."""
    dry_run = subprocess.run(
        [nvcc, "--dryrun", "-E", "x.cu"], capture_output=True, text=True, errors="replace"
    )
    top = re.search(r"^#\$ TOP=(.*)", dry_run.stderr, re.M)
    home = Path(top[1].strip()) if top else Path(nvcc).parent.parent
    if found := re.search(r'[$`"\\]', str(home)):
        raise UnavailableError(
            f"nvcc cannot run from {home}, since it hands the {found[0]} in that path to a shell. "
            "Install it in a folder with a plainer name."
        )
    major = re.search(r"__CUDACC_VER_MAJOR__=(\d+)", dry_run.stderr)
    return home.resolve(), int(major[1]) if major else 0


def without_build_folder(output: str) -> str:
    """Give the user's files their own names in a log or in PTX, where nvcc has the paths that it used."""
    return _BUILD_FOLDERS.sub("", output)


def run(command: Sequence[str], folder: Path, subject: str, own: Mapping[str, str]) -> str:
    """Run a compiler in `folder`, with limited time and memory. Return its log, or raise CompileError.

    `subject` is what messages say was being built, and `own` has the text of the user's files for quoting.
    """
    environment = os.environ | {"TMPDIR": str(folder), "LC_ALL": "C"}
    log = bytearray()
    limits = Limits(subject)
    with subprocesses.started(command, cwd=folder, env=environment) as process:
        next_check = time.monotonic() + _CHECK_SECONDS
        for piece in subprocesses.output(process):
            if len(log) < _MAX_LOG_BYTES:
                log += piece
            if time.monotonic() > next_check:
                limits.enforce(subprocesses.resident_bytes(process))
                next_check = time.monotonic() + _CHECK_SECONDS
    decoded = os.fsdecode(bytes(log))
    if process.returncode:
        raise _failure(subject, readable(decoded), own)
    return decoded


def readable(log: str) -> str:
    """Return what `run` gave as text to show, with the user's files under their own names."""
    return without_build_folder(os.fsencode(log).decode(errors="replace")).strip()


def _failure(subject: str, log: str, own: Mapping[str, str]) -> CompileError:
    # The preprocessor and the host's compiler write file:line:column, where nvcc writes file(line).
    in_nvcc_style = re.sub(
        r"^([^\s:][^:\n]*):(\d+)(?::\d+)?: (?:fatal )?(error|warning):", r"\1(\2): \3:", log, flags=re.M
    )
    without_excerpts = re.sub(r"^ ++\d*+ *+\|(?: .*)?\n?", "", in_nvcc_style, flags=re.M)  # we quote the line
    found = diagnostics.parse(without_excerpts, own)
    errors = [each for each in found if each.severity == "error" and each.line]
    if "undefined reference to `main'" in log:
        shown = "It has no main(). For kernels alone, use %%cuda_kernel."
    elif errors:
        shown = "\n\n".join(map(str, errors[:10]))
    else:
        shown = re.sub(r"(?<!\S)(?=\S*?tmpxft)\S++ ", "", log[-4000:])  # the names of nvcc's temporary files
    return CompileError(f"{subject} did not build.\n\n{shown}", log, found)
