"""Stepping through a profile by line, block and warp."""

from typing import Any

import ipywidgets

from cudabench.analysis.profile import plot
from cudabench.analysis.profile.advice import where
from cudabench.analysis.profile.result import Profile
from cudabench.compiler import diagnostics
from cudabench.display.view import Block, Code, Picture, Text, to_html
from cudabench.errors import ArgumentError
from cudabench.ptx.indices import block_name
from cudabench.widgets.live import Live


def explore(profile: Profile) -> Any:
    """A widget that draws a profile's requests and lanes for any line, block and warp."""
    if not isinstance(profile, Profile) or not profile.blocks:
        raise ArgumentError(
            "explore needs what launch.profile(...) gives, for a grid with at least one block."
        )
    return _Explorer(profile)


class _Explorer(Live):
    def __init__(self, profile: Profile) -> None:
        self._profile, trace = profile, profile._trace
        places = sorted({each.place for each in trace.worst if each.place[1]}, key=str)
        places = [
            (file, line)
            for file, lines in profile.files.items()
            for line in lines
            if not places or (file, line) in places
        ]
        labels = [
            f"{where(profile, each)}: {self._source(*each).partition('|')[2].strip()[:60]}" for each in places
        ]
        first = next((each.place for each in trace.worst if each.place in places), places[0])
        blocks = dict.fromkeys(block for block, _ in trace.warps)
        narrow, style = {"width": "15em"}, {"description_width": "initial"}
        self._line = ipywidgets.Dropdown(
            options=list(zip(labels, places, strict=True)), value=first, layout={"width": "min(100%, 46em)"}
        )
        self._block = ipywidgets.Dropdown(
            options=[(block_name(each, profile._config.grid), each) for each in blocks],
            description="block",
            style=style,
            layout=narrow,
        )
        sliders: dict[str, Any] = {"continuous_update": False, "style": style, "layout": narrow}
        self._warp = ipywidgets.IntSlider(
            max=max(warp for _, warp in trace.warps), description="warp", **sliders
        )
        self._request = ipywidgets.IntSlider(min=1, max=1, description="request", **sliders)
        self._text = ipywidgets.HTML()
        self._picture = ipywidgets.Image(
            format="png", layout={"max_width": "min(100%, 800px)", "object_fit": "contain"}
        )
        controls = ipywidgets.HBox([self._block, self._warp, self._request], layout={"flex_flow": "row wrap"})
        super().__init__([self._line, controls, self._text, self._picture])
        self._show()
        for control in (self._line, self._block, self._warp, self._request):
            control.observe(self._show, "value")

    def _still(self) -> list[Block]:
        note = Text("Run this cell to step through lines, blocks and warps.", "dim")
        return [
            note,
            Picture(lambda: plot.figure_of(self._panels), "A request, and the active lanes"),
        ]

    def _source(self, file: str | None, line: int | None) -> str:
        return diagnostics.quote(self._profile._sources, file, line)

    def _show(self, change: object = None) -> None:
        profile, place, chosen = self._profile, self._line.value, (self._block.value, self._warp.value)
        requests = [each for each in profile._trace.requests(*chosen) if each.place == place]
        self._request.max, self._request.disabled = max(len(requests), 1), len(requests) < 2
        blocks: list[Block] = [Code(self._source(*place))]
        panels = [plot.request_panel(profile, each) for each in requests[self._request.value - 1 :][:1]]
        if not requests:
            blocks.append(Text("This warp made no request to memory on this line.", "dim"))
        if chosen in profile._trace.warps:
            panels.append(plot.lanes_panel(profile, *chosen, place))
        self._panels, self._text.value = panels, to_html(blocks)
        self._picture.value = plot.figure_of(panels)._repr_png_() if panels else b""
