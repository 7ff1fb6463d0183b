"""Saving and restoring a program's device memory, so that --check can run a launch more than once."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cudabench.emulator.memory import Region, view
from cudabench.emulator.options import Mask
from cudabench.executables.substitute.kernels import Kernel
from cudabench.executables.substitute.state import State


class Saved(NamedTuple):
    """A region as it once was."""

    region: Region
    contents: bytes
    written: Mask | None


def regions_of(state: State, kernel: Kernel) -> list[Region]:
    """All the memory that a kernel can reach, apart from the heap."""
    found = [*(each.region for each in state.memory.all()), *kernel.unit.module.loaded.regions.values()]
    return list({id(each): each for each in found}.values())


def save(state: State, kernel: Kernel) -> list[Saved]:
    return [
        Saved(each, state.memory.contents(each), None if each.written is None else each.written.copy())
        for each in regions_of(state, kernel)
    ]


def differs(state: State, saved: list[Saved]) -> bool:
    """Whether any byte that was initialised has another value now."""
    for region, contents, written in saved:
        changed = np.frombuffer(contents, np.uint8) != np.frombuffer(state.memory.contents(region), np.uint8)
        if (changed if written is None else changed & written).any():
            return True
    return False


def _restore(state: State, saved: list[Saved]) -> None:
    for region, contents, written in saved:
        region.written = None if written is None else written.copy()
        now = state.memory.contents(region)
        if now != contents:
            # A page of managed memory counts as initialised once touched, so the rest is left alone.
            old = np.frombuffer(contents, np.uint8)
            np.copyto(view("u1", region.host, region.size), old, where=old != np.frombuffer(now, np.uint8))


@contextlib.contextmanager
def rewound(state: State, kernel: Kernel, before: list[Saved]) -> Iterator[list[Saved]]:
    """Put the device's memory back as it was `before`, and yield what it was until now.

    At the end the block's writes are undone, and its output is dropped.
    """
    after = save(state, kernel)
    printed = len(state.printed)
    _restore(state, before)
    try:
        yield after
    finally:
        del state.printed[printed:]
        _restore(state, after)
