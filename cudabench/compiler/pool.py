"""The compiler's child processes, and their time and memory limits."""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from cudabench import settings
from cudabench.compiler.job import Installation, Job
from cudabench.errors import CompileError, UnavailableError
from cudabench.worker import Worker, WorkerDiedError, after_fork

# A compile takes two children: one for the code and one for the signatures.
_IDLE_CHILDREN = 2
_PARALLEL_COMPILES = max(1, min(settings.cores() // 2, 8))
_IDLE_CHILD_BYTES = 400 * 2**20


class Limits:
    """The time and the memory that one compile may take, by NVRTC or by nvcc."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._seconds = settings.compile_seconds()
        self._bytes = settings.compile_bytes()
        self.start = time.monotonic()

    def enforce(self, resident_bytes: int) -> None:
        """Raise CompileError if the time is up, or the compiler has too much memory."""
        advice = "Look for a template or macro that expands without end, or raise"
        if time.monotonic() - self.start > self._seconds:
            raise CompileError(
                f"Compiling {self._subject} was stopped at the time limit of {self._seconds:g} s. "
                f"{advice} CUDABENCH_COMPILE_SECONDS."
            )
        if resident_bytes > self._bytes:
            raise CompileError(
                f"Compiling {self._subject} was stopped at the memory limit of "
                f"{self._bytes / 2**30:.3g} GiB. {advice} CUDABENCH_COMPILE_GIB."
            )


class _Child:
    """A process that runs `service.Compiler` with one NVRTC library, where "" means the default one."""

    def __init__(self, nvrtc: str) -> None:
        self.nvrtc = nvrtc
        self.worker = Worker("cudabench.compiler.service:Compiler")
        self.worker.send("start", nvrtc)
        self._installation: Installation | None = None

    def installation(self) -> Installation:
        """Wait until the child has loaded NVRTC, and return what it loaded."""
        if not self._installation:
            try:
                self._installation = self.worker.receive()
            except WorkerDiedError as error:
                raise UnavailableError(f"The compiler's process could not start: {error}") from None
        assert self._installation
        return self._installation


class _Pool:
    """The state that this process's compiles share. A forked copy starts with none of it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.slots = threading.Semaphore(_PARALLEL_COMPILES)
        self.idle: list[_Child] = []
        self.sweeps = 0  # how many `sweep` blocks are open
        self.installations: dict[str, Installation] = {}  # by the value of CUDABENCH_NVRTC


_pool = _Pool()
after_fork(lambda: _Pool.__init__(_pool))


@contextlib.contextmanager
def _borrow_children(count: int, nvrtc: str) -> Iterator[list[_Child]]:
    """Lend idle children, or new ones. They come back to the pool unless the block raises."""
    taken: list[_Child] = []
    with _pool.slots:
        try:
            with _pool.lock:
                while _pool.idle and len(taken) < count:
                    child = _pool.idle.pop()
                    if child.nvrtc == nvrtc and child.worker.alive:
                        taken.append(child)
                    else:
                        child.worker.close()
            while len(taken) < count:
                taken.append(_Child(nvrtc))
            yield taken
        except BaseException:  # an interrupt too: the children may be in the middle of anything
            for child in taken:
                child.worker.close()
            raise
        with _pool.lock:
            _pool.idle += reversed(taken)
            _trim()


def _trim() -> None:
    """Close the idle children that are too many. The caller holds the lock."""
    while len(_pool.idle) > _IDLE_CHILDREN and not _pool.sweeps:
        _pool.idle.pop(0).worker.close()


@contextlib.contextmanager
def sweep() -> Iterator[int]:
    """Keep every child alive while many compiles follow. Yield how many can run at once."""
    with _pool.lock:
        _pool.sweeps += 1
    try:
        yield _PARALLEL_COMPILES
    finally:
        with _pool.lock:
            _pool.sweeps -= 1
            _trim()


def warm_up() -> None:
    """Start the children, without waiting for them."""
    nvrtc = settings.nvrtc_file()
    if nvrtc not in _pool.installations:
        with _borrow_children(_IDLE_CHILDREN, nvrtc):
            pass


def installation() -> Installation:
    """Return the NVRTC that a compile would use now."""
    nvrtc = settings.nvrtc_file()
    if nvrtc not in _pool.installations:
        with _borrow_children(_IDLE_CHILDREN, nvrtc) as children:
            _pool.installations[nvrtc] = children[0].installation()
    return _pool.installations[nvrtc]


def run(methods: Sequence[str], job: Job, nvrtc: str, subject: str) -> list[dict[str, Any]]:
    """Call each method of `service.Compiler` on the job, each in a child of its own, and return the answers.

    `subject` is what an error says was being compiled.
    """
    limits = Limits(subject)

    def enforce_limits() -> None:
        limits.enforce(max(child.worker.memory() for child in children))

    with _borrow_children(len(methods), nvrtc) as children:
        try:
            for child, method in zip(children, methods, strict=True):
                child.installation()
                child.worker.send(method, job)
            limits.start = time.monotonic()
            answers = [child.worker.receive(enforce_limits) for child in children]
        except WorkerDiedError as error:
            raise CompileError(
                f"The compiler crashed on {subject}. Very deep nesting or too little memory can cause "
                f"this; simplify the code and try again. It ended with {error}",
                str(error),
            ) from None
        if time.monotonic() - limits.start > 0.5:  # a child can keep the memory of a long compile
            for child in children:
                if child.worker.memory() > _IDLE_CHILD_BYTES:
                    child.worker.close()
        return answers
