"""Finding races between the grids of one launch, such as a parent that reads what its child writes.

When a grid ends, the stamps that it left in its shadows are compared with those of the grids before it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cudabench.emulator.memory import Region, view
from cudabench.emulator.observations import LINE_BITS, Array, Found
from cudabench.emulator.sanitizer import records
from cudabench.emulator.sanitizer.nested_order import GridOrder, GridRecord
from cudabench.emulator.sanitizer.shadow_memory import RegionShadow
from cudabench.emulator.sanitizer.wording import found, on_line
from cudabench.emulator.symbolizer import Symbolizer

_PLANES = ("writers", "readers", "others")  # as in a SHADOW record
_ACCESS = np.dtype([("stamp", "u8"), ("grid", "u4")])
_PARENT_FIX = (
    "A child sees what its launching thread did before the launch, and what others did before a barrier with "
    "that thread. It runs beside the rest of its parent. Launch into cudaStreamTailLaunch whatever must wait "
    "for the whole parent, or needs a child's results"
)
_SIBLING_FIX = (
    "Launches into different streams run in any order, and each block has a default stream of its own. Use "
    "one stream, an event, cudaStreamTailLaunch, or an atomic such as atomicAdd"
)


@dataclass
class _History:
    """For each cell of a region, its last writer and two readers among the grids that have ended."""

    region: Region
    shift: int
    planes: dict[str, Array] = field(init=False)
    values: Array = field(init=False)  # the bytes that the last writer left

    def __post_init__(self) -> None:
        cells = (self.region.size >> self.shift) + 1
        self.planes = {name: np.zeros(cells, _ACCESS) for name in _PLANES}
        self.values = np.zeros(cells << self.shift, np.uint8)

    def refine(self, shift: int) -> None:
        """Make the cells no larger than 2**shift bytes."""
        if shift < self.shift:
            self.planes = {name: each.repeat(1 << self.shift - shift) for name, each in self.planes.items()}
            self.shift = shift


class _Accesses(NamedTuple):
    """One plane of a grid's shadow, without the cells that are empty."""

    plane: str
    cells: Array
    stamps: Array


class NestedRaces:
    """Keeps the history of every global region that a grid of the launch has touched."""

    def __init__(self, order: GridOrder, unoptimised: bool) -> None:
        self._order = order
        self._unoptimised = unoptimised
        self._histories: dict[int, _History] = {}

    def add(
        self, record: GridRecord, shadow: RegionShadow, stretch: tuple[int, int], symbolizer: Symbolizer
    ) -> list[Found]:
        """Give the races of a grid in a stretch of one region's bytes, and remember its accesses."""
        region = shadow.region
        shift = int(shadow.record["shift"][0])
        history = self._histories.get(region.start)
        if not history or history.region is not region:
            history = self._histories[region.start] = _History(region, shift)
        history.refine(shift)
        first = stretch[0] >> shift
        last = stretch[1] - 1 >> shift
        own = []
        for plane in _PLANES:
            stamps = shadow.arrays[plane][first : last + 1].repeat(1 << shift - history.shift)
            (cells,) = stamps.nonzero()
            own.append(_Accesses(plane, cells + (first << shift - history.shift), stamps[cells]))
        races = []
        if record.overlapping:
            races = [race for each in own for race in self._races(record, history, each, symbolizer)]
        self._remember(record, history, own)
        return races

    def _races(
        self, record: GridRecord, history: _History, mine: _Accesses, symbolizer: Symbolizer
    ) -> Iterator[Found]:
        writes = mine.plane == "writers"
        for plane in _PLANES if writes else ("writers",):
            earlier = history.planes[plane][mine.cells]
            stamps = earlier["stamp"]
            orders = records.order_in(stamps), records.order_in(mine.stamps)
            suspect = (stamps != 0) & (np.minimum(*orders) == records.PLAIN)
            if self._unoptimised:  # as within a grid, calls hide what an atomic access is for
                suspect &= np.maximum(*orders) == records.PLAIN
            if writes and plane == "writers":  # two that store the same value are not reported
                now, before = _contents(history)
                changed = (now[mine.cells] != before[mine.cells]).any(axis=1)
                suspect &= changed | (np.maximum(*orders) == records.READ_MODIFY_WRITE)
            (racing,) = suspect.nonzero()
            racing = racing[self._order.unordered(record, earlier["grid"][racing], stamps[racing])]
            lines = records.line_in(stamps[racing]) << LINE_BITS | records.line_in(mine.stamps[racing])
            _, examples, counts = np.unique(lines, return_index=True, return_counts=True)
            for index, times in zip(racing[examples], counts.tolist(), strict=True):
                address = history.region.start + (int(mine.cells[index]) << history.shift)
                yield _worded(
                    _Side(record, int(mine.stamps[index]), writes),
                    _Side(
                        self._order.records[earlier["grid"][index]], int(stamps[index]), plane == "writers"
                    ),
                    symbolizer.element(address, 1 << history.shift),
                    symbolizer.locate(address, 1).name,
                    times,
                )

    def _remember(self, record: GridRecord, history: _History, own: list[_Accesses]) -> None:
        written, read, _ = own
        # A reader that may overlap this grid is kept, since a later write may be ordered after only one.
        displaced = history.planes["readers"][read.cells]
        (kept,) = displaced["stamp"].nonzero()
        kept = kept[self._order.unordered(record, displaced["grid"][kept], displaced["stamp"][kept])]
        for plane, cells, stamps in own:
            history.planes[plane]["stamp"][cells] = stamps
            history.planes[plane]["grid"][cells] = record.grid.number
        history.planes["others"][read.cells[kept]] = displaced[kept]
        now, before = _contents(history)
        before[written.cells] = now[written.cells]


def _contents(history: _History) -> tuple[Array, Array]:
    """A region's bytes now, and as their last writers left them, with a row for each cell."""
    now = view("u1", history.region.host, len(history.values))
    return now.reshape(-1, 1 << history.shift), history.values.reshape(-1, 1 << history.shift)


class _Side(NamedTuple):
    record: GridRecord
    stamp: int
    wrote: bool

    @property
    def verb(self) -> str:
        if records.order_in(self.stamp) == records.READ_MODIFY_WRITE:
            return "updated"
        return "wrote" if self.wrote else "read"


def _worded(later: _Side, earlier: _Side, element: str, variable: str, times: int) -> Found:
    mine = later.record.actor(later.stamp)
    other = earlier.record.actor(earlier.stamp)
    ancestor = later.record.parent
    while ancestor and ancestor.grid.number > earlier.record.grid.number:
        ancestor = ancestor.parent
    name = earlier.record.grid.name
    what = (
        f"{mine} {later.verb} {element}, and {other} of "
        f"{f'another launch of {name}' if name == later.record.grid.name else name} "
        f"{earlier.verb} it{on_line(other.place, mine.place)}, with nothing to order the two"
    )
    fix = _PARENT_FIX if ancestor is earlier.record else _SIBLING_FIX
    return found("race", mine, what, fix, times, other=other.place, variable=variable)
