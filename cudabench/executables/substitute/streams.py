"""A program's streams and events. All work is done at once, so a stream only has to exist."""

import itertools
from dataclasses import dataclass

from cudabench.executables.substitute.codes import INVALID_HANDLE, CallError

_BUILT_IN_STREAMS = (0, 1, 2)  # the default one, cudaStreamLegacy and cudaStreamPerThread
_NO_SUCH_HANDLE = "was given a stream or an event that does not exist"


@dataclass
class Event:
    recorded_at: float | None = None  # in seconds


class Streams:
    """The streams and events that exist, by handle. A bad handle raises CallError."""

    def __init__(self) -> None:
        self._handles = itertools.count(2**16, 16)
        self._streams: set[int] = set()
        self._events: dict[int, Event] = {}

    def create_stream(self) -> int:
        handle = next(self._handles)
        self._streams.add(handle)
        return handle

    def check_stream(self, handle: int) -> None:
        if handle not in self._streams and handle not in _BUILT_IN_STREAMS:
            raise CallError(INVALID_HANDLE, _NO_SUCH_HANDLE)

    def destroy_stream(self, handle: int) -> None:
        if handle not in self._streams:
            raise CallError(INVALID_HANDLE, _NO_SUCH_HANDLE)
        self._streams.remove(handle)

    def create_event(self) -> int:
        handle = next(self._handles)
        self._events[handle] = Event()
        return handle

    def event(self, handle: int) -> Event:
        if handle not in self._events:
            raise CallError(INVALID_HANDLE, _NO_SUCH_HANDLE)
        return self._events[handle]

    def destroy_event(self, handle: int) -> None:
        self.event(handle)
        del self._events[handle]

    def destroy_all(self) -> None:
        self._streams.clear()
        self._events.clear()
