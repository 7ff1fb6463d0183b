"""What compiled code does with each step, and how the steps are cut into segments."""

import enum
import re
from collections.abc import Iterator

from cudabench.emulator.compiled import shapes
from cudabench.emulator.compiled.affine import NO_OFFSETS, Offsets
from cudabench.emulator.compiled.flow import Flow
from cudabench.emulator.compiled.inputs import Inputs
from cudabench.emulator.jit import control, ir
from cudabench.emulator.kinds import Access, Barrier, HostCall, Lanewise, Matrix, Shuffle, Simple, WarpSync
from cudabench.emulator.ops import Op, Source, storage
from cudabench.emulator.plan import Plan

# LLVM's time grows faster than a segment's length, and with each line of a function of vectors.
_MOST_STEPS = 160
_MOST_LINES = 20
# These kinds' handlers move no lanes, and touch no register that their operation does not list.
_CALLABLE = (Lanewise, Access, Matrix, HostCall)
_SIMPLE_AND_CALLABLE = (
    Simple.FENCE,
    Simple.FRAME_ADDRESS,
    Simple.SPACE_TEST,
    Simple.SPECIAL_REGISTER,
    Simple.TEXTURE,
    Simple.WARP_RESULT,
)


class Role(enum.Enum):
    """What compiled code does with a step."""

    INLINE = enum.auto()  # has its own code for it
    CALL = enum.auto()  # calls its handler
    GUARD = enum.auto()  # runs the next step for fewer lanes
    CONTROL = enum.auto()  # moves lanes
    LEAVE = enum.auto()  # hands the warp to the interpreter


class Analysis:
    """All that is known of a kernel before its code is written.

    `points` numbers the `segments` from 1, by their first steps. `entries` has those of the steps at which
    lanes may come from a queue.
    """

    def __init__(self, plan: Plan, flow: Flow, inputs: Inputs) -> None:
        self.file = plan.file
        self.polls = plan.polls
        self.flow = flow
        self.inputs = inputs
        self.shapes = shapes.Shapes(flow, inputs)
        self.shows_nan_bits = {each for op in flow.ops if not op.ignores_nan_bits for each in op.ins}
        self._is_short: dict[object, bool] = {}
        self.roles = [self._role(step, op) for step, op in enumerate(flow.ops)]
        self.segments = list(self._cut())
        starts = sorted((each.start for each in self.segments), key=lambda step: step != flow.entry)
        self.points = {step: number for number, step in enumerate(starts, 1)}
        resumes = (
            each
            for step, (op, after) in enumerate(zip(flow.ops, flow.after, strict=True))
            for each in after
            if each <= step or isinstance(op.kind, Barrier) or self.roles[step] is Role.LEAVE
        )
        self.entries = sorted({*flow.entries, *resumes}.union(*self.shapes.waiting) & self.points.keys())

    def known(self, operand: Source) -> Offsets | None:
        """The value of each lane, if that is known already."""
        shape = self.shapes.of.get(operand)
        return shape.offsets if shape and shape.zeros >= storage(operand) else None

    def tested(self, op: Op) -> list[Source]:
        """The operands that an INLINE step needs for its tests."""
        if isinstance(op.kind, Access):
            return op.ins[-1:]
        if isinstance(op.kind, WarpSync):
            return op.ins[:1]
        return op.ins if self.shapes.has_doubts(op) else []

    def _role(self, step: int, op: Op) -> Role:
        in_kernel = step in self.flow.in_kernel
        match op.kind:
            case Lanewise() if op.function and self._is_worth_inlining(op):
                return Role.INLINE
            case Access() if self.shapes.has_regular_address(op):
                return Role.INLINE
            case Access() if not shapes.needs_handler(op) and self.inputs.origin(op.ins[-1], op.kind.spaces):
                return Role.INLINE
            case Simple.SPECIAL_REGISTER if op.function:
                return Role.INLINE
            case WarpSync() | Shuffle():
                return Role.INLINE
            case Barrier("sync") if in_kernel and all(self.known(each) == NO_OFFSETS for each in op.ins):
                return Role.CONTROL
            case Simple.EXIT if in_kernel:
                return Role.CONTROL
            case Simple.BRANCH:
                return Role.CONTROL
            case Simple.INTERNAL if op.handler in (control.guard(), control.loop_back()):
                return Role.GUARD if op.handler is control.guard() else Role.CONTROL
        return Role.CALL if op.kind in _SIMPLE_AND_CALLABLE or isinstance(op.kind, _CALLABLE) else Role.LEAVE

    def _is_worth_inlining(self, op: Op) -> bool:
        if self.shapes.is_affine(op):
            return True
        if op.handler not in self._is_short:
            with ir.building() as trial:
                shapes.apply(op, [shapes.stand_in(each, None) for each in op.ins], 32, [])
            # Processors have no instruction to divide vectors of integers.
            divides = any(re.search(" [su](div|rem) ", each) for each in trial.lines)
            self._is_short[op.handler] = len(trial.lines) <= _MOST_LINES and not divides
        return self._is_short[op.handler]

    def _cut(self) -> Iterator[range]:
        """A segment is INLINE steps and perhaps a branch or an exit, or a guard and its step, or one step."""
        flow = self.flow
        targets = {each for step, after in enumerate(flow.after) if after != [step + 1] for each in after}
        start = 0
        late: set[Source] = set()  # what is known only once the segment's work has begun
        for step, op in enumerate(flow.ops):
            ends = op.kind in (Simple.BRANCH, Simple.EXIT) and self.roles[step] is Role.CONTROL
            continues = (
                (self.roles[step] is Role.INLINE or ends)
                and self.roles[step - 1] is Role.INLINE
                and not flow.ops[step - 1].guarded
                and flow.after[step - 1] == [step]
                and step not in targets
                and step - start < _MOST_STEPS
                and late.isdisjoint(self.tested(op))
            )
            if step and not (continues or op.guarded):
                yield range(start, step)
                start = step
                late.clear()
            if isinstance(op.kind, Access | Shuffle) or not late.isdisjoint(op.ins):
                late.update(op.outs)
            else:
                late.difference_update(op.outs)
        yield range(start, len(flow.ops))
