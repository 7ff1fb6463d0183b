"""Cells that write and build CUDA sources as Colab allows, and that plain IPython would refuse or damage."""

import os
import re
import sys

from cudabench.compiler import cells

_WRITES_SOURCE = re.compile(
    r"""%%(?:writefile|file) +((?:-a +|--append +)?\S+\.(?:cu|cuh|c|cpp|h|hpp)["']?)[ \t]*\r?\n"""
)
_WORKING_FOLDER = "/content"
_IN_WORKING_FOLDER = re.compile(rf"(?<![\w./-]){_WORKING_FOLDER}/(?!drive/)")
# Only these commands are changed. One such as rm must not reach a folder that it never named.
_BUILDS_OR_RUNS = re.compile(
    rf"""(?:^\s*!|&&|;)\s*["']?(?:(?:\S*/)?(?:nvcc|nvprof|nsys|ncu)\s|{_WORKING_FOLDER}/)[^&;|`\n]*"""
)


class ColabCells:
    """An input transformer. Where there is no /content, it means the notebook's first folder."""

    has_side_effects = True  # so IPython leaves it out when a terminal asks whether the input is complete

    def __init__(self) -> None:
        self._start = os.getcwd()
        self._told = False

    def __call__(self, lines: list[str]) -> list[str]:
        text = "".join(lines)
        start = len(cells.preamble(text))
        # Colab allows comments above the magic. IPython does not, and takes a launch's ">>>" for a prompt.
        if found := _WRITES_SOURCE.match(text, start):
            call = ("writefile", self._moved(found[1]), text[found.end() :])
            return [f"get_ipython().run_cell_magic{call!r}\n"]
        if text.startswith("%%", start):
            return lines
        return [
            _BUILDS_OR_RUNS.sub(lambda found: self._moved(found[0]), line)
            if line.lstrip()[:1] == "!"
            else line
            for line in lines
        ]

    def _moved(self, command: str) -> str:
        if (
            sys.platform != "linux"
            or not _IN_WORKING_FOLDER.search(command)
            or os.path.exists(_WORKING_FOLDER)
        ):
            return command
        folder = os.path.relpath(self._start)
        if not re.fullmatch(r"[\w./-]+", folder):  # it would need quotes
            return command
        if not self._told:
            self._told = True
            print(
                f"Note: there is no {_WORKING_FOLDER} as on Colab, so {self._start} is used.", file=sys.stderr
            )
        return _IN_WORKING_FOLDER.sub(f"{folder}/", command)
