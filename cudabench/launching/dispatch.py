"""Sending a checked launch to its device: in this process if its memory is here, and otherwise in a child."""

import sys
from dataclasses import dataclass, replace
from typing import Any, Literal

from cudabench.devices import selection
from cudabench.devices.guard_zones import OverrunError
from cudabench.devices.invocation import Invocation
from cudabench.devices.process.proxy import Outcome, Proxy
from cudabench.errors import ArgumentError, KernelError, LaunchError, amended
from cudabench.launching import capture, copies, in_process, streams
from cudabench.launching.in_process import Launched
from cudabench.launching.options import Placement
from cudabench.launching.variables import Variables


@dataclass
class Dispatched:
    """What became of a launch. `route` is what `fast` needs in order to repeat it."""

    proxy: Proxy
    status: Literal["finished", "queued", "captured", "empty"]
    image: str | None = None
    stdout: str = ""
    route: Launched | Outcome | None = None


def launch(call: Invocation, where: Placement, stream: Any, variables: Variables) -> Dispatched:
    graph = capture.current()
    home = home_gpu(call, stream, where.device)
    proxy = selection.choose(where.path, where.device if home is None else home)
    if graph and any(each.from_numpy for each in call.buffers):
        raise LaunchError(
            f"A Graph cannot capture {call.function.name} on NumPy arrays. Use cudabench.to_device."
        )
    if not call.config.blocks:
        return Dispatched(proxy, "empty")
    if proxy.info.index == home:
        return _in_this_process(proxy, call, where, stream, variables)
    if graph:
        graph.device.capture_host_call(graph.stream, lambda: _in_child(proxy, call, where, stream, variables))
        graph.count += 1
        return Dispatched(proxy, "captured")
    return _in_child(proxy, call, where, stream, variables)


def home_gpu(call: Invocation, stream: Any, asked: int | None) -> int | None:
    """The GPU whose memory or stream in this process the launch uses, if it uses any."""
    graph = capture.current()
    captured_on_gpu = graph and graph.device.cuda_stream(graph.stream) is not None
    if not (call.device_buffers or captured_on_gpu or streams.cuda_handle(stream) is not None):
        return None
    claims = {f"{each.name} is on": each.view.device for each in call.device_buffers if each.view.nbytes}
    claims |= {"the stream is on": streams.gpu_of(stream), "device= asks for": asked}  # type: ignore[dict-item]
    known = {who: index for who, index in claims.items() if index is not None}
    if len(set(known.values())) > 1:
        places = ", and ".join(f"{who} device {index}" for who, index in known.items())
        raise ArgumentError(f"{call.function.name}: {places}. Keep them all on one.")
    return next(iter(known.values()), graph.device.info.index if graph and captured_on_gpu else 0)


def self_contained(call: Invocation, stream: Any, variables: Variables) -> Invocation:
    """The launch as a child needs it: on host memory alone, and with the program's variables."""
    if call.device_buffers:
        call, _ = copies.on_host(call, stream)
    if call.module.variables:
        call = replace(call, buffers=call.buffers + variables.buffers(call.module))
    return call


def _in_child(
    proxy: Proxy, call: Invocation, where: Placement, stream: Any, variables: Variables
) -> Dispatched:
    copy_back = None
    if call.device_buffers:
        call, copy_back = copies.on_host(call, stream)
    call = self_contained(call, stream, variables)
    outcome = Outcome()
    try:
        proxy.run(call, outcome, timeout=where.timeout)
    except KernelError as error:
        raise proxy.locate(error, call) from None
    finally:
        _show(outcome.stdout)
    variables.after_launch(None)
    if copy_back:
        copy_back()
    return Dispatched(proxy, "finished", outcome.image, outcome.stdout, outcome)


def _in_this_process(
    proxy: Proxy, call: Invocation, where: Placement, stream: Any, variables: Variables
) -> Dispatched:
    if where.timeout is not None:
        raise LaunchError(
            "A launch on device memory or a stream runs in this process, where nothing can stop it. "
            "Leave out timeout=, or pass NumPy arrays and no stream."
        )
    device = selection.in_this_process(proxy.path, proxy.info.index)
    try:
        launched = in_process.launch(device, proxy.path, call, stream, variables)
    except OverrunError as overrun:
        error = amended(
            overrun, aftermath="Your NumPy arrays are unchanged, but device arrays may have been written."
        )
        raise proxy.locate(error, self_contained(call, stream, variables)) from None
    _show(launched.stdout)
    done = Dispatched(proxy, "queued", launched.resident.handle.description, launched.stdout, launched)
    if launched.finished:
        done.status = "finished"
    elif launched.queued.captured:
        done.status = "captured"
    return done


def _show(printed: str) -> None:
    if printed:
        sys.stdout.write(printed)
