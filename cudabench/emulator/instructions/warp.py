"""Operations across a warp. Each first waits for its member lanes and their values, and then computes."""

import functools
import zlib
from collections.abc import Callable
from typing import Any

from cudabench.emulator.instructions.float_formats import canonical, is_nan, magnitude
from cudabench.emulator.jit import control, ir, processor
from cudabench.emulator.jit.ir import Value, Variable, lanes_of, when, where
from cudabench.emulator.jit.step import Step, are_active, handler, lanewise, mask_of, mask_to_vector
from cudabench.emulator.kinds import Shuffle, Simple, WarpSync
from cudabench.emulator.lowering import Given, Lowering, flat, rule
from cudabench.emulator.ops import Source
from cudabench.ptx.syntax import Name, Register


def sync_members(
    lower: Lowering, members: Given, value: Given | None = None, bits: int = 0, has_result: bool = True
) -> Source:
    """Emit the wait for a warp operation's members, which each contribute a `value`. Gives the member mask.

    With `has_result`, the next operation computes the result, and runs as the lanes are released. That
    operation `pauses` too, because other lanes may run before these go on with its result.
    """
    mask = lower.source(members, "u32")
    values = [] if value is None else [lower.source(value, f"u{bits}")]
    operation = zlib.crc32(lower.opcode.encode())  # lanes wait only for others at the same opcode
    lower.emit(
        WarpSync(bits, has_result),
        control.warp_sync(bits, has_result),
        [],
        [mask, *values],
        [operation],
        pauses=True,
    )
    return mask


def _results(lower: Lowering) -> list[Register]:
    """The instruction's destinations: a value and a predicate, of which either may be unwanted."""
    value, test = (*flat(lower.operands[:1]), Name("_"))[:2]
    return [lower.target(value, 32), lower.target(test, 1)]


def _each_lane(step: Step, compute: Callable[[Value], tuple[Any, Any]]) -> None:
    """Set operand 0 to a value and operand 1 to a predicate, which `compute` gives for each active lane."""
    tests = Variable(step.predicate(1) & ~step.mask)
    for lane in lanes_of(step.mask):
        step.cells(0)[lane], test = compute(lane)
        tests.value |= test.to("u64") << lane
    step.cells(1)[0] = tests.value


def _shuffled(mode: str, own: Any, amount: Any, packed: Any) -> tuple[Any, Any]:
    """The lane that lane `own` names, and whether that is in range. They are signed, as Values or in NumPy.

    `amount` is shfl's source lane or distance, and `packed` its clamp value and segment mask.
    """
    amount = amount & 31
    segment = packed >> 8 & 31
    edge = own & segment | packed & 31 & ~segment
    source = {
        "up": own - amount,
        "down": own + amount,
        "bfly": own ^ amount,
        "idx": own & segment | amount & ~segment,
    }[mode]
    return source, source >= edge if mode == "up" else source <= edge


def shuffle_source(step: Step, mode: str, lane: Value, index: int) -> tuple[Value, Any]:
    """The lane that a lane reads, and whether that was in range. shfl's two operands start at `index`."""
    own = lane.to("s32")
    source, inside = _shuffled(mode, own, *(step.cells(index + each)[lane].to("s32") for each in range(2)))
    return where(inside, source, own).to("u64"), inside


@handler
def _shuffle_result(step: Step, mode: str) -> None:
    """Give each lane the value of its source lane.

    The operands are the value, the in-range predicate, and the two that `shuffle_source` reads.
    """
    own = ir.constant(range(32), "s32")
    source, inside = _shuffled(mode, own, *(step.cells(each).all().to("s32") for each in (2, 3)))
    values = processor.permute(step.warp.exchange32, where(inside, source, own))
    ir.store(step.slot(0), where(are_active(step.mask), values, step.cells(0).all()))
    step.cells(1)[0] = step.predicate(1) & ~step.mask | mask_of(inside) & step.mask


@rule("shfl", r"(\.sync)?\.(up|down|bfly|idx)\.b32")
def _shuffle(lower: Lowering, name: str, sync: str, mode: str) -> None:
    sources = [lower.source(each, "u32") for each in lower.operands[2:4]]
    sync_members(lower, lower.operands[4] if sync else lower.value("activemask.b32"), lower.operands[1], 32)
    choice = functools.partial(_shuffled, mode)
    lower.emit(Shuffle(mode), _shuffle_result(mode), _results(lower), sources, pauses=True, function=choice)


@handler
def _vote_result(step: Step, mode: str) -> None:
    """Combine the members' predicates. The operands are the result and the member mask."""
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
    lower.emit(Simple.WARP_RESULT, _vote_result(mode), [result], [mask], pauses=True)


@handler
def _match_result(step: Step, mode: str, bits: int) -> None:
    """Find the lanes that gave the same value, or for "elect" the lowest member.

    The operands are the result, its predicate and the member mask.
    """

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
    lower.emit(Simple.WARP_RESULT, _match_result(mode, int(bits)), _results(lower), [mask], pauses=True)


@rule("elect", r"\.sync")
def _elect(lower: Lowering, name: str) -> None:
    mask = sync_members(lower, lower.operands[1])
    lower.emit(Simple.WARP_RESULT, _match_result("elect", 0), _results(lower), [mask], pauses=True)


@handler
def _reduce_result(step: Step, name: str) -> None:
    """Reduce the members' values with an LLVM reduction. The operands are the result and the member mask."""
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
    lower.emit(Simple.WARP_RESULT, _reduce_result(reduction), lower.operands[:1], [mask], pauses=True)


@rule("redux", r"\.sync\.(min|max)(\.abs)?(\.NaN)?\.f32")
def _reduce_floats(lower: Lowering, name: str, operation: str, absolute: str, keeps_nan: str) -> None:
    """Reduce integers that are in the floats' order, with -0 below +0 and NaN at the end that suits."""
    result, source, members = lower.operands

    def flip(bits: Value) -> Value:  # which is its own inverse
        return bits ^ bits >> 31 & 2**31 - 1

    def to_key(value: Value) -> Value:
        nan = 2**31 - 1 if (operation == "max") == bool(keeps_nan) else -(2**31)
        return where(is_nan(value), nan, flip((magnitude(value) if absolute else value).view("s32")))

    key = Register("", 32)
    lower.apply(to_key, "s32", "f32", [key, source])
    best = lower.value(f"redux.sync.{operation}.s32", key, members)
    lower.apply(lambda bits: canonical(flip(bits).view("f32")), "f32", "s32", [result, best])


@rule("bar", r"\.warp\.sync")
def _syncwarp(lower: Lowering, name: str) -> None:
    sync_members(lower, lower.operands[0], has_result=False)


@rule("activemask", r"\.b32")
def _active_mask(lower: Lowering, name: str) -> None:
    lower.emit(Simple.SPECIAL_REGISTER, control.special_register("activemask", 32), lower.operands)
