"""Arrays as lines or images."""

import numpy as np
from matplotlib.axes import Axes

from cudabench.devices.invocation import Array
from cudabench.display.figure import BLUE, Figure, plain

_POINTS, _PIXELS = 4000, 800


def draw(arrays: dict[str, Array]) -> Figure:
    shaped = {name: _numbers(array) for name, array in arrays.items()}
    columns = 2 if len(shaped) > 1 else 1
    height = 3.4 if any(each.ndim > 1 and min(each.shape[:2]) > 4 for each in shaped.values()) else 2.2
    figure = Figure(7.5 if columns > 1 or height < 3 else 6.4, height * -(-len(shaped) // columns))
    for index, (name, array) in enumerate(shaped.items(), 1):
        axes = figure.add_subplot(-(-len(shaped) // columns), columns, index)
        if array.ndim > 1 and array.shape[1] > 4:
            _image(axes, array)
        else:
            step = len(array) // _POINTS + 1
            style, colour = "o-" if len(array) <= 64 else "-", BLUE if array.ndim == 1 else None
            axes.plot(range(0, len(array), step), array[::step], style, lw=1.2, ms=3, color=colour)
        missing = np.count_nonzero(~np.isfinite(array))
        plain(axes, name + f" ({missing:,} not finite)" * bool(missing))
    return figure


def _numbers(array: Array) -> Array:
    """Real numbers in up to two dimensions, or three for a colour image."""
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
