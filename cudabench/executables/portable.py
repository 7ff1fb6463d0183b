"""Linking a program that runs with or without a GPU.

Its objects are linked twice. The link with the substitute runtime becomes data inside the link with NVIDIA's,
so on a GPU the file is an ordinary CUDA program to profilers and debuggers. launcher.cpp picks one.
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cudabench.compiler import nvcc
from cudabench.compiler.nvcc import Toolchain
from cudabench.errors import UnavailableError
from cudabench.executables import libraries, support
from cudabench.executables.command_line import Argument, without, words_of
from cudabench.executables.substitute import recipe

# It takes the toolkit's folder, the time of the build, and then the whole of sys.path.
_SERVER = """import sys
sys.path[:] = sys.argv[3:]
from cudabench.executables.standalone import serve
serve(*sys.argv[1:3])"""
# The names of NVIDIA's functions, other than the runtime's, in a linker's complaint.
_LIBRARY_CALL = re.compile(r"undefined reference to `((?:cu(?!da)|nv|npp|nccl)\w+)")
_MAX_NAMES = 5


class Step(NamedTuple):
    """How one run of nvcc ended, and what it printed."""

    status: int
    log: str


def run_nvcc(tools: Toolchain, arguments: Sequence[Argument], *more: str) -> Step:
    done = subprocess.run(
        [tools.nvcc, *words_of(arguments), *more], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    return Step(done.returncode, done.stdout.decode(errors="replace"))


def link(tools: Toolchain, arguments: Sequence[Argument], output: str, gpu: int | None, folder: Path) -> Step:
    """Link the objects among the arguments. The build for the kind of machine that this is must succeed."""
    arguments = without(arguments, "-cudart")
    substitute = support.object_file(recipe.sources(), tools, folder / "substitute.o")
    for_cpu = [*libraries.for_emulator(arguments), Argument("-cudart", "none")]
    own_flags = [f"-Xlinker={substitute}", "-lpthread", "-ldl", "-lrt"]
    on_cpu = run_nvcc(tools, for_cpu, *own_flags, "-o", str(folder / "cpu_program"))
    why_not_on_cpu = ""
    if on_cpu.status:
        why_not_on_cpu = needs_gpu(on_cpu.log)
        if not gpu:
            return Step(on_cpu.status, f"{on_cpu.log}{why_not_on_cpu}\n" if why_not_on_cpu else on_cpu.log)
        why_not_on_cpu = why_not_on_cpu or f"With no GPU, this program did not link:\n{on_cpu.log}"
        (folder / "cpu_program").write_bytes(b"")

    launcher = support.object_file(support.own_source("launcher.cpp"), tools, folder / "launcher.o")
    watcher = support.object_file(support.own_source("watcher.cpp"), tools, folder / "watcher.o")
    try:
        for_gpu, folders = libraries.for_gpu(arguments, tools)
    except UnavailableError as error:
        if gpu:
            raise
        why_not_on_gpu = str(error)
    else:
        for_gpu += [each for place in folders for each in _search_at_link_and_run(place)]
        embedded = _embed(tools, folder, why_not_on_cpu, "")
        objects = f"-Xlinker={launcher},{embedded},{watcher}"
        on_gpu = run_nvcc(tools, for_gpu, objects, support.WATCHER_FLAG, "-o", output)
        if gpu or not on_gpu.status:
            return on_gpu
        why_not_on_gpu = on_gpu.log

    advice = "This program was built on a machine that could not link it for a GPU. Build it again here.\n"
    embedded = _embed(tools, folder, "", advice + why_not_on_gpu)
    (folder / "main.c").write_text("int main() {}\n")
    alone = [tools.cxx, str(folder / "main.c"), str(launcher), str(embedded), "-ldl", "-o", output]
    done = subprocess.run(alone, capture_output=True, text=True, errors="replace")
    return Step(done.returncode, on_cpu.log + done.stderr)


def needs_gpu(log: str) -> str:
    """Name the calls of NVIDIA's libraries that a link for the CPU lacked. Return "" if there are none."""
    names = list(dict.fromkeys(_LIBRARY_CALL.findall(log)))
    listed = ", ".join(names[:_MAX_NAMES]) + (" and more" if len(names) > _MAX_NAMES else "")
    return f"The program needs a GPU, since the cpu path lacks {listed}." if names else ""


def _search_at_link_and_run(folder: Path) -> list[Argument]:
    return [Argument("-L", str(folder)), Argument("-Xlinker", f'-rpath,\\"{folder}\\"')]


def _embed(tools: Toolchain, folder: Path, why_not_on_cpu: str, why_not_on_gpu: str) -> Path:
    """Make the object file that holds what launcher.cpp reads, the build for the CPU among it."""
    import_path = [str(Path(__file__).parents[2]), *map(os.path.abspath, filter(None, sys.path[1:]))]
    server = [sys.executable, "-I", "-W", "ignore", "-c", _SERVER, str(tools.home), str(time.time())]
    texts = {
        "server": [*server, *import_path],
        "why_not_on_cpu": [why_not_on_cpu],
        "why_not_on_gpu": [why_not_on_gpu],
    }
    for name, words in texts.items():
        (folder / name).write_bytes(b"".join(os.fsencode(word) + b"\0" for word in words))
    lines = ['.section .note.GNU-stack,"",%progbits', ".section .rodata"]
    for name in ("cpu_program", *texts):
        symbol = f"cudabench_{name}"
        lines += [f".globl {symbol}, {symbol}_end", f'{symbol}: .incbin "{name}"', f"{symbol}_end:"]
    (folder / "embedded.s").write_text("\n".join(lines) + "\n")
    nvcc.run([tools.cxx, "-c", "embedded.s"], folder, "cudabench's own part", {})
    return folder / "embedded.o"
