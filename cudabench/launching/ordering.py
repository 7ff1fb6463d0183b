"""Queueing work in the caller's process, after whatever made its arrays, or into a graph."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cudabench.devices import selection
from cudabench.errors import LaunchError
from cudabench.launching import reaper
from cudabench.launching.views import View, stream_number

if TYPE_CHECKING:
    from cudabench.devices.cuda.context import Context


@dataclass
class Capture:
    """What a graph has been given. On a GPU the work goes to `stream`; otherwise it is kept in `steps`."""

    context: "Context | None"
    stream: int = 0
    steps: list[Callable[[], object]] = field(default_factory=list)
    views: list[View] = field(default_factory=list)
    kept: list[object] = field(default_factory=list)
    count: int = 0


captures: dict[int, Capture] = {}  # by thread
_in_foreign_graphs: list[object] = []  # nothing says when those are destroyed
_opening = threading.Lock()


def capturing() -> Capture | None:
    return captures.get(threading.get_ident())


def refuse_in_capture(what: str) -> None:
    if capturing():
        raise LaunchError(
            f"{what} waits for the device, which a Graph cannot capture. Do it outside the with block."
        )


def open_context(device: int | None, path: str | None = None) -> "Context | None":
    """That of a GPU, or None where the path is the CPU."""
    _, session = selection.choose(path, device)
    if session.is_cpu:
        return None
    from cudabench.devices.cuda.context import Context

    with _opening:
        if session.device.index not in reaper.state.contexts:
            reaper.state.contexts[session.device.index] = Context(session.device)
    return reaper.state.contexts[session.device.index]


def handle_of(stream: Any) -> int | None:
    """The CUDA handle of any library's stream. None for none, and for one of ours without a GPU."""
    if stream is None or getattr(stream, "_context", True) is None:
        return None
    found: Any = stream
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        found = (protocol() if callable(protocol) else protocol)[1]
    elif not isinstance(stream, int):
        found = next(
            (getattr(stream, name) for name in ("cuda_stream", "ptr") if hasattr(stream, name)), None
        )
    # Only 0, 1 and 2 are small. Any other handle is a pointer, and CUDA would follow it.
    if type(found) is not int or not (0 <= found <= 2 or 2**16 <= found < 2**64):
        raise LaunchError(
            f"The stream is {stream!r}. Give a cudabench.Stream, another library's stream, or None."
        )
    return stream_number(found)


def enqueue(
    context: "Context", stream: Any, views: Sequence[View], work: Callable[[int], object], kept: object = None
) -> tuple[int, str]:
    """Call `work` with a stream's handle. Gives that, and whether the work is captured, ordered or plain.

    Plain work needed no event before it or after it. `kept` must outlive a graph that has it.
    """
    if capture := capturing():
        if capture.context is not context:
            raise LaunchError("This Graph is for another device than these arrays. Give it their device=.")
        work(capture.stream)
        capture.views += views
        capture.kept.append(kept)
        capture.count += 1
        return capture.stream, "captured"
    if getattr(stream, "_context", context) not in (context, None):
        raise LaunchError(f"The stream is not of device {context.device.index}, where the arrays are.")
    producers = {each.stream for each in views if each.stream is not None}
    handle = chosen if (chosen := handle_of(stream)) is not None else max(producers, default=0)
    if context.is_capturing(handle):
        work(handle)
        _in_foreign_graphs.append((kept, [each.owner for each in views if each.library == "cudabench"]))
        return handle, "captured"
    others = producers - {handle}
    if others and context.follows_default(handle):
        others = {each for each in others if each and (handle or not context.follows_default(each))}
    for each in others:
        context.order(each, handle)
    work(handle)
    # Whoever names a stream orders it with their own. But our arrays are always safe to use next.
    for each in others:
        if chosen is None or (not each and any(view.library == "cudabench" for view in views)):
            context.order(handle, each)
    if held := [each.owner for each in views if needs_holding(each, handle)]:
        reaper.hold(held)
    return handle, "ordered" if others else "plain"


def needs_holding(view: View, stream: int) -> bool:
    return view.library != "cudabench" and not (view.library and view.stream == stream)


def run_on_host(step: Callable[[], object]) -> None:
    """Do something that needs no GPU, or keep it for a graph's replays."""
    if not (capture := capturing()):
        step()
    elif capture.context:
        raise LaunchError(
            'This Graph captures only work on its GPU. Use cudabench.to_device, and no path="cpu".'
        )
    else:
        capture.steps.append(step)
        capture.count += 1
