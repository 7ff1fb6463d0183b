"""Moving arrays between the caller's memory and a child's arena, through shared memory."""

from __future__ import annotations  # threading.Lock is a class only from Python 3.13

import contextlib
import functools
import mmap
import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from cudabench.devices.process import pinned, shared_memory
from cudabench.devices.protocol import STAGING_BYTES
from cudabench.errors import ArgumentError
from cudabench.launching.arrays import Array, Buffer
from cudabench.worker import Worker

if TYPE_CHECKING:
    from cudabench.devices.process.parallel_copy import Crew

_SMALLEST_BATCH = 32 * 2**20

# An offset in the arena, and the host bytes that go there or come from there.
Segment = tuple[int, Array]


def raw(array: Array) -> Array:
    """The bytes of a contiguous array."""
    return np.frombuffer(array.reshape(-1).view(f"V{array.itemsize}"), np.uint8) if array.nbytes else _EMPTY


_EMPTY: Array = np.empty(0, np.uint8)


# An offset in the arena, an offset in the shared memory, a host address and a size.
_Piece = tuple[int, int, int, int]


class Pipeline:
    """Batches alternate between two halves of the shared memory, so that threads and the device both copy."""

    def __init__(self, worker: Worker, memory: mmap.mmap, lock: threading.Lock) -> None:
        self._worker, self._memory, self._lock = worker, memory, lock
        self._attached: dict[int, bool] = {}
        self._start = shared_memory.address(memory)

    @functools.cached_property
    def _crew(self) -> Crew:
        from cudabench.devices.process.parallel_copy import Crew  # small launches do without LLVM

        return Crew(self._worker.pipe)

    def close(self) -> None:
        if crew := vars(self).get("_crew"):
            crew.close()

    def attach(self, key: int, arrays: list[Array]) -> None:
        """Let the child map those that are pinned. No reply may be due."""
        for block in filter(None, map(pinned.block_of, arrays)):
            if block.name and block.key not in self._attached:
                self._attached[block.key] = self._worker.call(
                    "attach", key, block.key, block.name, block.size
                )
                block.releases.append(functools.partial(_detach, weakref.ref(self), block.key))

    def _sort(self, segments: list[Segment]) -> tuple[list[Segment], list[tuple[int, int, int, int]]]:
        """Those to stage, and of the others the offset, the offset in their block, the size and the block."""
        staged, direct = [], []
        for offset, data in segments:
            if (block := pinned.block_of(data)) and self._attached.get(block.key):
                direct.append((offset, data.ctypes.data - block.address, data.size, block.key))
            else:
                staged.append((offset, data))
        return staged, direct

    def upload(self, key: int, segments: list[Segment]) -> None:
        """Queue the copies. The child's next launch comes after them."""
        staged, direct = self._sort(segments)
        for copy in direct:
            self._worker.post("transfer", key, *copy[:3], True, copy[3])
        batches, note = _batches(staged), self._worker.note
        for index, batch in enumerate(batches):
            copies = [
                (self._start + at, host, size, note("transfer", key, offset, at, size, True))
                for offset, at, host, size in batch
            ]
            if index >= 2:
                self._worker.receive()  # this half has been emptied
            self._crew.run(copies, streams=False)
            if index + 2 < len(batches):
                self._worker.send("synchronize", key)

    def download(self, key: int, segments: list[Segment]) -> Callable[[], None]:
        """Queue the first copies behind the child's launch. The call that this gives writes the segments."""
        through_staging, direct = self._sort(segments)
        batches = _batches(through_staging)

        def ask(batch: list[_Piece]) -> None:
            for offset, staged, size in _runs(batch):
                self._worker.post("transfer", key, offset, staged, size, False)
            self._worker.send("synchronize", key)

        def finish() -> None:
            for index, batch in enumerate(batches):
                copies = [(host, self._start + staged, size, b"") for _, staged, host, size in batch]
                self._worker.receive()
                self._crew.run(copies, streams=True)
                if index + 2 < len(batches):
                    ask(batches[index + 2])
            for copy in direct:  # only now that the kernel has succeeded
                self._worker.post("transfer", key, *copy[:3], False, copy[3])
            if direct:
                self._worker.call("synchronize", key)

        for batch in batches[:2]:
            ask(batch)
        return finish


def _detach(reference: weakref.ref[Pipeline], block: int) -> None:
    if pipeline := reference():
        with pipeline._lock:
            if pipeline._attached.pop(block) and pipeline._worker.alive:
                pipeline._worker.post("detach", block)


def _batch_size(total: int) -> int:
    return min(max(_SMALLEST_BATCH, 1 << (total // 4).bit_length()), STAGING_BYTES // 2)


def staged_bytes(size: int) -> int:
    """The most shared memory that transfers for an arena of this size can use."""
    return min(size, 2 * _batch_size(size))


def _batches(segments: list[Segment]) -> list[list[_Piece]]:
    total = sum(data.size for _, data in segments)
    room, most = _batch_size(total), 2**20 if total < 2**25 else 2**22
    batches: list[list[_Piece]] = []
    used = room
    for offset, data in segments:
        host = data.ctypes.data
        for start in range(0, data.size, most):
            size = min(most, data.size - start)
            if used + size > room:
                batches.append([])
                used = 0
            batches[-1].append((offset + start, (len(batches) - 1) % 2 * room + used, host + start, size))
            used += size + -size % 256
    return batches


def _runs(batch: list[_Piece]) -> list[list[int]]:
    """The pieces as [offset in the arena, offset in the shared memory, size], with neighbours joined."""
    runs: list[list[int]] = []
    for offset, staged, _, size in batch:
        if runs and offset - runs[-1][0] == staged - runs[-1][1] == runs[-1][2]:
            runs[-1][2] += size
        else:
            runs.append([offset, staged, size])
    return runs


def check_unchanged(read_only: Buffer, after: Array, buffers: list[Buffer]) -> None:
    """Raise if the kernel wrote to a read-only array, other than through a writable alias."""
    changed = after != raw(read_only.data)
    for other in buffers:
        if other.copied_out and other.array.flags.writeable:
            start = other.offset - read_only.offset
            changed[max(start, 0) : max(start + other.data.nbytes, 0)] = False
    if changed.any():
        raise ArgumentError(
            f"{read_only.name} is a read-only array, and the kernel changed its element "
            f"{int(changed.argmax()) // read_only.data.itemsize}. No array was written back. "
            "Pass a writable copy: array.copy()."
        )


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C until the end, so that arrays are never left half written."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return
    held = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if held:
            previous(*held[0])
