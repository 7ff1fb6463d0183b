"""Letting go of things only once the GPU has finished with them.

A thread waits for the whole device and then releases what was dropped before it began to wait. So a launch
needs no event of its own, and memory is safe even on streams of other libraries that we never saw.
"""

import contextlib
import os
import queue
import sys
import threading
import time
from collections.abc import Callable

from cudabench.errors import CudabenchError

_BATCH_SECONDS = 0.005  # a loop that drops something each turn is served in batches


class Releases:
    """The pending releases of a process. One GPU may read another's memory, so they wait for every GPU."""

    def __init__(self) -> None:
        self._waits: list[Callable[[], object]] = []
        self._process = os.getpid()
        # A SimpleQueue is safe to use from a finalizer.
        self._pending: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._doorbell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.pending_bytes = 0
        # Waiting for the whole device would spoil a graph's capture, so a capture holds this lock too.
        self.waiting = threading.RLock()
        self._paused = False

    def watch(self, wait: Callable[[], object]) -> None:
        """Add a GPU. `wait` returns when it has done all that it has been given."""
        self._waits.append(wait)
        if len(self._waits) == 1:
            threading.Thread(target=self._serve, name="cudabench", daemon=True).start()

    def add(self, action: Callable[[], object], size: int) -> None:
        if os.getpid() == self._process:  # what a forked child drops is still its parent's
            self._pending.put(action)
            self.pending_bytes += size
            if self._doorbell.empty():
                self._doorbell.put(None)

    def collect(self) -> None:
        """Wait for the device now, and release all that is pending."""
        with self.waiting:
            while not (self._paused or self._pending.empty()):
                self.pending_bytes = 0
                self._release([self._pending.get() for _ in range(self._pending.qsize())])

    def _release(self, actions: list[Callable[[], object]]) -> None:
        for action in (*self._waits, *actions):
            with contextlib.suppress(CudabenchError):  # the user's next call reports a fault
                action()

    def pause(self) -> None:
        """Until `resume`, which the same thread must call, nothing waits for the device."""
        self.waiting.acquire()
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self.waiting.release()

    def _serve(self) -> None:
        while self._doorbell.get() is None and not sys.is_finalizing():
            self.collect()
            time.sleep(_BATCH_SECONDS)
