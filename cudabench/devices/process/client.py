"""The caller's side of a device's child process."""

import itertools
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cudabench import settings
from cudabench.compiler.build import Function, Module
from cudabench.devices.process import shared_memory, staging, watch
from cudabench.devices.protocol import BUSY, SHARED_BYTES, SMALL_BYTES, Bounds, Device, Order, Timed
from cudabench.emulator.options import Extent, Options
from cudabench.errors import ArgumentError, KernelError, LaunchError, UnavailableError
from cudabench.launching import arrays, geometry, images, reports
from cudabench.launching.arrays import Buffer
from cudabench.launching.invocation import Invocation
from cudabench.worker import Worker, WorkerDiedError

_keys = itertools.count()


@dataclass(slots=True)
class Outcome:
    """How far a launch came. It is filled in as that happens, so it still tells after an error."""

    image: str | None = None  # set once loaded
    launched: bool = False
    read_back: bool = False
    stdout: str = ""
    kernel_us: float | None = None
    observations: Any = None


@dataclass
class _Loaded:
    key: int = field(default_factory=_keys.__next__)
    image: str | None = None
    symbols: set[str] = field(default_factory=set)


class Session:
    """Runs launches on one device, and replaces its child after anything that may have harmed it."""

    def __init__(self, device: Device) -> None:
        self.device, self.is_cpu = device, device.index < 0
        self.lock = threading.Lock()
        self.running = False
        self.ceilings: tuple[float, float] | None = None  # GB/s and GFLOP/s, once a bench has measured them

    def start(self) -> None:
        """Start the child, without waiting for it."""
        handle = shared_memory.create(SHARED_BYTES)
        self.worker = Worker(
            "cudabench.devices.process.server:Service",
            [handle] if isinstance(handle, int) else [],
            eager=not self.is_cpu,
        )
        self.memory = shared_memory.attach(handle, SHARED_BYTES)
        self._pipeline = staging.Pipeline(self.worker, self.memory, self.lock)
        self._loaded: weakref.WeakKeyDictionary[Module, dict[str, _Loaded]] = weakref.WeakKeyDictionary()
        self._dropped: list[int] = []
        self.running, self._opened = True, False
        self.worker.send("open", self.device, handle, SHARED_BYTES)

    def close(self) -> None:
        if self.running:
            self.running = False
            self._pipeline.close()  # first, because its threads write to the child's pipe
            self.worker.close()

    def run(
        self,
        invocation: Invocation,
        path: str,
        timeout: float | None,
        outcome: Outcome,
        trial: bool = False,
        **on_cpu: Any,
    ) -> None:
        """Launch and write the buffers back. A `trial` is timed, and runs in a module of its own.

        `on_cpu` are further fields of the `Bounds`.
        """
        layout = arrays.place(invocation.buffers)
        bounds = _bounds(invocation, **on_cpu) if self.is_cpu else None
        with self.lock:
            try:
                loaded = self._ready(invocation, path, trial, outcome)
                self._execute(
                    invocation, loaded.key, layout, _order(invocation, trial, bounds), timeout, outcome
                )
                if bounds and bounds.options.observer:
                    outcome.observations = self.worker.call("observations")
            except BaseException as error:
                raise self.recover(error, invocation, outcome) from None

    def bench(
        self,
        invocation: Invocation,
        path: str,
        timeout: float | None,
        cold: bool,
        seconds: float,
        helpers: Module | None,
    ) -> list[float]:
        """The microseconds of many launches, in a module of their own. Nothing is written back."""
        size, outcome, buffers = arrays.place(invocation.buffers)[0] or 1, Outcome(), invocation.buffers
        order = _order(invocation, False, _bounds(invocation) if self.is_cpu else None)
        changing = (each for each in buffers if each.copied_in and each.copied_out and each.position >= 0)
        plan = Timed(
            cold, seconds, tuple({(each.offset, each.data.nbytes) for each in changing if each.data.size})
        )
        with self.lock:
            try:
                loaded, keys = self._ready(invocation, path, True, outcome), None
                for function in helpers.functions.values() if helpers else ():
                    assert helpers
                    keys = self._load(helpers, function, path, trial=False).key
                if keys is not None and not self.ceilings:
                    self.ceilings = self.worker.call("ceilings", keys)
                self._upload(loaded.key, size, buffers)
                self.worker.send("bench", loaded.key, order, plan, keys)
                with watch.Watch(invocation, timeout, None) as tick:
                    samples: list[float] = self.worker.receive(tick)
                self.worker.take_output()
                self.worker.post("finish")
                return samples
            except BaseException as error:
                raise self.recover(error, invocation, outcome) from None

    def _ready(self, invocation: Invocation, path: str, trial: bool, outcome: Outcome) -> _Loaded:
        if not (self.running and self.worker.alive):
            self.close()
            self.start()
        self.memory[BUSY] = 1
        loaded = self._load(invocation.module, invocation.function, path, trial)
        outcome.image = loaded.image
        if invocation.geometry.shared and not self.is_cpu:
            limit, name = self.device.shared_per_block, self.device.name
            geometry.check_shared(invocation.function, invocation.geometry.shared, limit, name)
        return loaded

    def _upload(self, key: int, size: int, buffers: list[Buffer]) -> None:
        self._pipeline.attach(key, [each.data for each in buffers])
        self.worker.post("reserve", key, size, staging.staged_bytes(size))
        self._pipeline.upload(key, _segments([each for each in buffers if each.copied_in]))

    def prepare(self, invocation: Invocation, path: str) -> tuple[int, int] | None:
        """What a replay needs to know of a kernel that has just run, unless the child has gone since."""
        with self.lock:
            if not (self.running and (loaded := self._loaded.get(invocation.module, {}).get(path))):
                return None
            try:
                number, arena = self.worker.call("prepare", loaded.key, invocation.function.symbol)
            except BaseException as error:
                self.close()
                if isinstance(error, Exception):
                    return None
                raise
            return number, arena

    def recover(self, error: BaseException, invocation: Invocation, outcome: Outcome) -> BaseException:
        """Give the error to raise, after ending the child if it may be poisoned or still busy."""
        harmless = isinstance(error, LaunchError | UnavailableError | ArgumentError)
        if isinstance(error, KernelError):
            harmless = self.is_cpu and error.kind != "timeout"  # the executor stops by itself
            outcome.launched = error.kind != "unsupported"
            error, outcome.stdout = reports.explain(error, invocation, self.worker.take_output(), self.is_cpu)
        elif isinstance(error, WorkerDiedError):
            message = f"The process that runs kernels on {self.device.name} ended with {error}"
            error = UnavailableError(message) if outcome.image is None else KernelError(message)
        if harmless and self.running:
            try:
                self.worker.settle()
                self.worker.post("finish")
                return error
            except BaseException as worse:
                error = worse if isinstance(worse, KeyboardInterrupt) else error
        self.close()
        return error

    def _load(self, module: Module, function: Function, path: str, trial: bool) -> _Loaded:
        loaded = None if trial or module not in self._loaded else self._loaded[module].get(path)
        if loaded and function.symbol in loaded.symbols:
            return loaded
        if not self._opened:
            self.worker.receive()
            self._opened = True
        if self._dropped:
            self.worker.call("unload", [self._dropped.pop() for _ in range(len(self._dropped))])
        if not loaded:
            loaded = _Loaded()
            weakref.finalize(loaded, self._dropped.append, loaded.key)
        image = None if loaded.image else images.choose(module, self.device)
        loaded.image = self.worker.call(
            "load", path, loaded.key, image, function.name, function.symbol, function.entry
        )
        loaded.symbols.add(function.symbol)
        self.worker.take_output()  # whatever loading printed is not the kernel's
        if not trial:
            self._loaded.setdefault(module, {})[path] = loaded
        return loaded

    def _execute(
        self,
        invocation: Invocation,
        key: int,
        layout: tuple[int, int, int],
        order: Order,
        timeout: float | None,
        outcome: Outcome,
    ) -> None:
        size, inputs_end, outputs_start = layout
        buffers, worker, pipeline = invocation.buffers, self.worker, self._pipeline
        written = [each for each in buffers if each.copied_out and each.array.flags.writeable]
        read_only = [each for each in buffers if each.copied_out and not each.array.flags.writeable]

        def launch(inputs_end: int, outputs_start: int) -> None:
            worker.send("run", key, order, size, inputs_end, outputs_start)

        def wait() -> None:
            if timeout or self.is_cpu:
                with watch.Watch(invocation, timeout, self.memory if self.is_cpu else None) as tick:
                    outcome.kernel_us = worker.receive(tick)
            else:
                outcome.kernel_us = worker.receive()
            outcome.launched = True
            if invocation.module.prints:
                outcome.stdout = worker.take_output()

        if size <= SMALL_BYTES:
            for each in buffers:
                if each.copied_in:
                    self.memory[each.offset : each.offset + each.data.nbytes] = each.data  # type: ignore[call-overload, unused-ignore]
            launch(inputs_end, outputs_start)
            wait()
            for each in read_only:
                staging.check_unchanged(
                    each, np.ndarray(each.data.nbytes, np.uint8, self.memory, each.offset), buffers
                )
            try:
                self._copy_out(written)
            except KeyboardInterrupt:  # finishing costs less than guarding every small launch
                self._copy_out(written)
                raise
        else:
            self._upload(key, size, buffers)
            launch(0, size)
            finish = None if read_only else pipeline.download(key, _segments(written))
            wait()
            for each in read_only:
                after = np.empty(each.data.nbytes, np.uint8)
                pipeline.download(key, [(each.offset, after)])()
                staging.check_unchanged(each, after, buffers)
            with staging.uninterrupted():
                (finish or pipeline.download(key, _segments(written)))()
                for each in written:
                    if each.data is not each.array:
                        each.array[...] = each.data
            worker.post("finish")
        outcome.read_back = True

    def _copy_out(self, buffers: list[Buffer]) -> None:
        for each in buffers:
            data = each.data
            if data.dtype.names:  # assigning a structured array would skip its padding
                staging.raw(data)[:] = np.ndarray(data.nbytes, np.uint8, self.memory, each.offset)
            if not data.dtype.names or data is not each.array:
                each.array[...] = np.ndarray(data.shape, data.dtype, self.memory, each.offset)


def _segments(buffers: list[Buffer]) -> list[staging.Segment]:
    distinct = {(each.offset, each.data.nbytes): each for each in buffers}
    return [(each.offset, staging.raw(each.data)) for each in distinct.values()]


def _bounds(invocation: Invocation, **options: Any) -> Bounds:
    target, pointers = invocation.module.target, [each for each in invocation.buffers if each.position >= 0]
    resident = geometry.check_target(invocation.function, invocation.geometry, invocation.cooperative, target)
    found = [Extent(each.name, each.position, each.data.nbytes, each.data.itemsize) for each in pointers]
    return Bounds(found, resident, Options(settings.cpu_threads(), **options))


def _order(invocation: Invocation, timed: bool, bounds: Bounds | None) -> Order:
    pointers, variables = [], []
    for each in invocation.buffers:
        if each.position >= 0:
            pointers.append((each.position, each.offset))
        else:
            variables.append((each.name, each.offset, each.data.nbytes, each.copied_out))
    grid, block, shared = invocation.geometry
    symbol, parameters, prints = invocation.function.symbol, invocation.parameters, invocation.module.prints
    return (
        symbol,
        grid,
        block,
        shared,
        invocation.cooperative,
        parameters,
        pointers,
        variables,
        prints,
        timed,
        bounds,
    )
