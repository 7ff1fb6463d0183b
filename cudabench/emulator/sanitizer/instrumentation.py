"""Choosing the checks that go around each operation of a kernel."""

import re
from typing import assert_never

from cudabench.emulator.jit import control
from cudabench.emulator.kinds import Access, Barrier, HostCall, Lanewise, Matrix, Shuffle, Simple, WarpSync
from cudabench.emulator.observer import Observer
from cudabench.emulator.ops import Constant, Lowered, Op, internal, storage
from cudabench.emulator.sanitizer import accesses, barriers, dataflow, memory_order, records, uninitialised
from cudabench.emulator.sanitizer.records import Use
from cudabench.ptx.outline import Place
from cudabench.ptx.syntax import Label, Register

_SYNCTHREADS = re.compile(r"bar(\.cta)?\.(sync|red).*|barrier.*\.aligned.*")
# These are done by the warp as a whole, and programs do not put __syncwarp around them.
_TOGETHER = ("wmma.load", "wmma.store", "ldmatrix", "stmatrix")


def _take(items: list[Op | Label]) -> Op:
    """Remove the first item, which is known to be an operation."""
    op = items.pop(0)
    assert isinstance(op, Op)
    return op


class InstrumentingObserver(Observer):
    """The half of the sanitizer that acts during translation. `Checker` adds the half for run time."""

    def __init__(self, files: dict[int, str], tracks_taint: bool) -> None:
        super().__init__(files)
        self._taint = uninitialised.TaintTracker() if tracks_taint else None
        self._written_parameters: set[int] | range | None = None  # of the kernel

    def instrument(self, function: list[Lowered]) -> list[Op | Label]:
        ops = [op for lowered in function for op in lowered.items if isinstance(op, Op)]
        self._read = {each for op in ops for each in op.ins}
        self._guesses = dataflow.guesses(ops)
        if self._written_parameters is None:
            self._written_parameters = dataflow.written_parameters(ops)
        found: list[Op | Label] = []
        for lowered, place in self._with_places(function):
            items = self._instruction(lowered, place)
            for op in items:
                if isinstance(op, Op):
                    op.source = lowered.instruction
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
            found.append(internal(barriers.after_warp_sync(), ins=[Constant(2**32 - 1, 32)], data=[True, 0]))
        return found

    def _checked(self, op: Op, rest: list[Op | Label], place: Place, together: bool) -> list[Op]:
        """An operation with its checks. Those that must stay next to it are taken from the top of `rest`."""
        taint = self._taint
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
                return [internal(memory_order.before_fence(), data=[".cta" in op.opcode]), op]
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
        """The steps that report an uninitialised input of an operation that steers lanes."""
        return self._taint.use(op.ins, self._number(place), Use.BRANCH) if self._taint else []

    def _barrier(self, op: Op, barrier: Barrier, rest: list[Op | Label], place: Place) -> list[Op]:
        """A block barrier with its checks."""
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
            found += [result, *self._taint.clean(result.outs)] if self._taint else [result]
        return found

    def _access(self, op: Op, access: Access, line: int) -> list[Op]:
        """The steps that come just before a load, a store or an atomic."""
        opcode = op.opcode
        if access.mode == "atomic":
            order = records.READ_MODIFY_WRITE
        elif re.search(r"relaxed|acquire|release", opcode) or not self._guesses.isdisjoint(op.outs):
            order = records.ATOMIC
        else:
            order = records.VOLATILE if "volatile" in opcode else records.PLAIN
        block_scope = re.search(r"\.cta\b", opcode) is not None
        if block_scope:
            order |= records.BLOCK_SCOPE
        # The compiler widens loads, and leaves unused what it added.
        used = [i for i in range(access.elements) if access.mode != "load" or op.outs[i] in self._read]
        live = sum((2**access.width - 1) << index * access.width for index in used)
        grain = min(access.size if len(used) == access.elements else access.width, 16)
        reach = max(live.bit_length() - access.width, 0)
        acquires = opcode.startswith(("atom", "mbarrier"))
        address = op.ins[-1]
        data = [access.offset, access.spaces, access.size, line, order, live, grain, reach, acquires]
        data += [*map(storage, op.outs), 0]
        check = internal(
            accesses.check_access(access.mode, access.size, storage(address)), ins=[address], data=data
        )
        if access.mode == "atomic" and re.search(r"release|acq_rel|^mbarrier|^cp", opcode):
            block_scope = block_scope or not opcode.startswith(("atom", "red"))
            return [internal(memory_order.before_fence(), data=[block_scope]), check]
        return [check]

    def _warp_operation(
        self, op: Op, sync: WarpSync, rest: list[Op | Label], line: int, together: bool
    ) -> list[Op]:
        """A warp operation with its checks. `together` marks one that orders memory, as __syncwarp() does."""
        taint = self._taint
        members, *values = op.ins
        before = [internal(barriers.at_warp_operation(), ins=[members], data=[line])]
        on_release: list[Op] = []  # these run as the lanes are released, before any other lanes can
        after: list[Op] = []
        result = _take(rest) if sync.has_result else None
        if result and isinstance(result.kind, Shuffle):
            value, in_range = result.outs
            shadow = taint.shadow(value) if taint else (Register("", 32), Register("", 32))
            shuffle = uninitialised.shuffle_shadow(result.kind.mode)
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
        op.handler = control.warp_sync(sync.value_bits, True)  # the step below must run on release too
        orders_memory = together or op.opcode == "bar.warp.sync"
        synced = internal(barriers.after_warp_sync(), ins=[members], data=[orders_memory, len(on_release)])
        return [*before, op, synced, *on_release, *after]
