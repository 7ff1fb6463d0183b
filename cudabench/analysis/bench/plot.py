"""Pictures of timings."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator

from cudabench.display import view
from cudabench.display.figure import BLUE, GREY, Figure, bars, plain

if TYPE_CHECKING:
    from cudabench.analysis.bench.result import Timing


def draw(timings: dict[str, "Timing"]) -> Figure:
    first, *others = timings.values()
    one_gpu = first.ceiling_gbps is not None and all(each.device == first.device for each in others)
    roof = one_gpu and any(each.flops and each.bytes for each in timings.values())
    heights = [
        0.3 * len(timings) if others else 0.9,
        *([2.8] if roof else [0.3 * len(timings)] if one_gpu else []),
    ]
    figure = Figure(7.5, sum(heights) + 0.95 * len(heights))
    grid = figure.add_gridspec(len(heights), height_ratios=heights, hspace=0.08)
    top = figure.add_subplot(grid[0])
    where = "the CPU (not a GPU time)" if first.path == "cpu" and not one_gpu else first.device
    where = where if len({each.device for each in timings.values()}) == 1 else "several devices"
    if others:
        texts = [
            view.duration(each.median_us) + f", {each.device}" * (where == "several devices")
            for each in timings.values()
        ]
        bars(top, list(timings), [each.median_us for each in timings.values()], texts)
        plain(top, f"Time on {where}: shorter is better")
    else:
        top.hist(first.samples_us, bins=30, color=BLUE)
        top.axvline(first.median_us, color="black", lw=1)
        top.yaxis.set_major_locator(MaxNLocator(3, integer=True))
        top.ticklabel_format(axis="x", useOffset=False, style="plain")
        plain(top, f"{first.kernel} on {where}: median {view.duration(first.median_us)}", "µs", "launches")
    if roof:
        _roofline(figure.add_subplot(grid[1]), timings)
    elif one_gpu:
        _bandwidth(figure.add_subplot(grid[1]), timings)
    return figure


def _bandwidth(axes: Axes, timings: dict[str, "Timing"]) -> None:
    ceiling, rates = next(iter(timings.values())).ceiling_gbps or 0, [each.gbps for each in timings.values()]
    axes.barh(range(len(rates)), ceiling, 0.7, color="#e9edf2")
    bars(axes, list(timings), rates, [f"{view.rounded(each)} GB/s" for each in rates])
    axes.set_xlim(0, 1.2 * max(ceiling, *rates))
    plain(axes, f"Bandwidth, against the {ceiling:,.0f} GB/s of a plain copy")


def _roofline(axes: Axes, timings: dict[str, "Timing"]) -> None:
    first = next(iter(timings.values()))
    bandwidth, peak = first.ceiling_gbps or 1, first.ceiling_gflops or 1
    points = {
        label: (each.flops / each.bytes, each.gflops or 0)
        for label, each in timings.items()
        if each.flops and each.bytes
    }
    ridge, across = peak / bandwidth, [x for x, _ in points.values()]
    xs = np.array([min(ridge / 8, *across) / 4, ridge, max(ridge * 2, *across) * 8])
    axes.loglog(
        xs,
        np.minimum(xs * bandwidth, peak),
        color=GREY,
        label=f"a copy's {bandwidth:,.0f} GB/s, then\nFP32's {peak:,.0f} GFLOP/s",
    )
    for (label, (x, y)), marker in zip(points.items(), "osD^vP*Xph" * len(points), strict=False):
        axes.plot(x, y, marker, ms=7, label=label.replace("$", r"\$").lstrip("_"))
    axes.legend(frameon=False, fontsize=8.5, loc="upper left", bbox_to_anchor=(1, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: view.rounded(value)))
    if axes.get_ylim()[1] < 100 * axes.get_ylim()[0]:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.set_xlim(xs[0], xs[-1])
    axes.minorticks_off()
    plain(
        axes,
        "Roofline: memory limits the slope, and arithmetic the top",
        "operations for each byte moved",
        "GFLOP/s",
    )
