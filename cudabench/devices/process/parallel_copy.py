"""Threads that share out copies.

They run machine code from start to end. Python threads would queue for the GIL, which costs as much as
copying half a megabyte each time.
"""

import array
import ctypes
import threading
import weakref
from typing import Any

import numpy as np

from cudabench import settings
from cudabench.devices.process.shared_memory import LIBC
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
# Slices are numbered through the crew's life. Those from `taken` to `end` are waiting.
_BOARD = np.dtype(
    [
        *((name, "u8", 8) for name in ("taken", "finished")),  # each in its own cache line
        *((name, "u8") for name in ("first", "end", "copies", "pipe", "streams", "closed", "members")),
        *((name, "u8") for name in ("memmove", "write", "acquire", "release")),
        *((name, "u8", 16) for name in ("asleep", "locks")),
    ]
)


def _wake(board: Any, most: Value | int) -> None:
    woken = Variable(0)
    for member in count(board.members):
        with when((woken.value < most) & (board.asleep[member] == 1)):  # noqa: SIM117
            with when(ir.compare_and_swap(board.asleep.address + 8 * member, *ir.alike(1, 0)) == 1):
                ir.call_address(board.release, board.locks[member])
                woken.value += 1


@Native
def _move(address: Value, target: Value, source: Value, size: Value) -> None:
    board: Any = Record(_BOARD, address)
    head = ir.where(board.streams != 0, ir.minimum(-target & 63, size), size)
    lines = size - head >> 6
    ir.call_address(board.memmove, target, source, head)
    for line in count(lines):
        ir.stream(target + head + 64 * line, ir.load("u64", source + head + 64 * line, 8))
    done = head + 64 * lines
    ir.call_address(board.memmove, target + done, source + done, size - done)
    ir.line("fence seq_cst")


@Native
def _work(address: Value) -> None:
    board: Any = Record(_BOARD, address)
    with forever() as leave_if:
        number = ir.peek(board.taken.address)
        leave_if(number >= ir.peek(board.at("end")))
        with when(ir.compare_and_swap(board.taken.address, number, number + 1) == number):
            _wake(board, ir.minimum(board.end - number - 1, 2))
            copy: Any = Record(_COPY, board.copies + (number - board.first) / _SLICES * _COPY.itemsize)
            step = (copy.size / _SLICES | 4095) + 1
            start = ir.minimum((number - board.first) % _SLICES * step, copy.size)
            _move(address, copy.target + start, copy.source + start, ir.minimum(step, copy.size - start))
            last = ir.fetch_add(copy.at("finished"), ir.constant(1)) == _SLICES - 1
            with when(last & (copy.length != 0)):  # if the child has gone, the next call reports it
                ir.call_address(board.write, board.pipe, copy.message, copy.length)
            ir.fetch_add(board.finished.address, ir.constant(1))


@Native
def _lead(address: Value, copies: Value) -> None:
    board: Any = Record(_BOARD, address)
    board.first = board.end
    ir.fetch_add(board.at("end"), copies * _SLICES)
    _work(address)
    with forever() as leave_if:
        leave_if(ir.peek(board.finished.address) == board.end)


@Native
def _serve(address: Value, member: Value) -> None:
    board: Any = Record(_BOARD, address)
    with forever():
        idle = Variable(0)
        with forever() as leave_if:
            with when(ir.peek(board.taken.address) < ir.peek(board.at("end"))):
                _work(address)
                idle.value = 0
            idle.value += 1
            leave_if(idle.value > _SPINS)
        # Sleeping through a call costs only speed: the caller copies too.
        ir.fetch_add(board.asleep.address + 8 * member, ir.constant(1))
        with when(board.closed != 0):
            give()
        ir.call_address(board.acquire, board.locks[member], ir.constant(1))


@Native
def _dismiss(address: Value) -> None:
    board = Record(_BOARD, address)
    ir.fetch_add(board.at("closed"), ir.constant(1))
    _wake(board, _THREADS)


def _address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


class Crew:
    """`pipe` is where the messages go."""

    def __init__(self, pipe: int) -> None:
        self._lead, serve, dismiss = engine.functions(_lead, _serve, _dismiss)
        self._board = board = np.zeros(1, _BOARD)
        self._address = address = board.ctypes.data
        python = ctypes.pythonapi
        board["pipe"], board["members"] = pipe, _THREADS - 1
        board["memmove"] = _address(ctypes.memmove)
        board["write"] = _address(getattr(LIBC, "write", None) or LIBC._write)
        board["acquire"] = _address(python.PyThread_acquire_lock)
        board["release"] = _address(python.PyThread_release_lock)
        threads = []
        for member in range(_THREADS - 1):
            lock = board["locks"][0, member] = ctypes.PYFUNCTYPE(ctypes.c_void_p)(
                ("PyThread_allocate_lock", python)
            )()
            python.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
            threads.append(
                threading.Thread(target=serve, args=(address, member), name="cudabench", daemon=True)
            )
            threads[-1].start()

        def close() -> None:
            dismiss(board.ctypes.data)
            for thread, lock in zip(threads, board["locks"][0].tolist(), strict=False):
                thread.join()
                python.PyThread_free_lock(ctypes.c_void_p(lock))

        self.close = weakref.finalize(self, close)

    def run(self, copies: list[Copy], streams: bool) -> None:
        """Do all the copies, on the caller's thread too. With `streams`, they bypass the caches."""
        messages = array.array("B", b"".join([copy[3] for copy in copies]))
        rows, at = array.array("Q"), messages.buffer_info()[0]
        for target, source, size, message in copies:
            rows.extend((target, source, size, at, len(message), 0))
            at += len(message)
        self._board["copies"], self._board["streams"] = rows.buffer_info()[0], streams
        self._lead(self._address, len(copies))
