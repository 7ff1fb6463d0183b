"""Arrays as lines or images."""

import math

import numpy as np
from matplotlib.axes import Axes

from cudabench.devices.invocation import Array
from cudabench.display.figure import BLUE, Figure, plain

# Larger arrays are thinned out to this many points on a line, or pixels on a side.
_POINTS = 4000
_PIXELS = 800


def draw(arrays: dict[str, Array]) -> Figure:
    """Draw the arrays in two columns: as an image if one is wide, and otherwise a line for each column."""
    shaped = {name: _numbers(array) for name, array in arrays.items()}
    columns = 2 if len(shaped) > 1 else 1
    rows = math.ceil(len(shaped) / columns)
    tall = any(each.ndim > 1 and min(each.shape[:2]) > 4 for each in shaped.values())
    width = 6.4 if tall and columns == 1 else 7.5
    figure = Figure(width, rows * (3.4 if tall else 2.2))
    for index, (name, array) in enumerate(shaped.items(), 1):
        axes = figure.add_subplot(rows, columns, index)
        if array.ndim > 1 and array.shape[1] > 4:
            _image(axes, array)
        else:
            _lines(axes, array)
        missing = np.count_nonzero(~np.isfinite(array))
        plain(axes, f"{name} ({missing:,} not finite)" if missing else name)
    return figure


def _lines(axes: Axes, array: Array) -> None:
    step = len(array) // _POINTS + 1
    style = "o-" if len(array) <= 64 else "-"
    colour = BLUE if array.ndim == 1 else None
    axes.plot(range(0, len(array), step), array[::step], style, lw=1.2, ms=3, color=colour)


def _numbers(array: Array) -> Array:
    """Convert any array to real numbers in up to two dimensions, or three for a colour image."""
    if array.dtype.names:
        columns = [
            _numbers(array[name].reshape(array.size, -1)).reshape(array.size, -1)
            for name in array.dtype.names
        ]
        return np.hstack(columns)
    array = np.atleast_1d((np.abs(array) if array.dtype.kind == "c" else array).squeeze())
    array = array if array.dtype.kind in "iuf" else array.astype(np.float32)
    coloured = array.ndim == 3 and array.shape[2] in (3, 4) and array.shape[1] > 4
    return array if array.ndim <= 2 or coloured or not array.size else array.reshape(-1, array.shape[-1])


def _image(axes: Axes, array: Array) -> None:
    rows, columns = array.shape[:2]
    shown = array[:: rows // _PIXELS + 1, :: columns // _PIXELS + 1]
    if array.ndim == 3 and array.dtype != np.uint8:
        shown = np.clip(np.nan_to_num(shown.astype(np.float32)), 0, 1)
    aspect = "equal" if rows < 4 * columns < 16 * rows else "auto"
    image = axes.imshow(shown, extent=(-0.5, columns - 0.5, rows - 0.5, -0.5), aspect=aspect)  # type: ignore[arg-type]
    if array.ndim == 2:
        axes.figure.colorbar(image, axes.inset_axes((1.02, 0, 0.025, 1))).ax.tick_params(labelsize=8.5)
    axes.set_anchor("W")
