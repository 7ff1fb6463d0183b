"""The object files of cudabench's own that join a program. Each is compiled once, and then cached."""

import base64
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

from cudabench.compiler import cache, nvcc
from cudabench.compiler.nvcc import Toolchain

# The runtime's functions that watcher.cpp stands in front of on a GPU.
_LAUNCHES = (
    "__cudaLaunchKernel",
    "cudaLaunchKernel",
    "cudaLaunchCooperativeKernel",
    "cudaLaunchKernelExC",
    "cudaGraphLaunch",
)
_WRAPPED = (
    *_LAUNCHES,
    *(f"{name}_ptsz" for name in _LAUNCHES),  # their names under --default-stream per-thread
    "cudaGetLastError",
    "cudaPeekAtLastError",
    "cudaGetErrorName",
    "cudaGetErrorString",
    "cudaDeviceReset",
)
WATCHER_FLAG = "-Xlinker=" + ",".join(f"--wrap={name}" for name in _WRAPPED)


def own_source(name: str) -> dict[str, str]:
    """Return a C++ file of this package by its name, as `object_file` takes it."""
    return {name: resources.files(__package__).joinpath(name).read_text(encoding="utf-8")}


def object_file(sources: Mapping[str, str], tools: Toolchain, file: Path) -> Path:
    """Compile the C and C++ files among these texts into one object file, and return its path."""
    key = cache.key(sources, tools.identity)
    if stored := cache.load(key):
        restore(file, stored)
        return file
    folder = file.with_suffix(".sources")
    inputs = []
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source, encoding="utf-8")
        if name.endswith((".c", ".cpp")):
            inputs += ["-x", "c" if name.endswith(".c") else "c++", name]
    command = [tools.cxx, "-r", "-nostdlib", "-fPIC", f"-I{tools.home / 'include'}", *inputs]
    nvcc.run([*command, "-o", str(file)], folder, "cudabench's own part", {})
    cache.store(key, encode(file))
    return file


def stubs(names: Sequence[str], tools: Toolchain, folder: Path) -> Path:
    """Define functions that the substitute lacks, so that a call of one ends the program with its name."""
    lines = ["long cudabench_call(const char*, const long*);"]
    lines += [f'long {name}() {{ return cudabench_call("{name}", (long[16]){{0}}); }}' for name in names]
    return object_file({"stubs.c": "\n".join(lines)}, tools, folder / "stubs.o")


def without_runtime(folder: Path) -> Path:
    """Make a folder that, as the first of -L, hides NVIDIA's runtime library behind an empty one.

    nvcc's own -cudart=none would also leave out the linking of device code.
    """
    folder.mkdir(exist_ok=True)
    (folder / "libcudart_static.a").write_text("!<arch>\n")
    return folder


def encode(file: Path) -> str:
    """Return a file's bytes as text for the cache."""
    return base64.b64encode(file.read_bytes()).decode()


def restore(file: Path, content: str) -> None:
    file.write_bytes(base64.b64decode(content))
    file.chmod(0o700)
