"""What the checker can tell from a function's code before it runs."""

from collections import defaultdict
from collections.abc import Callable

from cudabench.emulator.ops import Constant, Op, Parameter, Source


def _sources(ops: list[Op], start: list[Source], passes: Callable[[Op], bool]) -> set[Source]:
    """Whatever can flow into `start` through the operations that `passes` admits."""
    given: dict[Source, list[Source]] = defaultdict(list)
    for op in filter(passes, ops):
        for each in op.outs:
            given[each] += op.ins
    found: set[Source] = set()
    while start:
        if (source := start.pop()) not in found:
            found.add(source)
            start += given[source]
    return found


def guesses(ops: list[Op]) -> set[Source]:
    """The registers that a compare-and-swap will verify. Reading such a first guess plainly is no race."""
    compared = [op.ins[0] for op in ops if op.form[0] == "atomic" and ".cas." in op.opcode]
    return _sources(ops, compared, lambda op: op.opcode.startswith("mov"))


def written_parameters(ops: list[Op]) -> set[int] | range:
    """Where the pointers lie that a kernel may write through, or store, or pass to a function."""
    stored = [each for op in ops if op.form[0] in ("store", "atomic", "gather") for each in op.ins]
    found = _sources(ops, stored, lambda op: op.form[0] != "load")
    frames = {each for op in ops if op.form[0] == "frame" for each in op.outs}
    if any(op.form[0] == "load" and ".param" in op.opcode and op.ins[0] not in frames for op in ops):
        return range(2**16)  # it indexes its parameters
    values = (each.value for each in found if isinstance(each, Constant))
    return {each.offset for each in values if isinstance(each, Parameter)}
