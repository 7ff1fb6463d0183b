"""The chart of occupancy against the size of a block."""

from matplotlib.ticker import PercentFormatter

from cudabench.api import internals
from cudabench.api.kernel import Kernel
from cudabench.devices.limits import MAX_THREADS
from cudabench.display.figure import Figure, plain


def draw(kernels: list[Kernel]) -> Figure:
    """Draw a line for each kernel. The legend gives its best block size, and what limits it."""
    figure = Figure(7, 2.8 + 0.2 * len(kernels))
    axes = figure.add_subplot()
    for kernel in kernels:
        sizes = range(32, (internals.function_of(kernel).entry.max_threads or MAX_THREADS) + 1, 32) or [1]
        found = [kernel.occupancy(size) for size in sizes]
        best = max(found)
        why = "" if best.warps == best.max_warps else f", limited by {best.limited_by}"
        label = f"{kernel.name.lstrip('_')[:50]}: {best:.0%} at {sizes[found.index(best)]} threads{why}"
        axes.plot(sizes, [float(each) for each in found], ".-", lw=1.2, label=label.replace("$", r"\$"))
    axes.set(xticks=range(0, MAX_THREADS + 1, 128), xlim=(0, MAX_THREADS + 16), ylim=(0, 1.05))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    plain(axes, f"Occupancy on {best.target}: the share of warps that fit at once", "threads in a block")
    figure.legend(frameon=False, fontsize=8.5, loc="outside lower left")
    return figure
