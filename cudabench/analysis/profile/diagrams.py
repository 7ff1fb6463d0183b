"""The four pictures that a teacher draws on the board."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from cudabench.analysis.profile.trace import Pass, Request
from cudabench.display.view import count
from cudabench.emulator.observations import Array
from cudabench.ptx.indices import Dim3, block_name
from cudabench.ptx.outline import Place

_USED, _WASTED, _IDLE, _INK = "#2f6fb3", "#f5b97a", "#e9edf2", "#24292f"
_COLUMNS = 36


class Panel(NamedTuple):
    title: str
    caption: str
    height: float  # in inches
    paint: Callable[[Axes], None]


def _box(axes: Axes, x: float, y: float, width: float, height: float, fill: str, edge: str = "white") -> None:
    axes.add_artist(
        Rectangle(
            (x, y),
            width,
            height,
            facecolor=fill,
            edgecolor=edge,
            linewidth=1.1 if edge == _INK else 0.7,
            clip_on=False,
        )
    )


def _label(axes: Axes, x: float, y: float, text: str, colour: str = _INK, size: float = 7.5) -> None:
    axes.text(x, y, text, ha="center", va="center", fontsize=size, color=colour, parse_math=False)


def _verdict(request: Request, unit: str) -> str:
    enough = f"{request.least} would do" if request.cost > request.least else "no waste"
    return f"{count(request.cost, unit)}, {enough}"


def sectors(request: Request, what: str, who: str) -> Panel:
    """Lanes above, memory below, and a line from each lane to its bytes."""
    touched = sorted({address // 32 for address in request.addresses.values()})
    starts = [0.0]  # what lies between two sectors is left out
    for before, after in itertools.pairwise(touched):
        starts.append(starts[-1] + (1 if after == before + 1 else 1.3))
    scale = 32 / max(starts[-1] + 1, 4)
    left = {
        each: (start - (starts[-1] + 1) / 2) * scale + 16 for each, start in zip(touched, starts, strict=True)
    }

    def paint(axes: Axes) -> None:
        lines, width = [], request.size / 32 * scale
        for sector in touched:
            _box(axes, left[sector], 0, scale, 1, _WASTED, "none")
        for lane in range(32):
            active = lane in request.addresses
            _box(axes, lane, 3, 1, 1, _USED if active else _IDLE)
            _label(axes, lane + 0.5, 3.5, str(lane), "white" if active else "#8c959f")
        for lane, address in request.addresses.items():
            x = left[address // 32] + address % 32 / 32 * scale
            _box(axes, x, 0, width, 1, _USED, "white" if width > 0.4 else "none")
            lines.append([(lane + 0.5, 3), (x + width / 2, 1)])
        for sector in touched:
            _box(axes, left[sector], -0.1, scale, 1.2, "none", _INK)
        axes.add_collection(LineCollection(lines, colors=_USED, linewidths=0.7, alpha=0.7))
        named = touched[:: -(-len(touched) // 11)]
        indices = [f"{(32 * each - request.start) // request.width:,}" for each in named]
        axes.set_xticks([left[each] for each in named], indices)
        axes.tick_params(axis="x", length=3)
        axes.set_yticks([0.5, 3.5], ["sectors", "lanes"], fontsize=9)
        gaps = "; the gaps are not to scale" * (touched[-1] - touched[0] >= len(touched))
        axes.set_xlabel(f"element of {request.variable}{gaps}", fontsize=9, parse_math=False)
        axes.set(xlim=(0, 32), ylim=(-0.1, 4))

    waste = " Orange bytes are moved but not wanted." * (
        len({*request.addresses.values()}) * request.size < 32 * len(touched)
    )
    caption = f"{who}. Global memory moves in whole 32-byte sectors.{waste}"
    return Panel(f"{what}: {_verdict(request, 'sector')}", caption, 1.15, paint)


def banks(request: Request, what: str, who: str) -> Panel:
    """A row for each wavefront, with the lanes that it serves in their banks."""
    width, cells, first = min(max(request.size, 4), 16), [], 0
    for _, group in itertools.groupby(request.addresses.items(), lambda each: each[0] // request.group):
        sharing: dict[int, list[int]] = defaultdict(list)
        for lane, address in group:
            sharing[address // width * width].append(lane)
        depths = Counter[int]()
        for address, together in sharing.items():
            cells.append((bank := address // 4 % 32, first + depths[bank], depths[bank] > 0, together))
            depths[bank] += 1
        first += max(depths.values())

    def paint(axes: Axes) -> None:
        grid = np.zeros((first, 32))
        axes.pcolormesh(
            np.arange(33), np.arange(first + 1), grid, cmap=ListedColormap([_IDLE]), ec="white", lw=0.5
        )
        for bank, row, waits, together in cells:
            _box(axes, bank, row, width // 4, 1, _WASTED if waits else _USED)
            text = str(together[0]) + "+" * (len(together) > 1)
            _label(
                axes, bank + width / 8, row + 0.55, text, _INK if waits else "white", 6 if first > 16 else 7
            )
        rows = range(0, first, -(-first // 8))
        axes.set_xticks(np.arange(32) + 0.5, map(str, range(32)), fontsize=7)
        axes.set_yticks([each + 0.5 for each in rows], [str(each + 1) for each in rows])
        axes.set_xlabel(
            "bank" + " (+ means that more lanes share the word)" * any(len(each[3]) > 1 for each in cells),
            fontsize=9,
        )
        axes.set_ylabel(
            "wavefront",
            fontsize=9,
            rotation=90 if first > 3 else 0,
            ha="center" if first > 3 else "right",
            va="center" if first <= 3 else "bottom",
        )
        axes.set(xlim=(0, 32), ylim=(first, 0))

    waiting = " Orange ones wait for their bank." * (request.cost > request.least)
    caption = f"{who}. A bank serves one word in each wavefront. The numbers are lanes.{waiting}"
    return Panel(
        f"{what}: {_verdict(request, 'wavefront')}", caption, min(0.25 * first, 1.3 + 0.055 * first), paint
    )


def lanes(passes: list[Pass], who: str, main: str, marked: Place | None) -> Panel:
    """Lanes against time, with a column for each stretch of code."""
    columns: list[Pass] = []
    for each in passes:
        if columns and columns[-1].lanes == each.lanes and set(each.places) <= set(columns[-1].places[-1:]):
            continue
        columns.append(each)
    news = (
        i
        for i, each in enumerate(columns)
        if (marked in each.places if marked else each.lanes != columns[0].lanes)
    )
    start = max(min(next(news, 0) - 4, len(columns) - _COLUMNS), 0)
    shown = columns[start : start + _COLUMNS]
    active = np.array([[each.lanes >> lane & 1 for each in shown] for lane in range(32)])

    def lines(places: list[Place]) -> str:
        numbers = [line for file, line in places if file == main and line] or [
            line or 0 for _, line in places
        ]
        near = [each for each in numbers if abs(each - numbers[-1]) <= 3]  # the compiler moves some code far
        return "–".join(map(str, sorted({min(near), max(near)})))

    def paint(axes: Axes) -> None:
        axes.pcolormesh(active, cmap=ListedColormap([_IDLE, _USED]), vmin=0, vmax=1)
        axes.vlines(range(1, len(shown)), 0, 32, "white", lw=1)
        axes.hlines([] if active.all() else range(1, 32), 0, len(shown), "white", lw=0.3, snap=False)
        labels = [lines(each.places) for each in shown]
        crowded = len(shown) * max(map(len, labels)) > 85
        axes.set_xticks(np.arange(len(shown)) + 0.5, labels, rotation=90 * crowded)
        for label, each in zip(axes.get_xticklabels(), shown, strict=True):
            label.set(weight="bold" if marked in each.places else "normal")
        part = " (part of the run)" * (len(shown) < len(columns))
        axes.set_xlabel(f"source lines, in the order that they ran{part} →", fontsize=9)
        axes.set_yticks([0.5, 8.5, 16.5, 24.5, 31.5], ["0", "8", "16", "24", "31"])
        axes.set_ylabel("lane", fontsize=9)
        axes.set_ylim(32, 0)

    together = len({each.lanes for each in shown}) == 1
    title = f"Active lanes over time: {'the warp stays together' if together else 'the warp divides'}"
    caption = f"{who}. Blue lanes work. Grey ones sit out, and the warp takes just as long."
    return Panel(
        title,
        caption if not active.all() else f"{who}. All 32 lanes work at every step.",
        0.9 if active.all() else 1.9,
        paint,
    )


def writers(name: str, blocks: Array, shape: tuple[int, ...], grid: Dim3) -> Panel:
    """An array, coloured by the block that wrote each element last."""
    table, numbers = (
        np.atleast_2d(blocks).astype(np.int64) - 1,
        np.unique(blocks[blocks != 0]).astype(int) - 1,
    )
    rows, columns = (1, *shape)[-2:]
    palette = [*colormaps["tab20"](np.arange(1, 20, 2))[[0, 1, 2, 3, 4, 5, 6, 8, 9]], (0.25, 0.27, 0.3, 1)]

    def paint(axes: Axes) -> None:
        # Neighbours along either axis of the grid get different colours.
        colours = np.where(table < 0, 9, (table % grid[0] + 4 * (table // grid[0])) % 9)
        extent: Any = (-0.5, columns - 0.5, rows - 0.5, -0.5)
        axes.imshow(np.array(palette)[colours], extent=extent, aspect="auto", interpolation="nearest")
        for number in numbers if len(numbers) <= 128 else ():
            for y, x, length in _stretches(table == number):
                text = block_name(int(number), grid)
                if length / table.shape[1] > 0.011 * len(text) + 0.006 and (
                    rows == 1 or len(numbers) <= 8 or (table[:, int(x)] == number).mean() > 0.055
                ):
                    _label(
                        axes,
                        x * columns / table.shape[1] - 0.5,
                        y * rows / table.shape[0] - 0.5,
                        text,
                        size=8,
                    )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 4, 8, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 4, 8, 10]))
        axes.ticklabel_format(style="plain")
        axes.set_xlabel("index" if len(shape) == 1 else "column", fontsize=9)
        axes.set_ylabel("row", fontsize=9) if len(shape) > 1 else axes.set_yticks([])

    missed = " No block that ran wrote the dark ones." * bool((table < 0).any())
    caption = (
        f"A colour is a block, and a label its blockIdx.{' Colours repeat.' * (len(numbers) > 9)}{missed}"
    )
    return Panel(f"Which block wrote each element of {name}", caption, 0.4 if len(shape) == 1 else 2.4, paint)


def _stretches(mine: Array) -> list[tuple[float, float, int]]:
    """The middles and lengths of the stretches in the middle row of a block's elements."""
    rows = np.flatnonzero(mine.any(axis=1))
    together = rows[-1] - rows[0] + 1 == len(rows)
    row = rows[len(rows) // 2]
    edges = np.flatnonzero(np.diff(mine[row], prepend=False, append=False))[:64].reshape(-1, 2)
    return [(rows.mean() + 0.5 if together else row + 0.5, (a + b) / 2, b - a) for a, b in edges]
