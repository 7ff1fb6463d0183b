"""Letting go of things only once the GPU has finished with them.

A thread waits for the whole device and then frees what was dropped before it began to. So a launch needs no
event of its own, and memory is safe even on streams of other libraries that we never saw.
"""

import contextlib
import queue
import sys
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from cudabench.errors import CudabenchError
from cudabench.worker import after_fork

if TYPE_CHECKING:
    from cudabench.devices.cuda.context import Context

_PATIENT_BYTES = 2**28


class _State:
    def __init__(self) -> None:
        # A SimpleQueue is safe to use from a finalizer.
        self.dropped: queue.SimpleQueue[tuple[Callable[[], object] | None, object, int]] = queue.SimpleQueue()
        self.bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.contexts: dict[int, Context] = {}
        self.thread: threading.Thread | None = None
        self.bytes = 0
        # Waiting for the device would spoil a graph's capture, so a capture holds this too.
        self.turn = threading.RLock()
        self.capturing = False


state = _State()
after_fork(lambda: _State.__init__(state))


def when_dropped(
    owner: object, release: Callable[[], object] | None, kept: object = None, size: int = 0
) -> None:
    """After `owner` has gone and the GPUs have caught up, call `release` and let go of `kept`."""
    _start()
    weakref.finalize(owner, _drop, state.dropped, release, kept, size).atexit = False


def hold(kept: object) -> None:
    """Keep something alive until the work queued so far has finished."""
    _start()
    _drop(state.dropped, None, kept, 0)


def _drop(dropped: object, release: Callable[[], object] | None, kept: object, size: int) -> None:
    if dropped is state.dropped:  # or this is a forked copy, whose parent owns it
        state.dropped.put((release, kept, size))
        state.bytes += size
        if state.bell.empty():
            state.bell.put(None)


def collect(only_if_large: bool = False) -> None:
    """Free what has been dropped, now."""
    if only_if_large and state.bytes < _PATIENT_BYTES:
        return
    with state.turn:
        while not (state.capturing or state.dropped.empty()):
            _collect([state.dropped.get() for _ in range(state.dropped.qsize())])
        state.bytes *= state.capturing


def _collect(batch: list[tuple[Callable[[], object] | None, object, int]]) -> None:
    for context in list(state.contexts.values()):
        with contextlib.suppress(CudabenchError):  # the user's next call reports a fault
            context.call("cuCtxSynchronize")
    for release, _, _ in batch:
        if release:
            with contextlib.suppress(CudabenchError):
                release()


def _start() -> None:
    if not state.thread:
        state.thread = threading.Thread(target=_serve, name="cudabench", daemon=True)
        state.thread.start()


def _serve() -> None:
    while state.bell.get() is None and not sys.is_finalizing():
        collect()
        threading.Event().wait(0.005)  # a loop that drops something each turn is served in batches
