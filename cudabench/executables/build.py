"""Building a whole program with nvcc, for a GPU or for the emulator, by way of the cache."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from cudabench.compiler import cache, nvcc
from cudabench.compiler.nvcc import LINKS
from cudabench.compiler.workspace import Workspace, include_line
from cudabench.errors import CompileError
from cudabench.executables import architectures, support
from cudabench.executables.substitute import recipe

OLDEST_CAPABILITY = architectures.OLDEST_CAPABILITY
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
    own_sources = recipe.sources() if on_cpu else support.own_source("watcher.cpp")
    key = cache.key(space.own, space.units, flags, host_lines, own_sources, space.tools.identity)
    stored = cache.load(key)
    if stored and stored["inputs"] == cache.key(key, space.fingerprint(flags)):
        support.restore(program, stored["content"])
        return Executable(program, stored["log"], flags, stored["inputs"])
    own_object = support.object_file(own_sources, space.tools, space.folder.parent / "support.o")
    own_flags = [] if on_cpu else [support.WATCHER_FLAG]
    if host_lines:
        own_flags += ["-Xcompiler=-gdwarf-4,-g1"]
    log, fingerprint = space.build(flags, [f"-Xlinker={own_object}", *own_flags, "-o", str(program)])
    if not program.is_file():
        raise CompileError("With these options nvcc makes no program. Leave out --help and the like.", log)
    inputs = cache.key(key, fingerprint)
    cache.store(key, {"inputs": inputs, "content": support.encode(program), "log": log})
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
