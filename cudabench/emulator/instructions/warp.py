"""Operations across a warp. Each first gathers its member lanes and their values, then computes."""

import zlib
from collections.abc import Callable
from typing import Any

from cudabench.emulator.jit import control, ir
from cudabench.emulator.jit.ir import Value, Variable, lanes_of, when, where
from cudabench.emulator.jit.step import Step, handler, lanewise, mask_of, mask_to_vector
from cudabench.emulator.kinds import Shuffle, Simple, WarpSync
from cudabench.emulator.lowering import Given, Lowering, flat, rule
from cudabench.emulator.ops import Source
from cudabench.ptx.syntax import Name, Register


def sync_members(
    lower: Lowering, members: Given, value: Given | None = None, bits: int = 0, finish: bool = True
) -> Source:
    """With `finish`, the next operation is the computation, and it runs as the lanes are released.

    That operation `pauses` too, because other lanes may run before these go on with its result.
    """
    mask = lower.source(members, "u32")
    values = [] if value is None else [lower.source(value, f"u{bits}")]
    operation = zlib.crc32(lower.opcode.encode())  # only the same operation meets
    lower.emit(
        WarpSync(bits, finish), control.warp_sync(bits, finish), [], [mask, *values], [operation], pauses=True
    )
    return mask


def _results(lower: Lowering) -> list[Register]:
    """A value and a predicate, of which either may be unwanted."""
    value, test = (*flat(lower.operands[:1]), Name("_"))[:2]
    return [lower.target(value, 32), lower.target(test, 1)]


def _each_lane(step: Step, compute: Callable[[Value], tuple[Any, Any]]) -> None:
    tests = Variable(step.predicate(1) & ~step.mask)
    for lane in lanes_of(step.mask):
        step.cells(0)[lane], test = compute(lane)
        tests.value |= test.to("u64") << lane
    step.cells(1)[0] = tests.value


def shuffle_source(step: Step, mode: str, lane: Value, index: int) -> tuple[Value, Any]:
    """The lane that a lane reads, and whether it was in range. The two operands start at `index`."""
    own = lane.to("s32")
    amount = step.cells(index)[lane].to("s32") & 31
    packed = step.cells(index + 1)[lane].to("s32")
    segment = packed >> 8 & 31
    edge = own & segment | packed & 31 & ~segment
    source = {
        "up": own - amount,
        "down": own + amount,
        "bfly": own ^ amount,
        "idx": own & segment | amount & ~segment,
    }[mode]
    inside = source >= edge if mode == "up" else source <= edge
    return where(inside, source, own).to("u64"), inside


@handler
def _shuffled(step: Step, mode: str) -> None:
    def compute(lane: Value) -> tuple[Any, Any]:
        source, inside = shuffle_source(step, mode, lane, 2)
        return step.warp.exchange32[source], inside

    _each_lane(step, compute)


@rule("shfl", r"(\.sync)?\.(up|down|bfly|idx)\.b32")
def _shuffle(lower: Lowering, name: str, sync: str, mode: str) -> None:
    sources = [lower.source(each, "u32") for each in lower.operands[2:4]]
    sync_members(lower, lower.operands[4] if sync else lower.value("activemask.b32"), lower.operands[1], 32)
    lower.emit(Shuffle(mode), _shuffled(mode), _results(lower), sources, pauses=True)


@handler
def _voted(step: Step, mode: str) -> None:
    ballot = mask_of(step.warp.exchange32.all() != 0).to("u32")
    alive = step.warp.alive.to("u32")

    def function(members: Value) -> Any:
        members &= alive
        votes = members & ballot
        return {
            "ballot": votes,
            "any": votes != 0,
            "all": votes == members,
            "uni": (votes == 0) | (votes == members),
        }[mode]

    lanewise(step, function, (("u32", 32) if mode == "ballot" else ("u1", 1),), (("u32", 32),))


@rule("vote", r"(\.sync)?\.(all|any|uni|ballot)\.(?:pred|b32)")
def _vote(lower: Lowering, name: str, sync: str, mode: str) -> None:
    members = lower.operands[2] if sync else lower.value("activemask.b32")
    mask = sync_members(lower, members, lower.value("selp.u32", 1, 0, lower.operands[1]), 32)
    result = lower.target(lower.operands[0], 32 if mode == "ballot" else 1)
    lower.emit(Simple.WARP_RESULT, _voted(mode), [result], [mask], pauses=True)


@handler
def _matched(step: Step, mode: str, bits: int) -> None:
    def compute(lane: Value) -> tuple[Any, Any]:
        members = step.cells(2)[lane].to("u64") & step.warp.alive
        if mode == "elect":
            leader = ir.intrinsic("cttz", members)
            return leader, leader == lane
        values = getattr(step.warp, f"exchange{bits}")
        peers = mask_of(values.all() == values[lane]) & members
        return peers if mode == "any" else where(peers == members, peers, 0), peers == members

    _each_lane(step, compute)


@rule("match", r"\.(any|all)\.sync\.b(32|64)")
def _match(lower: Lowering, name: str, mode: str, bits: str) -> None:
    mask = sync_members(lower, lower.operands[2], lower.operands[1], int(bits))
    lower.emit(Simple.WARP_RESULT, _matched(mode, int(bits)), _results(lower), [mask], pauses=True)


@rule("elect", r"\.sync")
def _elect(lower: Lowering, name: str) -> None:
    mask = sync_members(lower, lower.operands[1])
    lower.emit(Simple.WARP_RESULT, _matched("elect", 0), _results(lower), [mask], pauses=True)


@handler
def _reduced(step: Step, name: str) -> None:
    neutral = {"and": -1, "umin": -1, "smin": 2**31 - 1, "smax": 2**31}.get(name, 0)
    last = Variable(2**32)
    total = Variable(ir.constant(0, "u32"))
    for lane in lanes_of(step.mask):
        with when((members := step.cells(1)[lane].to("u64") & step.warp.alive) != last.value):
            last.value = members
            total.value = ir.reduce(name, where(mask_to_vector(members), step.warp.exchange32.all(), neutral))
        step.cells(0)[lane] = total.value


@rule("redux", r"\.sync\.(add|min|max|and|or|xor)\.([bsu])32")
def _reduce(lower: Lowering, name: str, operation: str, sign: str) -> None:
    mask = sync_members(lower, lower.operands[2], lower.operands[1], 32)
    reduction = sign + operation if operation in ("min", "max") else operation
    lower.emit(Simple.WARP_RESULT, _reduced(reduction), lower.operands[:1], [mask], pauses=True)


@rule("bar", r"\.warp\.sync")
def _synchronize(lower: Lowering, name: str) -> None:
    sync_members(lower, lower.operands[0], finish=False)


@rule("activemask", r"\.b32")
def _active(lower: Lowering, name: str) -> None:
    lower.emit(Simple.SPECIAL_REGISTER, control.special_register("activemask", 32), lower.operands)
