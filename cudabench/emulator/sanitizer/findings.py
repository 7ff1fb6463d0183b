"""What the checker noted, in words."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cudabench.display.view import count
from cudabench.emulator.faults import Explainer
from cudabench.emulator.jit.state import Space
from cudabench.emulator.memory import Region
from cudabench.emulator.observations import Checked, Found
from cudabench.emulator.options import ObservedArray
from cudabench.emulator.sanitizer import memory_order, races, records
from cudabench.emulator.sanitizer.records import Kind, Stop, Use
from cudabench.emulator.symbolizer import Names
from cudabench.ptx.indices import Dim3
from cudabench.ptx.outline import Place

if TYPE_CHECKING:
    from cudabench.emulator.sanitizer.checker import Checker, History

_USES = {
    Use.ADDRESS: "was used in an address",
    Use.BRANCH: "decided a branch",
    Use.ATOMIC: "was used by an atomic",
    Use.WARP: "was used by a warp operation",
    Use.CALL: "was passed to printf, malloc or free",
}
_STOPS = {
    Stop.STRAY: "The run was stopped early, because a warp kept going out of bounds.",
    Stop.CLOCK: "The run was stopped early, because it synchronised too often. Use a smaller grid.",
}
_SET_FIRST = {
    Space.SHARED: "Shared memory starts with garbage: set it first, then call __syncthreads()",
    Space.LOCAL: "A local array starts with garbage: initialise it, as in float a[8] = {}",
}


class _Actor(NamedTuple):
    """A stamp, taken apart."""

    place: Place
    block: Dim3
    thread: Dim3
    manner: int

    def __str__(self) -> str:
        return f"thread {self.thread} of block {self.block}"


@dataclass
class _Writer:
    checker: "Checker"
    names: Names

    def actor(self, stamp: Any) -> _Actor:
        stamp, check = int(stamp), self.checker.check[0]
        shift = int(check["block_shift"])
        block, thread = (stamp & int(check["blocks"])) >> shift, stamp % 2**shift >> records.LANE_SHIFT
        place = self.checker.places[records.line_in(stamp)]
        return _Actor(place, *self.names.position(block, thread), stamp & 7)

    def describe(self, record: Any) -> Found:
        key, times, mine = int(record["key"]), int(record["count"]), self.actor(record["stamp"])
        kind, variant, other = key & 7, key >> 8 & 255, self.actor(record["other"])
        address, size, step = (int(record[name]) for name in ("place", "size", "step"))
        if kind == Kind.RACE:
            return self._race(mine, other, variant, address, step, times)
        if kind == Kind.UNWRITTEN:
            return self.unwritten(other, address, size, mine.place, _USES[Use(variant)], times)
        if kind == Kind.ADDRESS:
            name, what, fix = self.names.bad_access(step, address, size)
            return _found(name, mine, f"{mine} {what}", fix, times, variable=self._variable(address))
        if kind == Kind.ASSERT:
            return _found("assert", mine, f"{mine} failed assert({self.checker.assertions[key]})", "", times)
        if kind == Kind.BARRIERS:
            what = f"{mine} waits at one __syncthreads() while thread {other.thread} waits at another"
            fix = "All threads must reach the same one: move it out of the branch or the uneven loop"
            return _found("barrier", mine, what + _on(other.place, mine.place), fix, times, other.place)
        if kind == Kind.UNNAMED:
            what = f"{mine} takes part in a warp operation whose mask, {size:#010x}, leaves it out"
            return _found("barrier", mine, what, "Name every lane that takes part", times)
        what = f"{mine} waits in a warp operation whose mask names lane {address}, which never arrives"
        fix = "Let all the lanes run it, or take the mask from __ballot_sync() before the branch"
        return _found("barrier", mine, what, fix, times)

    def _variable(self, address: int) -> str | None:
        return self.names.part(address, 1)[0] if self.names.space.around(address) else None

    def _race(self, mine: _Actor, other: _Actor, variant: int, address: int, step: int, times: int) -> Found:
        reach, wrote = variant & 3, [variant & races.LATER_WROTE, variant & races.EARLIER_WROTE]
        verbs = [
            "updated" if each.manner & 3 == records.UPDATE else "wrote" if did else "read"
            for each, did in zip((mine, other), wrote, strict=True)
        ]
        where = ["of the same warp", "of another warp", f"of block {other.block}"][reach]
        what = (
            f"{mine} {verbs[0]} {self.names.element(address, self.names.width(step))}, and "
            f"thread {other.thread} {where} {verbs[1]} it{_on(other.place, mine.place)}, with nothing to "
            "order the two"
        )
        manners, same_line = {mine.manner, other.manner}, mine.place == other.place
        if reach == races.OTHER_BLOCK and any(each & records.NARROW for each in manners):
            fix = "A _block atomic is atomic only within its block: use the ordinary one"
        elif same_line and verbs == ["wrote", "wrote"]:
            fix = "Give each thread an element of its own, or use an atomic such as atomicAdd"
        elif reach == races.OTHER_BLOCK:
            fix = (
                "Blocks run in any order. Use an atomic such as atomicAdd, write to a second array, split "
                "the work into two launches, or call __threadfence() before the atomic that hands data over"
            )
        elif same_line:
            fix = f"Use an atomic such as atomicAdd, or read first, call {_barrier(reach)}, and then write"
        else:
            fix = f"Call {_barrier(reach)} between the two, and in a loop also before it goes round"
        if records.VOLATILE in manners:
            fix += ". volatile alone orders nothing"
        found = _found("race", mine, what, fix, times, other.place, self._variable(address))
        # The example to keep is the one whose fix covers the others.
        return replace(found, rank=2 * reach + (verbs == ["wrote", "wrote"]))

    def unwritten(self, reader: _Actor, address: int, size: int, place: Place, use: str, times: int) -> Found:
        ending = f"and the value {use}{_on(place, reader.place)}"
        if not size:
            what = f"{reader} shuffled from lane {address}, which did not take part, {ending}"
            fix = "Keep all the lanes in the shuffle, with a neutral value for the spare ones"
            return _found("barrier", reader, what, fix, times, place)
        region = self.names.space.around(address)
        assert region
        what = f"{reader} read {self.names.element(address, size)}, which nothing had written, {ending}"
        fix = _SET_FIRST.get(
            region.space, "An out() array is not copied in: pass it without out(), or write first"
        )
        if region.from_heap or any(
            each is region and not array.whole for each, _, array in self.checker.arrays
        ):
            fix = "New memory holds garbage: write to it before reading"
        return _found("uninitialized", reader, what, fix, times, place, self._variable(address))

    def outputs(self, region: Region, offset: int, array: ObservedArray, whole_run: bool) -> list[Found]:
        history = self.checker.histories[0, region.start]
        if array.const or "marks" not in history.arrays:
            return []
        marks, origins = (history.arrays[name][offset : offset + array.size] for name in ("marks", "origins"))
        if not marks.any():
            return []
        width = len(array.data_bytes) if array.whole else 4
        bad = (marks != 0) & np.resize(np.frombuffer(array.data_bytes, bool), array.size)
        found, table = [], self.checker.origins()
        if self.checker.follows and (spoilt := np.flatnonzero(bad & (origins != 0))).size:
            lines = records.line_in(table["stamp"][origins[spoilt]])
            for line in np.unique(lines):
                first = int((group := spoilt[lines == line])[0])
                origin, element = (
                    table[origins[first]],
                    self.names.element(region.start + offset + first, width),
                )
                reader, place = self.actor(origin["stamp"]), self._stored_at(history, offset + first)
                times, use = len(np.unique(group // width)), f"ended up in {element}"
                found.append(
                    self.unwritten(reader, int(origin["place"]), int(origin["size"]), place, use, times)
                )
        missed = bad & (origins == 0)
        if whole_run and array.whole and missed.any() and not history.record["skipped"]:
            first, times = (
                int(missed.argmax()),
                int(np.logical_or.reduceat(missed, range(0, array.size, width)).sum()),
            )
            element = self.names.element(region.start + offset + first, width)
            total = count(-(-array.size // width), "element")
            what = f"{times:,} of the {total} of {array.name} {'was' if times == 1 else 'were'} never written"
            what += (
                f" in full, from {element}"
                if not marks[first - first % width :][:width].all()
                else f", from {element}"
            )
            fix = (
                "Check that the grid covers the array, that it is rounded up, and that no guard is too strict"
            )
            place = self._stored_at(history, offset + first)
            found.append(
                Found("uninitialized", (place,), None, None, what, fix, times, array.name, group="never")
            )
        return found

    def _stored_at(self, history: "History", offset: int) -> Place:
        """The line that wrote here, or else nearby."""
        if (writers := history.arrays.get("writers")) is None or not writers.any():
            return None, None
        before = writers[: (offset >> int(history.record["shift"][0])) + 1][::-1]
        nearest = before if before.any() else writers
        return self.actor(nearest[(nearest != 0).argmax()]).place


def _barrier(reach: int) -> str:
    return "__syncwarp()" if reach == races.SAME_WARP else "__syncthreads()"


def _on(place: Place, beside: Place) -> str:
    if place == beside or not place[1]:
        return ""
    return f" on line {place[1]}" + f" of {place[0]}" * (place[0] != beside[0])


def _found(
    kind: str,
    who: _Actor,
    what: str,
    fix: str,
    times: int,
    other: Place | None = None,
    variable: str | None = None,
) -> Found:
    places = tuple(dict.fromkeys([who.place, other or who.place]))
    return Found(kind, places, who.block, who.thread, what, fix, times, variable)


def report(checker: "Checker", explainer: Explainer) -> Checked:
    names, error = explainer.names, explainer.error()
    check, writer = checker.check[0], _Writer(checker, names)
    if checker.crash:
        raise checker.crash
    if check["stop"] == Stop.FOLLOW:
        return Checked([], [], needs_taint=True)
    found = [writer.describe(each) for each in checker.findings.records()]
    if not check["muted"]:
        found += [
            each
            for array in checker.arrays
            for each in writer.outputs(*array, not error and not check["stop"])
        ]
    notes = [_STOPS[check["stop"]]] if check["stop"] else []
    if check["muted"]:
        notes.append("After the failed assert, only races and other asserts were looked for.")
    elif error:
        what = str(error).partition(f"in {names.kernel}, ")[2].removesuffix(".") or str(error)
        kind = "barrier" if explainer.waits else error.kind
        fix = "Every thread that a barrier or a mask counts on must reach it" if kind == "barrier" else ""
        places = tuple(dict.fromkeys([(error.file, error.line), *explainer.waits]))
        found.append(Found(kind, places, error.block, error.thread, what, fix, 1, None))
        notes.append("The run could not go on after the last finding.")
    if check["node_count"] == memory_order.EVERYTHING:
        notes.append(
            "There were too many fences to follow, so later races may be missed. Use a smaller grid."
        )
    return Checked(_merge(found), notes)


def _merge(found: list[Found]) -> list[Found]:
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
        what = first.what + f". The same goes for {' and '.join(map(str, others))}" * bool(others)
        places = tuple(dict.fromkeys(place for each in (first, *group) for place in each.places))
        merged.append(replace(first, what=what, places=places, count=sum(each.count for each in group)))
    return merged
