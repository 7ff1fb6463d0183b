"""Threads that share out copies.

Python that runs on a core just woken costs as much as copying half a megabyte, so the caller prepares
everything, and each thread waits on a bare lock instead of a ThreadPoolExecutor's futures.
"""

from __future__ import annotations  # threading.Lock is a class only from Python 3.13

import contextlib
import threading
from collections.abc import Callable, Iterator

from cudabench import settings
from cudabench.launching.arrays import Array

# Destination, source, and what to call afterwards.
Copy = tuple[Array, Array, Callable[[], object] | None]

_THREADS = min(settings.cores() - (settings.cores() > 4), 15)  # a core for the child, where there are many


class Crew:
    def __init__(self) -> None:
        self._members: list[tuple[threading.Lock, threading.Lock, threading.Thread]] = []
        self._copies: Iterator[Copy] = iter(())
        self._closed = False

    def run(self, copies: list[Copy]) -> None:
        """Do all the copies, on the caller's thread too. After an interrupt, only `close` may follow."""
        wanted = min(len(copies), _THREADS) - 1
        while len(self._members) < wanted:
            start, done = threading.Lock(), threading.Lock()
            start.acquire()
            done.acquire()
            thread = threading.Thread(target=self._serve, args=(start, done), name="cudabench", daemon=True)
            thread.start()
            self._members.append((start, done, thread))
        self._copies, helpers = iter(copies), self._members[:wanted]
        for start, _, _ in helpers:
            start.release()
        self._work()
        for _, done, _ in helpers:
            done.acquire()

    def close(self) -> None:
        self._closed = True
        list(self._copies)
        for start, _, thread in self._members:
            with contextlib.suppress(RuntimeError):  # already released
                start.release()
            thread.join()

    def _serve(self, start: threading.Lock, done: threading.Lock) -> None:
        while start.acquire() and not self._closed:
            self._work()
            done.release()

    def _work(self) -> None:
        for destination, source, then in self._copies:
            destination[...] = source
            if then:
                try:  # noqa: SIM105 (contextlib is too slow here)
                    then()
                except OSError:
                    pass  # the child has gone, which the next call reports
