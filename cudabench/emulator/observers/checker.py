"""The observer behind `check`: it puts the checking steps into a kernel, and keeps their memory."""

import ctypes
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cudabench.emulator.contexts import Context
from cudabench.emulator.faults import Explainer
from cudabench.emulator.host import Caller
from cudabench.emulator.jit import control, engine
from cudabench.emulator.jit.state import SMALL_WINDOWS, WARP, WINDOWS, Space
from cudabench.emulator.layout import HOST_FUNCTIONS, Layout
from cudabench.emulator.memory import AddressSpace, Region, view, window_of, zeros
from cudabench.emulator.observations import Checked
from cudabench.emulator.observers import accesses, dataflow, findings, meetings, ordering, records, unwritten
from cudabench.emulator.observers.base import Access, Observer, access_of
from cudabench.emulator.observers.ledger import Ledger
from cudabench.emulator.observers.records import Question, Stop, Use
from cudabench.emulator.ops import Constant, Op, Piece, storage
from cudabench.emulator.options import ObservedArray
from cudabench.ptx.outline import Place
from cudabench.ptx.syntax import Label, Register

_Ask = ctypes.CFUNCTYPE(*[ctypes.c_uint64] * 6)
_SYNCTHREADS = re.compile(r"bar(\.cta)?\.(sync|red).*|barrier.*\.aligned.*")
# These are done by the warp as a whole, and programs do not put __syncwarp around them.
_TOGETHER = ("wmma.load", "wmma.store", "ldmatrix", "stmatrix")
_WANTS_CELLS = 5  # as the shift of a history that has none yet
_SLACK = 64  # for a widened load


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
        self._space, self._follower = space, unwritten.Follower() if follows else None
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
        found = engine.addresses([meetings.block_started, meetings.barrier_opened])
        self.fields = {
            "watch": self.check.ctypes.data,
            "on_start": found[meetings.block_started],
            "on_open": found[meetings.barrier_opened],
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
            (used,) = engine.functions(unwritten.used)
            used(warp.ctypes.data, stamp | int(own["line"]) << records.LINE_SHIFT, origin, Use.CALL)

    def instrument(self, pieces: list[Piece]) -> list[Op | Label]:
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

    def _instruction(self, piece: Piece, place: Place) -> list[Op | Label]:
        found: list[Op | Label] = []
        follower, items = self._follower, list(piece.items)
        together = bool(piece.instruction and piece.instruction.opcode.startswith(_TOGETHER))
        while items:
            if isinstance(op := items.pop(0), Label):
                found.append(op)
            elif touch := access_of(op):
                before, after = follower.memory(op, touch, self._number(place)) if follower else ([], [])
                found += [*before, *self._access(op, touch, self._number(place)), op, *after]
            elif op.form[0] == "gather":
                finish = [items.pop(0)] if op.form[2] else []
                found += self._meeting(op, finish, self._number(place), together)
            elif op.form[0] in unwritten.MATRIX:
                run = [op]
                while items and isinstance(items[0], Op) and items[0].form[0] in unwritten.MATRIX:
                    run.append(items.pop(0))  # type: ignore[arg-type]
                found += [*(follower.matrix(run) if follower else []), *run]
            elif op.form[0] == "barrier" and op.form[1] == "red":  # its result must be the next step
                result = items.pop(0)
                assert isinstance(result, Op)
                found += [*self._before(op, place), op, result, *self._before(result, place)]
            else:
                found += [*self._before(op, place), op]
        return found + [Op(meetings.met(), [], [Constant(2**32 - 1, 32)], [1, 0])] * together

    def _before(self, op: Op, place: Place) -> list[Op]:
        follower, found = self._follower, self._calling(op, place)
        if follower and op.form[0] in ("branch", "switch", "call", "barrier"):
            found += [
                each for value in op.ins for each in follower.use(value, self._number(place), Use.BRANCH)
            ]
        elif follower:
            found += follower.values(op)
        match op.form:
            case ("barrier", how):
                whole = op.ins[1] == Constant(0, 32)
                if whole and op.ins[0] == Constant(0, 32) and _SYNCTHREADS.fullmatch(op.opcode):
                    found.append(Op(meetings.at_syncthreads(), data=[self._number(place)]))
                elif how == "arrive" or not whole:
                    found.append(Op(meetings.at_named_barrier(), [], op.ins[:1]))
            case ("fence",) if not op.opcode.startswith("ld") and "proxy" not in op.opcode:
                found.append(Op(ordering.fenced(), data=[".cta" in op.opcode]))
            case ("leave",):
                found.append(Op(meetings.at_exit()))
            case ("host",) if op.data[0] == HOST_FUNCTIONS.index("__assertfail"):
                found.append(Op(meetings.failed_assert(), data=[self._number(place)]))
        return found

    def _access(self, op: Op, touch: Access, line: int) -> list[Op]:
        opcode, size = op.opcode, touch.width * touch.elements
        manner = records.VOLATILE if "volatile" in opcode else records.PLAIN
        if re.search(r"relaxed|acquire|release", opcode) or not self._guesses.isdisjoint(op.outs):
            manner = records.ATOMIC
        manner = records.UPDATE if touch.how == "atomic" else manner
        narrow = re.search(r"\.cta\b", opcode) is not None
        # The compiler widens loads, and leaves unused what it added.
        used = [touch.how != "load" or op.outs[index] in self._read for index in range(touch.elements)]
        live = sum(
            (2**touch.width - 1) << index * touch.width for index in range(touch.elements) if used[index]
        )
        grain = size if all(used) else touch.width
        reach = max(live.bit_length() - touch.width, 0)
        acquires = opcode.startswith(("atom", "mbarrier"))
        data = [touch.offset, touch.spaces, size, line, manner | records.NARROW * narrow]
        form = accesses.checked(touch.how, size, touch.bits)
        found = [
            Op(
                form,
                [],
                [touch.base],
                [*data, live, min(grain, 16), reach, acquires, *map(storage, op.outs), 0],
            )
        ]
        if touch.how == "atomic" and re.search(r"release|acq_rel|^mbarrier|^cp", opcode):
            found.insert(0, Op(ordering.fenced(), data=[narrow or not opcode.startswith(("atom", "red"))]))
        return found

    def _meeting(self, op: Op, finish: list[Any], line: int, together: bool) -> list[Op]:
        follower, (members, *values) = self._follower, op.ins
        before, after = [Op(meetings.at_warp_operation(), [], [members], [line])], []
        if finish and finish[0].form[0] == "_shuffled":
            (value,), operands = values, finish[0].ins
            pair = follower.pair(finish[0].outs[0]) if follower else (Register("", 32), Register("", 32))
            finish.insert(0, Op(unwritten.shuffled(finish[0].form[1]), [*pair], [*operands, members], [line]))
            if follower:
                before += [
                    follower.offer(value),
                    *(e for each in operands for e in follower.use(each, line, Use.WARP)),
                ]
                after = follower.values(Op(None, finish[1].outs[1:]))
        elif follower:
            before += [each for value in op.ins for each in follower.use(value, line, Use.WARP)]
            after = [each for result in finish for each in follower.values(result)]
        op.handler = control.gather(op.form[1], True)
        orders = together or op.opcode == "bar.warp.sync"
        return [*before, op, Op(meetings.met(), [], [members], [orders, len(finish)]), *finish, *after]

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
