"""The widget under a compiled cell."""

import shlex
from collections.abc import Callable
from typing import Any

import ipywidgets

from cudabench.api import kernel as kernels
from cudabench.api.kernel import Kernel
from cudabench.api.program import Program
from cudabench.display.view import Block, Code, Picture, Text, to_html
from cudabench.errors import ArgumentError, CompileError, CudabenchError
from cudabench.widgets import live
from cudabench.widgets.live import SNUG, Live

_PREVIEW_CHARACTERS = 15_000
_PAGE = 800  # lines. Hovering gets slow in a browser at a few thousand.


def inspect(subject: Program | Kernel) -> Any:
    """The inspector of a program, or of a template's instance: source, PTX, SASS, log and resources."""
    if not isinstance(subject, Program | Kernel):
        raise ArgumentError(f"inspect got {subject!r}. Give a program or a kernel.")
    return _Workbench(subject)


class Inspector(ipywidgets.Accordion):  # type: ignore[misc]
    """Folded away, it holds only the start of the PTX and the log. So a cell stays quick and small."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._preview = live.page(*(Code(each[:_PREVIEW_CHARACTERS]) for each in (program.ptx, program.log)))
        super().__init__([self._preview])
        self.set_title(0, "Inspect: source, PTX, SASS, log and resources")
        self.selected_index = None
        self.add_class("cudabench-inspector")
        self.observe(self._open, "selected_index")

    def __repr__(self) -> str:
        return "(The inspector shows here in a running notebook.)"

    def _open(self, change: object) -> None:
        self.unobserve(self._open, "selected_index")
        self.children = [_Workbench(self._program)]
        live.discard(self._preview)


class _Pane(ipywidgets.VBox):  # type: ignore[misc]
    """Lines, a page at a time. `html` gives those of a slice."""

    def __init__(self, title: str, count: int, html: Callable[[slice], str]) -> None:
        pages = [
            (f"{title}, lines {n + 1:,} to {min(n + _PAGE, count):,}", n) for n in range(0, count, _PAGE)
        ]
        lines = ipywidgets.HTML(html(slice(_PAGE)))
        heading = ipywidgets.Label(title)
        if len(pages) > 1:
            heading = ipywidgets.Dropdown(options=pages, layout={"width": "auto"})
            heading.observe(
                lambda change: setattr(lines, "value", html(slice(change.new, change.new + _PAGE))), "value"
            )
        super().__init__([heading, lines])


class _Workbench(Live):
    def __init__(self, subject: Program | Kernel) -> None:
        from cudabench.widgets import panes

        self._program = program = subject if isinstance(subject, Program) else subject.program
        self._module = subject._module
        self._kernels = [subject] if isinstance(subject, Kernel) else list(program.kernels.values())
        targets = dict.fromkeys(
            [*(f"sm_{each}" for each in program._request.installation.targets), program.arch]
        )
        self._target = ipywidgets.Dropdown(
            options=list(targets), value=program.arch, description="target", layout={"width": "11em"}, **SNUG
        )
        self._options = ipywidgets.Text(
            description="options",
            placeholder="--use_fast_math -DTILE=32",
            continuous_update=False,
            layout={"width": "20em", "max_width": "95%"},
            **SNUG,
        )
        self._sass = ipywidgets.Checkbox(description="SASS", indent=False, layout={"width": "auto"})
        self._status, self._tabs = (
            ipywidgets.HTML(layout={"min_width": "0"}),
            ipywidgets.Tab([ipywidgets.VBox() for _ in range(3)]),
        )
        self._failed_log: str | None = None
        for index, title in enumerate(("Code", "Log", "Resources")):
            self._tabs.set_title(index, title)
        controls = live.row(self._target, self._options, self._sass, ipywidgets.HTML(panes.style()))
        super().__init__([controls, self._status, self._tabs])
        self.add_class("cudabench-inspector")
        self._show()
        self._tabs.observe(self._show, "selected_index")
        self._sass.observe(self._show, "value")
        for control in (self._target, self._options):
            control.observe(self._rebuild, "value")

    def _still(self) -> list[Block]:
        return [kernels.table(self._kernels[:20]), Code(self._module.ptx[:_PREVIEW_CHARACTERS])]

    def _rebuild(self, change: object) -> None:
        from cudabench.api.recipe import Recipe

        self._status.value, self._failed_log = to_html([Text("Compiling ...", "dim")]), None
        try:
            options = shlex.split(self._options.value)
            rebuilt = Recipe.of(self._program).build(
                (), self._target.value, options, list(self._module.lowered)
            )
            self._module, self._kernels = rebuilt._module, list(rebuilt.kernels.values())
            note = f"Rebuilt for {rebuilt.arch}, to look at only. The notebook's kernels are as they were."
            self._status.value = to_html([Text(note, "dim")])
        except (CudabenchError, ValueError) as error:
            self._status.value = to_html(
                [Code(str(error), "bad"), Text("The code below is the last that compiled.", "dim")]
            )
            self._failed_log = error.log if isinstance(error, CompileError) else None
        self._show()

    def _show(self, change: object = None) -> None:
        """Only the tab in front has anything in it."""
        front = self._tabs.selected_index or 0
        old = [child for tab in self._tabs.children for child in tab.children]
        for index, tab in enumerate(self._tabs.children):
            tab.children = (
                [self._resources() if front == 2 else self._lines(log=front == 1)] if index == front else []
            )
        for each in old:
            live.discard(each)

    def _lines(self, log: bool) -> Any:
        from cudabench.analysis import listings
        from cudabench.widgets.panes import Links

        module, links = self._module, Links(self._module.sources)

        def listed(title: str, rows: list[Any], convert: Callable[[Any], Any] = list) -> Any:
            return _Pane(title, len(rows), lambda part: links.pane(convert(rows[part])))

        if log:
            rows = links.log(self._failed_log or module.log or "The compiler had nothing to say.")
            used, others = {place for _, place in rows}, [listed("Log", rows)]
        else:
            ptx = listings.ptx(module)
            used, others = {line.place for line in ptx}, [listed("PTX", ptx, links.assembly)]
            try:
                others += (
                    [listed("SASS", listings.machine_code(module), links.assembly)]
                    if self._sass.value
                    else []
                )
            except CudabenchError as error:
                others.append(live.page(Text(str(error), "bad")))
        return ipywidgets.HBox([listed("Source", links.source(used)), *others]).add_class("cudabench-panes")

    def _resources(self) -> Any:
        from cudabench.widgets.occupancy_plot import draw

        if not (shown := self._kernels):
            return live.page(
                Text("There is no kernel yet. For a template, use cudabench.inspect(name.of(...)).", "dim")
            )
        chart = Picture(lambda: draw(shown[:6]), "Occupancy against the size of a block")
        return live.page(kernels.table(shown[:100]), chart)
