"""The picture of where outputs differ."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from cudabench.analysis.compare.path_result import Check
from cudabench.devices.invocation import Array
from cudabench.display.figure import Figure

_SAME = "#dde5ee"
_DIFFERENT = "#d1242f"
_PANELS = 6
# Few enough cells that each covers some pixels, so that a single mismatch stays visible.
_ROWS = 64
_COLUMNS = 256


def draw(checks: list[Check]) -> Figure:
    panels = _distinct(checks)[:_PANELS]
    heights = [2.6 if where.squeeze().ndim > 1 else 0.45 for _, where in panels]
    figure = Figure(7, sum(heights) + 0.7 * len(panels) + 0.35)
    if not panels:
        figure.text(0.5, 0.5, "Nothing was compared", ha="center", va="center")
        return figure
    grid = figure.add_gridspec(len(panels), height_ratios=heights)
    for index, (caption, where) in enumerate(panels):
        _panel(figure.add_subplot(grid[index]), caption, where)
    keys = [Patch(color=_SAME, label="match"), Patch(color=_DIFFERENT, label="mismatch")]
    figure.legend(handles=keys, loc="outside lower right", ncols=2, frameon=False, fontsize=9)
    return figure


def _distinct(checks: list[Check]) -> list[tuple[str, Array]]:
    """Return a caption and a mask of mismatches for each panel. Checks with the same mask share one."""
    groups: list[list[Check]] = []
    for check in checks:
        mask = check.difference._where
        for group in groups:
            if group[0].output == check.output and np.array_equal(group[0].difference._where, mask):
                group.append(check)
                break
        else:
            if mask.size:
                groups.append([check])
    return [
        (f"{group[0].output}: {', '.join(each.sides for each in group)}", group[0].difference._where)
        for group in groups
    ]


def _panel(axes: Axes, caption: str, where: Array) -> None:
    """Draw a mask as a table with fewer cells. A cell is a mismatch if any of its elements is."""
    flat = where.squeeze().ndim <= 1
    table = where.reshape(1, -1) if flat else where.reshape(-1, where.squeeze().shape[-1])
    rows, columns = table.shape
    for axis, most in enumerate((_ROWS, _COLUMNS)):
        length = table.shape[axis]
        edges = np.linspace(0, length, min(length, most), endpoint=False).astype(int)
        table = np.logical_or.reduceat(table, edges, axis)
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    colours = ListedColormap([_SAME, _DIFFERENT])
    axes.imshow(table, cmap=colours, vmin=0, vmax=1, extent=extent, aspect="auto", interpolation="nearest")
    axes.set_title(caption, loc="left", fontsize=10, parse_math=False, wrap=True)
    axes.set_xlabel("index" if flat else "column", fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.tick_params(labelsize=9)
    axes.spines[:].set_visible(False)
    if flat:
        axes.set_yticks([])
    else:
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.set_ylabel("row" if where.squeeze().ndim == 2 else "row (planes stacked)", fontsize=9)
