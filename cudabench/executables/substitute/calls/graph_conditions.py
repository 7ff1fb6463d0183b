"""Conditional nodes. A condition is a word of device memory, and its handle is that word's address."""

import ctypes
import struct

from cudabench.executables.substitute.codes import INVALID_VALUE, CallError
from cudabench.executables.substitute.graphs import Graph, Graphs, Work
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State
from cudabench.executables.substitute.streams import FOR_NODE, NodeType, Position

_IF, _WHILE, _SWITCH = range(3)  # the values of cudaGraphConditionalNodeType
_ASSIGN_DEFAULT = 1


class _Conditions(dict[int, ctypes.c_uint32]):
    """The value of each condition, by its handle."""


@runtime_call()
def cudaGraphConditionalHandleCreate(
    state: State, result: int, graph: int, default: Int32, flags: Int32
) -> None:
    found = state.family(Graphs).graph(graph)
    region = state.emulator.space.add(4, [("a graph's condition", 0, 4, 0)])
    condition = state.family(_Conditions)[region.start] = ctypes.c_uint32.from_address(region.host)

    def assign_default(position: Position) -> None:
        condition.value = default

    if flags & _ASSIGN_DEFAULT:
        found.prologue.append(Work(NodeType.MEMSET, assign_default))
    state.channel.pack("Q", result, region.start)


@runtime_call()
def node_conditional(state: State, handle: int, kind: Int32, count: Int32, result: int) -> None:
    """Describe a conditional node for graph_nodes.cpp. The `result` is the array of its empty bodies."""
    if handle not in state.family(_Conditions):
        raise CallError(INVALID_VALUE, "needs a handle from cudaGraphConditionalHandleCreate")
    if not 0 < count <= {_IF: 2, _WHILE: 1, _SWITCH: count}.get(kind, 0):
        raise CallError(INVALID_VALUE, "was given a number of bodies that the type of node cannot have")
    condition = state.family(_Conditions)[handle]

    def choose(bodies: list[list[Work]], position: Position) -> None:
        if kind == _WHILE:
            while condition.value:
                _run(bodies[0], position)
        elif (index := condition.value if kind == _SWITCH else int(not condition.value)) < count:
            _run(bodies[index], position)

    bodies = tuple(Graph() for _ in range(count))
    handles = struct.pack(f"<{count}Q", *map(state.family(Graphs).give_graph, bodies))
    state.channel.pack("Q", result, state.channel.keep(handles))
    state.submit_work(FOR_NODE, Work(NodeType.CONDITIONAL, graphs=bodies, choose=choose))


def _run(body: list[Work], position: Position) -> None:
    for work in body:
        if work.action:
            work.action(position)
