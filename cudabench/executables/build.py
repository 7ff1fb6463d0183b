"""Building a whole program with nvcc, for a GPU or for the emulator, by way of the cache."""

import base64
import contextlib
import re
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from cudabench import toolkit
from cudabench.compiler import cache, nvcc
from cudabench.compiler.nvcc import LINKS
from cudabench.compiler.workspace import Workspace, include_line
from cudabench.errors import CompileError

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
_TARGET_FLAGS = ("-arch", "-gencode", "-code")
_STOPS_EARLY = (
    "-c",
    "--compile",
    "-dc",
    "--device-c",
    "-E",
    "-M",
    "-ptx",
    "--ptx",
    "-cubin",
    "--cubin",
    "-lib",
)
# FORWARD(name) defines a function that sends its arguments to Python, unless library.cpp has its own.
_FORWARD = """
typedef unsigned long word;
word cudabench_call(const char*, const word*);
#define FORWARD(name) __attribute__((weak)) word name(word a, word b, word c, word d, word e, word f, \\
    word g, word h, word i, word j) { return cudabench_call(#name, (word[]){a, b, c, d, e, f, g, h, i, j}); }
"""


@dataclass(frozen=True)
class Executable:
    """A built program, and what the compiler said."""

    file: Path
    log: str
    flags: list[str]
    key: str  # stands for all that the program was built from


def executable(space: Workspace, capability: int | None, *, host_lines: bool = False) -> Executable:
    """Build a program for a GPU of this compute capability, or with None for the emulator.

    With `host_lines` it gets a table of its host code's lines, which a finding there needs.
    """
    if stops := [flag for flag in space.flags if flag in _STOPS_EARLY]:
        raise CompileError(f"With {stops[0]}, nvcc makes no program to run. Leave it out.")
    if capability is None:
        if "-rdc=true" in space.flags:
            # The emulator has no linker for PTX, so the sources become one translation unit.
            cuda_units = [unit for unit in space.units if unit.endswith(".cu")]
            merged = space.write(f"{LINKS}/all.cu", "".join(map(include_line, cuda_units)))
            space.units = [merged, *(unit for unit in space.units if unit not in cuda_units)]
        flags = _for_emulator(space.flags)
    else:
        flags = _for_gpu(space.flags, capability)
    if not {"-G", "--device-debug"} & set(flags):
        flags.append("-lineinfo")
    if not _having(flags, ("-rdc",)):
        flags.append("-nodlink")

    on_cpu = capability is None
    program = space.folder.parent / "program"
    key = cache.key(
        space.own, space.units, flags, host_lines, _support_source(on_cpu=on_cpu), space.tools.identity
    )
    stored = cache.load(key)
    if stored and stored["inputs"] == cache.key(key, space.fingerprint(flags)):
        _restore(program, stored["content"])
        return Executable(program, stored["log"], flags, stored["inputs"])
    support = _support_object(space, on_cpu=on_cpu)
    own_flags = [] if on_cpu else [f"-Xlinker=--wrap={name}" for name in _WRAPPED]
    if host_lines:
        own_flags += ["-Xcompiler=-gdwarf-4,-g1"]
    log, fingerprint = space.build(flags, [f"-Xlinker={support}", *own_flags, "-o", str(program)])
    if not program.is_file():
        raise CompileError("With these options nvcc makes no program. Leave out --help and the like.", log)
    inputs = cache.key(key, fingerprint)
    cache.store(key, {"inputs": inputs, "content": _encode(program), "log": log})
    return Executable(program, log, flags, inputs)


def unoptimised_ptx(space: Workspace, built: Executable) -> tuple[str, ...]:
    """Compile the device code of each unit again with -G. A unit that does not compile so is left out."""
    key = cache.key("unoptimised", built.key)
    found: list[str] | None = cache.load(key)
    if found is None:
        found = []
        flags = [flag for flag in built.flags if flag not in ("-lineinfo", "-nodlink")]
        file = space.folder.parent / "unoptimised.ptx"
        for unit in space.units:
            if unit.endswith(".cu"):
                with contextlib.suppress(CompileError):
                    # Without the macro, the source preprocesses as it did for the program.
                    space.run_nvcc([unit, *flags, "-G", "-U__CUDACC_DEBUG__", "-ptx", "-o", str(file)])
                    found.append(nvcc.without_build_folder(file.read_text(errors="replace")))
        cache.store(key, found)
    return tuple(found)


def _having(options: list[str], flags: tuple[str, ...]) -> list[str]:
    """Return the options that set one of these flags."""
    return [option for option in options if option.partition("=")[0] in flags]


def _for_emulator(options: list[str]) -> list[str]:
    """Ask for plain PTX of the newest target named, and leave out the real runtime library."""
    targets = _having(options, _TARGET_FLAGS)
    capabilities = re.findall(r"(?:sm|compute)_(\d+)", " ".join(targets))
    newest = max([OLDEST_CAPABILITY, *map(int, capabilities)])
    dropped = targets + _having(options, ("-rdc",))
    kept = [option for option in options if option not in dropped]
    return [*kept, f"-arch=compute_{newest}", "--no-compress", "-cudart=none"]


def _for_gpu(options: list[str], capability: int) -> list[str]:
    """Add this GPU as the target, unless one is named."""
    return list(options) if _having(options, _TARGET_FLAGS) else [*options, f"-arch=sm_{capability}"]


def _support_source(*, on_cpu: bool) -> str:
    name = "substitute/library.cpp" if on_cpu else "watcher.cpp"
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _support_object(space: Workspace, *, on_cpu: bool) -> Path:
    """Build the object file that joins the program: the substitute runtime, or the real one's watcher."""
    source = _support_source(on_cpu=on_cpu)
    tools = space.tools
    file = space.folder.parent / "support.o"
    key = cache.key(source, _FORWARD, tools.identity)
    if stored := cache.load(key):
        _restore(file, stored)
        return file
    inputs = ["-x", "c++", space.write(f"{LINKS}/support.cpp", source)]
    if on_cpu:
        # With every function of the real library defined, Python can name one that it lacks.
        forwards = "".join(f"FORWARD({name})\n" for name in _runtime_functions())
        inputs += ["-x", "c", space.write(f"{LINKS}/forward.c", _FORWARD + forwards)]
    command = [tools.cxx, "-r", "-nostdlib", "-fPIC", f"-I{tools.home / 'include'}", *inputs]
    nvcc.run([*command, "-o", str(file)], space.folder, "cudabench's own part", {})
    cache.store(key, _encode(file))
    return file


def _runtime_functions() -> list[str]:
    """Return the names of the functions that the real CUDA runtime library exports."""
    from elftools.elf.elffile import ELFFile

    with open(toolkit.find_library("cudart"), "rb") as stream:
        symbols = ELFFile(stream).get_section_by_name(".dynsym").iter_symbols()  # type: ignore[union-attr, unused-ignore]
        return sorted({symbol.name for symbol in symbols if symbol.name.startswith(("cuda", "__cuda"))})


def _encode(file: Path) -> str:
    return base64.b64encode(file.read_bytes()).decode()


def _restore(file: Path, content: str) -> None:
    file.write_bytes(base64.b64decode(content))
    file.chmod(0o700)
