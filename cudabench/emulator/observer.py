"""What the observers have in common: how they join a launch, and how they name source lines."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from cudabench.emulator.jit import ir
from cudabench.emulator.jit.ir import Value, where
from cudabench.emulator.jit.step import Step, handler
from cudabench.emulator.layout import Layout
from cudabench.emulator.memory import Region, view, zeros
from cudabench.emulator.observations import LINE_BITS, Checked, Profiled
from cudabench.emulator.ops import Lowered, Op, internal
from cudabench.emulator.options import ObservedArray
from cudabench.ptx.outline import Place
from cudabench.ptx.syntax import Instruction, Label

if TYPE_CHECKING:
    from cudabench.emulator.block_slots import Context
    from cudabench.emulator.faults import Explainer
    from cudabench.emulator.host import Caller


class Observer:
    """A warp's `watch` record starts with the line of its latest call. `files` are the user's own."""

    explains = False  # whether its result tells of a fault, which then is no error

    def __init__(self, files: dict[int, str]) -> None:
        self._files = files
        self._numbers: dict[Place, int] = {(None, None): 0}
        self._owners: list[Any] = []
        self.fields: dict[str, int] = {}  # for the LAUNCH record

    @property
    def places(self) -> list[Place]:
        """By line number."""
        return list(self._numbers)

    def instrument(self, pieces: list[Lowered]) -> list[Op | Label]:
        """One function's operations, with the observer's among them."""
        raise NotImplementedError

    def begin(
        self, layout: Layout, blocks: int, threads: int, arrays: list[tuple[Region, int, ObservedArray]]
    ) -> None:
        """Get ready for a launch. Each array comes with its region and its offset there."""
        raise NotImplementedError

    def admit(self, context: "Context") -> None:
        """Give a new context its `watch` records."""
        raise NotImplementedError

    def result(self, explainer: "Explainer") -> Checked | Profiled:
        raise NotImplementedError

    def inspect(self, caller: "Caller", address: int, size: int, writes: bool) -> None:
        """A host function touches a thread's memory."""

    def forget(self, region: Region) -> None:
        """It has been freed, and its window may be used again."""

    def _zeros(self, size: int) -> int:
        address, owner = zeros(size)
        self._owners.append(owner)
        return address

    def _give_watches(self, context: "Context", dtype: np.dtype[Any]) -> Any:
        start = self._zeros(len(context.warps) * dtype.itemsize)
        context.warps["watch"] = start + dtype.itemsize * np.arange(len(context.warps))
        return view(dtype, start, len(context.warps))

    def _lines(self, pieces: list[Lowered]) -> Iterator[tuple[Lowered, Place]]:
        """Each piece with its place. What the compiler gave no line belongs to the line before."""
        place: Place = None, None
        for piece in pieces:
            own = (each for each in _location(piece.instruction) if each[0] in self._files)
            if (found := next(own, None)) is None or found[1]:
                place = (self._files[found[0]], found[1]) if found else (None, None)
            yield piece, place

    def _number(self, place: Place) -> int:
        if len(self._numbers) < 2**LINE_BITS:
            self._numbers.setdefault(place, len(self._numbers))
        return self._numbers.get(place, 0)

    def _before_call(self, place: Place) -> list[Op]:
        """Remember the line of a call, which library code that has no line of its own is charged to."""
        return [internal(_call_from(), data=[self._number(place)])] if place[1] else []


def _location(instruction: Instruction | None) -> Any:
    return instruction.location if instruction else ()


@handler
def _call_from(step: Step) -> None:
    ir.store(step.warp.watch, step.word(0))


def line_of(warp: Any, line: Value) -> Value:
    return where(line == 0, ir.load("u64", warp.watch), line)
