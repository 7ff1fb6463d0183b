"""Figures that need no pyplot, and so leave the user's backend and current figure alone."""

import io

from matplotlib import figure
from matplotlib.axes import Axes

BLUE = "#2f6fb3"
GREY = "#57606a"


class Figure(figure.Figure):
    """A figure that shows in a notebook whether or not `%matplotlib inline` has run. Sizes are in inches."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=100, layout="constrained")

    def _repr_png_(self) -> bytes:
        data = io.BytesIO()
        self.savefig(data, format="png", metadata={"Software": None})
        return data.getvalue()


def plain(axes: Axes, title: str, across: str = "", up: str = "") -> None:
    """Give axes our plain style, a title, and the labels of x (`across`) and y (`up`)."""
    axes.set_title(title, loc="left", fontsize=10.5, weight="bold", parse_math=False)
    axes.set_xlabel(across, fontsize=9, parse_math=False)
    axes.set_ylabel(up, fontsize=9, parse_math=False)
    axes.tick_params(labelsize=8.5)
    axes.spines[["top", "right"]].set_visible(False)


def bars(axes: Axes, labels: list[str], values: list[float], texts: list[str]) -> None:
    """Draw horizontal bars from the top down, each with its label before it and its text after it."""
    drawn = axes.barh(range(len(values)), values, height=0.7, color=BLUE)
    axes.bar_label(drawn, texts, padding=4, fontsize=8.5)
    axes.set_yticks(range(len(labels)), [label[:60] for label in labels], parse_math=False)
    axes.set(xticks=[], ylim=(len(values) - 0.5, -0.5), xlim=(0, 1.2 * max(values) or 1))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
