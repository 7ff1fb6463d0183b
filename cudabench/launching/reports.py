"""Completing a kernel's failure with what only the caller's side knows: its printed text and its source."""

import re
from typing import Any

from cudabench.compiler import diagnostics
from cudabench.errors import KernelError
from cudabench.launching.invocation import Invocation

# How a driver prints a failed assert.
_ASSERTION = re.compile(
    r"(?P<file>[^\n]*?):(?P<line>\d+): [^\n]*?block: \[(?P<block>\d+,\d+,\d+)\], "
    r"thread: \[(?P<thread>\d+,\d+,\d+)\] Assertion `(?P<test>[^\n]*)` failed\.\n?"
)


def explain(
    error: KernelError, invocation: Invocation, printed: str, on_cpu: bool
) -> tuple[KernelError, str]:
    """The error to show, and the kernel's own output."""
    if error.kind == "assert" and _ASSERTION.search(printed):
        error, printed = _assertion(invocation, printed)
    lines = [str(error), diagnostics.quote(invocation.module.sources, error.file, error.line)]
    if error.kind == "trap" and not invocation.cooperative and "%envreg" in invocation.module.ptx:
        lines.append("A kernel that calls grid.sync() must be launched with cooperative=True.")
    if error.kind != "unsupported":
        lines.append(
            f"{'This ran on the CPU. ' * on_cpu}Your arrays are unchanged, and the next launch will work."
        )
    error.args = ("\n".join(filter(None, lines)),)
    return error, printed


def _assertion(invocation: Invocation, printed: str) -> tuple[KernelError, str]:
    failed = list(_ASSERTION.finditer(printed))
    first = min(failed, key=lambda each: _dim3(each["block"])[::-1] + _dim3(each["thread"])[::-1])
    line, block, thread = int(first["line"]), _dim3(first["block"]), _dim3(first["thread"])
    # Printed text without a newline runs into the file's name.
    own = [name for name in invocation.module.sources if first["file"].endswith(name)]
    file = max(own, key=len, default=first["file"])
    others = f", as did at least {len(failed) - 1:,} more" if len(failed) > 1 else ""
    who = f"in {invocation.function.name}, thread {thread} of block {block}"
    message = f"{file}, line {line}: {who} failed assert({first['test']}){others}."
    rest = _ASSERTION.sub(lambda each: each["file"].rpartition(file)[0], printed)
    return KernelError(message, "assert", file, line, block, thread), rest


def _dim3(text: str) -> Any:
    return tuple(map(int, text.split(",")))
