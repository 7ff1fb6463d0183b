"""Single requests and single warps' paths, out of what the profiler kept."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cudabench.emulator.observations import LINE_BITS, Profiled
from cudabench.ptx.outline import Place


@dataclass(frozen=True)
class Request:
    """One warp's access. `how` is load, store or atomic, and `cost` is in sectors or wavefronts."""

    place: Place
    block: int
    warp: int
    how: str
    shared: bool
    size: int
    cost: int
    least: int
    group: int  # the lanes that shared memory serves together
    addresses: dict[int, int]  # by lane
    variable: str
    start: int  # that variable's address
    length: int  # its bytes
    width: int  # the bytes of one of its elements

    @property
    def stride(self) -> int | None:
        """The bytes from one lane to the next, if most agree."""
        steps = [
            self.addresses[lane + 1] - at for lane, at in self.addresses.items() if lane + 1 in self.addresses
        ]
        common = max(steps, key=steps.count, default=None)
        return common if steps.count(common or 0) > 0.7 * len(steps) else None

    @property
    def stretches(self) -> int:
        """How many separate stretches of memory the lanes touch."""
        touched = set(self.addresses.values())
        return sum(each - self.size not in touched for each in touched)


@dataclass(frozen=True)
class Pass:
    """Some lanes going through a stretch of code."""

    lanes: int  # as a mask
    places: list[Place]


@dataclass(frozen=True)
class Trace:
    seen: Profiled

    @cached_property
    def worst(self) -> list[Request]:
        """The most wasteful request of each instruction, from the worst down."""
        found = [self._request(each) for each in self.seen.worst]
        return sorted(
            found, key=lambda each: (each.least - each.cost, each.how == "atomic", -len(each.addresses))
        )

    @cached_property
    def warps(self) -> list[tuple[int, int]]:
        """The blocks and warps that were traced."""
        trace = self.seen.trace
        return sorted(set(trace[["block", "warp"]].tolist())) if len(trace) else []

    def requests(self, block: int, warp: int) -> list[Request]:
        return [self._request(each) for each in self._events(block, warp) if each["cost"]]

    def passes(self, block: int, warp: int) -> list[Pass]:
        found = []
        for event in (each for each in self._events(block, warp) if not each["cost"]):
            caller, lines = self._place(event), self.seen.runs[int(event["key"]) >> LINE_BITS + 1]
            found.append(Pass(int(event["mask"]), [place if place[1] else caller for place in lines]))
        return found

    def most_divided(self, among: list[tuple[int, int]]) -> tuple[int, int]:
        return max(among, key=lambda each: len(np.unique(self._events(*each)["mask"])))

    def _events(self, block: int, warp: int) -> Any:
        trace = self.seen.trace
        return trace[(trace["block"] == block) & (trace["warp"] == warp)]

    def _place(self, event: Any) -> Place:
        return self.seen.places[int(event["key"]) & (1 << LINE_BITS) - 1]

    def _request(self, event: Any) -> Request:
        key, block, warp, mask, cost, least, group, start = event.tolist()[:8]
        how, size, width = self.seen.accesses[key >> LINE_BITS + 1]
        offsets = event["offsets"].view(np.int32).tolist()
        addresses = {lane: start + offsets[lane] for lane in range(32) if mask >> lane & 1}
        first = next(iter(addresses.values()))
        homes = (each for each in self.seen.variables if 0 <= first - each[1] < each[2])
        name, origin, length, known = next(homes, ("memory", start, 0, 0))
        facts = bool(key >> LINE_BITS & 1), size, cost, least, group, addresses
        return Request(self._place(event), block, warp, how, *facts, name, origin, length, known or width)
