"""Threads that miss a barrier: by leaving early, or by skipping it in one turn of a loop.

To tell the turns apart, each thread carries a 64-bit path. Its low half is a hash of how many turns it has
made in each loop that it is in, and its high half a hash of the calls that it is in.
"""

import itertools
from collections.abc import Callable

from cudabench.emulator.jit import ir
from cudabench.emulator.jit.ir import Value, when, where
from cudabench.emulator.jit.step import Step, handler, lanewise, mask_of, merge
from cudabench.emulator.kinds import Barrier, Simple, WarpSync
from cudabench.emulator.ops import Constant, Op, Source, internal
from cudabench.emulator.sanitizer.control_flow import FlowGraph, Loop
from cudabench.emulator.sanitizer.memory_order import fill, word
from cudabench.emulator.sanitizer.records import (
    FINDING,
    FindingKind,
    block_state,
    record_finding,
    stamp_of,
    warp_state,
)
from cudabench.ptx.syntax import Label, Register

_PATH = (("u64", 64),)
_LOW = 2**32 - 1
_MIX = 0x9E3779B1


def _bypassing(step: Step) -> Value:
    """The lanes that go round a barrier. Operand 0 is the branch's predicate, and 1 all ones to invert it."""
    return (step.predicate(0) ^ step.word(1)) & step.mask


@handler
def _note_exit(step: Step) -> None:
    """Remember the first thread to leave the kernel's barriers behind. Operand 2 is the source line."""
    with when((lanes := _bypassing(step)) != 0):
        stamp = stamp_of(step.warp, step.word(2), ir.intrinsic("cttz", lanes))
        for state in (warp_state(step.warp), block_state(step.warp)):
            state.left = where(state.left == 0, stamp, state.left)


@handler
def _note_skip(step: Step) -> None:
    """Remember where lanes skip the barrier of a loop's turn. Operand 2 is the source line."""
    fill(warp_state(step.warp).skipped_at, _bypassing(step), step.word(2))


@handler
def _enter_loop(step: Step) -> None:
    """Set operand 0 to the path with which a loop starts, given the path around it."""
    lanewise(step, lambda path: path & ~_LOW | (path + 1) * _MIX & _LOW, _PATH, _PATH)


@handler
def _count_turn(step: Step) -> None:
    """Set operand 0 to the path in operand 1, one turn later."""
    lanewise(step, lambda path: path & ~_LOW | path + 1 & _LOW, _PATH, _PATH)


@handler
def _pass_path(step: Step) -> None:
    """Leave the path in operand 0 for the function that is being called. Operand 1 numbers the call."""
    paths = step.cells(0, 64).all()
    ir.store(step.warp.scratch.address, (paths & ~_LOW) * _MIX + (step.word(1) << 32) | paths & _LOW)
    merge(64)(warp_state(step.warp).passed_paths.address, step.warp.scratch.address, step.mask)


@handler
def _receive_path(step: Step) -> None:
    """Set operand 0 to the path that the caller has left."""
    merge(64)(step.slot(0), warp_state(step.warp).passed_paths.address, step.mask)


@handler
def _check_turn(step: Step) -> None:
    """Report threads that meet at one barrier in different turns of a loop.

    The operands are the path, the barrier's number and the source line.
    """
    warp = step.warp
    block = block_state(warp)
    paths = step.cells(0, 64)
    skipped_at = warp_state(warp).skipped_at
    with when(step.first(1) == 0):
        with when(block.turn_step != step.address):
            first = ir.intrinsic("cttz", step.mask)
            block.turn_step = step.address
            block.turn_path = paths[first]
            block.turn_waiter = stamp_of(warp, step.word(2), first)
            block.turn_skipped_at = word(skipped_at, first)
        apart = paths.all() ^ block.turn_path
        with when((others := step.mask & mask_of((apart != 0) & (apart <= _LOW))) != 0):
            lane = ir.intrinsic("cttz", others)
            stamp = stamp_of(warp, step.word(2), lane)
            with when((fresh := record_finding(warp, FindingKind.OTHER_TURN, stamp, block.turn_waiter)) != 0):
                ir.Record(FINDING, fresh).cause = ir.maximum(word(skipped_at, lane), block.turn_skipped_at)
        fill(skipped_at, step.mask, ir.constant(0))


class Divergence:
    """Chooses the steps that follow one function's threads to their barriers.

    `waits` says whether an operation is a barrier, or a call that may come to one. Only an unoptimised build
    has the loops of its source, so only there does it `count_turns`.
    """

    def __init__(
        self, graph: FlowGraph, waits: Callable[[Op], bool], is_kernel: bool, count_turns: bool
    ) -> None:
        self._exits = (
            graph.bypasses(lambda op: waits(op) or isinstance(op.kind, WarpSync)) if is_kernel else {}
        )
        self._skips: dict[Op, bool] = {}
        self._paths: dict[Loop | None, Source] = {}  # None stands for the function outside its loops
        self._loop_of: dict[Op, Loop | None] = {}
        self._calls = itertools.count(1)
        if count_turns:
            self._loop_of = {op: None for ops in graph.blocks.values() for op in ops if waits(op)}
        if self._loop_of:
            self._paths[None] = Constant(0, 64) if is_kernel else Register("", 64)
            for loop in graph.loops:
                if inside := [op for label in loop.body for op in graph.blocks[label] if op in self._loop_of]:
                    self._paths[loop] = Register("", 64)
                    self._loop_of |= dict.fromkeys(inside, loop)
                    self._skips |= graph.bypasses(waits, loop)
        self._heads = {loop.head: loop for loop in self._paths if loop}

    def at_entry(self) -> list[Op]:
        path = self._paths.get(None)
        received = [internal(_receive_path(), outs=[path])] if isinstance(path, Register) else []
        return received + self._start_loops_in(None)

    def after_label(self, label: Label) -> list[Op]:
        if not (loop := self._heads.get(label)):
            return []
        path = self._paths[loop]
        assert isinstance(path, Register)
        return [internal(_count_turn(), outs=[path], ins=[path]), *self._start_loops_in(loop)]

    def _start_loops_in(self, outer: Loop | None) -> list[Op]:
        return [
            internal(_enter_loop(), outs=[path], ins=[self._paths[outer]])
            for loop, path in self._paths.items()
            if loop and loop.parent is outer and isinstance(path, Register)
        ]

    def before(self, op: Op, line: Callable[[], int]) -> list[Op]:
        """The steps that come before an operation. `line` gives the number of its line."""
        found = []
        for note, branches in ((_note_exit, self._exits), (_note_skip, self._skips)):
            if op in branches:
                invert = op.data[0]
                assert isinstance(invert, int)
                found.append(internal(note(), ins=op.ins, data=[invert if branches[op] else ~invert, line()]))
        if op in self._loop_of:
            path = self._paths[self._loop_of[op]]
            if op.kind is Simple.CALL:
                found.append(internal(_pass_path(), ins=[path], data=[next(self._calls)]))
            elif op.kind != Barrier("arrive") and op.ins[1] == Constant(0, 32):  # for the whole block
                found.append(internal(_check_turn(), ins=[path, op.ins[0]], data=[line()]))
        return found
