"""Streams that run their work on threads, events, and capture into graphs."""

import threading
import traceback
from collections import deque
from dataclasses import dataclass, field

from standin import contexts
from standin.contexts import lock
from standin.errors import CudaError, complain, require

GLOBAL, THREAD_LOCAL, RELAXED = range(3)  # CUstreamCaptureMode
thread_modes = {}
captures = []  # those that have begun and not ended


@dataclass(eq=False)
class Work:
    action: object
    after: list  # of Work
    done: bool = False


@dataclass(eq=False)
class Graph:
    """Its steps run in the order in which they were captured."""

    context: contexts.Context
    steps: list = field(default_factory=list)


@dataclass(eq=False)
class Capture:
    origin: "Stream"
    mode: int
    thread: int
    graph: Graph
    unjoined: set = field(default_factory=set)  # streams with work that the origin has not waited for
    valid: bool = True

    def refuse(self, error):
        self.valid = False
        raise CudaError(error)


@dataclass(eq=False)
class Event:
    context: contexts.Context
    timed: bool
    work: Work | None = None
    time: float = 0.0
    captured_in: tuple | None = None  # the capture and the stream


class Stream:
    def __init__(self, context, blocking=True):
        self.context = context
        self.blocking = blocking
        self.capture = None
        self.destroyed = False
        self.queue = deque()  # work stays here until it has finished
        context.streams.append(self)
        threading.Thread(target=self._serve, daemon=True).start()

    def ordered_with(self):
        """The legacy stream and the blocking streams wait for each other."""
        legacy, *others = self.context.streams
        if self is legacy:
            return [each for each in others if each.blocking]
        return [legacy] if self.blocking else []

    def pending(self):
        """The work that must finish before anything that is queued now can start."""
        if self.capture:
            self.capture.refuse("STREAM_CAPTURE_UNSUPPORTED")
        for each in self.ordered_with():
            if each.capture:
                each.capture.refuse("STREAM_CAPTURE_IMPLICIT")
        return [each.queue[-1] for each in (self, *self.ordered_with()) if each.queue]

    def submit(self, action, after=()):
        """Queue an action and give its Work, or capture it."""
        if self.capture:
            require(self.capture.valid, "STREAM_CAPTURE_INVALIDATED")
            self.capture.graph.steps.append(action)
            self.capture.unjoined.add(self)
            return None
        self.queue.append(Work(action, [*self.pending(), *after]))
        lock.notify_all()
        return self.queue[-1]

    def wait_for(self, event):
        if event.captured_in:
            capture, source = event.captured_in
            require(capture in captures and self is not self.context.streams[0])
            if self.capture not in (None, capture):
                self.capture.refuse("STREAM_CAPTURE_MERGE")
            self.capture = capture
            if source is not self and source in capture.unjoined:
                capture.unjoined = capture.unjoined - {source} | {self}
        elif event.work and self.capture:
            self.capture.refuse("STREAM_CAPTURE_ISOLATION")
        elif event.work:
            self.submit(lambda: None, [event.work])

    def begin_capture(self, mode):
        require(self is not self.context.streams[0], "STREAM_CAPTURE_UNSUPPORTED")
        require(not self.capture, "ILLEGAL_STATE")
        self.capture = Capture(self, mode, contexts.caller.id, Graph(self.context))
        captures.append(self.capture)

    def end_capture(self):
        capture = self.capture
        require(capture, "ILLEGAL_STATE")
        require(capture.origin is self, "STREAM_CAPTURE_UNMATCHED")
        require(
            capture.mode == RELAXED or capture.thread == contexts.caller.id, "STREAM_CAPTURE_WRONG_THREAD"
        )
        captures.remove(capture)
        for each in self.context.streams:
            if each.capture is capture:
                each.capture = None
        require(capture.valid, "STREAM_CAPTURE_INVALIDATED")
        require(capture.unjoined <= {self}, "STREAM_CAPTURE_UNJOINED")
        return capture.graph

    def _serve(self):
        while work := self._next():
            try:
                if not self.context.fault:
                    work.action()
            except CudaError as error:
                self.context.fault = error.args[0]
            except Exception:
                complain(traceback.format_exc())
                self.context.fault = "UNKNOWN"
            with lock:
                work.done = True
                work.action = work.after = None
                self.queue.popleft()
                lock.notify_all()

    def _next(self):
        with lock:
            lock.wait_for(lambda: self.queue or self.destroyed)
            if not self.queue:
                self.context.streams.remove(self)
                return None
            wait(self.queue[0].after)
            return self.queue[0]


def find(handle):
    """Handles 0 and 1 are the current context's legacy stream. So is 2, unlike CUDA's."""
    stream = contexts.current().streams[0] if handle <= 2 else contexts.find(handle, Stream)
    stream.context.check()
    return stream


def wait(works):
    lock.wait_for(lambda: all(each.done for each in works))


def synchronize(context, works):
    wait(works)
    context.flush()
    context.check()


def all_work(context):
    return [each.queue[-1] for each in context.streams if each.queue]


def refuse_unsafe_call():
    """Allocating, freeing and pinning spoil this thread's strict capture, and any thread's global one."""
    for each in captures if thread_modes.get(contexts.caller.id) != RELAXED else ():
        if each.mode == GLOBAL or (each.mode == THREAD_LOCAL and each.thread == contexts.caller.id):
            each.refuse("STREAM_CAPTURE_UNSUPPORTED")
