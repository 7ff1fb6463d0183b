"""A program's streams and events, and which of its work the host has waited for.

All work is done at once. The order that a GPU would be bound to is kept in vector clocks, for --check.
"""

import enum
import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

from cudabench.executables.substitute.codes import INVALID_HANDLE, CallError

# The handles that need no creating.
DEFAULT, LEGACY, PER_THREAD = range(3)
_NO_SUCH_HANDLE = "was given a stream or an event that does not exist"

# For each stream, how many of its operations are complete by some point.
Clock = dict["Stream", int]


class NodeType(enum.IntEnum):
    """The kinds of work on a stream or in a graph, with the values of cudaGraphNodeType."""

    KERNEL = 0
    MEMCPY = 1
    MEMSET = 2
    HOST = 3
    GRAPH = 4
    EMPTY = 5
    WAIT_EVENT = 6
    EVENT_RECORD = 7
    MEM_ALLOC = 10
    MEM_FREE = 11


@dataclass(eq=False)
class Stream:
    """A `blocking` stream waits for the legacy default stream, and that waits for it."""

    blocking: bool = True
    clock: Clock = field(default_factory=dict)  # after its latest operation


class Position(NamedTuple):
    """The place of an operation in its stream."""

    stream: Stream
    number: int


@dataclass
class Event:
    recorded_at: float | None = None  # in seconds
    clock: Clock = field(default_factory=dict)


def _merge(into: Clock, other: Clock) -> None:
    for stream, count in other.items():
        into[stream] = max(into.get(stream, 0), count)


class Streams:
    """The streams and events that exist, by handle. A bad handle raises CallError."""

    def __init__(self) -> None:
        self._handles = itertools.count(2**16, 16)
        self._legacy = Stream()
        self._streams: dict[int, Stream] = {}
        self._events: dict[int, Event] = {}
        self._blocking_work: Clock = {}  # what the legacy stream's next operation comes after
        self._unfinished: Clock = {}  # the streams whose latest operation the host has not waited for
        self._waited_for: Clock = {}

    def create_stream(self, *, blocking: bool) -> int:
        handle = next(self._handles)
        self._streams[handle] = Stream(blocking)
        return handle

    def stream(self, handle: int) -> Stream:
        if handle in (DEFAULT, LEGACY):
            return self._legacy
        if handle not in self._streams:
            raise CallError(INVALID_HANDLE, _NO_SUCH_HANDLE)
        return self._streams[handle]

    def destroy_stream(self, handle: int) -> None:
        if not self._streams.pop(handle, None):
            raise CallError(INVALID_HANDLE, _NO_SUCH_HANDLE)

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

    def enqueue(self, stream: Stream, after: Event | None = None) -> Position:
        """Put an operation at the end of a stream."""
        if stream is self._legacy:
            _merge(stream.clock, self._blocking_work)
            self._blocking_work.clear()
        elif stream.blocking:
            _merge(stream.clock, self._legacy.clock)
        if after:
            _merge(stream.clock, after.clock)
        number = stream.clock.get(stream, 0) + 1
        # What the host has waited for is dropped, or the clocks would grow with every stream ever made.
        stream.clock = {each: n for each, n in stream.clock.items() if n > self._waited_for.get(each, 0)}
        stream.clock[stream] = number
        self._unfinished[stream] = number
        if stream.blocking:
            _merge(self._blocking_work, stream.clock)
        return Position(stream, number)

    def host_waits(self, reached: Stream | Event | None) -> None:
        """Note that the host has waited for a stream, for an event, or with None for the whole device."""
        if isinstance(reached, Stream):
            self.enqueue(reached)
        _merge(self._waited_for, reached.clock if reached else self._unfinished)
        if not reached:
            self._unfinished.clear()
            self._blocking_work.clear()

    def host_has_waited_for(self, position: Position) -> bool:
        return position.number <= self._waited_for.get(position.stream, 0)
