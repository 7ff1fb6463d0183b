"""`cudabench.build`: files, folders and notebooks as a package."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError

from cudabench.compiler import macros, request, text
from cudabench.compiler.request import Request
from cudabench.errors import ArgumentError, CompileError
from cudabench.magics import flags
from cudabench.magics.notebook import as_in_gutter
from cudabench.packages import library, package
from cudabench.packages.package import Package

# A CUBIN runs on its whole family, and also under a driver that is too old for this compiler's PTX.
_FAMILIES = (75, 80, 90, 100, 120)


def build(
    sources: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    archs: Iterable[str] = (),
    defines: Mapping[str, object] | None = None,
    include_dirs: Iterable[str | os.PathLike[str]] = (),
    options: Iterable[str] = (),
    templates: Iterable[str] = (),
    lib: str | None = None,
    check: bool = False,
) -> Package:
    """Write an importable package of the kernels in .cu files, folders of them, or notebooks.

    `archs` are the targets, by default one for each family of GPUs. `lib`, "static" or "shared",
    builds host code with nvcc instead. With `check`, nothing is built, and `stale` says what would be.
    """
    named = [Path(each) for each in request.strings(sources, "sources")]
    files = [file for each in named for file in (sorted(each.rglob("*.cu")) if each.is_dir() else [each])]
    if not files:
        raise ArgumentError("There is no source. Name .cu files, folders that have some, or notebooks.")
    chosen, folders, extra, instances = (
        request.strings(value, name)
        for name, value in (
            ("archs", archs),
            ("include_dirs", include_dirs),
            ("options", options),
            ("templates", templates),
        )
    )
    spelled_defines = macros.spell(defines)
    if lib:
        if len({each.name for each in files}) < len(files) or any(each.suffix != ".cu" for each in files):
            raise ArgumentError("A library is built from .cu files with different names.")
        texts = {each.name: text.clean(text.read(each), each.name) for each in files}
        homes = dict.fromkeys(map(os.path.abspath, [*(str(file.parent) for file in files), *folders]))
        return library.write(
            output, lib, texts, spelled_defines, [*(f"-I{each}" for each in homes), *extra], chosen, check
        )
    units: list[tuple[Request, Sequence[str], Sequence[str]]] = []
    for file in files:
        for source, name, headers, given in (
            _cells(file)
            if file.suffix == ".ipynb"
            else [(file, file.name, {}, flags.parse(flags.KERNEL, ""))]
        ):
            searched = [*(file.parent / each for each in given.include_dirs), file.parent, *folders]
            macros_here, more = {**dict(given.defines), **(defines or {})}, [*given.options, *extra]
            # Never the GPU of this machine, so that the result does not depend on it.
            wanted = request.prepare(
                source, name, headers, macros_here, searched, more, given.arch, lambda: None, True
            )
            code = text.code_only("\n".join(wanted.sources.own.values()))
            own = [each for each in instances if each.partition("<")[0].rpartition(":")[2] in code]
            usual = [f"sm_{each}" for each in _FAMILIES if each in wanted.installation.targets]
            units.append((wanted, [*given.templates, *own], chosen or ([] if given.arch else usual)))
    if lost := [each for each in instances if not any(each in found for _, found, _ in units)]:
        raise ArgumentError(f"No source has the template of {lost[0]}. Check its spelling.")
    return package.of_kernels(output, units, check)


def _cells(file: Path) -> Iterator[tuple[Any, str, dict[str, str], Any]]:
    """Each kernel cell's source and name, the headers above it, and its flags."""
    try:
        cells = [
            "".join(each["source"])
            for each in json.loads(text.read(file))["cells"]
            if each["cell_type"] == "code"
        ]
    except (ValueError, KeyError, TypeError):
        raise CompileError(f"{file} is not a notebook. Save it again from Jupyter.") from None
    headers, count = dict[str, str](), 0
    for cell in cells:
        first, _, body = cell.lstrip().partition("\n")
        magic, _, line = first.partition(" ")
        try:
            if magic == "%%cuda_header":
                headers[flags.parse(flags.HEADER, line).name] = as_in_gutter(body)
            elif magic == "%%cuda_kernel":
                if (given := flags.parse(flags.KERNEL, line)).headers:
                    raise UsageError("-H needs a running notebook. Use a %%cuda_header cell instead.")
                count += 1
                yield as_in_gutter(body), given.label or f"{file.stem}_{count}.cu", dict(headers), given
        except UsageError as error:
            raise CompileError(f"{file}, in the cell {first!r}: {error}") from None
    if not count:
        raise CompileError(f"{file} has no %%cuda_kernel cell, so there is nothing to build.")
