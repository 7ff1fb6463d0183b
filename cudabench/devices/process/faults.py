"""Completing a kernel's failure with what only the caller's side knows: its source and its printed text."""

import re
from typing import Any

from cudabench.compiler import diagnostics
from cudabench.devices.device import DeviceInfo
from cudabench.devices.emulated import CPU
from cudabench.devices.invocation import Invocation
from cudabench.errors import CudabenchError, KernelError, amended

# A GPU gives no place for these kinds of fault, but the emulator can find one.
LOCATABLE = ("out-of-bounds", "misaligned", "trap", "stack-overflow", "other")
RERUN_SECONDS = 1.5
_RERUN_BYTES = 2**31

# How a driver prints a failed assert.
_ASSERTION = re.compile(
    r"(?P<file>[^\n]*?):(?P<line>\d+): [^\n]*?block: \[(?P<block>\d+,\d+,\d+)\], "
    r"thread: \[(?P<thread>\d+,\d+,\d+)\] Assertion `(?P<test>[^\n]*)` failed\.\n?"
)


def explain(
    error: KernelError, call: Invocation, printed: str, device: DeviceInfo
) -> tuple[KernelError, str]:
    """The error to show, and the kernel's own output."""
    if error.kind == "assert" and _ASSERTION.search(printed):
        error, printed = _failed_assertion(call, printed)
    details = [diagnostics.quote(call.module.sources, error.file, error.line)]
    if error.kind == "trap" and not call.config.cooperative and "%envreg" in call.module.ptx:
        details.append("A kernel that calls grid.sync() must be launched with cooperative=True.")
    aftermath = "Your arrays are unchanged, and the next launch will work."
    if error.kind == "unsupported":
        aftermath = ""
    elif call.shared:
        aftermath = (
            "Its device arrays may be partly written. Nothing else is harmed, and the next launch will work."
        )
    elif device is CPU:
        aftermath = f"This ran on the CPU. {aftermath}"
    return amended(error, *details, aftermath=aftermath), printed


def _failed_assertion(call: Invocation, printed: str) -> tuple[KernelError, str]:
    failed = list(_ASSERTION.finditer(printed))
    first = min(failed, key=lambda each: _dim3(each["block"])[::-1] + _dim3(each["thread"])[::-1])
    line = int(first["line"])
    block, thread = _dim3(first["block"]), _dim3(first["thread"])
    # Printed text without a newline runs into the file's name.
    own = [name for name in call.module.sources if first["file"].endswith(name)]
    file = max(own, key=len, default=first["file"])
    others = f", as did at least {len(failed) - 1:,} more" if len(failed) > 1 else ""
    who = f"in {call.function.name}, thread {thread} of block {block}"
    message = f"{file}, line {line}: {who} failed assert({first['test']}){others}."
    rest = _ASSERTION.sub(lambda each: each["file"].rpartition(file)[0], printed)
    return KernelError(message, "assert", file, line, block, thread), rest


def _dim3(text: str) -> Any:
    return tuple(map(int, text.split(",")))


def is_worth_a_rerun(error: KernelError, call: Invocation) -> bool:
    """Whether to copy a launch's device arrays to the host in order to find the line."""
    small = sum(each.view.nbytes for each in call.device_buffers) <= _RERUN_BYTES
    return small and error.kind in LOCATABLE and not error.line


def can_rerun(call: Invocation) -> bool:
    # A pointer that an earlier launch left in a variable would be null in a rerun.
    if any(each.used and each.type.holds_address for each in call.module.variables.values()):
        return False
    return sum(each.data.nbytes for each in call.buffers) <= _RERUN_BYTES


def with_rerun(error: KernelError, rerun: CudabenchError | None) -> KernelError:
    """A GPU's error, with the place where its rerun on the CPU failed, or else with how to find that."""
    if not (isinstance(rerun, KernelError) and rerun.kind in (*LOCATABLE, "assert") and rerun.thread):
        return amended(
            error, "A short rerun on the CPU did not find the line. launch.check(...) looks for longer."
        )
    return amended(
        error,
        f"Rerun on the CPU: {rerun.summary}",
        *rerun.details,
        file=rerun.file,
        line=rerun.line,
        block=rerun.block,
        thread=rerun.thread,
    )
