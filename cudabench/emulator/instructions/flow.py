"""Branches, calls and block barriers."""

from cudabench.emulator.jit import control
from cudabench.emulator.layout import HOST_FUNCTIONS
from cudabench.emulator.lowering import Given, Lowering, flat, rule
from cudabench.emulator.ops import UnsupportedError
from cudabench.ptx.syntax import Group, Label, Name, PtxError


def _label(operand: Given) -> Label:
    if not isinstance(operand, Label):
        raise PtxError("a branch needs a label of this function")
    return operand


@rule("bra", r"(?:\.uni)?")
def _branch(lower: Lowering, name: str) -> None:
    lower.emit(None, data=[_label(lower.operands[0])], flow="jump")


@rule("brx", r"\.idx(?:\.uni)?")
def _switch(lower: Lowering, name: str) -> None:
    index, targets = lower.source(lower.operands[0], "u32"), _label(lower.operands[1]).targets
    lower.emit(control.switch(), [], [index], [len(targets), *map(_label, targets)], flow="jump")


@rule("ret exit", r"(?:\.uni)?")
def _end(lower: Lowering, name: str) -> None:
    leaves = name == "exit" or lower.function.is_kernel
    lower.emit(control.leave() if leaves else control.come_back(), flow="jump")


@rule("trap brkpt")
def _trap(lower: Lowering, name: str) -> None:
    lower.emit(control.trap(), flow="jump")


@rule("call", r"(?:\.uni)?")
def _call(lower: Lowering, name: str) -> None:
    """The arguments are already in place: caller and callee agree on their addresses."""
    callee = next(each for each in lower.operands if not isinstance(each, Group))
    if not isinstance(callee, Name):
        lower.emit(control.call(True), [], [lower.source(callee, "u64")], pauses=True, callee="")
    elif callee.text in lower.layout.entries:
        lower.emit(
            control.call(False), data=[lower.layout.entries[callee.text]], pauses=True, callee=callee.text
        )
    elif callee.text in HOST_FUNCTIONS:
        lower.emit(control.host(), data=[HOST_FUNCTIONS.index(callee.text)])
    else:
        raise UnsupportedError(f"the external function {callee.text}")


@rule("bar barrier", r"(?:\.cta)?\.(sync|arrive)(?:\.aligned)?")
def _barrier(lower: Lowering, name: str, how: str) -> None:
    lower.emit(
        control.barrier(how),
        [],
        [lower.source(each, "u32") for each in (*lower.operands, 0)[:2]],
        pauses=True,
    )


@rule("bar barrier", r"(?:\.cta)?\.red\.(popc|and|or)(?:\.aligned)?\.(?:u32|pred)")
def _reducing_barrier(lower: Lowering, name: str, how: str) -> None:
    result, *counts, test = flat(lower.operands)
    number, threads = (lower.source(each, "u32") for each in (*counts, 0)[:2])
    lower.emit(control.barrier("red"), [], [number, threads, lower.source(test, "pred")], pauses=True)
    lower.emit(control.barrier_result(how), [result], [number], pauses=True)


@rule("nanosleep", r"\.u32")
def _sleep(lower: Lowering, name: str) -> None:
    lower.emit(control.sleep(), [], [lower.source(lower.operands[0], "u32")], polls=True)
