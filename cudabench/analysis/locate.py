"""Finding where a kernel faulted on a GPU, by running it again on the CPU."""

from dataclasses import replace
from math import prod

from cudabench.devices import selection
from cudabench.devices.process.client import Outcome
from cudabench.errors import CudabenchError, KernelError
from cudabench.launching.invocation import Invocation

_SECONDS = 1.5
_MOST_BYTES = 2**31
_KINDS = ("out-of-bounds", "misaligned", "trap", "stack-overflow", "other")


def locate(error: KernelError, call: Invocation) -> None:
    """Add the line and the thread to a GPU's error, or else say how to find them."""
    if error.line or error.kind not in _KINDS:
        return
    first, _, rest = str(error).rpartition("\n")
    if found := _replay(call):
        error.file, error.line, error.block, error.thread = found.file, found.line, found.block, found.thread
        detail = "Replayed on the CPU: " + str(found).rpartition("\n")[0]
    else:
        detail = "A short replay on the CPU did not find the line. launch.check(...) looks for longer."
    error.args = (f"{first}\n{detail}\n{rest}",)


def _replay(call: Invocation) -> KernelError | None:
    # A pointer that an earlier launch left in a variable would be null here.
    if any(each.used and each.type.holds_address for each in call.module.variables.values()):
        return None
    if sum(each.data.nbytes for each in call.buffers) > _MOST_BYTES:
        return None
    silent = replace(call, buffers=[replace(each, copied_out=False) for each in call.buffers])
    try:
        # The last block goes first, since that is where a missing guard shows.
        last = prod(call.geometry.grid) - 1
        selection.choose("cpu", None)[1].run(silent, "cpu", _SECONDS, Outcome(), trial=True, first_block=last)
    except CudabenchError as error:
        if isinstance(error, KernelError) and error.kind in (*_KINDS, "assert") and error.thread:
            return error
    return None
