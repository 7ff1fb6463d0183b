"""Finding races. Each cell of memory remembers its last writer, its last reader, and one other access."""

from typing import Any

from cudabench.emulator.jit import ir, memory_access, scheduler
from cudabench.emulator.jit.ir import (
    Cells,
    Native,
    Record,
    Value,
    Variable,
    count,
    give,
    lanes_of,
    when,
    where,
)
from cudabench.emulator.jit.state import warp_at
from cudabench.emulator.jit.step import Step, mask_of
from cudabench.emulator.sanitizer import records
from cudabench.emulator.sanitizer.memory_order import join, node_at, ordered, word
from cudabench.emulator.sanitizer.records import (
    ACQUIRES,
    ATOMIC,
    DEFERRED,
    DEFERRED_READS,
    LANE_SHIFT,
    LIVE,
    NARROW,
    PLAIN,
    SIZE,
    UPDATE,
    VOLATILE,
    WARP_SHIFT,
    WATCH,
    Kind,
    block_watch,
    check_of,
    note,
    warp_watch,
)

# The variant of a race: how far apart the threads are, and which of the two accesses wrote.
SAME_WARP, SAME_BLOCK, OTHER_BLOCK = range(3)
EARLIER_WROTE, LATER_WROTE = 4, 8
_EARLIER_WRITE = PLAIN | NARROW  # a manner that no access has, for a write kept among the readers


class _Present:
    """The quick tests of an earlier stamp, for one warp's accesses to one region."""

    def __init__(self, warp: Any, region: Any) -> None:
        check, shared = check_of(warp), region.in_block != 0
        self.threads, self.barrier = check.threads, block_watch(warp).barrier
        # Shared memory may hold the stamps of an earlier block, which are all below the barrier.
        self.blocks = where(shared, 0, check.blocks)
        self.far = where(shared, 2**WARP_SHIFT, 1 << check.block_shift)

    def follows(self, stamp: Any, mine: Value) -> Any:
        apart = stamp ^ mine
        return (
            (apart & self.threads == 0) | ((stamp < self.barrier) & (apart & self.blocks == 0)) | (stamp == 0)
        )

    def rather(self, newer: Any, older: Any, mine: Value) -> Any:
        """Of two stamps, the one that a later write is likelier to race with."""
        further = (newer ^ mine) & self.threads >= ir.minimum((older ^ mine) & self.threads, self.far)
        return where(~self.follows(newer, mine) & (self.follows(older, mine) | further), newer, older)


def _tolerates(check: Any, writer: Value, other: Value, lowest: int) -> Any:
    """Whether a write and another access are atomic enough for each other."""
    reach = ((writer | other) & NARROW == 0) | ((writer ^ other) & check.blocks == 0)
    return (writer & 3 >= ATOMIC) & (other & 3 >= lowest) & reach


@Native
def _race(
    address: Value, earlier: Value, mine: Value, place: Value, watch: Value, at: Value, wrote: Value
) -> None:
    warp = warp_at(address)
    apart = (earlier ^ mine) & check_of(warp).threads
    reach = (apart >= 2**WARP_SHIFT).to("u64") + (apart & check_of(warp).blocks != 0).to("u64")
    earlier = where(earlier & 7 == _EARLIER_WRITE, earlier & -8, earlier)
    fresh = note(warp, Kind.RACE, mine, earlier, reach | wrote, Record(WATCH, watch).number, place)
    with when(fresh != 0):
        Record(records.FINDING, fresh).step = ir.load("u64", at + 8)
    give(1)


def _planes(watch: Any) -> list[Value]:
    return [watch.writers, watch.readers, watch.others]


class _Cell:
    def __init__(self, address: Value, at: Value, watch: Value, place: Value) -> None:
        self.step = Step(at, at, at, address, at)
        self.warp, self.place, self.watch = self.step.warp, place, Record(WATCH, watch)
        self.region = memory_access.region_of(self.warp, place)
        self.check, self.present = check_of(self.warp), _Present(self.warp, self.region)
        index = place - self.region.start >> self.watch.shift
        self.writer, self.reader, self.other = (
            Cells(each + 8 * index, "u64") for each in _planes(self.watch)
        )
        self.link = Cells(self.watch.links + 4 * index, "u32")

    def published(self, mine: Value) -> Value:
        """The node that the atomic writes here have left."""
        last, found = self.writer[0], Variable(0)
        current = (self.region.in_block == 0) | ((last ^ mine) & self.check.blocks == 0)
        with when((last & 3 >= ATOMIC) & current & (self.check.node_count != 0)):
            found.value = word(self.link, 0)
        return found.value  # type: ignore[no-any-return]

    def acquire(self, node: Value, mine: Value) -> None:
        with when(node != 0):
            known, lane = warp_watch(self.warp).known, mine >> LANE_SHIFT & 31
            known[lane], block_watch(self.warp).linked = join(self.check.address, word(known, lane), node), 1

    def unordered(self, stamp: Value, mine: Value, harmless: Any, was_read: Any) -> Any:
        found = Variable(0)
        with when(~self.present.follows(stamp, mine) & ~harmless):
            found.value = ordered(self.warp.address, stamp, mine, was_read) ^ 1
        return found.value != 0

    def race(self, stamp: Value, mine: Value, wrote: Value | int) -> Value:
        return _race(self.warp.address, stamp, mine, self.place, self.watch.address, self.step.address, wrote)


@Native
def _read(address: Value, at: Value, watch: Value, place: Value, mine: Value) -> None:
    """A read that a quick test could not clear. Gives whether it races."""
    cell = _Cell(address, at, watch, place)
    with when(mine & 3 != PLAIN):
        cell.acquire(cell.published(mine), mine)
    last, before = cell.writer[0], cell.other[0]
    for stamp in (last, where((last & 3 >= ATOMIC) & (before & 3 == UPDATE), before, 0)):
        with when(cell.unordered(stamp, mine, _tolerates(cell.check, stamp, mine, VOLATILE), 0)):
            give(cell.race(stamp, mine, EARLIER_WROTE))


def _changes(cell: _Cell, lane: Value) -> Any:
    """Whether this lane's store differs from what is there, found by making it, after the lanes before it."""
    warp, own, store = cell.warp, warp_watch(cell.warp), cell.step.next
    start = own.places[lane]
    with when(own.unstored >> lane & 1 != 0):
        with when((earlier := own.unstored & (1 << lane) - 1) != 0):
            scheduler.run_step(store, warp.address, earlier)
        host = memory_access.host_of(warp, cell.region) + start - cell.region.start
        before = ir.load("u8", host, 32)
        scheduler.run_step(store, warp.address, 1 << lane)
        own.changed, own.unstored = mask_of(ir.load("u8", host, 32) != before), own.unstored & -2 << lane
    return own.changed >> cell.place - start & (1 << (1 << cell.watch.shift)) - 1 != 0


@Native
def _write(address: Value, at: Value, watch: Value, place: Value, given: Value) -> None:
    """Like `_read`, and it records the write."""
    cell, raced, lane = _Cell(address, at, watch, place), Variable(0), given >> LANE_SHIFT & 31
    own, check, present = warp_watch(cell.warp), cell.check, cell.present
    last, readers, fenced = cell.writer[0], [cell.reader[0], cell.other[0]], word(own.fenced, lane)
    # After a fence, a volatile store is a flag that publishes, unless it only updates what it has just read.
    reread = [
        ((each ^ given) & check.threads == 0) & (each >= node_at(check, fenced).time) for each in readers
    ]
    flag = (
        (given & 3 == VOLATILE)
        & (fenced != 0)
        & (~(reread[0] | reread[1]) | (own.publishing >> lane & 1 != 0))
    )
    mine = given + flag.to("u64")
    with when(mine & 3 >= ATOMIC):
        published = cell.published(mine)
        cell.acquire(where(cell.step.word(ACQUIRES) != 0, published, 0), mine)
        with when(check.node_count != 0):
            cell.link[0] = join(check.address, where(mine & 3 == UPDATE, published, 0), fenced)
    for stamp in readers:
        wrote = (stamp & 3 == UPDATE) | (stamp & 7 == _EARLIER_WRITE)
        harmless = _tolerates(check, mine, stamp, VOLATILE) | (raced.value != 0)
        with when(cell.unordered(stamp, mine, harmless, (~wrote).to("u64"))):
            raced.value = cell.race(stamp, mine, where(wrote, EARLIER_WROTE | LATER_WROTE, LATER_WROTE))
    together = _tolerates(check, last, mine, ATOMIC)
    with when(cell.unordered(last, mine, together | (raced.value != 0), 0)):
        differs = Variable(1)
        with when((mine & 3 != UPDATE) & (last & 3 != UPDATE)):
            differs.value = _changes(cell, lane).to("u64")
        with when(differs.value != 0):
            raced.value = cell.race(last, mine, EARLIER_WROTE | LATER_WROTE)
    with when(together):  # a plain access must wait for every atomic write, so keep one more
        cell.other[0], cell.watch.was_read = present.rather(last | UPDATE, readers[1], mine), 1
    with when((mine & 3 >= ATOMIC) & (last & 3 < ATOMIC) & (last != 0)):  # and every atomic for this one
        cell.other[0] = present.rather(readers[0], readers[1], mine)
        cell.reader[0], cell.watch.was_read = last & -8 | _EARLIER_WRITE, 1
    with when((mine & 3 < ATOMIC) & (readers[0] | readers[1] != 0)):
        cell.reader[0] = cell.other[0] = 0
    cell.writer[0] = mine
    give(raced.value)


def _side_by_side(watch: Any, present: _Present, first: Value, stamp: Value, writes: bool) -> None:
    """The usual access, of 32 cells in a row, all at once. Returns from the function if that settles it."""
    mine = stamp | ir.constant([lane << LANE_SHIFT for lane in range(32)])
    writers, readers, others = (Cells(each + 8 * first, "u64") for each in _planes(watch))
    last = writers.all()
    quick = Variable(mask_of(present.follows(last, mine) & (last & 3 < ATOMIC)))
    if writes:
        with when(watch.was_read != 0):
            quick.value &= mask_of(present.follows(readers.all(), mine) & present.follows(others.all(), mine))
    with when(quick.value == scheduler.ALL):
        if not writes:
            ir.store(others.address, present.rather(readers.all(), others.all(), mine))
        ir.store((writers if writes else readers).address, mine)
        give()


def _tracker(writes: bool) -> Native:
    def track(address: Value, at: Value, found: Value, lanes: Value, stamp: Value, listed: Value) -> None:
        """Compare these lanes' accesses with a region's history, and add them to it."""
        step, places = Step(at, at, at, address, at), Cells(listed, "u64")
        watch: Any = Record(WATCH, found)
        region = memory_access.region_of(step.warp, places[ir.intrinsic("cttz", lanes)])
        present, start, shift, was_read = (
            _Present(step.warp, region),
            region.start,
            watch.shift,
            watch.was_read,
        )
        writers, readers, others = (Cells(each, "u64") for each in _planes(watch))
        live, cells, special = step.word(LIVE), step.word(SIZE) >> shift, stamp & 3 != PLAIN
        if not writes:
            watch.was_read = 1
        row = places.all() - places[0] == ir.constant(range(32)) << shift
        with when((mask_of(row) & lanes == scheduler.ALL) & (cells == 1) & (live != 0) & ~special):
            _side_by_side(watch, present, places[0] - start >> shift, stamp, writes)
        for lane in lanes_of(lanes):
            mine, first, raced = stamp | lane << LANE_SHIFT, places[lane] - start >> shift, Variable(0)
            for part in count(cells):
                index = first + part
                with when(live >> (part << shift) & 1 != 0):
                    quick = Variable(present.follows(writers[index], mine) & ~special)
                    place = start + (index << shift)
                    if writes:
                        with when(was_read != 0):
                            quick.value &= present.follows(readers[index], mine) & present.follows(
                                others[index], mine
                            )
                        with when(~quick.value & (raced.value == 0)):
                            raced.value = _write(address, at, found, place, mine)
                        with when(quick.value | (raced.value != 0)):
                            writers[index] = mine
                    else:
                        with when((~quick.value | (writers[index] & 3 >= ATOMIC)) & (raced.value == 0)):
                            raced.value = _read(address, at, found, place, mine)
                        others[index], readers[index] = (
                            present.rather(readers[index], others[index], mine),
                            mine,
                        )

    return Native(track)


_track_reads, _track_writes = _tracker(False), _tracker(True)


@Native
def _catch_up(address: Value, found: Value) -> None:
    watch: Any = Record(WATCH, found)
    with when(watch.deferred_since == block_watch(warp_at(address)).barrier):
        for index in count(watch.deferred_count):
            read = Record(DEFERRED, watch.deferred + index * DEFERRED.itemsize)
            _track_reads(address, read.step, found, read.lanes, read.stamp, read.at("places"))
    watch.deferred_count = 0


def track(step: Step, watch: Any, lanes: Value, stamp: Value, writes: bool) -> None:
    """Most reads of shared memory have no write between the same two barriers, so they are only listed."""
    warp, places, barrier = step.warp, warp_watch(step.warp).places, block_watch(step.warp).barrier
    if writes:
        with when(watch.deferred_count != 0):
            _catch_up(warp.address, watch.address)
        watch.written = stamp
        _track_writes(warp.address, step.address, watch.address, lanes, stamp, places.address)
        return
    defers = (watch.deferred != 0) & (watch.written < barrier) & (stamp & 3 == PLAIN)
    with when(~defers | (watch.deferred_since != barrier) | (watch.deferred_count == DEFERRED_READS)):
        _catch_up(warp.address, watch.address)
        watch.deferred_since = barrier
    with when(defers):
        read = Record(DEFERRED, watch.deferred + watch.deferred_count * DEFERRED.itemsize)
        read.step, read.lanes, read.stamp = step.address, lanes, stamp
        ir.store(read.at("places"), places.all())
        watch.deferred_count += 1
    with when(~defers):
        _track_reads(warp.address, step.address, watch.address, lanes, stamp, places.address)
