"""Finding bytes that a kernel writes through one parameter and uses through another, against __restrict__."""

from collections.abc import Collection
from itertools import permutations
from typing import Any

import numpy as np

from cudabench.emulator.observations import Found
from cudabench.emulator.observer import PlacedArray
from cudabench.emulator.sanitizer.shadow_memory import ShadowMemory
from cudabench.emulator.sanitizer.wording import Wording, found, on_line

_FIX = (
    "The compiler may reorder or drop such accesses, because __restrict__ promises that there are none. "
    "Remove __restrict__, or pass separate arrays"
)


def misuses(wording: Wording, restricted: Collection[int]) -> list[Found]:
    """Each array must have had a region of its own. `restricted` has the positions of such parameters."""
    findings: dict[frozenset[int], Found | None] = {}
    for written, used in permutations(wording.arrays, 2):
        positions = frozenset((written.array.position, used.array.position))
        if not findings.get(positions) and not positions.isdisjoint(restricted):
            findings[positions] = _misuse(wording, written, used)
    return [each for each in findings.values() if each]


def _misuse(wording: Wording, written: PlacedArray, used: PlacedArray) -> Found | None:
    start = max(each.region.host for each in (written, used))
    end = min(each.region.host + each.region.size for each in (written, used))
    if start >= end:
        return None
    writes = _Stamps(wording.memory, written, "writers")
    for plane, verb in (("readers", "read"), ("writers", "wrote")):
        uses = _Stamps(wording.memory, used, plane)
        both = writes.touched(start, end) & uses.touched(start, end)
        if both.any():
            host = start + int(both.argmax())
            writer = wording.actor(writes.at(host))
            user = wording.actor(uses.at(host))
            first, second = (
                wording.symbolizer.element(each.region.start + host - each.region.host, 1)
                for each in (written, used)
            )
            what = (
                f"{writer} wrote {first}, and {user} {verb} the same memory as {second}"
                f"{on_line(user.place, writer.place)}, although __restrict__ rules that out"
            )
            times = max(int(both.sum()) // len(written.array.data_bytes), 1)
            return found("restrict", writer, what, _FIX, times, other=user.place, variable=written.array.name)
    return None


class _Stamps:
    """The last writers or readers of an array, by host address."""

    def __init__(self, memory: ShadowMemory, placed: PlacedArray, plane: str) -> None:
        shadow = memory.find(placed.region)
        assert shadow
        self._host = placed.region.host
        self._cells = shadow.arrays.get(plane)
        self._shift = int(shadow.record["shift"][0])

    def touched(self, start: int, end: int) -> Any:
        """For each of these bytes, whether it has a stamp."""
        if self._cells is None:
            return np.zeros(end - start, bool)
        return np.repeat(self._cells != 0, 1 << self._shift)[start - self._host : end - self._host]

    def at(self, host: int) -> int:
        assert self._cells is not None
        return int(self._cells[host - self._host >> self._shift])
