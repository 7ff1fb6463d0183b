"""Moving arrays between the caller's memory and a child's arena, through shared memory."""

import contextlib
import mmap
import signal
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np

from cudabench import settings
from cudabench.backends.protocol import SLOT_BYTES
from cudabench.errors import ArgumentError
from cudabench.launching.arrays import Array, Buffer
from cudabench.worker import Worker

SLOTS = 32
SIZE = SLOTS * SLOT_BYTES
# Up to here, one thread and one round trip beat a pipeline.
SMALL_BYTES = 2**20
THREADS = min(settings.cores(), 8)
_SMALLEST_PIECE = 2**20

# An offset in the arena, and the host bytes that go there or come from there.
Segment = tuple[int, Array]


def raw(array: Array) -> Array:
    """The bytes of a contiguous array."""
    return np.frombuffer(array.reshape(-1).view(f"V{array.itemsize}"), np.uint8) if array.nbytes else _EMPTY


_EMPTY: Array = np.empty(0, np.uint8)


class Pipeline:
    """Threads copy pieces into a ring of slots while the child copies earlier ones on, and the reverse."""

    def __init__(self, worker: Worker, memory: mmap.mmap) -> None:
        self._worker = worker
        self._bytes = np.frombuffer(memory, np.uint8)
        self._threads = ThreadPoolExecutor(THREADS, "cudabench-copy")

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def upload(self, key: int, segments: list[Segment]) -> None:
        filling: deque[tuple[Future[None], tuple[int, int, int]]] = deque()
        unanswered = 0
        for offset, staged, piece in _pieces(segments):
            if len(filling) + unanswered == SLOTS:
                unanswered += self._send_filled(key, filling, block=not unanswered)
                self._worker.receive()
                unanswered -= 1
            copy = self._threads.submit(np.copyto, self._bytes[staged : staged + piece.size], piece)
            filling.append((copy, (offset, staged, piece.size)))
            unanswered += self._send_filled(key, filling, block=False)
        while filling:
            unanswered += self._send_filled(key, filling, block=True)
        for _ in range(unanswered):
            self._worker.receive()

    def _send_filled(
        self, key: int, filling: "deque[tuple[Future[None], tuple[int, int, int]]]", block: bool
    ) -> int:
        sent = 0
        while filling and (filling[0][0].done() or (block and not sent)):
            copy, transfer = filling.popleft()
            copy.result()
            self._worker.send("upload", key, transfer)
            sent += 1
        return sent

    def download(self, key: int, segments: list[Segment]) -> None:
        asked: deque[tuple[int, Array]] = deque()
        draining: deque[Future[None]] = deque()

        def drain_next() -> None:
            staged, piece = asked.popleft()
            self._worker.receive()
            draining.append(self._threads.submit(np.copyto, piece, self._bytes[staged : staged + piece.size]))

        try:
            for offset, staged, piece in _pieces(segments):
                if len(asked) > SLOTS // 4:
                    drain_next()
                if len(asked) + len(draining) == SLOTS:
                    draining.popleft().result()
                self._worker.send("download", key, (offset, staged, piece.size))
                asked.append((staged, piece))
            while asked:
                drain_next()
        finally:
            wait(draining)
        for copy in draining:
            copy.result()


def _piece_size(total: int) -> int:
    return max(_SMALLEST_PIECE, min(SLOT_BYTES, 1 << (total // SLOTS).bit_length()))


def _pieces(segments: list[Segment]) -> Iterator[tuple[int, int, Array]]:
    """Each piece's offset in the arena, offset in the shared memory, and bytes."""
    size, slot = _piece_size(sum(data.size for _, data in segments)), 0
    for offset, data in segments:
        for start in range(0, data.size, size):
            yield offset + start, slot * size, data[start : start + size]
            slot = (slot + 1) % SLOTS


def staged_bytes(size: int) -> int:
    """The most shared memory that transfers for an arena of this size can use."""
    return SLOTS * _piece_size(size)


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
