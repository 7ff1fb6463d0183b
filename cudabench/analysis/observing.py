"""Running a launch on the CPU under an observer."""

from typing import Any

import numpy as np

from cudabench.devices import selection
from cudabench.devices.process.client import Outcome
from cudabench.emulator.options import ObservedArray
from cudabench.launching.arrays import Buffer
from cudabench.launching.invocation import Invocation, detached


def observe(
    original: Invocation, observer: str, timeout: float | None, **more: Any
) -> tuple[Outcome, Invocation]:
    """The outcome, and the copy of the launch that holds its results."""
    call, outcome = detached(original), Outcome()
    watched = tuple(map(_watched, original.buffers))
    _, session = selection.choose("cpu", None)
    session.run(call, "cpu", timeout, outcome, trial=True, observer=observer, observed=watched, **more)
    return outcome, call


def _watched(buffer: Buffer) -> ObservedArray:
    data = buffer.data
    data_bytes = _data_bytes(data.dtype) if buffer.position >= 0 else buffer.type.data_bytes
    if data.dtype.names and buffer.type.element.kind == "struct":  # the dtype may spell out the padding
        data_bytes = buffer.type.element.data_bytes
    facts = not buffer.copied_out, not buffer.copied_in, data_bytes or b"\1"
    return ObservedArray(buffer.name, buffer.position, data.nbytes, data.shape, *facts)


def _data_bytes(dtype: np.dtype[Any]) -> bytes:
    if dtype.shape:
        return _data_bytes(dtype.base) * (dtype.itemsize // dtype.base.itemsize)
    found = bytearray([not dtype.fields]) * dtype.itemsize
    for field in (dtype.fields or {}).values():
        found[field[1] : field[1] + field[0].itemsize] = _data_bytes(field[0])
    return bytes(found)
