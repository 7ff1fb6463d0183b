"""A form for one launch, made from the kernel's signature."""

import contextlib
import io
import math
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ipywidgets
import numpy as np

from cudabench.analysis.profile.result import illustrated
from cudabench.api.callbacks import with_named
from cudabench.api.launch import Launch
from cudabench.compiler.ctype import CType
from cudabench.devices import selection
from cudabench.display.view import Block, Code, Picture, Text, to_html
from cudabench.errors import ArgumentError, CudabenchError, LaunchError
from cudabench.launching.options import placement
from cudabench.widgets import live
from cudabench.widgets.live import SNUG, Live


def panel(
    launch: Launch,
    *args: object,
    ranges: Mapping[str, Sequence[float] | None] | None = None,
    show: Sequence[str] | str | None = None,
    expected: Mapping[str, Any] | Callable[..., Mapping[str, Any]] | None = None,
    action: str = "run",
    timeout: float = 10,
    cooperative: bool = False,
) -> Any:
    """A widget that runs, compares, checks or profiles a launch, on copies, whenever a control moves.

    `ranges` gives a scalar's (lowest, highest[, step]), or None for no control. `show` names the arrays to
    draw. `expected` is for Compare, and may be a function of the arguments by name. `action` comes first.
    """
    if not isinstance(launch, Launch):
        raise ArgumentError("panel needs a launch: write panel(kernel[grid, block], arguments...).")
    return _Panel(
        launch,
        args,
        dict(ranges or {}),
        show,
        expected,
        action,
        {"timeout": timeout, "cooperative": cooperative},
    )


class _Panel(Live):
    def __init__(
        self,
        launch: Launch,
        args: tuple[object, ...],
        ranges: dict[str, Any],
        show: Sequence[str] | str | None,
        expected: Any,
        action: str,
        options: dict[str, Any],
    ) -> None:
        call, _ = launch._trial(args, placement(None, None, options["timeout"]), options["cooperative"], {})
        parameters, arrays = (
            dict(call.function.parameters),
            call.arrays,
        )
        self._launch, self._args, self._expected, self._options = (
            launch,
            dict(zip(parameters, args, strict=True)),
            expected,
            options,
        )
        self._inputs = {each.name: each.data for each in arrays if not each.copied_out}
        outputs = [each.name for each in arrays if each.copied_out]
        self._shown = outputs[:4] if show is None else [show] if isinstance(show, str) else list(show)
        scalars = [
            name
            for name, kind in parameters.items()
            if kind.kind in ("int", "uint", "float", "bfloat16", "bool")
        ]
        self._actions = {
            "run": self._run,
            "compare": self._compare,
            "check": self._check,
            "profile": self._profile,
        }
        for what, given, known in (
            ("ranges", ranges, scalars),
            ("show", self._shown, [*self._inputs, *outputs]),
            ("action", [action], self._actions),
        ):
            if unknown := [name for name in given if name not in known]:
                raise ArgumentError(
                    f"{what} names {unknown[0]!r}. It can name: {', '.join(known) or 'nothing'}."
                )
        self._scalars = {
            name: _control(name, parameters[name], self._args[name], ranges.get(name))
            for name in scalars
            if ranges.get(name, ()) is not None
        }
        self._path = ipywidgets.Dropdown(
            options=["auto", *selection.PATHS], description="path", layout={"width": "9.5em"}, **SNUG
        )
        self._shapes = [
            ipywidgets.Text(
                re.sub(r"(, 1)+$", "", str(sizes)[1:-1]),
                description=name,
                continuous_update=False,
                layout={"width": "9.5em"},
                **SNUG,
            )
            for name, sizes in (("grid", launch.grid), ("block", launch.block))
        ]
        self._buttons = {
            name: ipywidgets.Button(description=name.title(), layout={"width": "6.5em"})
            for name in self._actions
        }
        self._result = live.page()
        super().__init__(
            [
                live.row(self._path, *self._shapes),
                live.row(*self._scalars.values()),
                live.row(*self._buttons.values()),
                self._result,
            ]
        )
        self._act(action)
        for button in self._buttons.values():
            button.on_click(lambda pressed: self._act(pressed.description.lower()))
        for control in (self._path, *self._shapes, *self._scalars.values()):
            control.observe(lambda change: self._act(self._action), "value")

    def _still(self) -> list[Block]:
        values = "".join(f", {name} = {control.value:g}" for name, control in self._scalars.items())
        return [Text(f"{self._launch!r}{values}. Run this cell for its controls.", "dim"), *self._blocks]

    def _act(self, action: str) -> None:
        self._action = action
        for name, button in self._buttons.items():
            button.button_style = "primary" * (name == action)
        args = self._args | {name: control.value for name, control in self._scalars.items()}
        try:
            grid, block = (_shape(each.description, each.value) for each in self._shapes)
            with contextlib.redirect_stderr(
                io.StringIO()
            ):  # progress would land in the log, or under the cell
                self._blocks = self._actions[action](
                    self._launch.kernel[grid, block, self._launch.shared_bytes], args
                )
            self._result.value = to_html(self._blocks)
        except Exception as error:  # a callback's traceback would go where nobody looks
            kind = "" if isinstance(error, CudabenchError) else f"{type(error).__name__}: "
            self._blocks = [Code(f"{kind}{error}", "bad", wrap=True)]
            self._result.value = to_html(self._blocks)

    def _run(self, launch: Launch, args: dict[str, Any]) -> list[Block]:
        from cudabench.widgets.arrays_plot import draw

        path = selection.choose(self._path.value, None).path
        result = launch.compare(*args.values(), paths=[path], **self._options).results[path]
        if not result.ran:
            raise LaunchError(result.reason)
        arrays = {name: (self._inputs | result.outputs)[name] for name in self._shown}
        blocks: list[Block] = [Picture(lambda: draw(arrays), f"The values of {', '.join(arrays)}")] * bool(
            arrays
        )
        blocks += [Code(result.stdout[:4000])] * bool(result.stdout)
        return [*blocks, Text(f"Ran on {result.device} ({path} path, {result.image}).", "dim")]

    def _compare(self, launch: Launch, args: dict[str, Any]) -> list[Block]:
        expected = self._expected
        if callable(expected):
            expected = with_named(
                expected, "expected", {name: getattr(each, "_array", each) for name, each in args.items()}
            )
        return launch.compare(*args.values(), expected=expected, **self._options)._view()

    def _check(self, launch: Launch, args: dict[str, Any]) -> list[Block]:
        return launch.check(*args.values(), **self._options)._view()

    def _profile(self, launch: Launch, args: dict[str, Any]) -> list[Block]:
        sample = None if self._options["cooperative"] else 256
        return illustrated(launch.profile(*args.values(), sample=sample, **self._options))


def _shape(what: str, text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[\s(]*\d+([\s,x×]+\d+){0,2}[\s,)]*", text):
        raise LaunchError(f"The {what} is {text!r}. Type a whole number, or up to three with commas between.")
    return tuple(map(int, re.findall(r"\d+", text)))


def _control(name: str, kind: CType, given: Any, bounds: Any) -> Any:
    value = np.asarray(getattr(given, "value", given)).item()
    options = {"description": name, "layout": {"width": "22em", "max_width": "98%"}, **SNUG}
    if kind.kind == "bool":
        return ipywidgets.Checkbox(bool(value), description=name, indent=False, layout={"width": "auto"})
    whole = kind.kind in ("int", "uint")
    if not (math.isfinite(value) and abs(value) < 2**52):  # a browser's numbers could not hold it
        return _Fixed(name, value)
    if bounds is None:
        reach = max(2 * abs(value), 10) if whole else 2 * abs(value) or 1
        top = 2 ** (8 * kind.size - (kind.kind == "int")) - 1 if whole else math.inf
        bounds = max(-reach, -top - 1) if value < 0 else 0, min(reach, top)
    numeric = isinstance(bounds, Sequence) and all(isinstance(each, numbers.Real) for each in bounds)
    if not (numeric and len(bounds) in (2, 3) and bounds[0] <= value <= bounds[1]):
        raise ArgumentError(
            f"The range of {name} is {bounds!r}. Give (lowest, highest) around its value, {value}."
        )
    low, high, step = (*bounds, 1 if whole else (bounds[1] - bounds[0]) / 100)[:3]
    if whole:
        return ipywidgets.IntSlider(int(value), int(low), int(high), int(step), **options)
    return ipywidgets.FloatSlider(value, min=low, max=high, step=step, readout_format=".3g", **options)


class _Fixed(ipywidgets.Box):  # type: ignore[misc]
    def __init__(self, name: str, value: float) -> None:
        self.value = value
        super().__init__([ipywidgets.Label(f"{name} = {value}")])
