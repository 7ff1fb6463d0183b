"""Which lanes run next, and when waiting ones are released.

A warp's lanes are split into groups that each stand at one step. A group is in the warp's ready queue or its
wait queue. The ready group that stands earliest in the code runs first, so groups that have diverged
reconverge at the first step that both reach.
"""

from typing import Any

from cudabench.emulator.jit import ir
from cudabench.emulator.jit.ir import (
    Cells,
    Native,
    Value,
    Variable,
    count,
    forever,
    give,
    lanes_of,
    when,
    where,
)
from cudabench.emulator.jit.state import (
    ARRIVING,
    CHANGED,
    DEFERRED,
    DEPTH_SHIFT,
    FAULTED,
    FUEL,
    MAX_DEPTH,
    PARKED,
    PAUSE,
    PROGRESS,
    RUN_ON_RELEASE,
    STEP_MASK,
    WARP,
    WARP_SYNC,
    Fault,
    Space,
    block_at,
    launch_at,
    warp_at,
)
from cudabench.emulator.jit.step import mask_of

ALL = 2**32 - 1  # the mask of every lane
# What `run_blocks` gives.
DONE = 0  # no block is left
FAILED = 1
STALLED = 2  # all its blocks only poll, perhaps for blocks that have not started
FROZEN = 3  # they only poll, and nothing at all changed during the call
# More rounds than it can take to give every lane of a warp its turn.
_FROZEN_ROUNDS = 150
_STALLED_ROUNDS = 2000


def run_step(step: Value, warp: Value, mask: Value) -> Value:
    """Run one step for these lanes, without going on. Gives what its handler does."""
    return ir.call_address(ir.load("u64", step), step, warp_at(warp).registers, mask, warp, ir.constant(0))


@Native
def park(warp_address: Value, key: Value, mask: Value) -> None:
    """Put lanes in the ready queue. They join any group that already has this key."""
    warp = warp_at(warp_address)
    keys = warp.ready_keys
    masks = warp.ready_masks
    size = warp.ready_count
    place = Variable(size)
    with forever() as leave_if:
        leave_if((index := place.value) == 0)
        with when(keys[index - 1] == key):
            masks[index - 1] |= mask
            give()
        leave_if(keys[index - 1] > key)
        place.value = index - 1
    for moved in count(size - place.value):
        keys[size - moved] = keys[size - moved - 1]
        masks[size - moved] = masks[size - moved - 1]
    keys[place.value] = key
    masks[place.value] = mask
    warp.ready_count = size + 1


@Native
def wait(warp_address: Value, key: Value, mask: Value, reason: Value) -> None:
    """Put lanes in the wait queue, until they are released for this `reason`."""
    warp = warp_at(warp_address)
    size = warp.wait_count
    for index in count(size):
        with when((warp.wait_keys[index] == key) & (warp.wait_kinds[index] == reason)):
            warp.wait_masks[index] |= mask
            give()
    warp.wait_keys[size] = key
    warp.wait_masks[size] = mask
    warp.wait_kinds[size] = reason
    warp.wait_count = size + 1


@Native
def release(warp_address: Value, reason: Value, lanes: Value) -> None:
    """Make ready those of these lanes that wait for this `reason`."""
    warp = warp_at(warp_address)
    kept = Variable(0)
    for index in count(warp.wait_count):
        key = Variable(warp.wait_keys[index])
        mask = warp.wait_masks[index]
        awaited = warp.wait_kinds[index]
        freed = where(awaited & RUN_ON_RELEASE - 1 == reason, mask & lanes, 0)
        warp.wait_keys[kept.value] = key.value
        warp.wait_kinds[kept.value] = awaited
        warp.wait_masks[kept.value] = mask ^ freed
        kept.value += (mask != freed).to("u64")
        with when(freed != 0):
            # At once, because the first group to run on could overwrite what the others exchanged.
            with when(awaited & RUN_ON_RELEASE != 0):
                key.value = key.value & ~STEP_MASK | run_step(key.value & STEP_MASK, warp_address, freed)
            park(warp_address, key.value, freed)
    warp.wait_count = kept.value


@Native
def release_warp_syncs(warp_address: Value) -> None:
    """Release the lanes whose warp operation now has all the living members that it names."""
    warp = warp_at(warp_address)
    complete = Variable(0)
    for index in count(warp.wait_count):
        operation = warp.wait_kinds[index]
        arrived = Variable(0)
        with when(operation & RUN_ON_RELEASE - 1 == WARP_SYNC):
            for other in count(warp.wait_count):
                arrived.value |= where(warp.wait_kinds[other] == operation, warp.wait_masks[other], 0)
            for lane in lanes_of(warp.wait_masks[index]):
                members = warp.members[lane]
                peers = mask_of(warp.members.all() == members) & arrived.value
                complete.value |= where(members.to("u64") & warp.alive & ~peers == 0, 1 << lane, 0)
    release(warp_address, WARP_SYNC, complete.value)


@Native
def _release_barrier(block_address: Value, barrier: Value) -> None:
    """Release every warp that waits at a barrier, and reset the barrier."""
    block = block_at(block_address)
    with when((observer := launch_at(block.launch).on_barrier_release) != 0):
        ir.call_address(observer, block_address, barrier)
    for number in lanes_of(block.waiting[barrier]):
        warp = warp_at(block.warps + number * WARP.itemsize)
        simple = (warp.wait_masks[0] == warp.alive) & (warp.wait_kinds[0] == barrier)
        with when(simple):
            warp.ready_keys[0] = warp.wait_keys[0]
            warp.ready_masks[0] = warp.wait_masks[0]
            warp.ready_count = 1
            warp.wait_count = 0
        with when(~simple):
            release(warp.address, barrier, ALL)
    for field in (block.arrived, block.waiting, block.votes, block.voters):
        field[barrier] = 0
    block.pending &= ~(1 << barrier)


def _release_if_complete(block: Any, barrier: Value) -> None:
    """Release a barrier if it has its thread count, or if every living warp waits there."""
    expected = block.expected[barrier]
    counted = (expected != 0) & (block.arrived[barrier] * 32 >= expected)
    with when(counted | (ir.intrinsic("ctpop", block.waiting[barrier]) == block.live_warps)):
        _release_barrier(block.address, barrier)


def count_warp_at_barrier(warp: Any, barrier: Value, waits: Value | int) -> None:
    """Count a whole warp as having arrived. `waits` is 0 after a bar.arrive, and otherwise 1."""
    block = block_at(warp.block)
    block.arrived[barrier] += 1
    block.waiting[barrier] |= waits << warp.number
    block.pending |= 1 << barrier
    _release_if_complete(block, barrier)


@Native
def arrive(warp_address: Value, barrier: Value) -> None:
    """Count the warp in at a barrier, if all its living lanes are there."""
    warp = warp_at(warp_address)
    with when(warp.at_barrier[barrier].to("u64") == warp.alive):
        warp.at_barrier[barrier] = 0
        release(warp_address, barrier | ARRIVING, ALL)
        count_warp_at_barrier(warp, barrier, (warp.wait_count != 0).to("u64"))


@Native
def retire(warp_address: Value, mask: Value) -> None:
    """End these threads. Barriers and warp operations no longer wait for them."""
    warp = warp_at(warp_address)
    block = block_at(warp.block)
    warp.alive &= ~mask
    warp.activity |= PROGRESS
    with when(warp.alive == 0):
        block.live_warps -= 1
        for barrier in lanes_of(block.pending):
            _release_if_complete(block, barrier)
    with when(warp.wait_count != 0):
        release_warp_syncs(warp_address)
        for barrier in count(16):
            arrive(warp_address, barrier)


@Native
def _run_warp(warp_address: Value) -> None:
    """Run a warp's ready groups. Gives PARKED once all its lanes wait or have ended, or PAUSE or FAULTED."""
    warp = warp_at(warp_address)
    registers = warp.registers
    with forever():
        with when((size := warp.ready_count) == 0):
            with when(warp.deferred != 0):
                warp.deferred = 0
                release(warp_address, DEFERRED, ALL)
            give(where(warp.ready_count == 0, PARKED, PAUSE))
        key = warp.ready_keys[size - 1]
        mask = warp.ready_masks[size - 1]
        warp.ready_count = size - 1
        warp.depth = MAX_DEPTH - (key >> DEPTH_SHIFT)
        step = Variable(key & STEP_MASK)
        depth = key & ~STEP_MASK
        # The next group's step, if it is in the same call. Reading before the array gives another field.
        rival = where(size > 1, warp.ready_keys[size - 2], 2**64 - 1)
        limit = ir.minimum(rival - depth, STEP_MASK)
        with forever() as leave_if:
            now = step.value
            step.value = ir.call_address(ir.load("u64", now), now, registers, mask, warp_address, limit)
            leave_if(step.value >= limit)
        with when(step.value > PARKED):
            give(step.value)
        with when(step.value != PARKED):
            park(warp_address, depth | step.value, mask)


@Native
def _note_change(warp_address: Value) -> None:
    """Set CHANGED in a polling warp's activity if its registers differ from its last pause.

    With the same registers, it will go on polling until memory changes.
    """
    warp = warp_at(warp_address)
    launch = launch_at(warp.launch)
    total = Variable(0)
    words = Cells(warp.registers + launch.state_start, "u64")
    for index in count(launch.state_words):
        mixed = (total.value ^ words[index]) * 0x9E3779B97F4A7C15
        total.value = mixed ^ mixed >> 32
    warp.activity |= where(total.value == warp.hash, 0, CHANGED)
    warp.hash = total.value


@Native
def _run_block(block_address: Value) -> None:
    """Run a block's warps in turn, until it ends, faults, or has had a round in which a warp paused."""
    block = block_at(block_address)
    with forever() as leave_if:
        ran = Variable(0)
        paused = Variable(0)
        for number in count(launch_at(block.launch).warps):
            warp = warp_at(block.warps + number * WARP.itemsize)
            with when(warp.ready_count != 0):
                result = _run_warp(warp.address)
                with when(result == FAULTED):
                    give()
                with when((result == PAUSE) & (warp.activity == 0)):
                    _note_change(warp.address)
                block.activity |= warp.activity | where(result == PAUSE, 0, CHANGED)
                warp.activity = 0
                ran.value = 1
                paused.value |= (result == PAUSE).to("u64")
        block.running = block.live_warps
        leave_if((block.live_warps == 0) | (paused.value != 0))
        with when(ran.value == 0):
            block.fault = Fault.DEADLOCK
            launch_at(block.launch).failed = 1
            give()


@Native
def _start_block(block_address: Value, claim: Value) -> None:
    """Start the grid's next block in a free slot, if one is left. See `run_blocks` for `claim`."""
    block = block_at(block_address)
    claimed = Cells(claim, "u64")
    launch = launch_at(block.launch)
    with when((claimed[0] >= claimed[1]) & ((taken := ir.load("u64", launch.counter)) < launch.blocks)):
        # Several at once while many are left: neighbouring blocks, and the counter, share cache lines.
        many = where(launch.blocks - taken > launch.threads * 256, 16, 1)
        first = ir.fetch_add(launch.counter, many)
        claimed[0] = first
        claimed[1] = ir.minimum(first + many, launch.blocks)
    with when((index := claimed[0]) < claimed[1]):
        claimed[0] = index + 1
        chosen = Variable(
            index + launch.first - where(index + launch.first < launch.blocks, 0, launch.blocks)
        )
        with when(launch.chosen != 0):
            chosen.value = Cells(launch.chosen, "u64")[index]
        index = chosen.value
        row = index / launch.grid_x
        block.index = index
        block.ctaid_x = index % launch.grid_x
        block.ctaid_y = row % launch.grid_y
        block.ctaid_z = row / launch.grid_y
        block.running = block.live_warps = launch.warps
        block.activity = PROGRESS
        for number in count(launch.warps):
            warp = warp_at(block.warps + number * WARP.itemsize)
            warp.alive = warp.ready_masks[0] = warp.lanes
            warp.ready_keys[0] = MAX_DEPTH << DEPTH_SHIFT | launch.entry
            warp.ready_count = 1
            warp.fuel = FUEL
            warp.starving = 0
        with when(launch.on_block_start != 0):
            ir.call_address(launch.on_block_start, block_address)


@Native
def run_blocks(slots: Value, size: Value, claim: Value) -> None:
    """Do one worker thread's work: run the grid's blocks in these `size` slots, which take turns.

    `claim` points to the first and the end of the blocks that the thread has taken but not started. Gives
    DONE, FAILED, STALLED or FROZEN.
    """
    blocks = Cells(slots, "u64")
    frozen = Variable(0)
    stalled = Variable(0)
    launch = launch_at(block_at(blocks[0]).launch)
    moved = Variable(0)
    with forever():
        activity = Variable(0)
        busy = Variable(0)
        for index in count(size):
            block = block_at(blocks[index])
            with when(block.running == 0):
                _start_block(block.address, claim)
            with when(block.running != 0):
                _run_block(block.address)
                activity.value |= block.activity
                block.activity = 0
                busy.value = 1
            with when(launch.failed != 0):
                give(FAILED)
        with when(busy.value == 0):
            give(DONE)
        moved.value |= activity.value
        frozen.value = where(activity.value == 0, frozen.value + 1, 0)
        stalled.value = where(activity.value & (PROGRESS | Space.GLOBAL.value) == 0, stalled.value + 1, 0)
        with when(frozen.value == _FROZEN_ROUNDS):
            give(where(moved.value == 0, FROZEN, STALLED))
        with when(stalled.value == _STALLED_ROUNDS):
            give(STALLED)
