"""Choosing a profile's pictures, and putting them in one figure."""

import textwrap
from typing import TYPE_CHECKING, Any

from cudabench.analysis.profile import diagrams
from cudabench.analysis.profile.advice import where
from cudabench.analysis.profile.diagrams import Panel
from cudabench.analysis.profile.trace import Request
from cudabench.display.figure import Figure
from cudabench.errors import ArgumentError
from cudabench.launching import options
from cudabench.ptx.indices import block_name, unravel

if TYPE_CHECKING:
    from cudabench.analysis.profile.result import Profile

KINDS = ("sectors", "banks", "lanes", "writers")
_NOTHING = {
    "sectors": "makes no request to global memory",
    "banks": "makes no request to shared memory",
    "lanes": "runs nothing",
    "writers": "writes to no array",
    None: "has nothing to draw",
}


def draw(
    profile: "Profile", kind: str | None, line: int | None, file: str | None, block: Any, warp: Any
) -> Figure:
    if kind is not None and kind not in KINDS:
        raise ArgumentError(f"There is no picture {kind!r}. The kinds are {', '.join(KINDS)}.")
    trace, place = profile._trace, (file or profile._main, line)
    if line is not None and line not in profile.files.get(place[0], {}):
        known = ", ".join(map(str, profile.files.get(place[0], {}))) or "none"
        raise ArgumentError(f"Nothing ran on line {line!r} of {place[0]}. The lines that ran are: {known}.")
    warps, requests = _warps(profile, block, warp), trace.worst
    if block is not None or warp is not None:
        requests = [each for chosen in warps for each in trace.requests(*chosen)]
        requests.sort(key=lambda each: each.least - each.cost)
    requests = [each for each in requests if line is None or each.place == place]
    panels: list[Panel] = []
    for name, shared in (("sectors", False), ("banks", True)):
        if kind in (None, name) and (
            found := next((each for each in requests if each.shared == shared), None)
        ):
            panels.append(request_panel(profile, found))
    if kind in (None, "lanes") and warps:
        panels.append(lanes_panel(profile, *trace.most_divided(warps), place if line else None))
    if kind == "writers" or (kind is None and line is None):
        pictures = list(trace.seen.writers.items())[: 4 if kind else 1]
        panels += [diagrams.writers(name, *each, profile._config.grid) for name, each in pictures]
    if not panels:
        raise ArgumentError(f"{where(profile, place) if line else profile._kernel} {_NOTHING[kind]}.")
    return figure_of(panels)


def figure_of(panels: list[Panel]) -> Figure:
    figure = Figure(8, sum(each.height + 1.1 for each in panels))
    grid = figure.add_gridspec(len(panels), height_ratios=[each.height for each in panels], hspace=0.08)
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(grid[index])
        caption = textwrap.wrap(panel.caption, 122)
        pad = 8 + 11 * len(caption)
        axes.set_title(panel.title, loc="left", fontsize=10.5, weight="bold", parse_math=False, pad=pad)
        style: dict[str, Any] = {
            "xycoords": "axes fraction",
            "textcoords": "offset points",
            "parse_math": False,
        }
        axes.annotate("\n".join(caption), (0, 1), (0, 6), fontsize=8.5, color="#57606a", **style)
        axes.spines[:].set_visible(False)
        axes.tick_params(labelsize=8, length=0)
        panel.paint(axes)
    return figure


def _who(profile: "Profile", block: int, warp: int) -> str:
    return f"Warp {warp} of block {block_name(block, profile._config.grid)}"


def request_panel(profile: "Profile", request: Request) -> Panel:
    verb = {"load": "reads from", "store": "writes to", "atomic": "updates"}[request.how]
    line = where(profile, request.place)
    what, who = (
        f"{line[0].upper()}{line[1:]} {verb} {request.variable}",
        _who(profile, request.block, request.warp),
    )
    return (diagrams.banks if request.shared else diagrams.sectors)(request, what, who)


def lanes_panel(profile: "Profile", block: int, warp: int, marked: Any) -> Panel:
    main = profile._main
    return diagrams.lanes(profile._trace.passes(block, warp), _who(profile, block, warp), main, marked)


def _warps(profile: "Profile", block: Any, warp: Any) -> list[tuple[int, int]]:
    found, grid = profile._trace.warps, profile._config.grid
    if block is not None:
        given = block if isinstance(block, tuple | list) else [block]
        wanted = (*(options.whole(each, "block") for each in given), 0, 0)[:3]
        kept = dict.fromkeys(index for index, _ in found)
        found = [
            each
            for each in found
            if wanted == (unravel(each[0], grid) if len(given) > 1 else (each[0], 0, 0))
        ]
        if not found:
            names = ", ".join(block_name(each, grid) for each in kept)
            raise ArgumentError(f"Block {block!r} was not traced. Choose one of: {names}.")
    if warp is not None and not (found := [each for each in found if each[1] == warp]):
        raise ArgumentError(f"There is no warp {warp!r}. Warps are numbered from 0, and each has 32 threads.")
    return found
