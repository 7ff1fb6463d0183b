"""The widget under a compiled cell."""

from typing import Any

import ipywidgets

from cudabench.display.view import Block, Code, Text, to_html
from cudabench.program.program import Program

_CHARACTERS_SHOWN = 60_000


class Inspector(ipywidgets.Accordion):  # type: ignore[misc]
    """A program's PTX and log, folded away until wanted."""

    def __init__(self, program: Program) -> None:
        pages = {"PTX": _page(program.ptx, "program.ptx"), "Log": _page(program.log, "program.log")}
        super().__init__([ipywidgets.HTML(html) for html in pages.values()])
        for index, title in enumerate(pages):
            self.set_title(index, title)
        self.selected_index = None

    def __repr__(self) -> str:
        return "(The PTX and the log show here in a running notebook.)"

    def discard(self) -> None:
        """Free the widgets, which otherwise live as long as the notebook's kernel."""
        for widget in (*self.children, self):
            parts: list[Any] = [widget.layout, getattr(widget, "style", None), widget]
            for part in filter(None, parts):
                part.close()


def _page(text: str, attribute: str) -> str:
    blocks: list[Block] = [Code(text[:_CHARACTERS_SHOWN] or "(empty)")]
    if len(text) > _CHARACTERS_SHOWN:
        blocks.append(Text(f"This is the start. All of it is in kernel.{attribute}.", "dim"))
    return to_html(blocks)
