"""The calls for streams and events."""

import time

from cudabench.executables.substitute.codes import INVALID_HANDLE, CallError
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State

_NON_BLOCKING = 1  # cudaStreamNonBlocking


@runtime_call()
def cudaStreamCreate(state: State, result: int) -> None:
    state.channel.pack("Q", result, state.streams.create_stream(blocking=True))


@runtime_call("cudaStreamCreateWithPriority")
def cudaStreamCreateWithFlags(state: State, result: int, flags: Int32) -> None:
    state.channel.pack("Q", result, state.streams.create_stream(blocking=not flags & _NON_BLOCKING))


@runtime_call()
def cudaStreamDestroy(state: State, stream: int) -> None:
    state.streams.destroy_stream(stream)


@runtime_call("cudaStreamQuery")
def cudaStreamSynchronize(state: State, stream: int) -> None:
    state.wait_for(state.stream(stream))
    state.flush_printf()


@runtime_call()
def cudaStreamWaitEvent(state: State, stream: int, event: int) -> None:
    state.streams.enqueue(state.stream(stream), after=state.streams.event(event))


@runtime_call()
def cudaDeviceGetStreamPriorityRange(state: State, least: int, greatest: int) -> None:
    for result in (least, greatest):
        if result:
            state.channel.pack("i", result, 0)


@runtime_call("cudaEventCreateWithFlags")
def cudaEventCreate(state: State, result: int) -> None:
    state.channel.pack("Q", result, state.streams.create_event())


@runtime_call()
def cudaEventDestroy(state: State, event: int) -> None:
    state.streams.destroy_event(event)


@runtime_call("cudaEventRecordWithFlags")
def cudaEventRecord(state: State, event: int, stream: int) -> None:
    recorded = state.streams.event(event)
    position = state.streams.enqueue(state.stream(stream))
    recorded.clock = dict(position.stream.clock)
    recorded.recorded_at = time.perf_counter()


@runtime_call("cudaEventQuery")
def cudaEventSynchronize(state: State, event: int) -> None:
    state.wait_for(state.streams.event(event))
    state.flush_printf()


@runtime_call()
def cudaEventElapsedTime(state: State, result: int, first: int, second: int) -> None:
    start = state.streams.event(first).recorded_at
    end = state.streams.event(second).recorded_at
    if start is None or end is None:
        raise CallError(INVALID_HANDLE, "was given an event that was never recorded")
    state.channel.pack("f", result, (end - start) * 1000)
