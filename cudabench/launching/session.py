"""The caller's side of a device's child process."""

import itertools
import re
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cudabench.backends import shared_memory
from cudabench.backends.protocol import SMALL_BYTES, Device, Image, Order
from cudabench.compiler.build import Module
from cudabench.errors import ArgumentError, KernelError, LaunchError, UnavailableError
from cudabench.launching import arrays, geometry, staging
from cudabench.launching.arrays import Buffer
from cudabench.launching.invocation import Invocation
from cudabench.worker import Worker, WorkerDiedError

_ASSERTION = re.compile(
    r"(?P<file>[^\n]*?):(?P<line>\d+): [^\n]*?block: \[(?P<block>\d+,\d+,\d+)\], "
    r"thread: \[(?P<thread>\d+,\d+,\d+)\] Assertion `(?P<test>[^\n]*)` failed\.\n?"
)
_SURVIVED = "Your arrays are unchanged, and the next launch will work."
_keys = itertools.count()


@dataclass(slots=True)
class Outcome:
    """How far a launch came. It is filled in as that happens, so it still tells after an error."""

    image: str | None = None  # set once loaded
    launched: bool = False
    read_back: bool = False
    stdout: str = ""
    kernel_us: float | None = None


@dataclass
class _Loaded:
    key: int = field(default_factory=_keys.__next__)
    image: str | None = None
    symbols: set[str] = field(default_factory=set)


class Session:
    """Runs launches on one device, and replaces its child after anything that may have harmed it."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.lock = threading.Lock()
        self.running = False

    def start(self) -> None:
        """Start the child, without waiting for it."""
        handle = shared_memory.create(staging.SIZE)
        self.worker = Worker(
            "cudabench.backends.gpu:Gpu", [handle] if isinstance(handle, int) else [], eager=True
        )
        self.memory = shared_memory.attach(handle, staging.SIZE)
        self._pipeline = staging.Pipeline(self.worker, self.memory)
        self._loaded: weakref.WeakKeyDictionary[Module, dict[str, _Loaded]] = weakref.WeakKeyDictionary()
        self._dropped: list[int] = []
        self.running, self._opened = True, False
        self.worker.send("open", self.device, handle, staging.SIZE)

    def close(self) -> None:
        if self.running:
            self.running = False
            self._pipeline.close()  # first, because its threads write to the child's pipe
            self.worker.close()

    def run(
        self, invocation: Invocation, path: str, timeout: float | None, outcome: Outcome, trial: bool = False
    ) -> None:
        """Launch and write the buffers back. A `trial` is timed, and runs in a module of its own."""
        layout = arrays.place(invocation.buffers)
        with self.lock:
            try:
                if not (self.running and self.worker.alive):
                    self.close()
                    self.start()
                loaded = self._load(invocation, path, trial)
                outcome.image = loaded.image
                if invocation.geometry.shared:
                    limit, name = self.device.shared_per_block, self.device.name
                    geometry.check_shared(invocation.function, invocation.geometry.shared, limit, name)
                self._execute(invocation, loaded.key, layout, timeout, trial, outcome)
            except BaseException as error:
                raise self.recover(error, invocation, outcome) from None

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
        if self.running and isinstance(error, LaunchError | UnavailableError | ArgumentError):
            try:
                self.worker.settle()
                self.worker.post("finish")
                return error
            except BaseException as worse:
                error = worse
        if isinstance(error, KernelError):
            outcome.launched = True
            error = self._explain(error, invocation, outcome)
        elif isinstance(error, WorkerDiedError):
            message = f"The process that runs kernels on {self.device.name} ended with {error}"
            error = UnavailableError(message) if outcome.image is None else KernelError(message)
        self.close()
        return error

    def _load(self, invocation: Invocation, path: str, trial: bool) -> _Loaded:
        module, function = invocation.module, invocation.function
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
        image = None if loaded.image else self._image(module)
        loaded.image = self.worker.call(
            "load", path, loaded.key, image, function.name, function.symbol, function.entry
        )
        loaded.symbols.add(function.symbol)
        self.worker.take_output()  # whatever loading printed is not the kernel's
        if not trial:
            self._loaded.setdefault(module, {})[path] = loaded
        return loaded

    def _image(self, module: Module) -> Image:
        target, capability = module.target, int(self.device.capability.replace(".", ""))
        if not target.virtual and target.runs_on(capability, as_ptx=False):
            return Image(module.cubin, f"CUBIN for {target}", is_ptx=False)
        if target.runs_on(capability, as_ptx=True):
            return Image(
                module.ptx.encode() + b"\0", f"PTX for {target.named('compute')}", True, target.suffix
            )
        fix = f'Compile with arch="sm_{capability}" (-a sm_{capability} in a cell).'
        if capability < 75:
            fix += ' A GPU of this age needs the CUDA 12 wheels: pip install ".[cu12]"'
        raise LaunchError(
            f"Code for {target} cannot run on {self.device.name}, which is sm_{capability}. {fix}"
        )

    def _execute(
        self,
        invocation: Invocation,
        key: int,
        layout: tuple[int, int, int],
        timeout: float | None,
        timed: bool,
        outcome: Outcome,
    ) -> None:
        size, inputs_end, outputs_start = layout
        buffers, worker, pipeline = invocation.buffers, self.worker, self._pipeline
        written = [each for each in buffers if each.copied_out and each.array.flags.writeable]
        read_only = [each for each in buffers if each.copied_out and not each.array.flags.writeable]

        def launch(inputs_end: int, outputs_start: int) -> None:
            worker.send("run", key, _order(invocation, timed), size, inputs_end, outputs_start)

        def wait() -> None:
            outcome.kernel_us = worker.receive(_deadline(invocation, timeout) if timeout else None)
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
            worker.post("reserve", key, size, staging.staged_bytes(size))
            pipeline.upload(key, _segments([each for each in buffers if each.copied_in]))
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

    def _explain(self, error: KernelError, invocation: Invocation, outcome: Outcome) -> KernelError:
        printed = self.worker.take_output()
        outcome.stdout = _ASSERTION.sub("", printed)
        if failed := list(_ASSERTION.finditer(printed)):
            first = min(failed, key=lambda each: _dim3(each["block"])[::-1] + _dim3(each["thread"])[::-1])
            file, line, block, thread = (
                first["file"],
                int(first["line"]),
                *map(_dim3, first.group("block", "thread")),
            )
            others = f", and in at least {len(failed) - 1:,} more" if len(failed) > 1 else ""
            message = (
                f"{file}, line {line}: assert({first['test']}) failed in {invocation.function.name}, "
                f"block {block}, thread {thread}{others}."
            )
            return KernelError(f"{message}\n{_SURVIVED}", "assert", file, line, block, thread)
        hint = ""
        if error.kind == "trap" and not invocation.cooperative and "%envreg" in invocation.module.ptx:
            hint = "\nA kernel that calls grid.sync() must be launched with cooperative=True."
        return KernelError(f"{error}{hint}\n{_SURVIVED}", error.kind)


def _dim3(text: str) -> Any:
    return tuple(map(int, text.split(",")))


def _segments(buffers: list[Buffer]) -> list[staging.Segment]:
    distinct = {(each.offset, each.data.nbytes): each for each in buffers}
    return [(each.offset, staging.raw(each.data)) for each in distinct.values()]


def _order(invocation: Invocation, timed: bool) -> Order:
    pointers, variables = [], []
    for each in invocation.buffers:
        if each.position >= 0:
            pointers.append((each.position, each.offset))
        else:
            variables.append((each.name, each.offset, each.data.nbytes, each.copied_out))
    grid, block, shared = invocation.geometry
    symbol, parameters, prints = invocation.function.symbol, invocation.parameters, invocation.module.prints
    return symbol, grid, block, shared, invocation.cooperative, parameters, pointers, variables, prints, timed


def _deadline(invocation: Invocation, timeout: float) -> Callable[[], None]:
    end = time.monotonic() + timeout

    def tick() -> None:
        if time.monotonic() > end:
            raise KernelError(
                f"{invocation.function.name} was stopped at its timeout of {timeout:g} s. "
                "Look for a loop that never ends, or raise the timeout.",
                "timeout",
            )

    return tick
