"""Building sources with host functions into a package that holds a static or a shared library."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from cudabench.compiler import macros, nvcc, workspace
from cudabench.compiler.export import package
from cudabench.compiler.export.package import Package, Part
from cudabench.errors import ArgumentError
from cudabench.packages import bindings

_DEFINES_HEADER = "cudabench_defines.h"


def write(
    place: str | os.PathLike[str],
    *,
    kind: str,
    files: Mapping[str, str],
    defines: Sequence[str],
    options: Sequence[str],
    archs: Sequence[str],
    check: bool,
) -> Package:
    """Build the texts of .cu files with nvcc, unless the package at `place` is up to date."""
    if kind not in ("static", "shared"):
        raise ArgumentError(f"lib is {kind!r}. Give 'static' or 'shared'.")
    shared = kind == "shared"
    name = f"lib{Path(place).resolve().name}.{'so' if shared else 'a'}"
    signatures = f"{name}.json"
    switches, definitions = macros.for_compiler(defines)
    with workspace.create(nvcc.find(), files, [*switches, *options]) as space:
        flags = [*space.flags, *_target_flags(archs)]
        if definitions:
            flags.insert(0, f"-include={space.write(_DEFINES_HEADER, definitions)}")
            space.own[_DEFINES_HEADER] = definitions

        def make() -> dict[str, bytes]:
            # Kept files have fixed names, where temporary ones would put a process's number into the result.
            arguments = [*space.units, *space.objects, *flags, "--keep", "-nodlink", "-Xcompiler=-fPIC"]
            # The bindings need the objects' debugging information, which the library then loses.
            arguments += ["-shared", "-Xcompiler=-gdwarf-3", "-Xlinker=-s"] if shared else ["-lib"]
            space.run_nvcc([*arguments, "-o", name], name)
            made = {name: (space.folder / name).read_bytes()}
            if shared:
                made[signatures] = bindings.describe(space.folder / name, space.folder)
            return made

        def module(made: Mapping[str, bytes]) -> str:
            return bindings.module(name, made[signatures]) if shared else bindings.DOCSTRING

        return package.write(place, {name: Part(space.fingerprint(flags, name), make)}, module, check)


def _target_flags(archs: Sequence[str]) -> list[str]:
    """Ask for machine code and PTX for each target, or by default for every family of GPUs."""
    capabilities = [arch.partition("_")[2] for arch in archs]
    flags = [f"-gencode=arch=compute_{each},code=[sm_{each},compute_{each}]" for each in capabilities]
    return flags or ["-arch=all-major"]
