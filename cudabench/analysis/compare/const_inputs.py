"""Noticing a kernel that casts away const and writes to an input, which no ordinary launch copies back."""

from dataclasses import replace

import numpy as np

from cudabench.analysis.compare import bits
from cudabench.compiler.casts import casts_away_const
from cudabench.devices.invocation import Invocation, raw


def watched(call: Invocation) -> Invocation:
    """The launch with its const arrays as outputs too, if the source has a cast that could change them."""
    if not casts_away_const(call.module):
        return call
    return replace(
        call,
        buffers=[replace(each, copied_out=each.copied_out or not each.is_variable) for each in call.buffers],
    )


def changed(before: Invocation, after: Invocation) -> str | None:
    """Name a const array that differs `after` a run on copies, unless an output overlaps it."""
    outputs = [each.data for each in before.arrays if each.copied_out]
    for old, new in zip(before.arrays, after.arrays, strict=True):
        if old.copied_out or not new.copied_out or np.array_equal(raw(old.data), raw(new.data)):
            continue
        elements = bits.elements(bits.changed(old.data, new.data), old.data.shape)
        if elements.any() and not any(np.may_share_memory(old.data, each) for each in outputs):
            index = ", ".join(map(str, np.argwhere(elements)[0]))
            return f"The kernel casts away const, and changes its input {old.name}[{index}]."
    return None
