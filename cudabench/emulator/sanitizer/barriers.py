"""Checking barriers, warp operations and asserts, and recording the order that they give."""

from typing import Any

from cudabench.emulator.jit import ir, scheduler
from cudabench.emulator.jit.ir import (
    Cells,
    Native,
    Record,
    Value,
    Variable,
    count,
    forever,
    lanes_of,
    when,
    where,
)
from cudabench.emulator.jit.state import FINISH, MEETING, PARKED, WARP, block_at, launch_at, warp_at
from cudabench.emulator.jit.step import Step, handler, mask_of, truths
from cudabench.emulator.sanitizer.memory_order import fence, fill, join_lanes, word
from cudabench.emulator.sanitizer.records import (
    BLOCK_WATCH,
    CHECK,
    WARP_SHIFT,
    WATCH,
    Kind,
    Question,
    block_watch,
    check_of,
    note,
    stamp_of,
    tick,
    warp_watch,
)


def _warp(block: Any, number: Value) -> Any:
    return warp_at(block.warps + number * WARP.itemsize)


def _first(step: Step, line: Value, lanes: Value | None = None) -> Value:
    return stamp_of(step.warp, line, ir.intrinsic("cttz", step.mask if lanes is None else lanes))


@Native
def block_started(address: Value) -> None:
    block = block_at(address)
    launch = launch_at(block.launch)
    watch: Any = Record(BLOCK_WATCH, block.watch)
    check: Any = Record(CHECK, launch.watch)
    watch.barrier, watch.waits_at = tick(check, address), 0
    for number in count(launch.warps):
        own = warp_watch(_warp(block, number))
        own.who = block.index << check.block_shift | number << WARP_SHIFT
        own.worked = own.publishing = own.expected = own.strayed = own.faults = 0
        with when(watch.linked != 0):
            for nodes in (own.known, own.fenced):
                ir.store(nodes.address, ir.constant(0, "u32", 32))
    watch.linked, current = 0, Variable(watch.first_watch)
    with forever() as leave_if:
        leave_if(current.value == 0)
        region: Any = Record(WATCH, current.value)
        ir.call("memset", "u64", 0, region.marks, ir.constant(255, "u32"), region.bytes)
        ir.call("memset", "u64", 0, region.origins, ir.constant(0, "u32"), 4 * region.bytes * check.follows)
        current.value = region.next


@handler
def at_syncthreads(step: Step) -> None:
    """Line."""
    block = block_watch(step.warp)
    with when(block.waits_at != step.address):
        mine = _first(step, step.word(0))
        with when(block.waits_at != 0):
            note(step.warp, Kind.BARRIERS, mine, block.waiter)
        with when(block.waits_at == 0):
            block.waits_at, block.waiter = step.address, mine


@handler
def at_named_barrier(step: Step) -> None:
    """Number. Only some warps may meet here, so each publishes to the others."""
    own, block, number = warp_watch(step.warp), block_watch(step.warp), step.first(0) & 15
    fence(step.warp.address, step.mask, 1)
    block.published[number] = join_lanes(
        own.check, word(block.published, number), own.fenced.address, step.mask
    )


@Native
def barrier_opened(address: Value, number: Value) -> None:
    block = block_at(address)
    watch: Any = Record(BLOCK_WATCH, block.watch)
    check, waiting = Record(CHECK, launch_at(block.launch).watch), block.waiting[number]
    watch.waits_at = where(number == 0, 0, watch.waits_at)
    with when(ir.intrinsic("ctpop", waiting) == block.live_warps):
        watch.barrier = tick(check, address)
    with when(watch.linked != 0):
        known, fenced = Variable(word(watch.published, number)), Variable(word(watch.published, number))
        watch.published[number], publishing = 0, Variable(0)
        for index in lanes_of(waiting):
            own = warp_watch(_warp(block, index))
            known.value = join_lanes(check.address, known.value, own.known.address, scheduler.ALL)
            fenced.value = join_lanes(check.address, fenced.value, own.fenced.address, scheduler.ALL)
            publishing.value |= own.publishing
        for index in lanes_of(waiting):
            own = warp_watch(_warp(block, index))
            own.publishing = where(publishing.value != 0, scheduler.ALL, 0)
            fill(own.known, ir.constant(scheduler.ALL), known.value)
            fill(own.fenced, ir.constant(scheduler.ALL), fenced.value)


@handler
def at_warp_operation(step: Step) -> None:
    """Members, line."""
    warp, own, members = step.warp, warp_watch(step.warp), step.cells(0).all()
    unnamed = step.mask & mask_of(members & ir.constant([1 << lane for lane in range(32)], "u32") == 0)
    with when(unnamed != 0):
        mask = step.cells(0)[ir.intrinsic("cttz", unnamed)].to("u64")
        note(warp, Kind.UNNAMED, _first(step, step.word(1), unnamed), size=mask)
    own.expected &= ~step.mask
    own.strayed &= ~step.mask
    missing = Variable(
        ir.reduce("or", where(truths(step.mask), members, 0)).to("u64") & warp.alive & ~step.mask
    )
    with when(missing.value != 0):
        for index in count(warp.wait_count):
            missing.value &= ~where(warp.wait_kinds[index] & FINISH - 1 == MEETING, warp.wait_masks[index], 0)
        with when(missing.value != 0):
            own.expected, own.awaited = own.expected | missing.value, _first(step, step.word(1))


@handler
def at_exit(step: Step) -> None:
    """A lane that has ended is exempt from a mask, but not one that first went on with other work."""
    own = warp_watch(step.warp)
    with when((absent := own.strayed & step.mask) != 0):
        note(step.warp, Kind.ABSENT, own.awaited, address=ir.intrinsic("cttz", absent), size=absent)


@Native
def _meet(address: Value, members: Value, orders: Value) -> None:
    warp = warp_at(address)
    own, check = warp_watch(warp), check_of(warp)
    own.met = now = tick(check, warp.block)
    whole = members & warp.alive == warp.alive
    own.synced = where((orders != 0) & whole, now, own.synced)
    with when((orders != 0) & ~whole):
        row = Variable(where(truths(members), now, ir.constant(0, "u64", 32)))
        for lane in lanes_of(members):
            row.value = ir.maximum(row.value, Cells(own.pairs.address + 256 * lane, "u64").all())
        for lane in lanes_of(members):
            ir.store(own.pairs.address + 256 * lane, row.value)
    with when(block_watch(warp).linked != 0):
        for nodes in (own.known, own.fenced):
            fill(nodes, members, join_lanes(check.address, 0, nodes.address, members))


@handler
def met(step: Step) -> Any:
    """Members, whether it orders memory, and how many of the next steps must run before any other lanes."""
    rest, members = Variable(step.mask), step.cells(0)
    with forever() as leave_if:
        group = members[ir.intrinsic("cttz", rest.value)]
        _meet(step.warp.address, group.to("u64"), step.word(1))
        rest.value &= mask_of(members.all() != group)
        leave_if(rest.value == 0)
    following = Variable(step.next)
    for _ in count(step.word(2)):
        following.value = scheduler.run_step(following.value, step.warp.address, step.mask)
    return following.value


@handler
def failed_assert(step: Step) -> Any:
    """Line. The threads end, so that the others can be counted."""
    for lane in lanes_of(step.mask):
        with when((fresh := note(step.warp, Kind.ASSERT, stamp_of(step.warp, step.word(0), lane))) != 0):
            question = ir.constant(Question.ASSERTION.value)
            ir.call_address(check_of(step.warp).ask, question, step.warp.address, fresh, lane, lane)
    check_of(step.warp).muted = 1
    scheduler.retire(step.warp.address, step.mask)
    return PARKED
