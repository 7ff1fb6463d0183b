"""Page-locked NumPy arrays. A device's child can map the large ones too, and copy straight from them."""

import itertools
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cudabench.devices.invocation import Array
from cudabench.devices.process import shared_memory
from cudabench.devices.process.messages import SMALL_BYTES

_keys = itertools.count()


@dataclass(eq=False)
class Block:
    """`name` lets another process map it. `releases` are to be called when its array has gone."""

    address: int
    size: int
    name: str | None
    memory: mmap.mmap
    key: int = field(default_factory=_keys.__next__)
    releases: list[Callable[[], object]] = field(default_factory=list)

    def release(self) -> None:
        while self.releases:
            self.releases.pop()()


_blocks: dict[int, Block] = {}


def allocate(size: int) -> tuple[Array, Block]:
    """Zeroed bytes that are not pinned yet, and their block."""
    name = descriptor = None
    if size < SMALL_BYTES or sys.platform not in ("linux", "win32"):
        memory = mmap.mmap(-1, size or 1)
    elif isinstance(handle := shared_memory.create(size), int):
        name = f"/proc/{os.getpid()}/fd/{(descriptor := os.dup(handle))}"
        memory = shared_memory.attach(handle, size)
    else:
        name, memory = handle, shared_memory.attach(handle, size)
    data = np.frombuffer(memory, np.uint8)
    block = Block(shared_memory.address(memory), size, name, memory)
    if descriptor is not None:
        weakref.finalize(block, os.close, descriptor)
    _blocks[block.key] = block
    weakref.finalize(data, _blocks.pop, block.key)
    return data, block


def block_of(array: np.ndarray[Any, Any]) -> Block | None:
    """The block that holds all of a contiguous array."""
    if _blocks and not array.flags.owndata:
        start = array.ctypes.data
        for block in list(_blocks.values()):
            if block.address <= start and start + array.nbytes <= block.address + block.size:
                return block
    return None
