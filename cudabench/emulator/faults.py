"""What went wrong in a grid, as a KernelError that names the line, the thread and the array."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from cudabench.display.view import count
from cudabench.emulator.block_slots import Context
from cudabench.emulator.grid_runner import Grid
from cudabench.emulator.jit.state import DEFERRED, DEPTH_SHIFT, FINISH, MAX_DEPTH, MEETING, STEP_MASK, Fault
from cudabench.emulator.memory import view
from cudabench.emulator.symbolizer import Names
from cudabench.emulator.translate import Plan
from cudabench.errors import KernelError
from cudabench.ptx.outline import Place
from cudabench.ptx.syntax import Instruction


def own_place(instructions: Iterable[Instruction | None], files: dict[int, str]) -> Place:
    """The innermost line in `files`, from an instruction and then the calls that led to it."""
    places = (place for each in instructions if each for place in each.location)
    return next(((files[file], line) for file, line in places if file in files), (None, None))


def prefix(place: Place) -> str:
    return f"{place[0]}, line {place[1]}: " if place[1] else ""


@dataclass
class Explainer:
    plan: Plan
    grid: Grid
    names: Names
    files: dict[int, str]  # the user's own
    waits: list[Place] = field(default_factory=list)  # after a deadlock at barriers: where they are

    def error(self) -> KernelError | None:
        contexts = sorted(self.grid.contexts.values(), key=lambda each: int(each.block["index"]))
        if context := next((each for each in contexts if each.block["fault"]), None):
            return (
                self._deadlock(context) if context.block["fault"] == Fault.DEADLOCK else self._fault(context)
            )
        if self.grid.frozen:
            return self._spin(next(each for each in contexts if each.block["running"]))
        return None

    def _place(self, context: Context, warp: int, lane: int, step: int, depth: int) -> Place:
        calls = view("u8", int(context.warps[warp]["returns"]), 32 * (depth + 1))[lane::32][:depth]
        return own_place((self.plan.sources.get(int(each)) for each in (step, *calls[::-1])), self.files)

    def _error(self, context: Context, thread: int, place: Place, kind: str, what: str) -> KernelError:
        block, position = self.names.position(int(context.block["index"]), thread)
        message = f"{prefix(place)}in {self.names.kernel}, thread {position} of block {block} {what}."
        return KernelError(message, kind, *place, block, position)

    def _fault(self, context: Context) -> KernelError:
        fault, step, warp, lane, address, size = (
            int(context.block[f"fault{name}"])
            for name in ("", "_step", "_warp", "_lane", "_address", "_size")
        )
        if fault == Fault.ADDRESS:
            kind, what, fix = self.names.bad_access(step, address, size)
            what += f". {fix}"
        elif fault == Fault.HOST:
            kind, what = self.grid.host_errors[context.address].args
        elif fault == Fault.STACK:
            kind, what = (
                "stack-overflow",
                f"overflowed its stack, {self.plan.layout.depth_limit:,} calls deep",
            )
        elif fault == Fault.CALL:
            kind, what = (
                "other",
                f"jumped to {address:#x}, where there is no code. Check its function pointers",
            )
        else:
            kind, what = "trap", "ran a trap"
        place = self._place(context, warp, lane, step, int(context.warps[warp]["depth"]))
        return self._error(context, 32 * warp + lane, place, kind, what)

    def _groups(self, context: Context, prefix: str) -> list[tuple[int, Place, int, int]]:
        """Of each group of lanes: its first thread, its place, its lanes and what it waits for."""
        found = []
        for number, warp in enumerate(context.warps):
            for index in range(int(warp[f"{prefix}_count"])):
                key, mask = int(warp[f"{prefix}_keys"][index]), int(warp[f"{prefix}_masks"][index])
                lane, step = (mask & -mask).bit_length() - 1, key & STEP_MASK
                waits = prefix == "wait" and warp["wait_kinds"][index] != DEFERRED
                step = self.plan.pauses.get(step, step) if waits else step
                place = self._place(context, number, lane, step, MAX_DEPTH - (key >> DEPTH_SHIFT))
                found.append((32 * number + lane, place, mask, int(warp["wait_kinds"][index]) % FINISH))
        return sorted(found, key=lambda each: each[0])

    def _deadlock(self, context: Context) -> KernelError:
        groups = self._groups(context, "wait")
        totals: dict[tuple[Place, int], int] = {}
        for _, place, mask, kind in groups:
            totals[place, kind] = totals.get((place, kind), 0) + mask.bit_count()
        waits = []
        for ((_, line), kind), threads in totals.items():
            where = "a warp operation" if kind == MEETING else f"barrier {kind % 16}"
            waits.append(f"{count(threads, 'thread')} at {where} on line {line}")
        what = f"is in a deadlock: threads wait for others that never come ({'; '.join(waits[:4])})"
        self.waits = [place for place, _ in totals]
        return self._error(context, *groups[0][:2], "deadlock", what)

    def _spin(self, context: Context) -> KernelError:
        what = "is in a deadlock: it spins on memory that no thread will change"
        if not self.grid.all_started:
            what += f". Not all blocks have started: a GPU holds about {self.grid.resident:,} at once"
        spinning = self._groups(context, "ready") or self._groups(context, "wait")
        return self._error(context, *spinning[0][:2], "deadlock", what)
