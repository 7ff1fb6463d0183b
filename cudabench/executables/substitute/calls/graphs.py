"""The calls that make a graph, and those for its shape: its nodes and edges."""

from collections.abc import Sequence
from pathlib import Path

from cudabench.executables.substitute.calls.launches import KernelCall
from cudabench.executables.substitute.codes import INVALID_VALUE, NOT_SUPPORTED, OPERATING_SYSTEM, CallError
from cudabench.executables.substitute.graphs import Graph, Graphs, Node
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State
from cudabench.executables.substitute.streams import NodeType


@runtime_call()
def cudaGraphCreate(state: State, result: int, flags: Int32) -> None:
    if flags:
        raise CallError(INVALID_VALUE, "needs 0 for its flags")
    state.channel.pack("Q", result, state.family(Graphs).give_graph(Graph()))


@runtime_call()
def cudaGraphDestroy(state: State, graph: int) -> None:
    state.family(Graphs).destroy_graph(graph)


@runtime_call()
def cudaGraphClone(state: State, result: int, graph: int) -> None:
    graphs = state.family(Graphs)
    state.channel.pack("Q", result, graphs.give_graph(copy_of(graphs.graph(graph))))


def is_unique(graph: Graph) -> bool:
    """Say whether a graph has nodes that must not exist twice: those for memory, and conditional ones."""
    kinds = (NodeType.MEM_ALLOC, NodeType.MEM_FREE, NodeType.CONDITIONAL)
    return any(node.work.kind in kinds for node in graph.all_nodes())


def copy_of(graph: Graph) -> Graph:
    if is_unique(graph):
        raise CallError(NOT_SUPPORTED, "cannot copy a graph that has memory nodes or conditional ones")
    return graph.clone()


@runtime_call()
def cudaGraphNodeFindInClone(state: State, result: int, node: int, clone: int) -> None:
    graphs = state.family(Graphs)
    found = graphs.graph(clone)
    copy = found.copies.get(graphs.node(node))
    if not copy or copy not in found.nodes:
        raise CallError(INVALID_VALUE, "was given a graph that has no copy of the node")
    state.channel.pack("Q", result, graphs.give_node(copy))


@runtime_call()
def cudaGraphDestroyNode(state: State, node: int) -> None:
    graphs = state.family(Graphs)
    _check_removable(graphs.node(node).graph)
    graphs.destroy_node(node)


def _check_removable(graph: Graph) -> None:
    if any(node.work.kind in (NodeType.MEM_ALLOC, NodeType.MEM_FREE) for node in graph.nodes):
        raise CallError(NOT_SUPPORTED, "can remove nothing from a graph that has memory nodes")


@runtime_call()
def cudaGraphNodeGetType(state: State, node: int, result: int) -> None:
    state.channel.pack("I", result, state.family(Graphs).node(node).work.kind)


@runtime_call()
def cudaGraphNodeGetContainingGraph(state: State, node: int, result: int) -> None:
    graphs = state.family(Graphs)
    state.channel.pack("Q", result, graphs.give_graph(graphs.node(node).graph))


@runtime_call()
def cudaGraphGetNodes(state: State, graph: int, nodes: int, count: int) -> None:
    _write_nodes(state, state.family(Graphs).graph(graph).nodes, nodes, count)


@runtime_call()
def cudaGraphGetRootNodes(state: State, graph: int, nodes: int, count: int) -> None:
    roots = [each for each in state.family(Graphs).graph(graph).nodes if not each.dependencies]
    _write_nodes(state, roots, nodes, count)


@runtime_call()
def cudaGraphGetEdges(state: State, graph: int, sources: int, targets: int, data: int, count: int) -> None:
    edges = state.family(Graphs).graph(graph).edges()
    if sources:
        _write_array(state, [source for source, _ in edges], sources, count)
    _write_nodes(state, [target for _, target in edges], targets, count, data)


@runtime_call()
def cudaGraphNodeGetDependencies(state: State, node: int, nodes: int, data: int, count: int) -> None:
    _write_nodes(state, state.family(Graphs).node(node).dependencies, nodes, count, data)


@runtime_call()
def cudaGraphNodeGetDependentNodes(state: State, node: int, nodes: int, data: int, count: int) -> None:
    found = state.family(Graphs).node(node)
    _write_nodes(
        state, [each for each in found.graph.nodes if found in each.dependencies], nodes, count, data
    )


def _write_nodes(state: State, nodes: Sequence[Node], array: int, count: int, edge_data: int = 0) -> None:
    """Give the number of nodes, and as many as fit if there is an array. Every edge is of the plain kind."""
    written = _write_array(state, nodes, array, count) if array else len(nodes)
    if array and edge_data:
        state.channel.write(edge_data, bytes(8 * written))
    state.channel.pack("Q", count, written)


def _write_array(state: State, nodes: Sequence[Node], array: int, count: int) -> int:
    """Fill an array whose length is at `count` with nodes and then nulls. Return how many nodes it got."""
    (room,) = state.channel.unpack("Q", count)
    handles = [state.family(Graphs).give_node(each) for each in nodes[:room]]
    state.channel.pack(f"{len(handles)}Q{8 * (room - len(handles))}x", array, *handles)
    return len(handles)


@runtime_call()
def cudaGraphAddDependencies(
    state: State, graph: int, sources: int, targets: int, _edge_data: int, count: int
) -> None:
    edges = _read_edges(state, graph, sources, targets, count)
    if len(set(edges)) < count or any(one is other or one in other.dependencies for one, other in edges):
        raise CallError(INVALID_VALUE, "was given an edge that exists, or one from a node to itself")
    for source, target in edges:
        target.dependencies.append(source)


@runtime_call()
def cudaGraphRemoveDependencies(
    state: State, graph: int, sources: int, targets: int, _edge_data: int, count: int
) -> None:
    edges = _read_edges(state, graph, sources, targets, count)
    _check_removable(state.family(Graphs).graph(graph))
    if len(set(edges)) < count or any(source not in target.dependencies for source, target in edges):
        raise CallError(INVALID_VALUE, "was given an edge that does not exist")
    for source, target in edges:
        target.dependencies.remove(source)


def _read_edges(state: State, graph: int, sources: int, targets: int, count: int) -> list[tuple[Node, Node]]:
    found = state.family(Graphs).graph(graph)
    ends = (_read_nodes(state, found, sources, count), _read_nodes(state, found, targets, count))
    return list(zip(*ends, strict=True))


def _read_nodes(state: State, graph: Graph, array: int, count: int) -> list[Node]:
    nodes = [state.family(Graphs).node(each) for each in state.channel.unpack(f"{count}Q", array)]
    if any(each.graph is not graph for each in nodes):
        raise CallError(INVALID_VALUE, "was given a node of another graph")
    return nodes


def read_dependencies(state: State, graph: Graph, array: int, count: int) -> list[Node]:
    nodes = _read_nodes(state, graph, array, count)
    if len(set(nodes)) < count:
        raise CallError(INVALID_VALUE, "was given one dependency twice")
    return nodes


@runtime_call()
def cudaGraphDebugDotPrint(state: State, graph: int, path: int) -> None:
    """Write the graph for Graphviz. The path may be relative to the program's working folder."""
    found = state.family(Graphs).graph(graph)
    lines = [f'n{node.handle} [label="{_label(node)}"];' for node in found.nodes]
    lines += [f"n{source.handle} -> n{target.handle};" for source, target in found.edges()]
    file = Path(f"/proc/{state.thread.process.id}/cwd", state.channel.read_string(path))
    try:
        file.write_text("\n".join(["digraph dot {", *lines, "}", ""]), encoding="utf-8")
    except OSError as error:
        raise CallError(OPERATING_SYSTEM, f"could not write the file ({error.strerror})") from None


def _label(node: Node) -> str:
    details = node.work.details
    return details.kernel.name if isinstance(details, KernelCall) else node.work.kind.name
