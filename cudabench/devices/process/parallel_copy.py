"""Copying large arrays with several threads.

They run machine code from start to end. Python threads would queue for the GIL, which costs as much as
copying half a megabyte each time.
"""

import array
import ctypes
import sys
import threading
import weakref
from typing import Any

import numpy as np

from cudabench import settings
from cudabench.devices.process.shared_memory import C_LIBRARY
from cudabench.emulator.jit import engine, ir
from cudabench.emulator.jit.ir import Native, Record, Value, Variable, count, forever, give, when

# Destination, source, size, and a message to send afterwards.
Copy = tuple[int, int, int, bytes]

_THREADS = min(settings.cores() - (settings.cores() > 4), 15)  # a core for the child, where there are many
# About half a millisecond, which bridges a short kernel. Waking a thread takes a tenth of that.
_SPINS = 2**20 if settings.cores() > 4 else 1
# Several threads work on each copy, so that the first message goes early.
_SLICES = 4
_COPY = np.dtype([(name, "u8") for name in ("target", "source", "size", "message", "length", "finished")])
# Slices are numbered through the threads' life. Those from `taken` to `end` are waiting.
_QUEUE = np.dtype(
    [
        *((name, "u8", 8) for name in ("taken", "finished")),  # each in its own cache line
        *((name, "u8") for name in ("first", "end", "copies", "pipe", "bypass_caches", "closed", "workers")),
        *((name, "u8") for name in ("memmove", "write", "acquire", "release")),
        *((name, "u8", 16) for name in ("asleep", "locks")),
    ]
)


def _wake(queue: Any, most: Value | int) -> None:
    """Wake up to `most` sleeping workers. Each one that finds work wakes two more."""
    woken = Variable(0)
    for worker in count(queue.workers):
        with when((woken.value < most) & (queue.asleep[worker] == 1)):  # noqa: SIM117
            with when(ir.compare_and_swap(queue.asleep.address + 8 * worker, *ir.alike(1, 0)) == 1):
                ir.call_address(queue.release, queue.locks[worker])
                woken.value += 1


@Native
def _move(address: Value, target: Value, source: Value, size: Value) -> None:
    """Copy one slice, in whole cache lines of non-temporal stores if the caches are to be bypassed."""
    queue: Any = Record(_QUEUE, address)
    head = ir.where(queue.bypass_caches != 0, ir.minimum(-target & 63, size), size)
    lines = size - head >> 6
    ir.call_address(queue.memmove, target, source, head)
    for line in count(lines):
        ir.stream(target + head + 64 * line, ir.load("u64", source + head + 64 * line, 8))
    done = head + 64 * lines
    ir.call_address(queue.memmove, target + done, source + done, size - done)
    ir.line("fence seq_cst")


@Native
def _work(address: Value) -> None:
    """Take slices until none is left. Whoever finishes a copy's last slice sends its message."""
    queue: Any = Record(_QUEUE, address)
    with forever() as leave_if:
        number = ir.peek(queue.taken.address)
        leave_if(number >= ir.peek(queue.at("end")))
        with when(ir.compare_and_swap(queue.taken.address, number, number + 1) == number):
            _wake(queue, ir.minimum(queue.end - number - 1, 2))
            copy: Any = Record(_COPY, queue.copies + (number - queue.first) / _SLICES * _COPY.itemsize)
            step = (copy.size / _SLICES | 4095) + 1
            start = ir.minimum((number - queue.first) % _SLICES * step, copy.size)
            _move(address, copy.target + start, copy.source + start, ir.minimum(step, copy.size - start))
            last = ir.fetch_add(copy.at("finished"), ir.constant(1)) == _SLICES - 1
            with when(last & (copy.length != 0)):  # if the child has gone, the next call reports it
                ir.call_address(queue.write, queue.pipe, copy.message, copy.length)
            ir.fetch_add(queue.finished.address, ir.constant(1))


@Native
def _lead(address: Value, copies: Value) -> None:
    """The caller's part: publish the copies, work on them too, and wait until all are done."""
    queue: Any = Record(_QUEUE, address)
    queue.first = queue.end
    ir.fetch_add(queue.at("end"), copies * _SLICES)
    _work(address)
    with forever() as leave_if:
        leave_if(ir.peek(queue.finished.address) == queue.end)


@Native
def _serve(address: Value, worker: Value) -> None:
    """A worker's life: spin for work for a while, then sleep on its lock, until it is dismissed."""
    queue: Any = Record(_QUEUE, address)
    with forever():
        idle = Variable(0)
        with forever() as leave_if:
            with when(ir.peek(queue.taken.address) < ir.peek(queue.at("end"))):
                _work(address)
                idle.value = 0
            idle.value += 1
            leave_if(idle.value > _SPINS)
        # Sleeping through a call costs only speed: the caller copies too.
        ir.fetch_add(queue.asleep.address + 8 * worker, ir.constant(1))
        with when(queue.closed != 0):
            give()
        ir.call_address(queue.acquire, queue.locks[worker], ir.constant(1))


@Native
def _dismiss(address: Value) -> None:
    queue = Record(_QUEUE, address)
    ir.fetch_add(queue.at("closed"), ir.constant(1))
    _wake(queue, _THREADS)


def _address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


class CopyThreads:
    """`pipe` is where the messages go."""

    def __init__(self, pipe: int) -> None:
        self.pipe = pipe
        self._lead, serve, dismiss = engine.functions(_lead, _serve, _dismiss)
        self._queue = queue = np.zeros(1, _QUEUE)
        self._address = address = queue.ctypes.data
        python = ctypes.pythonapi
        queue["pipe"], queue["workers"] = pipe, _THREADS - 1
        queue["memmove"] = _address(ctypes.memmove)
        queue["write"] = _address(C_LIBRARY["_write" if sys.platform == "win32" else "write"])
        queue["acquire"] = _address(python.PyThread_acquire_lock)
        queue["release"] = _address(python.PyThread_release_lock)
        threads = []
        for worker in range(_THREADS - 1):
            lock = queue["locks"][0, worker] = ctypes.PYFUNCTYPE(ctypes.c_void_p)(
                ("PyThread_allocate_lock", python)
            )()
            python.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
            threads.append(
                threading.Thread(target=serve, args=(address, worker), name="cudabench", daemon=True)
            )
            threads[-1].start()

        def close() -> None:
            dismiss(queue.ctypes.data)
            for thread, lock in zip(threads, queue["locks"][0].tolist(), strict=False):
                thread.join()
                python.PyThread_free_lock(ctypes.c_void_p(lock))

        self.close = weakref.finalize(self, close)

    def run(self, copies: list[Copy], bypass_caches: bool) -> None:
        """Do all the copies, on the caller's thread too. Non-temporal stores `bypass_caches`."""
        messages = array.array("B", b"".join([copy[3] for copy in copies]))
        rows = array.array("Q")
        at = messages.buffer_info()[0]
        for target, source, size, message in copies:
            rows.extend((target, source, size, at, len(message), 0))
            at += len(message)
        self._queue["copies"], self._queue["bypass_caches"] = rows.buffer_info()[0], bypass_caches
        self._lead(self._address, len(copies))
