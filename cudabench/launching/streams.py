"""Streams, events and graphs. With no GPU, everything has been done by the time that it is queued."""

import threading
import time
from functools import partial
from types import TracebackType
from typing import Any

from cudabench.errors import LaunchError, UnavailableError
from cudabench.launching import ordering, reaper, views
from cudabench.launching.ordering import Capture


class Stream:
    """A queue of work, for `kernel[grid, block, shared_bytes, stream]` and for copies.

    Streams may overlap each other. Each is ordered with the default stream.
    """

    def __init__(self, device: int | None = None) -> None:
        self._context = context = ordering.open_context(device)
        if context:
            self._handle = context.call("cuStreamCreate", 0)
            reaper.when_dropped(self, partial(context.call, "cuStreamDestroy", self._handle))

    def __repr__(self) -> str:
        return f"Stream on {self._context.device.name if self._context else 'the CPU'}"

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    @property
    def handle(self) -> int:
        """The CUDA stream, for other libraries."""
        if not self._context:
            raise UnavailableError("This stream is on the CPU, so it has no CUDA handle.")
        return int(self._handle)

    @property
    def done(self) -> bool:
        """Whether all its work has finished."""
        return not self._context or self._context.done("cuStreamQuery", self._handle)

    def synchronize(self) -> None:
        """Wait for all its work."""
        ordering.refuse_in_capture("synchronize()")
        if self._context:
            self._context.wait("cuStreamQuery", self._handle)

    def record(self) -> "Event":
        """An event that happens when the work queued so far has finished."""
        return Event(self._context.device.index if self._context else None).record(self)

    def wait(self, other: Any) -> None:
        """Let later work start only after an `Event`, or after what any stream has been given so far."""
        handle = None if isinstance(other, Event) else ordering.handle_of(other) or 0
        if not self._context or ordering.capturing():  # a graph runs its steps in order
            return
        if handle is not None:
            self._context.order(handle, self.handle)
        elif other._context:
            self._context.call("cuStreamWaitEvent", self._handle, other._handle, 0)


class Event:
    """A point in a stream, to wait for or to time."""

    def __init__(self, device: int | None = None) -> None:
        self._context = context = ordering.open_context(device)
        self._time: float | None = None
        if context:
            self._handle = context.call("cuEventCreate", 0)
            reaper.when_dropped(self, partial(context.call, "cuEventDestroy", self._handle))

    def __repr__(self) -> str:
        return f"Event on {self._context.device.name if self._context else 'the CPU'}"

    def record(self, stream: Any = None) -> "Event":
        """Put it after the work that the stream, or the default one, has so far. Gives itself."""
        handle = ordering.handle_of(stream) or 0
        self._time = None if ordering.capturing() else time.perf_counter()
        if self._context and self._time:
            self._context.call("cuEventRecord", self._handle, handle)
        return self

    @property
    def done(self) -> bool:
        """Whether it has been recorded, and has happened."""
        return self._time is not None and (
            not self._context or self._context.done("cuEventQuery", self._handle)
        )

    def synchronize(self) -> None:
        """Wait for it."""
        ordering.refuse_in_capture("synchronize()")
        if self._time is None:
            raise LaunchError(
                "This event has not been recorded. Call .record(stream) first, outside any Graph."
            )
        if self._context:
            self._context.wait("cuEventQuery", self._handle)

    def elapsed_us(self, end: "Event") -> float:
        """The microseconds from this event to a later one, once both have happened."""
        if not isinstance(end, Event) or end._context is not self._context:
            raise LaunchError(f"elapsed_us got {end!r}. Give another Event of the same device.")
        self.synchronize()
        end.synchronize()
        if self._context:
            return 1000 * float(self._context.call("cuEventElapsedTime", self._handle, end._handle))
        assert self._time and end._time
        return (end._time - self._time) * 1e6


class Graph:
    """Launches and copies that are captured once, in a `with` block, and replayed by `launch()`.

    Nothing runs during the capture. A replay uses the same memory and numbers, in the order of the capture.
    """

    def __init__(self, device: int | None = None) -> None:
        self.stream = Stream(device)  # other libraries' work on it is captured too
        self._capture: Capture | None = None
        self._used = False

    def __repr__(self) -> str:
        return (
            f"Graph of {self._capture.count} launches and copies" if self._capture else "Graph, not captured"
        )

    def __enter__(self) -> "Graph":
        if self._used or ordering.capturing():
            raise LaunchError("A Graph captures once, and not inside another. Make a new cudabench.Graph().")
        self._used, context = True, self.stream._context
        capture = Capture(context, self.stream.handle if context else 0)
        reaper.state.turn.acquire()
        try:
            self._end = context.capture(capture.stream) if context else None
        except BaseException:
            reaper.state.turn.release()
            raise
        reaper.state.capturing, ordering.captures[threading.get_ident()] = True, capture
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        capture = ordering.captures.pop(threading.get_ident())
        try:
            if capture.context and self._end:
                self._handle = self._end()
                release = partial(capture.context.call, "cuGraphExecDestroy", self._handle)
                reaper.when_dropped(self, release, capture)
        except LaunchError:
            if not error:
                raise
        finally:
            reaper.state.capturing = False
            reaper.state.turn.release()
        # One of our own arrays stands for all, since they share a stream.
        self._views = list(
            {id(each.owner) * (each.library != "cudabench"): each for each in capture.views}.values()
        )
        self._capture = None if error else capture

    def launch(self, stream: Any = None) -> None:
        """Queue all that was captured."""
        if not (capture := self._capture):
            raise LaunchError("This Graph has captured nothing. Put launches inside `with graph:` first.")
        if ordering.capturing():
            raise LaunchError("A Graph cannot be launched inside another's capture. Capture its steps again.")
        for step in capture.steps:
            step()
        if context := capture.context:
            now = [views.resolve(each.owner) if each.library else each for each in self._views]
            current = [each for each in now if isinstance(each, views.View)]
            ordering.enqueue(
                context, stream, current, partial(context.call, "cuGraphLaunch", self._handle), self
            )


def synchronize(device: int | None = None) -> None:
    """Wait for all the work that this process has queued on a GPU."""
    ordering.refuse_in_capture("synchronize()")
    if context := ordering.open_context(device):
        context.wait("cuStreamQuery", 0)
        context.call("cuCtxSynchronize")
        reaper.collect()
