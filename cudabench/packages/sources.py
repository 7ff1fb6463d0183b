"""The kernel sources in a file: a .cu file is one, and a notebook has one for each %%cuda_kernel cell."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from IPython.core.error import UsageError

from cudabench.compiler import cells, text
from cudabench.errors import CompileError


@dataclass(frozen=True)
class KernelSource:
    """What to compile, and for a cell the headers above it and the flags on its first line."""

    code: str | Path
    name: str
    headers: Mapping[str, str] = field(default_factory=dict)
    defines: Mapping[str, object] = field(default_factory=dict)
    include_dirs: Sequence[str] = ()
    options: Sequence[str] = ()
    templates: Sequence[str] = ()
    arch: str | None = None


def sources_in(file: Path) -> list[KernelSource]:
    if file.suffix != ".ipynb":
        return [KernelSource(file, file.name)]
    found: list[KernelSource] = []
    headers: dict[str, str] = {}
    for cell in _code_cells(file):
        first_line, _, body = cell.lstrip().partition("\n")
        magic, _, arguments = first_line.partition(" ")
        code = "\n" + body  # the magic's own line is line 1, as in a running notebook
        try:
            if magic == "%%cuda_header":
                headers[cells.parse(cells.HEADER, arguments).name] = code
            elif magic == "%%cuda_kernel":
                default_name = f"{file.stem}_{len(found) + 1}.cu"
                found.append(_kernel_cell(code, arguments, default_name, dict(headers)))
        except UsageError as error:
            raise CompileError(f"{file}, in the cell {first_line!r}: {error}") from None
    if not found:
        raise CompileError(f"{file} has no %%cuda_kernel cell, so there is nothing to build.")
    return found


def _code_cells(notebook: Path) -> list[str]:
    try:
        stored = json.loads(text.read(notebook))["cells"]
        return ["".join(cell["source"]) for cell in stored if cell["cell_type"] == "code"]
    except (ValueError, KeyError, TypeError):
        raise CompileError(f"{notebook} is not a notebook. Save it again from Jupyter.") from None


def _kernel_cell(code: str, arguments: str, default_name: str, headers: Mapping[str, str]) -> KernelSource:
    given = cells.parse(cells.KERNEL, arguments)
    if given.headers:
        raise UsageError("-H needs a running notebook. Use a %%cuda_header cell instead.")
    return KernelSource(
        code=code,
        name=given.label or default_name,
        headers=headers,
        defines=dict(given.defines),
        include_dirs=given.include_dirs,
        options=given.options,
        templates=given.templates,
        arch=given.arch,
    )
