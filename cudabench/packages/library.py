"""Building sources with host functions into a package that holds a static or a shared library."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from cudabench.compiler import macros, nvcc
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
    own = nvcc.user_sources(files, options)
    tools = nvcc.find()
    to_write = dict(files)
    flags, definitions = macros.for_compiler(defines)
    if definitions:
        own[_DEFINES_HEADER] = to_write[_DEFINES_HEADER] = definitions
        flags.append(f"--pre-include={_DEFINES_HEADER}")
    flags += [*options, *_target_flags(archs)]
    flags += ["-shared", "-Xlinker=-s"] if shared else ["-lib"]

    def make() -> dict[str, bytes]:
        with tempfile.TemporaryDirectory() as folder:
            nvcc.write_sources(to_write, Path(folder))
            # Kept files have fixed names, where temporary ones would put a process's number into the result.
            command = [tools.nvcc, *sorted(files), "--keep", "-nodlink", "-Xcompiler=-fPIC", "-I."]
            nvcc.run([*command, *tools.folders, *flags, "-o", name], Path(folder), name, own)
            return {name: Path(folder, name).read_bytes()}

    # The headers' texts are in `own`, and their folders would differ between machines.
    inputs = own, [flag for flag in flags if not flag.startswith("-I")]
    module = bindings.module(name, own.values()) if shared else bindings.DOCSTRING
    return package.write(place, {name: Part(inputs, make)}, lambda _: module, check)


def _target_flags(archs: Sequence[str]) -> list[str]:
    """Ask for machine code and PTX for each target, or by default for every family of GPUs."""
    capabilities = [arch.partition("_")[2] for arch in archs]
    flags = [f"-gencode=arch=compute_{each},code=[sm_{each},compute_{each}]" for each in capabilities]
    return flags or ["-arch=all-major"]
