"""alloca, stacksave and stackrestore.

Each thread's stack grows down through a local region of its own. Its pointer lies in local memory too, so
that every function finds it, and observers need to know nothing about it.
"""

from cudabench.emulator.jit import control
from cudabench.emulator.jit.state import Fault
from cudabench.emulator.kinds import Simple
from cudabench.emulator.layout import ALLOCA_BYTES, uses_alloca
from cudabench.emulator.lowering import Lowering, rule
from cudabench.ptx.syntax import Number

_LEAST_ALIGNMENT = 8
_AT_ENTRY = "the stack pointer at entry"


def enter(lower: Lowering) -> None:
    """Emit the start of a function. A kernel empties the stack, and any other function notes its top."""
    layout = lower.layout
    if lower.function.is_kernel and layout.stack_pointer:
        lower.run("st.local.u64", layout.stack_pointer, layout.alloca_start + ALLOCA_BYTES)
    elif uses_alloca(lower.function):
        lower.run("ld.local.u64", lower.hidden(_AT_ENTRY, 64), layout.stack_pointer)


def leave(lower: Lowering) -> None:
    """Emit what gives back a function's allocations as it returns."""
    if uses_alloca(lower.function):
        lower.run("st.local.u64", lower.layout.stack_pointer, lower.hidden(_AT_ENTRY, 64))


@rule("alloca", r"\.(u32|u64)")
def _allocate(lower: Lowering, name: str, kind: str) -> None:
    result, size, *rest = lower.operands
    alignment = max([_LEAST_ALIGNMENT, *(each.value for each in rest if isinstance(each, Number))])
    size = lower.value(f"cvt.u64.{kind}", size, bits=64)
    top = lower.value("ld.local.u64", lower.layout.stack_pointer, bits=64)
    room = lower.value("sub.u64", top, lower.layout.alloca_start, bits=64)
    with lower.only_if(lower.value("setp.gt.u64", size, room, bits=1)):
        lower.emit(Simple.TRAP, control.trap(Fault.ALLOCA), flow="jump")
    start = lower.value("and.b64", lower.value("sub.u64", top, size, bits=64), -alignment, bits=64)
    lower.run("st.local.u64", lower.layout.stack_pointer, start)
    lower.run(f"cvt.{kind}.u64", result, start)


@rule("stacksave", r"\.(u32|u64)")
def _save(lower: Lowering, name: str, kind: str) -> None:
    lower.run(f"ld.local.{kind}", lower.operands[0], lower.layout.stack_pointer)


@rule("stackrestore", r"\.(u32|u64)")
def _restore(lower: Lowering, name: str, kind: str) -> None:
    lower.run(f"st.local.{kind}", lower.layout.stack_pointer, lower.operands[0])
