"""What the sanitizer can tell from a function's code before it runs."""

from collections import defaultdict
from collections.abc import Callable

from cudabench.emulator.kinds import Access, Simple, WarpSync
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
    compared = [op.ins[0] for op in ops if isinstance(op.kind, Access) and op.kind.operation == "cas"]
    return _sources(ops, compared, lambda op: op.opcode.startswith("mov"))


def _is_load(op: Op) -> bool:
    return isinstance(op.kind, Access) and op.kind.mode == "load"


def written_parameters(ops: list[Op]) -> set[int] | range:
    """The offsets of the pointer parameters that a kernel may write through, store, or pass to a function."""
    frames = {each for op in ops if op.kind is Simple.FRAME_ADDRESS for each in op.outs}
    if any(_is_load(op) and ".param" in op.opcode and op.ins[0] not in frames for op in ops):
        return range(2**16)  # it indexes its parameters, so it may be any of them
    escapes = [op for op in ops if isinstance(op.kind, Access | WarpSync) and not _is_load(op)]
    found = _sources(ops, [each for op in escapes for each in op.ins], lambda op: not _is_load(op))
    values = (each.value for each in found if isinstance(each, Constant))
    return {each.offset for each in values if isinstance(each, Parameter)}
