"""The calls that copy and set memory, and whether each makes the host wait.

The rules are those under "API synchronization behavior" in the runtime's manual.
"""

from typing import NamedTuple

from cudabench.executables.substitute.allocations import MemoryType
from cudabench.executables.substitute.codes import INVALID_PITCH, CallError
from cudabench.executables.substitute.missing_waits import Footprint
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State
from cudabench.executables.substitute.streams import DEFAULT, Position

_ON_THE_HOST = (MemoryType.UNREGISTERED, MemoryType.PINNED)


class _Rows(NamedTuple):
    """One side of a copy."""

    address: int
    pitch: int
    width: int
    height: int = 1


@runtime_call()
def cudaMemcpy(state: State, target: int, source: int, size: int, direction: Int32) -> None:
    _copy(state, _Rows(target, size, size), _Rows(source, size, size), direction, stream=None)


@runtime_call()
def cudaMemcpyAsync(state: State, target: int, source: int, size: int, direction: Int32, stream: int) -> None:
    _copy(state, _Rows(target, size, size), _Rows(source, size, size), direction, stream=stream)


@runtime_call()
def cudaMemcpy2D(
    state: State,
    target: int,
    target_pitch: int,
    source: int,
    source_pitch: int,
    width: int,
    height: int,
    direction: Int32,
) -> None:
    written = _Rows(target, target_pitch, width, height)
    _copy(state, written, _Rows(source, source_pitch, width, height), direction, stream=None)


@runtime_call()
def cudaMemcpy2DAsync(
    state: State,
    target: int,
    target_pitch: int,
    source: int,
    source_pitch: int,
    width: int,
    height: int,
    direction: Int32,
    stream: int,
) -> None:
    written = _Rows(target, target_pitch, width, height)
    _copy(state, written, _Rows(source, source_pitch, width, height), direction, stream=stream)


@runtime_call()
def cudaMemset(state: State, address: int, value: Int32, size: int) -> None:
    _fill(state, _Rows(address, size, size), value, stream=None)


@runtime_call()
def cudaMemsetAsync(state: State, address: int, value: Int32, size: int, stream: int) -> None:
    _fill(state, _Rows(address, size, size), value, stream=stream)


@runtime_call()
def cudaMemset2D(state: State, address: int, pitch: int, value: Int32, width: int, height: int) -> None:
    _fill(state, _Rows(address, pitch, width, height), value, stream=None)


@runtime_call()
def cudaMemset2DAsync(
    state: State, address: int, pitch: int, value: Int32, width: int, height: int, stream: int
) -> None:
    _fill(state, _Rows(address, pitch, width, height), value, stream=stream)


def _copy(state: State, target: _Rows, source: _Rows, direction: int, *, stream: int | None) -> None:
    """`stream` is None for a call that is not asynchronous."""
    if target.width > min(target.pitch, source.pitch):
        raise CallError(INVALID_PITCH, "was given a width that is more than a pitch")
    position = state.streams.enqueue(state.stream(stream or DEFAULT))
    state.flush_printf()
    target_type = _type_of(state, target)
    source_type = _type_of(state, source)
    for row in range(target.height):
        state.memory.copy(
            target.address + row * target.pitch, source.address + row * source.pitch, target.width, direction
        )
    if stream is None:
        waits = not target_type == source_type == MemoryType.DEVICE
    else:
        within_the_host = target_type in _ON_THE_HOST and source_type in _ON_THE_HOST
        waits = within_the_host or target_type == MemoryType.UNREGISTERED
    if waits:
        state.wait_for(position.stream)
    else:
        _leave_unfinished(state, "an asynchronous copy", position, target, writes=True)
        _leave_unfinished(state, "an asynchronous copy", position, source, writes=False)


def _fill(state: State, rows: _Rows, value: int, *, stream: int | None) -> None:
    position = state.streams.enqueue(state.stream(stream or DEFAULT))
    for row in range(rows.height):
        state.memory.fill(rows.address + row * rows.pitch, value, rows.width)
    if stream is None and _type_of(state, rows) != MemoryType.DEVICE:
        state.wait_for(position.stream)
    else:
        _leave_unfinished(state, "an asynchronous memset", position, rows, writes=True)


def _type_of(state: State, rows: _Rows) -> MemoryType:
    found = state.memory.around(rows.address)
    return found.type if found else MemoryType.UNREGISTERED


def _leave_unfinished(state: State, operation: str, position: Position, rows: _Rows, *, writes: bool) -> None:
    found = state.memory.around(rows.address)
    if state.request.check and found and found.type != MemoryType.DEVICE and rows.width:
        footprint = Footprint.of_rows(
            found.region, rows.address, pitch=rows.pitch, width=rows.width, height=rows.height, writes=writes
        )
        state.missing_waits.add(operation, position, footprint)
