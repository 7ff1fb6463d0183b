"""From source texts to an executable, by way of the cache."""

import base64
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from cudabench import toolkit
from cudabench.compiler import cache, nvcc
from cudabench.compiler.includes import Sources, stamp
from cudabench.compiler.nvcc import Toolchain
from cudabench.errors import CompileError

# The PTX names its files in full, and this folder's name marks the user's own.
SOURCES = "cudabench-sources"
_WRAPPED = (
    "__cudaLaunchKernel cudaLaunchKernel cudaLaunchCooperativeKernel "
    "cudaGetLastError cudaPeekAtLastError cudaDeviceReset"
)
_TARGETS = ("-arch", "--gpu-architecture", "-gencode", "--generate-code", "-code", "--gpu-code")
_SEPARATE = ("-rdc", "--relocatable-device-code")
_FORWARD = """
typedef unsigned long word;
word cudabench_call(const char*, const word*);
#define FORWARD(name) __attribute__((weak)) word name(word a, word b, word c, word d, word e, word f, \\
    word g, word h, word i, word j) { return cudabench_call(#name, (word[]){a, b, c, d, e, f, g, h, i, j}); }
"""


@dataclass(frozen=True)
class Built:
    file: Path
    log: str


def _paired(options: Sequence[str]) -> Iterator[str]:
    """With each flag that we read joined to its value, and paths made absolute."""
    words = iter(options)
    for word in words:
        if word in (*_TARGETS, *_SEPARATE, "-I", "-L", "-o", "--output-file"):
            word += "=" * (word not in ("-I", "-L")) + next(words, "")
        if word[:2] in ("-I", "-L"):
            yield from (word[:2] + os.path.abspath(each) for each in word[2:].lstrip("=").split(","))
        elif not word.startswith(("-o=", "--output-file=")):
            yield os.path.abspath(word) if os.path.isfile(word) else word


def reached(files: Mapping[str, str], options: Sequence[str]) -> dict[str, str]:
    """The texts of the sources and of the user's headers that they include, from memory or from disk."""
    found: dict[str, str] = {}
    for name in (name for name in files if name.endswith(".cu")):
        sources = Sources(name, files, Path.cwd(), [Path(each[2:]) for each in options if each[:2] == "-I"])
        sources.add_source(files[name])
        found |= sources.own
    return found


def write(files: Mapping[str, str], folder: Path) -> None:
    for name, text in files.items():
        if not (file := (folder / name).resolve()).is_relative_to(folder.resolve()):
            raise CompileError(f"The name {name!r} leads out of the program's folder. Use a plain name.")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")


def _cached(key: str, file: Path, make: Callable[[], str]) -> Built:
    if stored := cache.load(key):
        file.write_bytes(base64.b64decode(stored[0]))
        file.chmod(0o700)
        return Built(file, stored[1])
    log = make()
    cache.store(key, [base64.b64encode(file.read_bytes()).decode(), log])
    return Built(file, log)


def _support(tools: Toolchain, on_cpu: bool, folder: Path) -> Path:
    """The object file of the substitute runtime library, or of the real one's watcher."""
    source = (
        resources.files(__package__)
        .joinpath("substitute.cpp" if on_cpu else "watcher.cpp")
        .read_text(encoding="utf-8")
    )

    def make() -> str:
        from elftools.elf.elffile import ELFFile

        files = {"support.cpp": source}
        if on_cpu:  # every function of the real one, so that Python can name what it lacks
            with open(toolkit.find_library("cudart"), "rb") as stream:
                symbols = ELFFile(stream).get_section_by_name(".dynsym").iter_symbols()  # type: ignore[union-attr, unused-ignore]
                names = sorted({each.name for each in symbols if re.match("(__)?cuda", each.name)})
            files["forward.c"] = _FORWARD + "".join(f"FORWARD({name})\n" for name in names)
        write(files, folder)
        inputs = [word for name in files for word in ("-x", "c++" if name.endswith("pp") else "c", name)]
        command = [
            tools.cxx,
            "-r",
            "-nostdlib",
            "-fPIC",
            f"-I{tools.home / 'include'}",
            *inputs,
            "-o",
            "support.o",
        ]
        return nvcc.run(command, folder, "cudabench's own part", {})

    return _cached(cache.key(source, _FORWARD, tools.identity), folder / "support.o", make).file


def executable(
    tools: Toolchain, files: Mapping[str, str], given: Sequence[str], capability: int | None, folder: Path
) -> Built:
    """For a GPU of that capability, or with None for the CPU."""
    options, units = list(_paired(given)), sorted(name for name in files if name.endswith(".cu"))
    targets, own = [each for each in options if each.partition("=")[0] in _TARGETS], reached(files, options)
    written = {name: text for name, text in files.items() if name in own}
    if capability is None:
        numbers = re.findall(r"(?:sm|compute)_(\d+)", " ".join(targets))
        separate = [each for each in options if each.partition("=")[0] in _SEPARATE]
        options = [each for each in options if each not in targets + separate]
        options += [f"-arch=compute_{max([75, *map(int, numbers)])}", "--no-compress", "-cudart=none"]
        if any(each.endswith("=true") for each in separate):  # there is no linker for PTX here
            written["all sources.cu"], units = (
                "".join(f'#include "{each}"\n' for each in units),
                ["all sources.cu"],
            )
    else:
        options += [f"-arch=sm_{capability}"] * (not targets) + [
            f"-Xlinker=--wrap={name}" for name in _WRAPPED.split()
        ]
    options += ["-lineinfo"] * ("-G" not in options) + ["-nodlink"] * (
        not any(each.partition("=")[0] in _SEPARATE for each in options)
    )

    def make() -> str:
        support = _support(tools, capability is None, folder)
        write(written, folder / SOURCES)
        command = [tools.nvcc, *units, str(support), "-I.", f"-I{Path.cwd()}", *tools.folders, *options]
        return nvcc.run([*command, "-o", str(folder / "program")], folder / SOURCES, " and ".join(units), own)

    ours = [
        each.read_text(encoding="utf-8")
        for each in resources.files(__package__).iterdir()
        if each.name.endswith(".cpp")
    ]
    stamps = [stamp(each) for each in options if os.path.isabs(each)]
    return _cached(
        cache.key(own, units, options, stamps, sorted(ours), tools.identity), folder / "program", make
    )
