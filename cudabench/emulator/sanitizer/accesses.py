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
    OFFSET,
    ORDER,
    OUTS,
    REACH,
    SHADOW,
    SIZE,
    SPACES,
    FindingKind,
    Request,
    Stop,
    block_state,
    check_of,
    record_finding,
    stamp_of,
    warp_state,
)

_MOST_FAULTS = 2**16  # of one warp


@Native
def shadow_of(warp_address: Value, address: Value, grain: Value, writes: Value) -> None:
    """The history of the region around a place, or zero if Python failed to make it.

    It has cells no larger than a `grain`. With none, it has shadow_bits if the access `writes`.
    """
    warp = warp_at(warp_address)
    region = memory_access.region_of(warp, address)
    check = check_of(warp)
    table = Cells(where(region.in_block == 0, check.shadows, block_state(warp).shadows), "u64")
    with when((found := table[memory_access.window_of(address)]) != 0):
        shadow: Any = Record(SHADOW, found)
        has_cells = where(shadow.writers == 0, shadow.shift | writes == 0, 1 << shadow.shift <= grain)
        with when(where(grain == 0, (writes == 0) | (shadow.shadow_bits != 0), has_cells)):
            give(found)
    give(
        ir.call_address(
            check.callback, ir.constant(Request.SHADOW.value), warp_address, address, grain, writes
        )
    )


@Native
def _admit(warp_address: Value, step_address: Value, stamp: Value, address: Value, writes: Value) -> None:
    """The history for a lane's access, or zero after noting that it is out of bounds or misaligned."""
    step = Step(step_address, step_address, step_address, warp_address, step_address)
    region = memory_access.region_of(step.warp, address)
    size = step.word(SIZE)
    used = step.word(REACH)
    with when(
        memory_access.permits(region, address, size, step.word(SPACES))
        & (address - region.start + used < region.size)
    ):
        tracked = region.space & (Space.GLOBAL | Space.SHARED).value != 0
        give(shadow_of(warp_address, address, where(tracked, step.word(GRAIN), 0), writes))
    number = Variable(0)
    with when(region.space != 0), when((found := shadow_of(warp_address, address, 0, 0)) != 0):
        shadow: Any = Record(SHADOW, found)
        number.value = shadow.number
        shadow.skipped = shadow.skipped | writes
    variant = writes | (address - region.start < region.size).to("u64") << 1
    with when(
        (
            fresh := record_finding(
                step.warp, FindingKind.ADDRESS, stamp, 0, variant, number.value, address, size
            )
        )
        != 0
    ):
        Record(records.FINDING, fresh).step = step.next
    warp_state(step.warp).faults += 1
    with when(warp_state(step.warp).faults > _MOST_FAULTS):
        records.stop(step.warp, Stop.STRAY)


def shadow_index(warp: Any, shadow: Any, region: Any, lane: Value, address: Value) -> Value:
    """The index of a lane's byte among the shadow_bits and the origins."""
    index: Value = (warp.number * 32 + lane) * region.stride + address - region.start
    return index


@Native
def _zero_results(step_address: Value, registers: Value, lanes: Value) -> None:
    step = Step(step_address, registers, step_address, step_address, step_address)
    skipped = Step(step.next, registers, step_address, step_address, step_address)
    index = Variable(0)
    with forever() as leave_if:
        leave_if((bits := step.word(index.value + OUTS)) == 0)
        for lane in lanes_of(lanes):
            for part in count(bits >> 5):
                skipped.cells(index.value)[lane * (bits >> 5) + part] = 0
        index.value += 1


@handler
def check_access(step: Step, how: str, size: int, bits: int) -> Any:
    """Checks the access that the next step makes, and lets only the lanes with a good address make it."""
    warp = step.warp
    own = warp_state(step.warp)
    writes = how != "load"
    stamp = stamp_of(warp, step.word(LINE)) | step.word(ORDER)
    rest = Variable(step.mask)
    good = Variable(0)
    addresses = own.addresses
    ir.store(addresses.address, (step.cells(0, bits).all() + step.word(OFFSET).to(f"u{bits}")).to("u64"))
    with forever() as done_if:
        first = ir.intrinsic("cttz", rest.value)
        found = _admit(warp.address, step.address, stamp | first << LANE_SHIFT, addresses[first], int(writes))
        rest.value ^= 1 << first
        with when(found != 0):
            shadow: Any = Record(SHADOW, found)
            region = memory_access.region_of(warp, addresses[first])
            room = ir.maximum(region.size, size) - size
            offsets = addresses.all() - region.start
            lanes = rest.value & mask_of((offsets <= room) & (addresses.all() & size - 1 == 0)) | 1 << first
            rest.value = rest.value & ~lanes
            good.value = good.value | lanes
            with when(region.space & (Space.GLOBAL | Space.SHARED).value != 0):
                own.strayed |= lanes & own.expected
                if how == "store":
                    own.worked |= lanes
                    own.unstored = lanes
            with when(shadow.writers != 0):
                races.track(step, shadow, lanes, stamp, writes)
            with when(shadow.shadow_bits != 0):
                _update_shadow_bits(step, shadow, region, lanes, how, size)
        done_if(rest.value == 0)
    with when(launch_at(warp.launch).failed != 0):
        give(FAULTED)
    with when(good.value == step.mask):
        step.go(step.next)
    _zero_results(step.address, step.registers, step.mask ^ good.value)
    with when(good.value == 0):
        give(ir.load("u64", step.next + 8))
    return scheduler.run_step(step.next, warp.address, good.value)


def _update_shadow_bits(step: Step, shadow: Any, region: Any, lanes: Value, how: str, size: int) -> None:
    """Note what is written. A read of anything else ends a run that cannot follow it."""
    warp = step.warp
    kind = f"u{8 * size}"
    addresses = warp_state(warp).addresses
    seen = Variable(ir.constant(0, kind))
    start = shadow.shadow_bits + shadow_index(warp, shadow, region, ir.constant(0), ir.constant(0))
    stride = region.stride
    for lane in lanes_of(lanes):
        bits_address = start + lane * stride + addresses[lane]
        if how != "store":
            seen.value |= ir.load(kind, bits_address)
        if how != "load":
            ir.store(bits_address, ir.constant(0, kind))
    with when((seen.value != 0) & (check_of(warp).tracks_taint == 0)):
        records.stop(warp, Stop.NEEDS_TAINT)
