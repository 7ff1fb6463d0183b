"""Queueing work in this process: after whatever made its arrays, or into a graph."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cudabench.devices import selection
from cudabench.devices.device import DEFAULT_STREAM, Device
from cudabench.devices.invocation import View
from cudabench.errors import LaunchError
from cudabench.launching import capture, foreign_streams, lifetimes, streams

# Nothing tells us when another library destroys a graph, so what it captured of ours stays for good.
_in_foreign_graphs: list[object] = []


class Queued(NamedTuple):
    stream: int
    captured: bool = False
    used_events: bool = False  # to order it with other streams


def enqueue(
    device: Device, stream: Any, views: Sequence[View], work: Callable[[int], object], kept: object = None
) -> Queued:
    """Call `work` with the handle of its stream. `kept` must outlive any graph that captures it."""
    if graph := capture.current():
        if graph.device is not device:
            raise LaunchError("This Graph is for another device than these arrays. Give it their device=.")
        work(graph.stream)
        graph.views += views
        graph.kept.append(kept)
        graph.count += 1
        return Queued(graph.stream, captured=True)
    producers = {
        each.stream for each in views if each.stream is not None and each.device == device.info.index
    }
    chosen = streams.handle_on(device, stream)
    handle = max(producers, default=DEFAULT_STREAM) if chosen is None else chosen
    ours = [each.owner for each in views if each.library == "cudabench"]
    if (
        foreign := handle if device.is_capturing(handle) else foreign_streams.capturing_stream(device)
    ) is not None:
        work(foreign)
        _in_foreign_graphs.append((kept, ours))
        return Queued(foreign, captured=True)
    others = [each for each in producers if not _ordered_by_cuda(device, each, handle)]
    for each in others:
        streams.order(device, each, device, handle)
    # Only a copy reads another GPU's memory, and CUDA orders nothing between two GPUs by itself.
    peers = [
        (selection.in_this_process("driver", each.device), each.stream or DEFAULT_STREAM)
        for each in views
        if each.device != device.info.index and each.nbytes
    ]
    for peer, its_stream in peers:
        streams.order(peer, its_stream, device, handle)
    work(handle)
    for peer, its_stream in peers:
        streams.order(device, handle, peer, its_stream)
    # Whoever names a stream orders it with their own. But our arrays are always safe to use next.
    for each in others:
        if chosen is None or (each == DEFAULT_STREAM and ours):
            streams.order(device, handle, device, each)
    if held := [each.owner for each in views if needs_holding(each, handle)]:
        lifetimes.hold(device, handle, held)
    return Queued(handle, used_events=bool(others))


def _ordered_by_cuda(device: Device, one: int, other: int) -> bool:
    return one == other or (DEFAULT_STREAM in (one, other) and device.is_blocking(one or other))


def needs_holding(view: View, stream: int) -> bool:
    """Whether its library could reuse the array's memory while work on this stream still needs it.

    CuPy and PyTorch reuse memory in the order of the stream that allocated it, and do not say which that was.
    """
    on_default_stream = view.library and view.stream == stream == DEFAULT_STREAM
    return view.library != "cudabench" and not on_default_stream


def is_foreign_capture(device: Device, stream: Any) -> bool:
    """Whether work for this stream would go into a graph of another library's."""
    if capture.current():
        return False
    named = streams.handle_on(device, stream) or DEFAULT_STREAM
    return device.is_capturing(named) or foreign_streams.capturing_stream(device) is not None
