"""Single memory requests, and the paths of single warps, decoded from the profiler's events."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cudabench.emulator.observations import LINE_BITS, Profiled
from cudabench.ptx.outline import Place


@dataclass(frozen=True)
class Request:
    """One warp's access to memory."""

    place: Place
    block: int
    warp: int
    access: str  # load, store or atomic
    shared: bool
    size: int  # the bytes that each lane moves
    cost: int  # in sectors, or for shared memory in wavefronts
    least: int  # the cost of the best pattern
    group: int  # the number of lanes that shared memory serves together
    addresses: dict[int, int]  # by lane
    variable: str
    variable_address: int
    variable_bytes: int
    itemsize: int  # of the variable's elements
    child: str = ""  # its kernel, if that was launched from the device

    @property
    def stride(self) -> int | None:
        """The bytes from one lane to the next, if most agree."""
        addresses = self.addresses
        steps = [addresses[lane + 1] - addresses[lane] for lane in addresses if lane + 1 in addresses]
        common = max(steps, key=steps.count, default=None)
        return common if steps.count(common or 0) > 0.7 * len(steps) else None

    @property
    def contiguous_runs(self) -> int:
        """The number of separate pieces of memory that the lanes touch."""
        touched = set(self.addresses.values())
        return sum(each - self.size not in touched for each in touched)


@dataclass(frozen=True)
class Pass:
    """Some lanes going through a straight run of code."""

    lanes: int  # as a mask
    places: list[Place]


@dataclass(frozen=True)
class Trace:
    """What the profiler saw. An event with a cost is a request, and one without is a pass.

    From its lowest bits up, an event's key has the line, whether memory is shared, and the instruction.
    """

    seen: Profiled

    @cached_property
    def worst(self) -> list[Request]:
        """The most wasteful request of each instruction, from the worst down."""
        requests = [self._request(each) for each in self.seen.worst]
        for launched in self.seen.launched or ():
            requests += (replace(each, child=launched.kernel) for each in Trace(launched.requests).worst)
        requests.sort(
            key=lambda each: (each.least - each.cost, each.access == "atomic", -len(each.addresses))
        )
        return requests

    @cached_property
    def warps(self) -> list[tuple[int, int]]:
        """The blocks and warps that were traced."""
        events = self.seen.trace
        return sorted(set(events[["block", "warp"]].tolist())) if len(events) else []

    def requests(self, block: int, warp: int) -> list[Request]:
        return [self._request(each) for each in self._events(block, warp) if each["cost"]]

    def passes(self, block: int, warp: int) -> list[Pass]:
        return [self._pass(each) for each in self._events(block, warp) if not each["cost"]]

    def most_divergent(self, among: list[tuple[int, int]]) -> tuple[int, int]:
        """Return the block and warp that ran with the most different sets of lanes."""
        return max(among, key=lambda each: len(np.unique(self._events(*each)["mask"])))

    def _events(self, block: int, warp: int) -> Any:
        events = self.seen.trace
        return events[(events["block"] == block) & (events["warp"] == warp)]

    def _place(self, event: Any) -> Place:
        return self.seen.places[int(event["key"]) & (1 << LINE_BITS) - 1]

    def _pass(self, event: Any) -> Pass:
        caller = self._place(event)  # library code counts as the line that called it
        places = self.seen.runs[int(event["key"]) >> LINE_BITS + 1]
        return Pass(int(event["mask"]), [place if place[1] else caller for place in places])

    def _request(self, event: Any) -> Request:
        key, block, warp, mask, cost, least, group, base = event.tolist()[:8]
        access, size, access_itemsize = self.seen.accesses[key >> LINE_BITS + 1]
        offsets = event["offsets"].view(np.int32).tolist()
        addresses = {lane: base + offsets[lane] for lane in range(32) if mask >> lane & 1}
        first = next(iter(addresses.values()))
        holders = (each for each in self.seen.variables if 0 <= first - each[1] < each[2])
        name, address, length, itemsize = next(holders, ("memory", base, 0, 0))
        return Request(
            place=self._place(event),
            block=block,
            warp=warp,
            access=access,
            shared=bool(key >> LINE_BITS & 1),
            size=size,
            cost=cost,
            least=least,
            group=group,
            addresses=addresses,
            variable=name,
            variable_address=address,
            variable_bytes=length,
            itemsize=itemsize or access_itemsize,
        )
