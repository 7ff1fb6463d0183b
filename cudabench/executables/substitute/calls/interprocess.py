"""Device memory and events that a program shares with the processes that it starts.

All of them have this one server, so an address means the same in each.
"""

import collections
import os

from cudabench.executables.substitute.allocations import MemoryType
from cudabench.executables.substitute.codes import (
    DEVICE_UNINITIALIZED,
    INVALID_HANDLE,
    INVALID_VALUE,
    CallError,
    check_not_null,
)
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State

# A handle holds the ids of the server and of the process that made it, and an address or an event.
_HANDLE = "3Q40x"
_INTERPROCESS = 4  # a flag of cudaEventCreateWithFlags
_LAZY_PEER_ACCESS = 1


class _Opened(collections.Counter[tuple[int, int]]):
    """How often each process has opened each address."""


def _export(state: State, result: int, shared: int) -> None:
    check_not_null(result)
    state.channel.pack(_HANDLE, result, os.getpid(), state.thread.process.id, shared)


def _imported(state: State, handle: int) -> int:
    server, process, shared = state.channel.unpack(_HANDLE, handle)
    if server != os.getpid():
        raise CallError(INVALID_VALUE, "needs, on the cpu path, a handle from a process of the same program")
    if process == state.thread.process.id:
        raise CallError(DEVICE_UNINITIALIZED, "was called in the process that made the handle")
    return int(shared)


def _device_allocation(state: State, address: int) -> int:
    """Return the start of the device memory that an address lies in."""
    found = state.memory.around(address)
    if not found or found.type != MemoryType.DEVICE:
        raise CallError(INVALID_VALUE, "needs memory from cudaMalloc that is not freed")
    return found.region.start


@runtime_call()
def cudaIpcGetMemHandle(state: State, result: int, address: int) -> None:
    _export(state, result, _device_allocation(state, address))


@runtime_call()
def cudaIpcOpenMemHandle(state: State, result: int, handle: int, flags: Int32) -> None:
    check_not_null(result)
    if flags & ~_LAZY_PEER_ACCESS:
        raise CallError(INVALID_VALUE, "was given unknown flags")
    address = _device_allocation(state, _imported(state, handle))
    state.family(_Opened)[state.thread.process.id, address] += 1
    state.channel.pack("Q", result, address)


@runtime_call()
def cudaIpcCloseMemHandle(state: State, address: int) -> None:
    opened = state.family(_Opened)
    if not opened[state.thread.process.id, address]:
        raise CallError(INVALID_VALUE, "needs a pointer from cudaIpcOpenMemHandle")
    opened[state.thread.process.id, address] -= 1


@runtime_call()
def cudaIpcGetEventHandle(state: State, result: int, event: int) -> None:
    if not state.streams.events[event].flags & _INTERPROCESS:
        raise CallError(INVALID_HANDLE, "needs an event that was made with cudaEventInterprocess")
    _export(state, result, event)


@runtime_call()
def cudaIpcOpenEventHandle(state: State, result: int, handle: int) -> None:
    """The same event gets a second handle, which is destroyed on its own."""
    check_not_null(result)
    events = state.streams.events
    state.channel.pack("Q", result, events.add(events[_imported(state, handle)]))
