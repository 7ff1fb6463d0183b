"""The picture of a sweep's space."""

import math
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from cudabench.display.figure import Figure, plain
from cudabench.display.view import duration
from cudabench.errors import LaunchError
from cudabench.tuning.result import spelled
from cudabench.tuning.trials import Variant

if TYPE_CHECKING:
    from cudabench.tuning.result import Tuning


def draw(tuning: "Tuning") -> Figure:
    if not tuning.ranked:
        raise LaunchError("No variant was right, so there are no times to draw. See .results for why.")
    values = {
        name: list(dict.fromkeys(spelled(each.parameters[name]) for each in tuning.results))
        for name in tuning.results[0].parameters
    }
    shown = {device: _telling(ranked, values) for device, ranked in tuning.ranked.items()}
    heights = [0.36 * (len(values[names[1]]) if len(names) > 1 else 1) for names in shown.values()]
    figure = Figure(7.5, sum(heights) + 1.15 * len(heights))
    grid = figure.add_gridspec(len(heights), height_ratios=heights)
    for index, (device, names) in enumerate(shown.items()):
        axes = figure.add_subplot(grid[index])
        _map(axes, [each for each in tuning.results if each.device == device], names, values)
        rest = [name for name in values if name not in names and len(values[name]) > 1]
        where = "the CPU (not GPU times)" if device == "CPU" else device
        plain(
            axes,
            f"{tuning._kernel} on {where}" + f", with the best {' and '.join(rest)}" * bool(rest),
            *names,
        )
        axes.spines[:].set_visible(False)
    return figure


def _telling(ranked: list[Variant], values: dict[str, list[str]]) -> list[str]:
    """The two parameters whose choice matters most, with the one that has more values first."""

    def effect(name: str) -> float:
        best = {spelled(each.parameters[name]): each.median_us or 0 for each in reversed(ranked)}
        return max(best.values()) + len(values[name]) * 1e-9

    return sorted(sorted(values, key=effect)[-2:], key=lambda name: -len(values[name]))


def _map(axes: Axes, results: list[Variant], names: list[str], values: dict[str, list[str]]) -> None:
    columns, rows = (*(values[name] for name in names), [""], [""])[:2]
    times, notes = np.full((len(rows), len(columns)), math.nan), {}
    for each in results:
        x, y = (*(values[name].index(spelled(each.parameters[name])) for name in names), 0, 0)[:2]
        notes[x, y] = each.status.replace(" ", "\n", len(columns) > 6)
        times[y, x] = np.fmin(times[y, x], math.nan if each.median_us is None else max(each.median_us, 1e-3))
    speeds = np.nanmin(times) / times
    axes.set_facecolor("#f3f4f6")
    axes.pcolormesh(speeds, cmap="Blues", vmin=0, vmax=1.15, ec="white", lw=1)
    for (x, y), note in notes.items():
        timed = not math.isnan(times[y, x])
        colour = "white" if speeds[y, x] > 0.65 else "black" if timed else "#b42318"
        size = 8.5 if len(columns) <= 10 else 6
        axes.text(
            x + 0.5,
            y + 0.5,
            duration(times[y, x]) if timed else note,
            ha="center",
            va="center",
            color=colour,
            size=size,
        )
    best = np.unravel_index(np.nanargmin(times), times.shape)
    axes.add_artist(
        Rectangle((int(best[1]), int(best[0])), 1, 1, fill=False, ec="#f59e0b", lw=2.5, clip_on=False)
    )
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, parse_math=False)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows, parse_math=False)
    axes.tick_params(length=0)
    axes.invert_yaxis()
