"""Branches, calls and block barriers."""

from typing import Literal

from cudabench.emulator.host_functions import HOST_FUNCTIONS, host_function
from cudabench.emulator.instructions import stack
from cudabench.emulator.jit import control
from cudabench.emulator.jit.state import Fault
from cudabench.emulator.kinds import Barrier, HostCall, Simple
from cudabench.emulator.lowering import Given, Lowering, flat, rule
from cudabench.emulator.ops import UnsupportedError
from cudabench.ptx.syntax import Group, Label, Name, PtxError


def _label(operand: Given) -> Label:
    if not isinstance(operand, Label):
        raise PtxError("a branch needs a label of this function")
    return operand


@rule("bra", r"(?:\.uni)?")
def _branch(lower: Lowering, name: str) -> None:
    lower.emit(Simple.JUMP, None, data=[_label(lower.operands[0])], flow="jump")


@rule("brx", r"\.idx(?:\.uni)?")
def _switch(lower: Lowering, name: str) -> None:
    index = lower.source(lower.operands[0], "u32")
    targets = _label(lower.operands[1]).targets
    lower.emit(
        Simple.SWITCH, control.switch(), [], [index], [len(targets), *map(_label, targets)], flow="jump"
    )


@rule("ret exit", r"(?:\.uni)?")
def _end(lower: Lowering, name: str) -> None:
    if name == "exit" or lower.function.is_kernel:
        lower.emit(Simple.EXIT, control.exit_threads(), flow="jump")
    else:
        stack.leave(lower)
        lower.emit(Simple.RETURN, control.return_from_call(), flow="jump")


@rule("trap brkpt")
def _trap(lower: Lowering, name: str) -> None:
    lower.emit(Simple.TRAP, control.trap(Fault.TRAP), flow="jump")


@rule("call", r"(?:\.uni)?")
def _call(lower: Lowering, name: str) -> None:
    """The arguments are already in place, because caller and callee agree on their addresses."""
    callee = next(each for each in lower.operands if not isinstance(each, Group))
    if not isinstance(callee, Name):
        lower.emit(Simple.CALL, control.call(True), [], [lower.source(callee, "u64")], pauses=True)
    elif callee.text in lower.layout.entries:
        lower.emit(Simple.CALL, control.call(False), data=[lower.layout.entries[callee.text]], pauses=True)
    elif function := host_function(callee.text):
        lower.emit(HostCall(function), control.host_call(), data=[HOST_FUNCTIONS.index(function)])
    else:
        raise UnsupportedError(f"the external function {callee.text}")


@rule("bar barrier", r"(?:\.cta)?\.(sync|arrive)(?:\.aligned)?")
def _barrier(lower: Lowering, name: str, mode: Literal["sync", "arrive"]) -> None:
    number, threads = (lower.source(each, "u32") for each in (*lower.operands, 0)[:2])
    lower.emit(Barrier(mode), control.barrier(mode), [], [number, threads], pauses=True)


@rule("bar barrier", r"(?:\.cta)?\.red\.(popc|and|or)(?:\.aligned)?\.(?:u32|pred)")
def _reducing_barrier(lower: Lowering, name: str, reduction: str) -> None:
    result, *counts, test = flat(lower.operands)
    number, threads = (lower.source(each, "u32") for each in (*counts, 0)[:2])
    lower.emit(
        Barrier("red"), control.barrier("red"), [], [number, threads, lower.source(test, "pred")], pauses=True
    )
    lower.emit(Simple.BARRIER_RESULT, control.barrier_result(reduction), [result], [number], pauses=True)


@rule("nanosleep", r"\.u32")
def _sleep(lower: Lowering, name: str) -> None:
    lower.emit(Simple.SLEEP, control.sleep(), [], [lower.source(lower.operands[0], "u32")], polls=True)
