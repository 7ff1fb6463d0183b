"""Moving arrays between the caller's memory and a child's arena, through shared memory."""

from __future__ import annotations  # threading.Lock is a class only from Python 3.13

import functools
import mmap
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from cudabench.devices.invocation import Array
from cudabench.devices.process import pinned, shared_memory
from cudabench.devices.process.messages import STAGING_BYTES, Run
from cudabench.worker import Worker

if TYPE_CHECKING:
    from cudabench.devices.process.parallel_copy import CopyThreads

_SMALLEST_BATCH = 32 * 2**20

# An offset in the arena, and the host bytes that go there or come from there.
Segment = tuple[int, Array]


class _Batch(NamedTuple):
    """What fills one half of the staging area."""

    # A segment's number, a start in it, an offset in the staging area, a size, and the message for an upload.
    pieces: list[tuple[int, int, int, int, bytes]]
    runs: list[Run]  # the same bytes, with neighbours joined


class _Direct(NamedTuple):
    """A copy between the arena and a pinned block that the child has mapped."""

    offset: int  # in the arena
    start: int  # in the block
    size: int
    block: int


class Download(NamedTuple):
    """The child fetches `first` to the staging area, as part of a launch. `finish` then writes the arrays."""

    first: list[Run]
    has_more: bool
    finish: Callable[[], None]


class Pipeline:
    """Batches alternate between two halves of the shared memory, so that threads and the device both copy."""

    def __init__(self, worker: Worker, memory: mmap.mmap, lock: threading.Lock) -> None:
        self._worker = worker
        self._memory = memory
        self._lock = lock
        self._attached: dict[int, bool] = {}  # by block: whether the child could map it
        self._dropped: list[int] = []
        self._start = shared_memory.address(memory)

    @functools.cached_property
    def _threads(self) -> CopyThreads:
        from cudabench.devices.process.parallel_copy import CopyThreads  # small launches do without LLVM

        return CopyThreads(self._worker.pipe)

    def close(self) -> None:
        if threads := vars(self).get("_threads"):
            threads.close()

    def attach(self, arrays: list[Array]) -> None:
        """Let the child map those that are pinned. No reply may be due."""
        for block in filter(None, map(pinned.block_of, arrays)):
            if block.name and block.key not in self._attached:
                self._attached[block.key] = self._worker.call("attach", block.key, block.name, block.size)
                block.releases.append(functools.partial(_detach, weakref.ref(self), block.key))

    def detach(self, block: int) -> None:
        """Let the child unmap a block. A finalizer may call this while its own thread holds the lock."""
        self._dropped.append(block)
        if self._lock.acquire(blocking=False):
            try:
                self.detach_dropped()
            finally:
                self._lock.release()

    def detach_dropped(self) -> None:
        while self._dropped:
            if self._attached.pop(block := self._dropped.pop()) and self._worker.alive:
                self._worker.post("detach", block)

    def _split(self, segments: list[Segment]) -> tuple[list[Segment], list[_Direct]]:
        """Those that must be staged, and those that the child can copy directly."""
        staged, direct = [], []
        for offset, data in segments:
            if (block := pinned.block_of(data)) and self._attached.get(block.key):
                direct.append(_Direct(offset, data.ctypes.data - block.address, data.size, block.key))
            else:
                staged.append((offset, data))
        return staged, direct

    def upload(self, segments: list[Segment]) -> None:
        """Queue the copies. The child's next launch comes after them."""
        staged, direct = self._split(segments)
        for copy in direct:
            self._worker.post("transfer", copy.offset, copy.start, copy.size, True, copy.block)
        batches, hosts = _plan(staged)
        for index, batch in enumerate(batches):
            copies = [
                (self._start + at, hosts[segment] + start, size, message)
                for segment, start, at, size, message in batch.pieces
            ]
            if index >= 2:
                self._worker.receive()  # this half has been emptied
            self._threads.run(copies, bypass_caches=False)
            if index + 2 < len(batches):
                self._worker.send("synchronize")

    def download(self, segments: list[Segment]) -> Download:
        """Plan the copies of a launch's outputs."""
        through_staging, direct = self._split(segments)
        batches, hosts = _plan(through_staging)

        def finish() -> None:
            for index, batch in enumerate(batches):
                if index:
                    self._worker.receive()
                if index + 1 < len(batches):
                    self._worker.send("fetch", batches[index + 1].runs)
                copies = [
                    (hosts[segment] + start, self._start + at, size, b"")
                    for segment, start, at, size, _ in batch.pieces
                ]
                self._threads.run(copies, bypass_caches=True)
            for copy in direct:  # only now that the kernel has succeeded
                self._worker.post("transfer", copy.offset, copy.start, copy.size, False, copy.block)
            if direct:
                self._worker.call("synchronize")

        return Download(batches[0].runs if batches else [], len(batches) > 1 or bool(direct), finish)

    def download_now(self, segments: list[Segment]) -> None:
        download = self.download(segments)
        self._worker.call("fetch", download.first)
        download.finish()


def _detach(reference: weakref.ref[Pipeline], block: int) -> None:
    if pipeline := reference():
        pipeline.detach(block)


def _batch_size(total: int) -> int:
    return min(max(_SMALLEST_BATCH, 1 << (total // 4).bit_length()), STAGING_BYTES // 2)


def staged_bytes(size: int) -> int:
    """The most shared memory that transfers for an arena of this size can use."""
    return min(size, 2 * _batch_size(size))


def _plan(segments: list[Segment]) -> tuple[list[_Batch], list[int]]:
    """The batches, and each segment's host address."""
    places = tuple([(offset, data.size) for offset, data in segments])
    return _batches(places), [data.ctypes.data for _, data in segments]


@functools.lru_cache(16)  # a loop moves the same sizes again and again
def _batches(places: tuple[tuple[int, int], ...]) -> list[_Batch]:
    total = sum(length for _, length in places)
    room = _batch_size(total)
    most = 2**20 if total < 2**25 else 2**22
    batches: list[_Batch] = []
    used = room
    for segment, (offset, length) in enumerate(places):
        for start in range(0, length, most):
            size = min(most, length - start)
            if used + size > room:
                batches.append(_Batch([], []))
                used = 0
            at = (len(batches) - 1) % 2 * room + used
            message = Worker.note("transfer", offset + start, at, size, True)
            batches[-1].pieces.append((segment, start, at, size, message))
            _extend(batches[-1].runs, offset + start, at, size)
            used += size + -size % 256
    return batches


def _extend(runs: list[Run], offset: int, staged: int, size: int) -> None:
    if runs and offset - runs[-1][0] == staged - runs[-1][1] == runs[-1][2]:
        runs[-1] = (*runs[-1][:2], runs[-1][2] + size)
    else:
        runs.append((offset, staged, size))
