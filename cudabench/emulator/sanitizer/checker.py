"""The observer behind `check`: it puts the checking steps into a kernel, and keeps their memory."""

import ctypes
import re
from dataclasses import dataclass, field
from typing import Any, assert_never

import numpy as np

from cudabench.emulator.block_slots import Context
from cudabench.emulator.faults import Explainer
from cudabench.emulator.hash_table import Ledger
from cudabench.emulator.host import Caller
from cudabench.emulator.jit import control, engine
from cudabench.emulator.jit.state import SMALL_WINDOWS, WARP, WINDOWS, Space
from cudabench.emulator.kinds import Access, Barrier, HostCall, Lanewise, Matrix, Shuffle, Simple, WarpSync
from cudabench.emulator.layout import Layout
from cudabench.emulator.memory import AddressSpace, Region, view, window_of, zeros
from cudabench.emulator.observations import Checked
from cudabench.emulator.observer import Observer
from cudabench.emulator.ops import Constant, Lowered, Op, internal, storage
from cudabench.emulator.options import ObservedArray
from cudabench.emulator.sanitizer import (
    accesses,
    barriers,
    dataflow,
    findings,
    memory_order,
    records,
    uninitialised,
)
from cudabench.emulator.sanitizer.records import Question, Stop, Use
from cudabench.ptx.outline import Place
from cudabench.ptx.syntax import Label, Register

_Ask = ctypes.CFUNCTYPE(*[ctypes.c_uint64] * 6)
_SYNCTHREADS = re.compile(r"bar(\.cta)?\.(sync|red).*|barrier.*\.aligned.*")
# These are done by the warp as a whole, and programs do not put __syncwarp around them.
_TOGETHER = ("wmma.load", "wmma.store", "ldmatrix", "stmatrix")
_WANTS_CELLS = 5  # as the shift of a history that has none yet
_SLACK = 64  # for a widened load


def _take(items: list[Op | Label]) -> Op:
    """Remove the first item, which is known to be an operation."""
    op = items.pop(0)
    assert isinstance(op, Op)
    return op


@dataclass
class History:
    """The Python side of a WATCH."""

    region: Region
    record: Any
    arrays: dict[str, Any] = field(default_factory=dict)

    def make(self, name: str, dtype: str, count: int) -> Any:
        self.record[name], owner = zeros(np.dtype(dtype).itemsize * count)
        start = int(self.record[name][0]) - ctypes.addressof(ctypes.c_char.from_buffer(owner))
        self.arrays[name] = np.frombuffer(owner, dtype, count, start)
        return self.arrays[name]


class Checker(Observer):
    """A run that `follows` unwritten values is slower, so it is made only once another has met one."""

    explains = True

    def __init__(self, files: dict[int, str], space: AddressSpace, follows: bool) -> None:
        super().__init__(files)
        self._space, self._follower = space, uninitialised.Follower() if follows else None
        self.follows, self._is_kernel = follows, True  # which is the first function to come
        self._contexts: dict[int, Context] = {}
        self.histories: dict[tuple[int, int], History] = {}  # by the block's address or zero, and the start
        self.names: dict[str, int] = {}
        self.assertions: dict[int, str] = {}  # by the finding's key
        self.crash: BaseException | None = None

    def begin(
        self, layout: Layout, blocks: int, threads: int, arrays: list[tuple[Region, int, ObservedArray]]
    ) -> None:
        self._layout, self._threads, self.arrays = layout, threads, arrays
        self._ask, self.findings = _Ask(self._answer), Ledger(records.FINDING, 2**14)
        self.check = view(records.CHECK, self._zeros(records.CHECK.itemsize))
        shift = records.LANE_SHIFT + max((threads - 1).bit_length(), 5)
        tick = 1 << shift + (blocks - 1).bit_length()
        values = {
            "tick": tick,
            "threads": tick - 2**records.LANE_SHIFT,
            "blocks": tick - 2**shift,
            "block_shift": shift,
            "findings": self.findings.address,
            "watches": self._zeros(8 * WINDOWS),
            "ask": ctypes.cast(self._ask, ctypes.c_void_p).value,
            "follows": self._follower is not None,
            "nodes": self._zeros(records.NODES * records.NODE.itemsize),
            "origins": self._zeros(records.ORIGINS * records.ORIGIN.itemsize),
        }
        for name, value in values.items():
            self.check[name] = value
        found = engine.addresses([barriers.block_started, barriers.barrier_opened])
        self.fields = {
            "watch": self.check.ctypes.data,
            "on_start": found[barriers.block_started],
            "on_open": found[barriers.barrier_opened],
        }
        for region, offset, array in sorted(arrays, key=lambda each: not each[2].uninitialised):
            history = self._history(region, None)
            # Nothing races with a read until there is a write, so an input's cells wait for one.
            history.record["shift"] |= _WANTS_CELLS * (array.position < 0 or array.position in self._written)
            if array.uninitialised or "marks" in history.arrays:
                self._marks(history)[offset : offset + array.size] = 255 * array.uninitialised

    def admit(self, context: Context) -> None:
        self._contexts[context.address] = context
        block = context.block["watch"] = self._zeros(records.BLOCK_WATCH.itemsize)
        view(records.BLOCK_WATCH, block)["watches"] = self._zeros(8 * SMALL_WINDOWS)
        watches = self._give_watches(context, records.WARP_WATCH)
        watches["check"], watches["block"] = self.check.ctypes.data, block

    def result(self, explainer: Explainer) -> Checked:
        return findings.report(self, explainer)

    def origins(self) -> Any:
        return view(records.ORIGIN, int(self.check["origins"][0]), records.ORIGINS)

    def inspect(self, caller: Caller, address: int, size: int, writes: bool) -> None:
        region = self._space.around(address)
        assert region
        history = self.histories.get((caller.context.address * region.in_block, region.start))
        if not (self._follower and history and "marks" in history.arrays):
            return
        start = caller.thread * region.stride + address - region.start
        marks, origins = (history.arrays[name][start : start + size] for name in ("marks", "origins"))
        if writes:
            marks[:] = 0
        elif origin := int((origins * (marks != 0)).max()):
            warp = caller.context.warps[caller.thread // 32 :]
            own = view(records.WARP_WATCH, int(warp["watch"][0]))[0]
            stamp = int(own["who"]) | caller.thread % 32 << records.LANE_SHIFT
            (used,) = engine.functions(uninitialised.used)
            used(warp.ctypes.data, stamp | int(own["line"]) << records.LINE_SHIFT, origin, Use.CALL)

    def instrument(self, pieces: list[Lowered]) -> list[Op | Label]:
        ops = [op for piece in pieces for op in piece.items if isinstance(op, Op)]
        self._read, self._guesses = {each for op in ops for each in op.ins}, dataflow.guesses(ops)
        if self._is_kernel:
            self._is_kernel, self._written = False, dataflow.written_parameters(ops)
        found: list[Op | Label] = []
        for piece, place in self._lines(pieces):
            items = self._instruction(piece, place)
            for op in (each for each in items if isinstance(each, Op)):
                op.source = piece.instruction
            found += items
        return found

    def _instruction(self, lowered: Lowered, place: Place) -> list[Op | Label]:
        """One instruction's operations, with the checks among them."""
        together = bool(lowered.instruction and lowered.instruction.opcode.startswith(_TOGETHER))
        found: list[Op | Label] = []
        rest = list(lowered.items)
        while rest:
            item = rest.pop(0)
            found += [item] if isinstance(item, Label) else self._checked(item, rest, place, together)
        if together:
            found.append(internal(barriers.met(), ins=[Constant(2**32 - 1, 32)], data=[True, 0]))
        return found

    def _checked(self, op: Op, rest: list[Op | Label], place: Place, together: bool) -> list[Op]:
        """An operation with its checks. Those that must stay next to it are taken from the top of `rest`."""
        taint = self._follower
        match op.kind:
            case Lanewise():
                return [*taint.lanewise(op, op.kind), op] if taint else [op]
            case Access():
                line = self._number(place)
                before, after = taint.access(op, op.kind, line) if taint else ([], [])
                return [*before, *self._access(op, op.kind, line), op, *after]
            case Barrier():
                return self._barrier(op, op.kind, rest, place)
            case WarpSync():
                return self._warp_operation(op, op.kind, rest, self._number(place), together)
            case Matrix():
                stages = [op]
                while rest and isinstance(rest[0], Op) and isinstance(rest[0].kind, Matrix):
                    stages.append(_take(rest))
                return [*taint.matrix(stages), *stages] if taint else stages
            case HostCall(function):
                if function == "__assertfail":
                    return [internal(barriers.failed_assert(), data=[self._number(place)]), op]
                return [op]
            case Simple.BRANCH | Simple.SWITCH:
                return [*self._decides_branch(op, place), op]
            case Simple.CALL:
                return [*self._before_call(place), *self._decides_branch(op, place), op]
            case Simple.FENCE:
                # The fence of an ld.acquire publishes nothing, and a proxy fence orders no other thread.
                if op.opcode.startswith("ld") or "proxy" in op.opcode:
                    return [op]
                return [internal(memory_order.fenced(), data=[".cta" in op.opcode]), op]
            case Simple.EXIT:
                return [internal(barriers.at_exit()), op]
            case Simple.FRAME_ADDRESS | Simple.SPECIAL_REGISTER | Simple.SPACE_TEST:
                return [*taint.clean(op.outs), op] if taint else [op]
            case Simple.JUMP | Simple.RETURN | Simple.TRAP | Simple.SLEEP | Simple.INTERNAL:
                return [op]
            case Shuffle() | Simple.WARP_RESULT | Simple.BARRIER_RESULT:
                raise AssertionError(f"{op.kind} must follow the operation that waits for it")
            case _:
                assert_never(op.kind)

    def _decides_branch(self, op: Op, place: Place) -> list[Op]:
        return self._follower.use(op.ins, self._number(place), Use.BRANCH) if self._follower else []

    def _barrier(self, op: Op, barrier: Barrier, rest: list[Op | Label], place: Place) -> list[Op]:
        number, threads, *_ = op.ins
        whole_block = threads == Constant(0, 32)
        found = self._decides_branch(op, place)
        if whole_block and number == Constant(0, 32) and _SYNCTHREADS.fullmatch(op.opcode):
            found.append(internal(barriers.at_syncthreads(), data=[self._number(place)]))
        elif barrier.mode == "arrive" or not whole_block:
            found.append(internal(barriers.at_named_barrier(), ins=[number]))
        found.append(op)
        if barrier.mode == "red":  # its result must be the very next step
            result = _take(rest)
            found += [result, *self._follower.clean(result.outs)] if self._follower else [result]
        return found

    def _access(self, op: Op, access: Access, line: int) -> list[Op]:
        opcode = op.opcode
        if access.mode == "atomic":
            manner = records.UPDATE
        elif re.search(r"relaxed|acquire|release", opcode) or not self._guesses.isdisjoint(op.outs):
            manner = records.ATOMIC
        else:
            manner = records.VOLATILE if "volatile" in opcode else records.PLAIN
        block_scope = re.search(r"\.cta\b", opcode) is not None
        if block_scope:
            manner |= records.NARROW
        # The compiler widens loads, and leaves unused what it added.
        used = [i for i in range(access.elements) if access.mode != "load" or op.outs[i] in self._read]
        live = sum((2**access.width - 1) << index * access.width for index in used)
        grain = min(access.size if len(used) == access.elements else access.width, 16)
        reach = max(live.bit_length() - access.width, 0)
        acquires = opcode.startswith(("atom", "mbarrier"))
        address = op.ins[-1]
        data = [access.offset, access.spaces, access.size, line, manner, live, grain, reach, acquires]
        data += [*map(storage, op.outs), 0]
        check = internal(
            accesses.checked(access.mode, access.size, storage(address)), ins=[address], data=data
        )
        if access.mode == "atomic" and re.search(r"release|acq_rel|^mbarrier|^cp", opcode):
            block_scope = block_scope or not opcode.startswith(("atom", "red"))
            return [internal(memory_order.fenced(), data=[block_scope]), check]
        return [check]

    def _warp_operation(
        self, op: Op, sync: WarpSync, rest: list[Op | Label], line: int, together: bool
    ) -> list[Op]:
        taint = self._follower
        members, *values = op.ins
        before = [internal(barriers.at_warp_operation(), ins=[members], data=[line])]
        on_release: list[Op] = []  # these run as the lanes are released, before any other lanes can
        after: list[Op] = []
        result = _take(rest) if sync.has_result else None
        if result and isinstance(result.kind, Shuffle):
            value, in_range = result.outs
            shadow = taint.shadow(value) if taint else (Register("", 32), Register("", 32))
            shuffle = uninitialised.shuffled(result.kind.mode)
            on_release.append(internal(shuffle, outs=shadow, ins=[*result.ins, members], data=[line]))
            if taint:
                before += [*map(taint.offer, values), *taint.use(result.ins, line, Use.WARP)]
                after = taint.clean([in_range])
        elif taint:
            before += taint.use(op.ins, line, Use.WARP)
            after = taint.clean(result.outs if result else [])
        if result:
            assert isinstance(result.kind, Shuffle) or result.kind is Simple.WARP_RESULT, result.kind
            on_release.append(result)
        op.handler = control.gather(sync.value_bits, True)  # the step below must run on release too
        orders_memory = together or op.opcode == "bar.warp.sync"
        synced = internal(barriers.met(), ins=[members], data=[orders_memory, len(on_release)])
        return [*before, op, synced, *on_release, *after]

    def _answer(self, question: int, address: int, first: int, second: int, third: int) -> int:
        warp = view(WARP, address)[0]
        context = self._contexts[int(warp["block"])]
        try:
            if question == Question.WATCH:
                return self._watch(context, first, second, third)
            caller = Caller(self._space, context, self._layout, 32 * int(warp["number"]) + second)
            self.assertions[int(view("u8", first)[0])] = caller.string(caller.argument(0)).decode(
                errors="replace"
            )
        except BaseException as error:  # ctypes would swallow it
            self.crash, self.check["stop"] = error, Stop.FAILURE
            context.fail()
        return 0

    def _watch(self, context: Context, place: int, grain: int, writes: int) -> int:
        region = self._space.around(place)
        assert region
        history = self._history(region, context)
        record = history.record
        if not grain and writes:
            self._marks(history)
        elif grain and (writes or record["shift"] or record["writers"]):
            old, shift = history.arrays.copy(), grain.bit_length() - 1
            cells = ((region.size + _SLACK) // 32 + 1) * 32 >> shift
            for name, dtype in (("writers", "u8"), ("readers", "u8"), ("others", "u8"), ("links", "u4")):
                fresh = history.make(name, dtype, cells)
                if name in old and old[name].any():
                    fresh.reshape(len(old[name]), -1)[:] = old[name][:, None]
            if region.in_block and "deferred" not in old:
                history.make("deferred", "u1", records.DEFERRED_READS * records.DEFERRED.itemsize)
            record["shift"] = shift
        return int(record.ctypes.data)

    def _history(self, region: Region, context: Context | None) -> History:
        owner = context.address if context and region.in_block else 0
        if (history := self.histories.get((owner, region.start))) and history.region is region:
            return history
        history = self.histories[owner, region.start] = History(region, np.zeros(1, records.WATCH))
        record, table, layout = history.record, int(self.check["watches"][0]), self._layout
        record["number"] = self.names.setdefault(region.parts[0][0], len(self.names) + 1)
        record["shift"] = _WANTS_CELLS * (
            context is not None and region.space in (Space.GLOBAL, Space.SHARED)
        )
        fresh = (
            region.in_block and region.start != layout.arguments[0] and region is not layout.reserved_shared
        )
        if fresh or region.from_heap:
            self._marks(history)[: self._extent(region)] = 255
        if context and owner:
            block = view(records.BLOCK_WATCH, int(context.block["watch"]))
            table = int(block["watches"][0])
            if fresh:
                record["next"], block["first_watch"] = block["first_watch"], record.ctypes.data
        view("u8", table + 8 * window_of(region.start))[0] = record.ctypes.data
        return history

    def _extent(self, region: Region) -> int:
        return region.stride * self._threads or region.size

    def _marks(self, history: History) -> Any:
        if "marks" not in history.arrays:
            size = history.record["bytes"] = self._extent(history.region)
            history.make("origins", "u4", size + _SLACK)
            history.make("marks", "u1", size + _SLACK)
        return history.arrays["marks"]

    def forget(self, region: Region) -> None:
        self.histories.pop((0, region.start), None)
        view("u8", int(self.check["watches"][0]) + 8 * window_of(region.start))[0] = 0
