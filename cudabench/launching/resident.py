"""Launches in the caller's own process, on memory and streams that live there."""

import contextlib
import os
import struct
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from cudabench.compiler.build import Module
from cudabench.devices import loader
from cudabench.devices.process import shared_memory, staging
from cudabench.devices.protocol import GpuBackend
from cudabench.errors import ArgumentError
from cudabench.launching import arrays, geometry, images, memory, ordering, reaper
from cudabench.launching.arrays import Buffer
from cudabench.launching.invocation import Invocation
from cudabench.launching.views import View

if TYPE_CHECKING:
    from cudabench.devices.cuda.context import Context


class Variables(Protocol):
    """A program's globals. While they have a `_holder`, the values there are the newest."""

    _holder: "Loaded | None"

    def _buffers(self, module: Module) -> list[Buffer]: ...


@dataclass(eq=False)
class Loaded:
    context: "Context"
    backend: GpuBackend
    module: loader.Module
    variables: list[Buffer]

    def take(self, variables: Variables, source: Module) -> None:
        """Make this the holder of a program's variables."""
        if variables._holder is not self and source.variables:
            self.variables = variables._buffers(source)
            self._move(self.variables, upload=True)
            variables._holder = self

    def give_back(self) -> None:
        self._move([each for each in self.variables if each.copied_out], upload=False)

    def _move(self, buffers: list[Buffer], upload: bool) -> None:
        if buffers:
            ordering.refuse_in_capture("Reading or setting a program's variable")
            with self.context.current(), reaper.state.turn:
                self.context.call("cuCtxSynchronize")  # any stream may be using them
                for each in buffers:
                    if address := self.module.variable(each.name):
                        ends = (address, each.data.ctypes.data)[:: 1 if upload else -1]
                        self.context.call("cuMemcpy", *ends, each.data.nbytes)
                self.context.call("cuCtxSynchronize")


@dataclass
class Queued:
    """`how` is as `ordering.enqueue` gives it, or finished."""

    loaded: Loaded
    function: loader.Function
    stream: int
    how: str
    stdout: str = ""


_loaded: "weakref.WeakKeyDictionary[Module, dict[tuple[Context, str], Loaded]]" = weakref.WeakKeyDictionary()


def device_of(call: Invocation, stream: Any, device: int | None) -> int:
    own = getattr(stream, "_context", None)
    named = {f"{each.name} is on": each.view.device for each in call.remote if each.view.nbytes}
    named |= {"the stream is on": own.device.index} if own else {}
    named |= {} if device is None else {"device= asks for": geometry.whole(device, "device")}
    if len(set(named.values())) > 1:
        places = ", and ".join(f"{who} device {index}" for who, index in named.items())
        raise ArgumentError(f"{call.function.name}: {places}. Keep them all on one.")
    return next(iter(named.values()), 0)


def _load(context: "Context", path: str, call: Invocation) -> Loaded:
    found = _loaded.setdefault(call.module, {})
    if (context, path) not in found:
        image, backend = images.choose(call.module, context.device), context.backend(path)
        module = loader.Module(backend, context.device, image, call.function.symbol)
        found[context, path] = Loaded(context, backend, module, [])

        def unload() -> None:
            with context.current():
                backend.unload(module.handle)

        reaper.when_dropped(found[context, path], unload)
    return found[context, path]


def launch(context: "Context", path: str, call: Invocation, stream: Any, variables: Variables) -> Queued:
    """It waits only if there are NumPy arrays to write back, or text to print."""
    function, (grid, block, shared), capture = call.function, call.geometry, ordering.capturing()
    geometry.check_shared(function, shared, context.device.shared_per_block, context.device.name)
    parameters, views = bytearray(call.parameters or 1), [each.view for each in call.remote]
    for each in call.remote:
        struct.pack_into("<Q", parameters, each.position, each.view.address)
    with context.lock, context.current():
        loaded = _load(context, path, call)
        native = loaded.module.function(function.name, function.symbol, function.entry)
        loaded.module.fit(native, grid, block, shared, call.cooperative)
    if capture:
        capture.steps.append(partial(loaded.take, variables, call.module))
    else:
        loaded.take(variables, call.module)
    arena = _Arena(context, call.buffers, parameters)

    def work(queue: int) -> None:
        arena.upload(queue)
        pointers = loader.pointers_into(parameters, native.offsets)
        with context.current():
            launcher = loaded.backend.launcher(
                native.handle, grid, block, shared, pointers, call.cooperative, queue
            )
            loaded.backend.check(*launcher())

    prints = call.module.prints and not capture
    with _printed() if prints else contextlib.nullcontext(str) as printed:
        queued = Queued(loaded, native, *ordering.enqueue(context, stream, views + arena.views, work, loaded))
        if queued.how != "captured" and (call.buffers or prints):
            context.wait("cuStreamQuery", queued.stream)
            context.call("cuStreamSynchronize", queued.stream)  # which is when CUDA prints
            queued.how, queued.stdout = "finished", printed()
            arena.download(queued.stream)
    return queued


class _Arena:
    """Device memory for the NumPy arrays of one launch."""

    def __init__(self, context: "Context", buffers: list[Buffer], parameters: bytearray) -> None:
        self._context, self._buffers, self.views = context, buffers, []
        if buffers:
            view = memory.allocate(context, arrays.place(buffers)[0], np.uint8)._resolve()
            assert isinstance(view, View)
            self.views, self._start = [view], view.address
            for each in buffers:
                struct.pack_into("<Q", parameters, each.position, view.address + each.offset)

    def upload(self, queue: int) -> None:
        for each in self._buffers:
            if each.copied_in and each.data.nbytes:
                self._context.call(
                    "cuMemcpyAsync", self._start + each.offset, each.data.ctypes.data, each.data.nbytes, queue
                )

    def download(self, queue: int) -> None:
        def fetch(buffer: Buffer, into: Any) -> Any:
            if into.nbytes:
                self._context.call(
                    "cuMemcpyAsync", into.ctypes.data, self._start + buffer.offset, into.nbytes, queue
                )
                self._context.call("cuStreamSynchronize", queue)
            return into

        outputs = [each for each in self._buffers if each.copied_out]
        for each in (each for each in outputs if not each.array.flags.writeable):
            staging.check_unchanged(each, fetch(each, np.empty(each.data.nbytes, np.uint8)), self._buffers)
        with staging.uninterrupted():
            for each in (each for each in outputs if each.array.flags.writeable):
                if fetch(each, each.data) is not each.array:
                    each.array[...] = each.data


@contextlib.contextmanager
def _printed() -> Iterator[Callable[[], str]]:
    """Catches what the driver writes to this process's standard output."""
    with tempfile.TemporaryFile(buffering=0) as file:

        def read() -> str:
            shared_memory.LIBC.fflush(None)
            file.seek(0)
            return file.read().decode(errors="replace").replace(os.linesep, "\n")

        shared_memory.LIBC.fflush(None)
        saved = os.dup(1)
        os.dup2(file.fileno(), 1)
        try:
            yield read
        finally:
            os.dup2(saved, 1)
            os.close(saved)


def hosted(call: Invocation, stream: Any = None) -> tuple[Invocation, Callable[[], None]]:
    """The same launch on host copies of its device arrays, and a call that copies the outputs back."""
    groups: list[list[arrays.Remote]] = []
    for each in sorted(call.remote, key=lambda each: each.view.address):
        if groups and each.view.address < max(other.view.address + other.view.nbytes for other in groups[-1]):
            groups[-1].append(each)
        else:
            groups.append([each])
    buffers, outputs = [], []
    for group in groups:  # those that overlap share a copy
        start = group[0].view.address
        block = np.empty(max(each.view.address + each.view.nbytes for each in group) - start, np.uint8)
        for each in group:
            data = np.ndarray(each.view.shape, each.view.dtype, block, each.view.address - start)
            memory.copy(data, each.view, stream, pageable=True)
            buffers.append(
                Buffer(each.name, each.type, data, data, each.copied_in, not each.type.const, each.position)
            )
            outputs += [] if each.type.const else [partial(memory.copy, each.view, data, stream, True)]

    def copy_back() -> None:
        for output in outputs:
            output()

    ordered = sorted([*call.buffers, *buffers], key=lambda each: (each.position < 0, each.position))
    return replace(call, buffers=ordered, remote=[]), copy_back
