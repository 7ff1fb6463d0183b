"""A copy to the host under --check. What the host does with uninitialised bytes cannot be followed."""

import numpy as np

from cudabench.executables.substitute.state import State

_LARGEST_PADDING = 15  # bytes, in a struct
_LARGEST_STRUCT = 64


def note_garbage(state: State, address: int, size: int) -> None:
    """Say so if these bytes of device memory hold a gap that nothing has written, and that is no padding."""
    found = state.memory.around(address)
    if not found or found.region.written is None:
        return
    region = found.region
    offset = address - region.start
    missing = ~found.region.written[offset : offset + size]
    edges = np.flatnonzero(np.diff(missing, prepend=False, append=False))
    lengths = edges[1::2] - edges[::2]
    # Padding repeats with each struct, unless there is only one.
    is_one_gap = len(lengths) == 1 and (size > _LARGEST_STRUCT or lengths[0] == size)
    if is_one_gap or lengths.max(initial=0) > _LARGEST_PADDING:
        state.report.add_note(
            f"Note: a copy gave the host {int(lengths.sum()):,} bytes that nothing had written, from byte "
            f"{offset + edges[0]:,} of {region.name}. If the host uses them, check that the grid "
            "covers the array."
        )
