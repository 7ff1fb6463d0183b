"""Building a whole program with nvcc, for a GPU or for the emulator, by way of the cache."""

import base64
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from cudabench import toolkit
from cudabench.compiler import cache, nvcc
from cudabench.compiler.includes import stamp
from cudabench.compiler.nvcc import Toolchain

# The PTX names its files in full, and this folder's name marks the user's own.
SOURCES = "cudabench-sources"
# The target on the cpu path, unless a newer one is named. nvcc 13 has none that is older.
OLDEST_CAPABILITY = 75

# The runtime's functions that watcher.cpp stands in front of on a GPU.
_WRAPPED = (
    "__cudaLaunchKernel",
    "cudaLaunchKernel",
    "cudaLaunchCooperativeKernel",
    "cudaGetLastError",
    "cudaPeekAtLastError",
    "cudaDeviceReset",
)
_TARGET_FLAGS = ("-arch", "--gpu-architecture", "-gencode", "--generate-code", "-code", "--gpu-code")
_RDC_FLAGS = ("-rdc", "--relocatable-device-code")
_OUTPUT_FLAGS = ("-o", "--output-file")
_FOLDER_FLAGS = ("-I", "-L")
# FORWARD(name) defines a function that sends its arguments to Python, unless library.cpp has its own.
_FORWARD = """
typedef unsigned long word;
word cudabench_call(const char*, const word*);
#define FORWARD(name) __attribute__((weak)) word name(word a, word b, word c, word d, word e, word f, \\
    word g, word h, word i, word j) { return cudabench_call(#name, (word[]){a, b, c, d, e, f, g, h, i, j}); }
"""


@dataclass(frozen=True)
class Built:
    """A file that a compiler made, and what the compiler said."""

    file: Path
    log: str


def executable(
    tools: Toolchain, files: Mapping[str, str], given: Sequence[str], capability: int | None, folder: Path
) -> Built:
    """Build the .cu files among `files` in `folder`, with the nvcc options that the user has `given`.

    The program is for a GPU of that compute capability, or with None for the emulator.
    """
    options = list(_normalized(given))
    units = sorted(name for name in files if name.endswith(".cu"))
    own = nvcc.user_sources(files, options)
    to_write = {name: text for name, text in files.items() if name in own}
    if capability is None:
        if any(option.endswith("=true") for option in _having(options, _RDC_FLAGS)):
            # The emulator has no linker for PTX, so the sources become one translation unit.
            to_write["all sources.cu"] = "".join(f'#include "{unit}"\n' for unit in units)
            units = ["all sources.cu"]
        options = _for_emulator(options)
    else:
        options = _for_gpu(options, capability)
    if "-G" not in options:
        options.append("-lineinfo")
    if not _having(options, _RDC_FLAGS):
        options.append("-nodlink")
    program = folder / "program"

    def make() -> str:
        support = _support_object(tools, folder, on_cpu=capability is None)
        nvcc.write_sources(to_write, folder / SOURCES)
        command = [tools.nvcc, *units, str(support), "-I.", f"-I{Path.cwd()}", *tools.folders, *options]
        return nvcc.run([*command, "-o", str(program)], folder / SOURCES, " and ".join(units), own)

    support_sources = [_support_source(on_cpu=True), _support_source(on_cpu=False)]
    input_files = [stamp(option) for option in options if os.path.isabs(option)]
    key = cache.key(own, units, options, input_files, support_sources, tools.identity)
    return _cached(key, program, make)


def _normalized(options: Sequence[str]) -> Iterator[str]:
    """Join each flag that we read to its value, make paths absolute, and drop the user's output file."""
    words = iter(options)
    for word in words:
        if word in _FOLDER_FLAGS:
            word += next(words, "")
        elif word in (*_TARGET_FLAGS, *_RDC_FLAGS, *_OUTPUT_FLAGS):
            word += "=" + next(words, "")

        if word.startswith(_FOLDER_FLAGS):
            for folder in word[2:].lstrip("=").split(","):
                yield word[:2] + os.path.abspath(folder)
        elif word.partition("=")[0] not in _OUTPUT_FLAGS:
            yield os.path.abspath(word) if os.path.isfile(word) else word


def _having(options: list[str], flags: tuple[str, ...]) -> list[str]:
    """Return the options that set one of these flags."""
    return [option for option in options if option.partition("=")[0] in flags]


def _for_emulator(options: list[str]) -> list[str]:
    """Ask for plain PTX of the newest target named, and leave out the real runtime library."""
    targets = _having(options, _TARGET_FLAGS)
    capabilities = re.findall(r"(?:sm|compute)_(\d+)", " ".join(targets))
    newest = max([OLDEST_CAPABILITY, *map(int, capabilities)])
    dropped = targets + _having(options, _RDC_FLAGS)
    kept = [option for option in options if option not in dropped]
    return [*kept, f"-arch=compute_{newest}", "--no-compress", "-cudart=none"]


def _for_gpu(options: list[str], capability: int) -> list[str]:
    """Add this GPU as the target unless one is named, and route the watched functions through the watcher."""
    if not _having(options, _TARGET_FLAGS):
        options = [*options, f"-arch=sm_{capability}"]
    return [*options, *(f"-Xlinker=--wrap={name}" for name in _WRAPPED)]


def _support_source(*, on_cpu: bool) -> str:
    name = "substitute/library.cpp" if on_cpu else "watcher.cpp"
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _support_object(tools: Toolchain, folder: Path, *, on_cpu: bool) -> Path:
    """Build the object file that joins the program: the substitute runtime, or the real one's watcher."""
    source = _support_source(on_cpu=on_cpu)

    def make() -> str:
        files = {"support.cpp": source}
        inputs = ["-x", "c++", "support.cpp"]
        if on_cpu:
            # With every function of the real library defined, Python can name one that it lacks.
            files["forward.c"] = _FORWARD + "".join(f"FORWARD({name})\n" for name in _runtime_functions())
            inputs += ["-x", "c", "forward.c"]
        nvcc.write_sources(files, folder)
        command = [tools.cxx, "-r", "-nostdlib", "-fPIC", f"-I{tools.home / 'include'}", *inputs]
        return nvcc.run([*command, "-o", "support.o"], folder, "cudabench's own part", {})

    return _cached(cache.key(source, _FORWARD, tools.identity), folder / "support.o", make).file


def _runtime_functions() -> list[str]:
    """Return the names of the functions that the real CUDA runtime library exports."""
    from elftools.elf.elffile import ELFFile

    with open(toolkit.find_library("cudart"), "rb") as stream:
        symbols = ELFFile(stream).get_section_by_name(".dynsym").iter_symbols()  # type: ignore[union-attr, unused-ignore]
        return sorted({symbol.name for symbol in symbols if symbol.name.startswith(("cuda", "__cuda"))})


def _cached(key: str, file: Path, make: Callable[[], str]) -> Built:
    """Restore a file from the cache, or else call `make`, which writes it and returns the log."""
    if stored := cache.load(key):
        content, log = stored
        file.write_bytes(base64.b64decode(content))
        file.chmod(0o700)
        return Built(file, log)
    log = make()
    cache.store(key, [base64.b64encode(file.read_bytes()).decode(), log])
    return Built(file, log)
