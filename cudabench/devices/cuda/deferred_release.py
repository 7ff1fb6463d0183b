"""Letting go of things only once the GPU has finished with them.

CUDA's frees wait for the whole device, and hold up every other thread's launches while they do. So a thread
of ours first waits in a way that holds up nobody, and then frees what was dropped before it began to wait.
A launch needs no event of its own, and memory is safe even on streams of other libraries that we never saw.

Any library may be capturing a graph meanwhile, so nothing here may synchronize a stream or a context.
"""

import contextlib
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator

from cudabench.errors import CudabenchError

_BATCH_SECONDS = 0.005  # a loop that drops something each turn is served in batches
_Action = Callable[[], object]


@contextlib.contextmanager
def relaxed() -> Iterator[None]:
    """Let this thread allocate, free and wait while another stream is being captured."""
    from cuda.bindings import driver as cu

    _, previous = cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        if previous is not None:
            cu.cuThreadExchangeStreamCaptureMode(previous)


class Releases:
    """The pending releases of a process. One GPU may read another's memory, so they wait for every GPU."""

    def __init__(self) -> None:
        self._waits: list[_Action] = []
        self._process = os.getpid()
        # A SimpleQueue is safe to use from a finalizer.
        self._pending: queue.SimpleQueue[tuple[_Action, bool]] = queue.SimpleQueue()
        self._doorbell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._collecting = threading.RLock()
        self.pending_bytes = 0

    def watch(self, wait: _Action) -> None:
        """Add a GPU. `wait` returns when it has done all that it has been given."""
        self._waits.append(wait)
        if len(self._waits) == 1:
            threading.Thread(target=self._serve, name="cudabench", daemon=True).start()

    def add(self, action: _Action, size: int = 0, needs_idle: bool = True) -> None:
        """An action that waits for what it needs by itself does not need the GPUs to be idle."""
        if os.getpid() == self._process:  # what a forked child drops is still its parent's
            self._pending.put((action, needs_idle))
            self.pending_bytes += size
            if self._doorbell.empty():
                self._doorbell.put(None)

    def collect(self) -> None:
        """Release all that is pending, now."""
        with self._collecting:
            while not self._pending.empty():
                self.pending_bytes = 0
                self._release([self._pending.get() for _ in range(self._pending.qsize())])

    def _release(self, batch: list[tuple[_Action, bool]]) -> None:
        waits = self._waits if any(needs_idle for _, needs_idle in batch) else []
        with relaxed():
            for action in (*waits, *(action for action, _ in batch)):
                with contextlib.suppress(CudabenchError):  # the user's next call reports a fault
                    action()

    def _serve(self) -> None:
        while self._doorbell.get() is None and not sys.is_finalizing():
            self.collect()
            time.sleep(_BATCH_SECONDS)
