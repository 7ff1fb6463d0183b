"""The IPython magics. They import the library only when used, so that %load_ext is quick."""

import sys
from typing import TYPE_CHECKING, Any

from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand

from cudabench.compiler import cells
from cudabench.magics import defaults, flags
from cudabench.magics.running import RunningCell, running_cell

if TYPE_CHECKING:
    from cudabench.analysis.probe import Probe
    from cudabench.magics.notebook import Notebook

_CELL_MAGICS = ("%%cuda_kernel", "%%cuda_header", "%%cuda", "%%cuda_group_save")


@magics_class
class CudaMagics(Magics):
    def __init__(self, shell: Any, notebook: "Notebook | None") -> None:
        super().__init__(shell)
        self._notebook = notebook
        self._cell = RunningCell()

    @line_magic
    @no_var_expand
    def cuda_probe(self, line: str) -> "Probe":
        """Report on NVRTC, the headers, the runtime library, the driver, each GPU and each launch path."""
        from cudabench.analysis.probe import probe

        flags.parse(flags.PROBE, line)
        return probe()

    @cell_magic
    @no_var_expand
    def cuda_header(self, line: str, cell: str) -> None:
        self._open().keep_header(cells.parse(cells.HEADER, line).name, cell, self._cell)

    @cell_magic
    @no_var_expand
    def cuda_kernel(self, line: str, cell: str) -> None:
        self._open().compile_cell(line, cell, self._cell)

    @cell_magic
    @no_var_expand
    def cuda(self, line: str, cell: str) -> None:
        self._open().run_program(flags.parse(flags.PROGRAM, line), cell)

    @cell_magic
    @no_var_expand
    def cuda_group_save(self, line: str, cell: str) -> None:
        self._open().save_in_group(flags.parse(flags.GROUP_SAVE, line), cell)

    @line_magic
    def cuda_group_run(self, line: str) -> None:
        self._open().run_program(flags.parse(flags.GROUP_RUN, line), None)

    @line_magic
    def cuda_group_delete(self, line: str) -> None:
        self._open().groups.delete(flags.parse(flags.GROUP_DELETE, line).group)

    cuda.__doc__ = flags.PROGRAM.format_help()
    cuda_group_save.__doc__ = flags.GROUP_SAVE.format_help()
    cuda_group_run.__doc__ = flags.GROUP_RUN.format_help()
    cuda_group_delete.__doc__ = flags.GROUP_DELETE.format_help()
    cuda_header.__doc__ = cells.HEADER.format_help()
    cuda_kernel.__doc__ = cells.KERNEL.format_help()

    def _open(self) -> "Notebook":
        from cudabench.magics.notebook import Notebook

        self._notebook = self._notebook or Notebook(self.shell)
        return self._notebook

    def _note_cell(self, info: Any) -> None:
        cell = running_cell(self.shell, info)
        if cell.message and cell.message == self._cell.message:
            return  # a magic such as %%capture runs its body as a cell within the cell
        self._cell = cell
        if self._notebook:
            self._notebook.history.cell_started(cell)


def _shield(lines: list[str]) -> list[str]:
    """Hand our cells over before IPython drops their blank first lines and strips ">>>" as a prompt."""
    blank = next((index for index, line in enumerate(lines) if line.strip("\ufeff").strip()), None)
    if blank is None or (words := lines[blank].strip("\ufeff").split(None, 1))[0] not in _CELL_MAGICS:
        return lines
    body = "\n" * blank + "".join(lines[blank + 1 :])
    return [f"get_ipython().run_cell_magic({words[0][2:]!r}, {''.join(words[1:]).strip()!r}, {body!r})\n"]


# IPython leaves such transformers out when a terminal asks whether the input is complete.
_shield.has_side_effects = True  # type: ignore[attr-defined]


def install(shell: Any) -> None:
    # %reload_ext keeps the headers and the cells.
    old = shell.magics_manager.registry.get(CudaMagics.__name__)
    if old:
        shell.events.unregister("pre_run_cell", old._note_cell)
    magics = CudaMagics(shell, old._notebook if old else None)
    shell.register_magics(magics)
    shell.events.register("pre_run_cell", magics._note_cell)
    # So that a notebook's `from nvcc4jupyter import set_defaults` needs no change, and sets ours.
    sys.modules.setdefault("nvcc4jupyter", defaults)
    if not old:
        shell.set_hook("complete_command", flags.complete, re_key=r"\s*%%cuda(_kernel)?\s")
    if _shield not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.insert(0, _shield)
