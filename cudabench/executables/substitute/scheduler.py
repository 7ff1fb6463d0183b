"""Running the work on a program's streams, while its threads go on.

The emulator runs one launch at a time, so operations take turns, the oldest that is ready first. One gives
up its turn only to wait: a kernel whose threads all poll, or a host function.

One lock guards all of the runtime's state. A thread lets go of it while it waits, and while a kernel runs.
"""

import collections
import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass, field

from cudabench.executables.substitute.host_threads import HostThread, Process
from cudabench.executables.substitute.streams import Position, Stream, is_finished

_MAX_PENDING = 2048  # operations; a GPU's queue is as limited
_MAX_THREADS = 4096
_POLL_SECONDS = 0.001  # between the turns of a kernel for which nothing changes
_IDLE_TURNS = 3  # before a deadlock is believed
# How long a kernel may wait for threads of the program that sleep outside the runtime, as in a join.
_SLEEPER_SECONDS = 10.0
_CALLBACK_SECONDS = 2.0  # after which `settle` takes a host function to be waiting for the host


@dataclass(eq=False)
class _Operation:
    position: Position
    age: int
    run: Callable[[], None] | None
    needs_emulator: bool
    on_caller: bool  # whether the thread that waits for it runs it
    has_started: bool = False
    lets_copies_pass: bool = False
    is_callback: bool = False
    # While it spins: the scheduler's progress at its last turn, and its turns since there was some.
    progress: int = 0
    idle_turns: int = 0
    idle_since: float = field(default_factory=time.monotonic)


class Scheduler:
    """Every method but `spin` and `finish` is called with the `lock` held."""

    def __init__(self) -> None:
        self.lock = threading.Condition()
        self.processes: dict[int, Process] = {}  # by id
        self._pool = futures.ThreadPoolExecutor(_MAX_THREADS)
        self._queues: dict[Stream, collections.deque[_Operation]] = {}
        self._pending = 0
        self._ages = itertools.count()
        self._turn: _Operation | None = None
        self._spinning = collections.deque[_Operation]()
        self._waiters: dict[HostThread, Callable[[], bool]] = {}
        self._progress = 0  # counts whatever might release a spinning kernel
        self._last_late: dict[Stream, int] = {}

    def add(
        self, position: Position, run: Callable[[], None] | None, *, needs_emulator: bool, on_caller: bool
    ) -> None:
        """Queue an operation. It runs with the lock held, `on_caller` only through `run_here`."""
        operation = _Operation(position, next(self._ages), run, needs_emulator, on_caller)
        self._queues.setdefault(position.stream, collections.deque()).append(operation)
        self._pending += 1
        self._dispatch()

    def run_here(self, thread: HostThread, position: Position) -> None:
        """Wait for the turn of the operation that was just added, and run it."""
        operation = self._queues[position.stream][-1]
        self.wait(thread, lambda: operation.has_started)
        try:
            self._run(operation)
        finally:
            self._dispatch()

    def wait(self, thread: HostThread, is_over: Callable[[], bool], seconds: float | None = None) -> bool:
        """Let a thread of the program wait. Return whether the wait is over, and did not just time out."""
        if is_over():
            return True
        self._progress += 1
        self._waiters[thread] = is_over
        try:
            return self.lock.wait_for(is_over, seconds)
        finally:
            del self._waiters[thread]

    def wait_for_room(self, thread: HostThread) -> None:
        if self._pending > _MAX_PENDING:
            self.wait(thread, lambda: self._pending <= _MAX_PENDING // 2)

    def settle(self, thread: HostThread, positions: Sequence[Position]) -> None:
        """Wait for this work, so that a run is the same each time. If it waits in turn, mark it as late."""
        last = positions[-1]

        def is_over() -> bool:
            held_up = (self._last_late.get(stream, 0) > stream.waited_for for stream in last.clock)
            return last.finished_at is not None or any(held_up)

        while not self.wait(thread, is_over, _CALLBACK_SECONDS):
            if not self._turn and any(queue[0].is_callback for queue in self._queues.values()):
                break
        for position in positions:
            if position.finished_at is None:
                self._mark_late(position)
        self.lock.notify_all()  # other threads may be settling behind it

    @contextlib.contextmanager
    def running_kernel(self, position: Position, *, polls: bool) -> Iterator[None]:
        """Let go of the lock. If the kernel `polls` global memory, copies may run beside it."""
        self._head(position).lets_copies_pass = polls
        self._dispatch()
        with self._unlocked():
            yield

    @contextlib.contextmanager
    def running_callback(self, position: Position) -> Iterator[None]:
        """Let go of the lock, and of the turn for good, since a host function may wait for anything."""
        operation = self._head(position)
        operation.is_callback = True
        if self._turn is operation:
            self._turn = None
        self._dispatch()
        with self._unlocked():
            yield

    def spin(self, position: Position, changed: bool) -> bool:
        """Give the other work a turn while a kernel polls. Return False if nothing can release it."""
        with self.lock:
            operation = self._head(position)
            self._mark_late(position)
            self._progress += changed
            if operation.progress == self._progress and self._only_spinning():
                operation.idle_turns += 1
            else:
                operation.idle_turns = 0
                operation.idle_since = time.monotonic()
            operation.progress = self._progress
            if operation.idle_turns >= _IDLE_TURNS and self._host_is_stuck(operation):
                return False
            self.lock.notify_all()
            self.lock.wait(0 if changed else _POLL_SECONDS)
            self._turn = None
            self._spinning.append(operation)
            self._dispatch()
            self.lock.wait_for(lambda: self._turn is operation)
            return True

    def finish(self, seconds: float) -> None:
        """Give the work some time to end after the program has, unless that was killed in a wait."""
        deadline = time.monotonic() + seconds
        # A checked kernel holds the lock, perhaps for ever.
        while self._pending and not self._waiters and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def _only_spinning(self) -> bool:
        """Say whether no host function runs, and every thread that waits will go on waiting."""
        if any(queue[0].is_callback for queue in self._queues.values()):
            return False
        return not any(is_over() for is_over in self._waiters.values())

    def _host_is_stuck(self, operation: _Operation) -> bool:
        waiting = {thread.id for thread in self._waiters}
        threads = (
            each for process in list(self.processes.values()) for each in process.own_threads().items()
        )
        computing = [is_computing for id, is_computing in threads if id not in waiting]
        if any(computing) or (computing and not waiting):
            operation.idle_since = time.monotonic()
        return not computing or time.monotonic() - operation.idle_since > _SLEEPER_SECONDS

    def _mark_late(self, position: Position) -> None:
        position.is_late = True
        self._last_late[position.stream] = max(self._last_late.get(position.stream, 0), position.number)

    def _head(self, position: Position) -> _Operation:
        return self._queues[position.stream][0]

    @contextlib.contextmanager
    def _unlocked(self) -> Iterator[None]:
        self.lock.release()
        try:
            yield
        finally:
            self.lock.acquire()

    def _ready(self) -> list[_Operation]:
        heads = (queue[0] for queue in self._queues.values())
        return [each for each in heads if not each.has_started and is_finished(each.position.after)]

    def _dispatch(self) -> None:
        for operation in self._start_ready():
            self._pool.submit(self._work, operation)

    def _start_ready(self) -> list[_Operation]:
        """Start what can start, and return what of it needs a thread. A record or a wait takes no turn."""
        started = []
        ready = self._ready()
        while markers := [each for each in ready if not each.run]:
            for marker in markers:
                self._complete(marker)
            ready = self._ready()
        for operation in sorted(ready, key=lambda each: each.age):
            if not self._turn:
                self._turn = operation
            elif operation.needs_emulator or not self._turn.lets_copies_pass:
                continue
            operation.has_started = True
            if not operation.on_caller:
                started.append(operation)
        resumes = not self._turn and bool(self._spinning)
        if resumes:
            self._turn = self._spinning.popleft()
        if resumes or any(is_over() for is_over in self._waiters.values()):
            self.lock.notify_all()
        return started

    def _work(self, operation: _Operation) -> None:
        """Run an operation, and then those that follow it, since waking another thread is slow."""
        following = [operation]
        while following:
            with self.lock:
                self._run(following[0])
                following = self._start_ready()
                for other in following[1:]:
                    self._pool.submit(self._work, other)

    def _run(self, operation: _Operation) -> None:
        assert operation.run
        try:
            operation.run()
        finally:
            if self._turn is operation:
                self._turn = None
            self._complete(operation)

    def _complete(self, operation: _Operation) -> None:
        position = operation.position
        position.finished_at = time.perf_counter()
        position.stream.finished = position.number
        self._queues[position.stream].popleft()
        if not self._queues[position.stream]:
            del self._queues[position.stream]
        self._progress += 1
        self._pending -= 1
