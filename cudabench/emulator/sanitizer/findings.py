"""Putting the sanitizer's FINDING records into words, and merging those that are the same bug."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple, assert_never

import numpy as np

from cudabench.display.view import count
from cudabench.emulator.faults import Failure
from cudabench.emulator.jit.state import Space
from cudabench.emulator.observations import Checked, Found
from cudabench.emulator.observer import PlacedArray
from cudabench.emulator.sanitizer import memory_order, races, records
from cudabench.emulator.sanitizer.records import FindingKind, Stop, Use
from cudabench.emulator.sanitizer.shadow_memory import RegionShadow, ShadowMemory
from cudabench.emulator.symbolizer import Symbolizer
from cudabench.ptx.indices import Dim3
from cudabench.ptx.outline import Place

_USES = {
    Use.ADDRESS: "was used in an address",
    Use.BRANCH: "decided a branch",
    Use.ATOMIC: "was used by an atomic",
    Use.WARP: "was used by a warp operation",
    Use.CALL: "was passed to printf, malloc or free",
}
_SET_FIRST = {
    Space.SHARED: "Shared memory starts with garbage: set it first, then call __syncthreads()",
    Space.LOCAL: "A local array starts with garbage: initialise it, as in float a[8] = {}",
}
_OUT_NOT_COPIED = "An out() array is not copied in: pass it without out(), or write first"
_NEVER_WRITTEN = (
    "That memory was never written: cudabench.empty and cudaMalloc leave garbage, and no copy or earlier "
    "launch has put a value there. Check their sizes and guards"
)
_TOO_MANY_FENCES = "There were too many fences to follow, so later races may be missed. Use a smaller grid."


class _Actor(NamedTuple):
    """A stamp, taken apart."""

    place: Place
    block: Dim3
    thread: Dim3
    order: int

    def __str__(self) -> str:
        return f"thread {self.thread} of block {self.block}"


@dataclass
class Reporter:
    """Makes the result of one checked launch."""

    memory: ShadowMemory
    symbolizer: Symbolizer
    places: list[Place]  # by the line number in a stamp
    arrays: list[PlacedArray]
    assertions: dict[int, str]  # the condition of each failed assert, by its finding's key

    def report(self, failure: Failure | None) -> Checked:
        check = self.memory.check[0]
        found = [self._describe(each) for each in self.memory.findings.records()]
        notes = self._why_stopped()
        if check["muted"]:
            notes.append("After the failed assert, only races and other asserts were looked for.")
        else:
            for array in self.arrays:
                found += self._check_output(array, ran_to_end=not failure and not check["stop"])
            if failure:
                found.append(_from_failure(failure))
                notes.append("The run could not go on after the last finding.")
        if check["node_count"] == memory_order.EVERYTHING:
            notes.append(_TOO_MANY_FENCES)
        return Checked(_merge(found), notes)

    def _why_stopped(self) -> list[str]:
        check = self.memory.check[0]
        if check["stop"] == Stop.STRAY:
            return ["The run was stopped early, because a warp kept going out of bounds."]
        if check["stop"] != Stop.CLOCK:
            return []
        place = f"block {int(check['started']):,} of {prod(self.symbolizer.grid):,}"
        return [
            f"The run was stopped at {place}, because the launch is too large to check. Use a smaller grid."
        ]

    def _actor(self, stamp: Any) -> _Actor:
        stamp = int(stamp)
        check = self.memory.check[0]
        shift = int(check["block_shift"])
        block = (stamp & int(check["blocks"])) >> shift
        thread = stamp % 2**shift >> records.LANE_SHIFT
        return _Actor(
            self.places[records.line_in(stamp)], *self.symbolizer.position(block, thread), stamp & 7
        )

    def _describe(self, record: Any) -> Found:
        key, times, address, size, step = (
            int(record[n]) for n in ("key", "count", "location", "size", "step")
        )
        mine = self._actor(record["stamp"])
        other = self._actor(record["other"])
        variant = key >> 8 & 255
        match kind := FindingKind(key & 7):
            case FindingKind.RACE:
                return self._race(mine, other, variant, address, step, times)
            case FindingKind.UNINITIALISED:
                use = _USES[Use(variant)]
                return self._uninitialised(other, address, size, use=use, used_at=mine.place, times=times)
            case FindingKind.ADDRESS:
                name, what, fix = self.symbolizer.bad_access(step, address, size)
                return _found(name, mine, f"{mine} {what}", fix, times, variable=self._variable(address))
            case FindingKind.ASSERT:
                return _found("assert", mine, f"{mine} failed assert({self.assertions[key]})", "", times)
            case FindingKind.DIVERGENT_BARRIER:
                what = f"{mine} waits at one __syncthreads() while thread {other.thread} waits at another"
                what += _on_line(other.place, mine.place)
                fix = "All threads must reach the same one: move it out of the branch or the uneven loop"
                return _found("barrier", mine, what, fix, times, other=other.place)
            case FindingKind.NOT_IN_MASK:
                what = f"{mine} takes part in a warp operation whose mask, {size:#010x}, leaves it out"
                return _found("barrier", mine, what, "Name every lane that takes part", times)
            case FindingKind.ABSENT_LANE:
                what = (
                    f"{mine} waits in a warp operation whose mask names lane {address}, which never arrives"
                )
                fix = "Let all the lanes run it, or take the mask from __ballot_sync() before the branch"
                return _found("barrier", mine, what, fix, times)
            case _:
                assert_never(kind)

    def _variable(self, address: int) -> str | None:
        return self.symbolizer.locate(address, 1).name if self.symbolizer.space.around(address) else None

    def _race(self, mine: _Actor, other: _Actor, variant: int, address: int, step: int, times: int) -> Found:
        distance = variant & 3
        my_verb = _verb(mine, bool(variant & races.LATER_WROTE))
        other_verb = _verb(other, bool(variant & races.EARLIER_WROTE))
        both_wrote = my_verb == other_verb == "wrote"
        where = {
            races.SAME_WARP: "of the same warp",
            races.SAME_BLOCK: "of another warp",
            races.OTHER_BLOCK: f"of block {other.block}",
        }[distance]
        what = (
            f"{mine} {my_verb} {self.symbolizer.element(address, self.symbolizer.width(step))}, and "
            f"thread {other.thread} {where} {other_verb} it{_on_line(other.place, mine.place)}, "
            "with nothing to order the two"
        )
        fix = _race_fix(mine, other, distance, both_wrote)
        found = _found("race", mine, what, fix, times, other=other.place, variable=self._variable(address))
        # The example to keep is the one whose fix covers the others.
        return replace(found, rank=2 * distance + int(both_wrote))

    def _uninitialised(
        self, reader: _Actor, address: int, size: int, *, use: str, used_at: Place, times: int
    ) -> Found:
        """`reader`, `address` and `size` are those of the value's ORIGIN record."""
        ending = f"and the value {use}{_on_line(used_at, reader.place)}"
        if not size:
            what = f"{reader} shuffled from lane {address}, which did not take part, {ending}"
            fix = "Keep all the lanes in the shuffle, with a neutral value for the spare ones"
            return _found("barrier", reader, what, fix, times, other=used_at)
        region = self.symbolizer.space.around(address)
        assert region
        what = f"{reader} read {self.symbolizer.element(address, size)}, which nothing had written, {ending}"
        arrays = [each.array for each in self.arrays if each.region is region]
        if region.written is not None or any(each.written and not each.uninitialised for each in arrays):
            fix = _NEVER_WRITTEN
        elif region.from_heap or not all(each.whole for each in arrays):
            fix = "New memory holds garbage: write to it before reading"
        else:
            fix = _SET_FIRST.get(region.space, _OUT_NOT_COPIED)
        return _found(
            "uninitialized", reader, what, fix, times, other=used_at, variable=self._variable(address)
        )

    def _check_output(self, placed: PlacedArray, ran_to_end: bool) -> list[Found]:
        """Find uninitialised bytes that the kernel stored in an array, or never overwrote there."""
        region, offset, array = placed
        shadow = self.memory.find(region)
        assert shadow
        if array.const or "shadow_bits" not in shadow.arrays:
            return []
        bits = shadow.arrays["shadow_bits"][offset : offset + array.size]
        origins = shadow.arrays["origins"][offset : offset + array.size]
        if not bits.any():
            return []
        width = len(array.data_bytes) if array.whole else 4
        bad = (bits != 0) & np.resize(np.frombuffer(array.data_bytes, bool), array.size)  # not padding
        found = []
        if self.memory.check["tracks_taint"]:
            stored = np.flatnonzero(bad & (origins != 0))
            lines = records.line_in(self.memory.origins["stamp"][origins[stored]])
            for line in np.unique(lines):
                group = stored[lines == line]
                first = int(group[0])
                origin = self.memory.origins[origins[first]]
                found.append(
                    self._uninitialised(
                        self._actor(origin["stamp"]),
                        int(origin["location"]),
                        int(origin["size"]),
                        use=f"ended up in {self.symbolizer.element(region.start + offset + first, width)}",
                        used_at=self._stored_at(shadow, offset + first),
                        times=len(np.unique(group // width)),
                    )
                )
        missed = bad & (origins == 0)
        must_fill = array.whole and array.uninitialised
        if ran_to_end and must_fill and missed.any() and not shadow.record["skipped"]:
            found.append(self._never_written(placed, shadow, missed, width))
        return found

    def _never_written(self, placed: PlacedArray, shadow: RegionShadow, missed: Any, width: int) -> Found:
        region, offset, array = placed
        first = int(missed.argmax())
        times = int(np.logical_or.reduceat(missed, range(0, array.size, width)).sum())
        total = count(-(-array.size // width), "element")
        what = f"{times:,} of the {total} of {array.name} {'was' if times == 1 else 'were'} never written"
        bits = shadow.arrays["shadow_bits"][offset : offset + array.size]
        if not bits[first - first % width :][:width].all():
            what += " in full"
        what += f", from {self.symbolizer.element(region.start + offset + first, width)}"
        fix = "Check that the grid covers the array, that it is rounded up, and that no guard is too strict"
        place = self._stored_at(shadow, offset + first)
        return Found("uninitialized", (place,), None, None, what, fix, times, array.name, group="never")

    def _stored_at(self, shadow: RegionShadow, offset: int) -> Place:
        """The line that wrote at this offset of a region, or else nearby."""
        if (writers := shadow.arrays.get("writers")) is None or not writers.any():
            return None, None
        before = writers[: (offset >> int(shadow.record["shift"][0])) + 1][::-1]
        nearest = before if before.any() else writers
        return self._actor(nearest[(nearest != 0).argmax()]).place


def _verb(actor: _Actor, wrote: bool) -> str:
    if records.order_in(actor.order) == records.READ_MODIFY_WRITE:
        return "updated"
    return "wrote" if wrote else "read"


def _race_fix(mine: _Actor, other: _Actor, distance: int, both_wrote: bool) -> str:
    same_line = mine.place == other.place
    barrier = "__syncwarp()" if distance == races.SAME_WARP else "__syncthreads()"
    if distance == races.OTHER_BLOCK and (mine.order | other.order) & records.BLOCK_SCOPE:
        fix = "A _block atomic is atomic only within its block: use the ordinary one"
    elif same_line and both_wrote:
        fix = "Give each thread an element of its own, or use an atomic such as atomicAdd"
    elif distance == races.OTHER_BLOCK:
        fix = (
            "Blocks run in any order. Use an atomic such as atomicAdd, write to a second array, split "
            "the work into two launches, or call __threadfence() before the atomic that hands data over"
        )
    elif same_line:
        fix = f"Use an atomic such as atomicAdd, or read first, call {barrier}, and then write"
    else:
        fix = f"Call {barrier} between the two, and in a loop also before it goes round"
    if records.VOLATILE in (mine.order, other.order):
        fix += ". volatile alone orders nothing"
    return fix


def _on_line(place: Place, beside: Place) -> str:
    """Such as " on line 7", for a second place in a message. It is empty if that adds nothing."""
    file, line = place
    if place == beside or not line:
        return ""
    return f" on line {line}" if file == beside[0] else f" on line {line} of {file}"


def _found(
    kind: str,
    who: _Actor,
    what: str,
    fix: str,
    times: int,
    *,
    other: Place | None = None,
    variable: str | None = None,
) -> Found:
    places = tuple(dict.fromkeys([who.place, other or who.place]))
    return Found(kind, places, who.block, who.thread, what, fix, times, variable)


def _from_failure(failure: Failure) -> Found:
    kind = "barrier" if failure.waits else failure.kind
    fix = "Every thread that a barrier or a mask counts on must reach it" if failure.waits else ""
    places = tuple(dict.fromkeys([failure.place, *failure.waits]))
    return Found(kind, places, failure.block, failure.thread, failure.sentence, fix, 1, None)


def _merge(found: list[Found]) -> list[Found]:
    """One finding for each kind and line. An uninitialised read that a race explains is dropped."""
    racing = {(place, each.variable) for each in found if each.kind == "race" for place in each.places}
    groups: dict[object, list[Found]] = {}
    for each in found:
        if each.kind == "uninitialized" and not each.group and (each.places[0], each.variable) in racing:
            continue
        lines = frozenset(each.places) if each.kind == "race" else each.places[0]
        groups.setdefault((each.kind, lines, each.group and each.variable), []).append(each)
    merged = []
    for group in groups.values():
        first = max(group, key=lambda each: each.rank)
        others = dict.fromkeys(each.variable for each in group if each.variable not in (None, first.variable))
        what = first.what
        if others:
            what += f". The same goes for {' and '.join(map(str, others))}"
        places = tuple(dict.fromkeys(place for each in (first, *group) for place in each.places))
        merged.append(replace(first, what=what, places=places, count=sum(each.count for each in group)))
    return merged
