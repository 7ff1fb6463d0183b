"""A panel's controls: a slider for each scalar argument, and a box for the grid or the block."""

import math
import numbers
import re
from collections.abc import Sequence
from typing import Any

import ipywidgets
import numpy as np

from cudabench.compiler.ctype import CType
from cudabench.errors import ArgumentError, LaunchError
from cudabench.ptx.indices import Dim3
from cudabench.widgets.live import SNUG

SCALAR_KINDS = ("int", "uint", "float", "bfloat16", "bool")


def shape_box(name: str, sizes: Dim3) -> Any:
    """Make the text box for the grid or the block. It shows (8, 1, 1) as 8."""
    text = re.sub(r"(, 1)+$", "", ", ".join(map(str, sizes)))
    return ipywidgets.Text(text, description=name, continuous_update=False, layout={"width": "9.5em"}, **SNUG)


def shape_in(box: Any) -> tuple[int, ...]:
    """Read the sizes that have been typed into a `shape_box`."""
    if not re.fullmatch(r"[\s(]*\d+([\s,x×]+\d+){0,2}[\s,)]*", box.value):
        raise LaunchError(
            f"The {box.description} is {box.value!r}. "
            "Type a whole number, or up to three with commas between."
        )
    return tuple(map(int, re.findall(r"\d+", box.value)))


def for_scalar(name: str, kind: CType, given: Any, bounds: Any) -> Any:
    """Make the control for an argument. `bounds` is (lowest, highest[, step]), or None to choose some."""
    value = np.asarray(getattr(given, "value", given)).item()
    if kind.kind == "bool":
        return ipywidgets.Checkbox(bool(value), description=name, indent=False, layout={"width": "auto"})
    if not (math.isfinite(value) and abs(value) < 2**52):  # a browser's numbers could not hold it
        return _Fixed(name, value)
    whole = kind.kind in ("int", "uint")
    if bounds is None:
        bounds = _whole_range(value, kind) if whole else _real_range(value)
    numeric = isinstance(bounds, Sequence) and all(isinstance(each, numbers.Real) for each in bounds)
    if not (numeric and len(bounds) in (2, 3) and bounds[0] <= value <= bounds[1]):
        raise ArgumentError(
            f"The range of {name} is {bounds!r}. Give (lowest, highest) around its value, {value}."
        )
    low, high = bounds[:2]
    default_step = 1 if whole else (high - low) / 100
    step = bounds[2] if len(bounds) == 3 else default_step
    options = {"description": name, "layout": {"width": "22em", "max_width": "98%"}, **SNUG}
    if whole:
        return ipywidgets.IntSlider(int(value), min=int(low), max=int(high), step=int(step), **options)
    return ipywidgets.FloatSlider(value, min=low, max=high, step=step, readout_format=".3g", **options)


def _real_range(value: float) -> tuple[float, float]:
    reach = 2 * abs(value) or 1
    return -reach if value < 0 else 0, reach


def _whole_range(value: int, kind: CType) -> tuple[int, int]:
    """Reach to twice the value, or as far as the type does."""
    reach = max(2 * abs(value), 10)
    bits = 8 * kind.size - 1 if kind.kind == "int" else 8 * kind.size
    lowest = max(-reach, -(2**bits)) if value < 0 else 0
    return lowest, min(reach, 2**bits - 1)


class _Fixed(ipywidgets.Box):  # type: ignore[misc]
    """A label in place of a slider."""

    def __init__(self, name: str, value: float) -> None:
        self.value = value
        super().__init__([ipywidgets.Label(f"{name} = {value}")])
