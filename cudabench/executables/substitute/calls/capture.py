"""The calls that begin, describe and end the capture of a stream."""

from cudabench.executables.substitute.calls.graphs import read_dependencies
from cudabench.executables.substitute.captures import IMPLICIT, RELAXED, Capture
from cudabench.executables.substitute.codes import ILLEGAL_STATE, INVALID_VALUE, CallError
from cudabench.executables.substitute.graphs import Graph, Graphs, Node
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State

_NONE, _ACTIVE, _INVALIDATED = range(3)  # the values of cudaStreamCaptureStatus
_SET_DEPENDENCIES = 1


@runtime_call()
def cudaStreamBeginCapture(state: State, stream: int, mode: Int32) -> None:
    _begin(state, stream, Graph(), [], mode)


@runtime_call()
def cudaStreamBeginCaptureToGraph(
    state: State, stream: int, graph: int, dependencies: int, _edge_data: int, count: int, mode: Int32
) -> None:
    found = state.family(Graphs).graph(graph)
    _begin(state, stream, found, read_dependencies(state, found, dependencies, count), mode)


def _begin(state: State, stream: int, graph: Graph, tail: list[Node], mode: int) -> None:
    origin = state.stream(stream)
    state.captures.begin(Capture(origin, graph, _checked_mode(mode), state.thread, tails={origin: tail}))


def _checked_mode(mode: int) -> int:
    if mode > RELAXED:
        raise CallError(INVALID_VALUE, "was given an unknown mode")
    return mode


@runtime_call()
def cudaStreamEndCapture(state: State, stream: int, result: int) -> None:
    handle = 0
    try:
        handle = state.family(Graphs).give_graph(state.captures.end(state.stream(stream), state.thread))
    finally:
        if result:
            state.channel.pack("Q", result, handle)


@runtime_call()
def cudaThreadExchangeStreamCaptureMode(state: State, mode: int) -> None:
    wanted = _checked_mode(*state.channel.unpack("I", mode))
    state.channel.pack("I", mode, state.thread.capture_mode)
    state.thread.capture_mode = wanted


@runtime_call()
def cudaStreamIsCapturing(state: State, stream: int, result: int) -> None:
    if state.captures.blocking_legacy(state.stream(stream)):
        raise CallError(IMPLICIT)
    capture = state.captures.of(state.stream(stream))
    state.channel.pack("I", result, _NONE if not capture else _INVALIDATED if capture.is_invalid else _ACTIVE)


@runtime_call()
def cudaStreamGetCaptureInfo(
    state: State, stream: int, status: int, id: int, graph: int, dependencies: int, edge_data: int, count: int
) -> None:
    cudaStreamIsCapturing(state, stream, status)
    capture = state.captures.of(state.stream(stream))
    if not capture or capture.is_invalid:
        return
    graphs = state.family(Graphs)
    tail = [graphs.give_node(each) for each in capture.tails[state.stream(stream)]]
    for result, value in ((id, capture.id), (graph, graphs.give_graph(capture.graph)), (count, len(tail))):
        if result:
            state.channel.pack("Q", result, value)
    for result, words in ((dependencies, tail), (edge_data, [0] * len(tail))):
        if result:
            array = b"".join(each.to_bytes(8, "little") for each in words)
            state.channel.pack("Q", result, state.channel.keep(array))


@runtime_call()
def cudaStreamUpdateCaptureDependencies(
    state: State, stream: int, dependencies: int, _edge_data: int, count: int, flags: Int32
) -> None:
    target = state.stream(stream)
    capture = state.captures.of(target)
    if not capture:
        raise CallError(ILLEGAL_STATE, "was given a stream that is not being captured")
    nodes = read_dependencies(state, capture.graph, dependencies, count)
    if flags == _SET_DEPENDENCIES:
        capture.tails[target] = []
    capture.extend_tail(target, nodes)
