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
_KEPT = 2
_AT_ONCE = max(1, min(settings.cores() // 2, 8))
_KEPT_BYTES = 400 * 2**20


class _Child:
    def __init__(self, nvrtc: str) -> None:
        self.nvrtc = nvrtc
        self.worker = Worker("cudabench.compiler.service:Compiler")
        self.worker.send("start", nvrtc)
        self._installation: Installation | None = None

    def installation(self) -> Installation:
        if not self._installation:
            try:
                self._installation = self.worker.receive()
            except WorkerDiedError as error:
                raise UnavailableError(f"The compiler's process could not start: {error}") from None
        assert self._installation
        return self._installation


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.turns = threading.Semaphore(_AT_ONCE)
        self.idle: list[_Child] = []
        self.sweeps = 0
        self.installations: dict[str, Installation] = {}


_pool = _Pool()
after_fork(lambda: _Pool.__init__(_pool))


@contextlib.contextmanager
def _children(count: int, nvrtc: str) -> Iterator[list[_Child]]:
    taken: list[_Child] = []
    with _pool.turns:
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
    while len(_pool.idle) > _KEPT and not _pool.sweeps:
        _pool.idle.pop(0).worker.close()


@contextlib.contextmanager
def sweep() -> Iterator[int]:
    """Keep every child while many compiles follow. Gives how many can run at once."""
    with _pool.lock:
        _pool.sweeps += 1
    try:
        yield _AT_ONCE
    finally:
        with _pool.lock:
            _pool.sweeps -= 1
            _trim()


def warm_up() -> None:
    """Start the children, without waiting for them."""
    if settings.nvrtc_file() not in _pool.installations:
        with _children(_KEPT, settings.nvrtc_file()):
            pass


def installation() -> Installation:
    """The NVRTC that compiles would use now."""
    nvrtc = settings.nvrtc_file()
    if nvrtc not in _pool.installations:
        with _children(_KEPT, nvrtc) as children:
            _pool.installations[nvrtc] = children[0].installation()
    return _pool.installations[nvrtc]


def run(methods: Sequence[str], job: Job, nvrtc: str, subject: str) -> list[dict[str, Any]]:
    """Call each method of the compiler service on the job, all at once."""
    seconds, limit = settings.compile_seconds(), settings.compile_bytes()
    runaway = "Look for a template or macro that expands without end, or raise"

    def tick() -> None:
        if time.monotonic() - start > seconds:
            raise CompileError(
                f"Compiling {subject} was stopped at the time limit of {seconds:g} s. "
                f"{runaway} CUDABENCH_COMPILE_SECONDS."
            )
        if any(child.worker.memory() > limit for child in children):
            raise CompileError(
                f"Compiling {subject} was stopped at the memory limit of {limit / 2**30:.3g} GiB. "
                f"{runaway} CUDABENCH_COMPILE_GIB."
            )

    with _children(len(methods), nvrtc) as children:
        try:
            for child, method in zip(children, methods, strict=True):
                child.installation()
                child.worker.send(method, job)
            start = time.monotonic()
            answers = [child.worker.receive(tick) for child in children]
        except WorkerDiedError as error:
            raise CompileError(
                f"The compiler crashed on {subject}. Very deep nesting or too little memory can cause "
                f"this; simplify the code and try again. It ended with {error}",
                str(error),
            ) from None
        if time.monotonic() - start > 0.5:  # a long compile can leave a child swollen
            for child in children:
                if child.worker.memory() > _KEPT_BYTES:
                    child.worker.close()
        return answers
