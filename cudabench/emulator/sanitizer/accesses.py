"""Checking each access to memory: its address, its history, and whether its bytes were written."""

from typing import Any

from cudabench.emulator.jit import ir, memory_access, scheduler
from cudabench.emulator.jit.ir import (
    Cells,
    Native,
    Record,
    Value,
    Variable,
    count,
    forever,
    give,
    lanes_of,
    when,
    where,
)
from cudabench.emulator.jit.state import FAULTED, Space, launch_at, warp_at
from cudabench.emulator.jit.step import Step, handler, mask_of
from cudabench.emulator.sanitizer import races, records
from cudabench.emulator.sanitizer.records import (
    GRAIN,
    LANE_SHIFT,
    LINE,
    MANNER,
    OFFSET,
    OUTS,
    REACH,
    SIZE,
    SPACES,
    WATCH,
    Kind,
    Question,
    Stop,
    block_watch,
    check_of,
    note,
    stamp_of,
    warp_watch,
)

_MOST_FAULTS = 2**16  # of one warp


@Native
def watch_of(address: Value, place: Value, grain: Value, writes: Value) -> None:
    """The history of the region around a place, or zero if Python failed to make it.

    It has cells no larger than a `grain`. With none, it has marks if the access `writes`.
    """
    warp = warp_at(address)
    region, check = memory_access.region_of(warp, place), check_of(warp)
    table = Cells(where(region.in_block == 0, check.watches, block_watch(warp).watches), "u64")
    with when((found := table[memory_access.window_of(place)]) != 0):
        watch: Any = Record(WATCH, found)
        has_cells = where(watch.writers == 0, watch.shift | writes == 0, 1 << watch.shift <= grain)
        with when(where(grain == 0, (writes == 0) | (watch.marks != 0), has_cells)):
            give(found)
    give(ir.call_address(check.ask, ir.constant(Question.WATCH.value), address, place, grain, writes))


@Native
def _admit(address: Value, at: Value, stamp: Value, place: Value, writes: Value) -> None:
    """The history for a lane's access, or zero after noting that it is out of bounds or misaligned."""
    step = Step(at, at, at, address, at)
    region, size = memory_access.region_of(step.warp, place), step.word(SIZE)
    used = step.word(REACH)
    with when(
        memory_access.permits(region, place, size, step.word(SPACES))
        & (place - region.start + used < region.size)
    ):
        tracked = region.space & (Space.GLOBAL | Space.SHARED).value != 0
        give(watch_of(address, place, where(tracked, step.word(GRAIN), 0), writes))
    number = Variable(0)
    with when(region.space != 0), when((found := watch_of(address, place, 0, 0)) != 0):
        watch: Any = Record(WATCH, found)
        number.value, watch.skipped = watch.number, watch.skipped | writes
    variant = writes | (place - region.start < region.size).to("u64") << 1
    with when((fresh := note(step.warp, Kind.ADDRESS, stamp, 0, variant, number.value, place, size)) != 0):
        Record(records.FINDING, fresh).step = step.next
    warp_watch(step.warp).faults += 1
    with when(warp_watch(step.warp).faults > _MOST_FAULTS):
        records.stop(step.warp, Stop.STRAY)


def marks_at(warp: Any, watch: Any, region: Any, lane: Value, place: Value) -> Value:
    """The index of a lane's byte among the marks and the origins."""
    index: Value = (warp.number * 32 + lane) * region.stride + place - region.start
    return index


@Native
def _zero_results(at: Value, registers: Value, lanes: Value) -> None:
    step = Step(at, registers, at, at, at)
    skipped, index = Step(step.next, registers, at, at, at), Variable(0)
    with forever() as leave_if:
        leave_if((bits := step.word(index.value + OUTS)) == 0)
        for lane in lanes_of(lanes):
            for part in count(bits >> 5):
                skipped.cells(index.value)[lane * (bits >> 5) + part] = 0
        index.value += 1


@handler
def checked(step: Step, how: str, size: int, bits: int) -> Any:
    """Checks the access that the next step makes, and lets only the lanes with a good address make it."""
    warp, own, writes = step.warp, warp_watch(step.warp), how != "load"
    stamp, rest, good = stamp_of(warp, step.word(LINE)) | step.word(MANNER), Variable(step.mask), Variable(0)
    places = own.places
    ir.store(places.address, (step.cells(0, bits).all() + step.word(OFFSET).to(f"u{bits}")).to("u64"))
    with forever() as done_if:
        first = ir.intrinsic("cttz", rest.value)
        found = _admit(warp.address, step.address, stamp | first << LANE_SHIFT, places[first], int(writes))
        rest.value ^= 1 << first
        with when(found != 0):
            watch: Any = Record(WATCH, found)
            region = memory_access.region_of(warp, places[first])
            room, offsets = ir.maximum(region.size, size) - size, places.all() - region.start
            lanes = rest.value & mask_of((offsets <= room) & (places.all() & size - 1 == 0)) | 1 << first
            rest.value, good.value = rest.value & ~lanes, good.value | lanes
            with when(region.space & (Space.GLOBAL | Space.SHARED).value != 0):
                own.strayed |= lanes & own.expected
                if how == "store":
                    own.worked |= lanes
                    own.unstored = lanes
            with when(watch.writers != 0):
                races.track(step, watch, lanes, stamp, writes)
            with when(watch.marks != 0):
                _mark(step, watch, region, lanes, how, size)
        done_if(rest.value == 0)
    with when(launch_at(warp.launch).failed != 0):
        give(FAULTED)
    with when(good.value == step.mask):
        step.go(step.next)
    _zero_results(step.address, step.registers, step.mask ^ good.value)
    with when(good.value == 0):
        give(ir.load("u64", step.next + 8))
    return scheduler.run_step(step.next, warp.address, good.value)


def _mark(step: Step, watch: Any, region: Any, lanes: Value, how: str, size: int) -> None:
    """Note what is written. A read of anything else ends a run that cannot follow it."""
    warp, kind = step.warp, f"u{8 * size}"
    places, seen = warp_watch(warp).places, Variable(ir.constant(0, kind))
    start, stride = watch.marks + marks_at(warp, watch, region, ir.constant(0), ir.constant(0)), region.stride
    for lane in lanes_of(lanes):
        at = start + lane * stride + places[lane]
        if how != "store":
            seen.value |= ir.load(kind, at)
        if how != "load":
            ir.store(at, ir.constant(0, kind))
    with when((seen.value != 0) & (check_of(warp).follows == 0)):
        records.stop(warp, Stop.FOLLOW)
