"""What the sanitizer can tell from a function's branches and loops, before it runs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from cudabench.emulator import code_order
from cudabench.emulator.kinds import Simple
from cudabench.emulator.ops import Op
from cudabench.ptx.syntax import Label, Register


@dataclass(eq=False)
class Loop:
    """The basic blocks of a loop, which include those of the loops inside it."""

    head: Label
    body: list[Label]
    parent: "Loop | None"


class FlowGraph:
    """The basic blocks of one function."""

    def __init__(self, items: list[Op | Label]) -> None:
        self.blocks = code_order.split(Label(""), items)
        self._after = {label: code_order.targets(ops) for label, ops in self.blocks.items()}
        self._before: dict[Label, list[Label]] = defaultdict(list)
        for label, targets in self._after.items():
            for target in targets:
                self._before[target].append(label)

    @cached_property
    def loops(self) -> list[Loop]:
        """Each loop comes before those inside it."""
        return self._loops_in(list(self.blocks), None)

    def _loops_in(self, labels: list[Label], parent: Loop | None) -> list[Loop]:
        found = []
        for group in code_order.components(labels, self._after.__getitem__):
            if len(group) > 1 or group[0] in self._after[group[0]]:
                inside = set(group)
                head = next((each for each in group if not inside.issuperset(self._before[each])), group[0])
                loop = Loop(head, group, parent)
                found += [loop, *self._loops_in([each for each in group if each is not head], loop)]
        return found

    def bypasses(self, is_goal: Callable[[Op], bool], loop: Loop | None = None) -> dict[Op, bool]:
        """The branches of which only one side can still come to a goal, and whether the other is the jump.

        With a `loop`, that is within the present turn, and both sides must stay in the loop.
        """
        labels: Collection[Label] = set(loop.body) if loop else self.blocks
        hopeful = self._leading_to((each for each in labels if any(map(is_goal, self.blocks[each]))), loop)
        found = {}
        for label in labels:
            ops = self.blocks[label]
            if len(ops) > 1 and ops[-2].kind is Simple.BRANCH:
                jump, fall = self._after[label]
                if (jump in hopeful) != (fall in hopeful) and jump in labels and fall in labels:
                    found[ops[-2]] = fall in hopeful
        return found

    def _leading_to(self, goals: Iterable[Label], loop: Loop | None) -> set[Label]:
        """The basic blocks from which a goal can be reached, without starting another turn of `loop`."""
        found = set()
        pending = list(goals)
        while pending:
            label = pending.pop()
            if label not in found and not (loop and label is loop.head):
                found.add(label)
                pending += self._before[label]
        return found

    def read_before_written(self) -> list[Register]:
        """The registers that, on some path, are read before they have been written."""
        bits: dict[Register, int] = {}  # sets of registers are kept as integers
        exposed = dict.fromkeys(self.blocks, 0)
        written = dict.fromkeys(self.blocks, 0)
        for label, ops in self.blocks.items():
            own: set[Register] = set()
            for op in ops:
                for each in op.ins:
                    if isinstance(each, Register) and each.name and each not in own:
                        exposed[label] |= bits.setdefault(each, 1 << len(bits))
                own.update(op.outs)
        for label, ops in self.blocks.items():
            for op in ops:
                for each in op.outs:
                    written[label] |= bits.get(each, 0)
        live = dict(exposed)
        pending = dict.fromkeys(self.blocks)
        while pending:
            label, _ = pending.popitem()
            for earlier in self._before[label]:
                if fresh := live[label] & ~written[earlier] & ~live[earlier]:
                    live[earlier] |= fresh
                    pending[earlier] = None
        at_entry = live[next(iter(self.blocks))]
        return [register for register, bit in bits.items() if at_entry & bit]
