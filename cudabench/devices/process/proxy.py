"""Running whole launches on a device that is in a child process.

A round trip to the child costs more than a small kernel. So the proxy does not forward the `Device`
protocol call by call: it sends one order, and the server makes the calls.
"""

import functools
import mmap
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from cudabench import settings
from cudabench.compiler import build, request
from cudabench.devices import arena
from cudabench.devices.device import DeviceInfo, Emulation, sm_number
from cudabench.devices.emulated import CPU
from cudabench.devices.guard_zones import OverrunError
from cudabench.devices.invocation import Buffer, Invocation, raw
from cudabench.devices.process import faults, messages, progress, staging
from cudabench.devices.process.client import Client
from cudabench.devices.process.messages import PARAMETERS, SMALL_BYTES, Benchmark, Order
from cudabench.emulator.options import Extent, Options
from cudabench.errors import ArgumentError, CudabenchError, KernelError, LaunchError, UnavailableError
from cudabench.worker import Worker, WorkerDiedError


class Repeatable(NamedTuple):
    """An order that could go through the mailbox, for as long as this child lives."""

    order: bytes
    worker: Worker
    memory: mmap.mmap


@dataclass(slots=True)
class Outcome:
    """How far a launch came. It is filled in as that happens, so it still tells after an error."""

    image: str | None = None  # set once loaded
    launched: bool = False
    read_back: bool = False
    stdout: str = ""
    kernel_us: float | None = None
    observations: Any = None
    repeatable: Repeatable | None = None


class Samples(NamedTuple):
    """What a benchmark measured."""

    times_us: list[float]
    cold: bool  # whether a cache was really emptied
    ceilings: tuple[float, float] | None  # the device's GB/s and GFLOP/s, if it has such figures


@dataclass(frozen=True)
class Proxy:
    """A device and one of its paths. `rerun_on` finds the line of a fault that the device cannot place."""

    client: Client
    path: str
    rerun_on: "Proxy | None" = None

    @property
    def info(self) -> DeviceInfo:
        return self.client.info

    @property
    def uses_host_cores(self) -> bool:
        """Whether its kernels compete with this process for the machine's cores, and so are slow too."""
        return self.info is CPU

    def run(
        self,
        call: Invocation,
        outcome: Outcome,
        *,
        timeout: float | None = None,
        trial: bool = False,
        options: Options | None = None,
    ) -> None:
        """Launch, wait, and write the buffers back if the kernel succeeded.

        A `trial` is timed, and runs in a fresh module. `options` are for the emulator.
        """
        layout = self._place(call)
        small = layout.size <= SMALL_BYTES
        with self.client.lock:
            try:
                self.client.ready()
                loaded = self.client.load(call.module, call.function, self.path, fresh=trial)
                outcome.image = loaded.description
                if not small:  # first, so that the device copies while the order is made
                    self._upload(call.buffers, layout.size)
                order = self._order(call, loaded.key, layout, staged=small, timed=trial, options=options)
                self.client.memory[PARAMETERS : PARAMETERS + len(call.parameters)] = call.parameters
                run = self._run_small if small else self._run_large
                run(call, order, lambda: self._wait(call, outcome, timeout, options))
                outcome.read_back = True
            except BaseException as error:
                raise self.recover(error, call, outcome) from None
            # A mailbox launch is waited for blindly, which suits neither a timeout nor the emulator.
            if small and not (trial or timeout or self.info is CPU or call.module.prints or call.shared):
                outcome.repeatable = Repeatable(order, self.client.worker, self.client.memory)

    def _place(self, call: Invocation) -> arena.Layout:
        # The emulator checks every access.
        return arena.place(call.buffers) if self.info is CPU else arena.place_guarded(call)

    def _order(
        self,
        call: Invocation,
        module: int,
        layout: arena.Layout,
        *,
        staged: bool = False,
        timed: bool = False,
        options: Options | None = None,
    ) -> bytes:
        arrays = call.arrays
        emulation = None
        if self.info is CPU:
            textures = dict(call.indirect.textures if call.indirect else ())
            extents = (
                Extent(
                    each.name,
                    each.position,
                    each.data.nbytes,
                    each.data.itemsize,
                    textures.get(each.position),
                )
                for each in arrays
            )
            options = (options or Options())._replace(
                threads=settings.cpu_threads(), tier=settings.cpu_tier()
            )
            emulation = Emulation(tuple(extents), options, call.indirect)
        variables = [each for each in call.buffers if each.is_variable]
        order = Order(
            module=module,
            symbol=call.function.symbol,
            config=call.config,
            pointers=tuple([(each.position, each.offset) for each in arrays]),
            shared=call.shared,
            indirect=call.indirect,
            variables=tuple(
                [(each.name, each.offset, each.data.nbytes, each.copied_out) for each in variables]
            ),
            staged=(layout.inputs_end, layout.outputs_start, layout.size) if staged else None,
            zones=layout.zones,
            padding=layout.padding,
            prints=call.module.prints,
            timed=timed,
            emulation=emulation,
        )
        return messages.encode(order)

    def _wait(
        self, call: Invocation, outcome: Outcome, timeout: float | None, options: Options | None
    ) -> None:
        worker = self.client.worker
        if timeout or self.info is CPU:
            memory = self.client.memory if self.info is CPU else None
            with progress.watch(call, timeout, memory, sampled=bool(options and options.blocks)) as tick:
                outcome.kernel_us, outcome.observations = worker.receive(tick)
        else:
            outcome.kernel_us, outcome.observations = worker.receive()
        outcome.launched = True
        if call.module.prints:
            outcome.stdout = worker.take_output()

    def _run_small(self, call: Invocation, order: bytes, wait: Callable[[], None]) -> None:
        """The whole arena is staged at once, and travels with the order."""
        memory = self.client.memory
        for each in call.buffers:
            if each.copied_in:
                memory[each.offset : each.offset + each.data.nbytes] = each.data  # type: ignore[call-overload, unused-ignore]
        self.client.worker.send("run", order)
        wait()
        written, read_only = arena.outputs(call.buffers)
        for each in read_only:
            arena.check_unchanged(each, np.ndarray(each.data.nbytes, np.uint8, memory, each.offset), written)
        try:
            self._write_back(written)
        except KeyboardInterrupt:  # finishing costs less than guarding every small launch
            self._write_back(written)
            raise

    def _write_back(self, buffers: list[Buffer]) -> None:
        memory = self.client.memory
        for each in buffers:
            data = each.data
            if data.dtype.names:  # assigning a structured array would skip its padding
                raw(data)[:] = np.ndarray(data.nbytes, np.uint8, memory, each.offset)
            if not data.dtype.names or data is not each.array:
                each.array[...] = np.ndarray(data.shape, data.dtype, memory, each.offset)

    def _run_large(self, call: Invocation, order: bytes, wait: Callable[[], None]) -> None:
        """The inputs are on their way. The outputs come back in pieces."""
        pipeline = self.client.pipeline
        written, read_only = arena.outputs(call.buffers)
        # The read-only arrays are checked first, through the same staging area.
        download = None if read_only else pipeline.download(_segments(written))
        has_more = not download or download.has_more
        self.client.worker.send("run", order, download.first if download else (), not has_more)
        with arena.interruptible() as hold_interrupts:
            wait()
            for each in read_only:
                after = np.empty(each.data.nbytes, np.uint8)
                pipeline.download_now([(each.offset, after)])
                arena.check_unchanged(each, after, written)
            hold_interrupts()
            if download:
                download.finish()
            else:
                pipeline.download_now(_segments(written))
            for each in written:
                if each.data is not each.array:
                    each.array[...] = each.data
        if has_more:
            self.client.worker.post("finish")

    def _upload(self, buffers: list[Buffer], size: int) -> None:
        self.client.pipeline.attach([each.data for each in buffers])
        self.client.worker.post("reserve", size, staging.staged_bytes(size))
        self.client.pipeline.upload(_segments([each for each in buffers if each.copied_in]))

    def bench(self, call: Invocation, *, cold: bool, seconds: float, timeout: float | None) -> Samples:
        """Time many launches in a fresh module. Nothing is written back."""
        capability = sm_number(self.info)
        helpers = _stopwatch_module(capability) if capability else None
        layout = self._place(call)
        outputs = [each.data for each in call.arrays if not each.copied_in]
        inputs = (each for each in call.arrays if each.copied_in and each.data.size)
        changing = [
            each
            for each in inputs
            if each.copied_out or any(np.may_share_memory(each.data, other) for other in outputs)
        ]
        restored = tuple({(each.offset, each.data.nbytes) for each in changing})
        client, outcome = self.client, Outcome()
        with client.lock:
            try:
                client.ready()
                loaded = client.load(call.module, call.function, self.path, fresh=True)
                outcome.image = loaded.description
                plan = Benchmark(cold, seconds, restored, self._load_stopwatch(helpers) if helpers else None)
                client.memory[PARAMETERS : PARAMETERS + len(call.parameters)] = call.parameters
                self._upload(call.buffers, layout.size or 1)
                client.worker.send("bench", self._order(call, loaded.key, layout), plan)
                with progress.watch(call, timeout, None) as tick:
                    times = client.worker.receive(tick)
                client.worker.take_output()
                client.worker.post("finish")
            except BaseException as error:
                raise self.recover(error, call, outcome) from None
        return Samples(times, cold and helpers is not None, client.ceilings)

    def _load_stopwatch(self, helpers: build.Module) -> int:
        (key,) = {self.client.load(helpers, each, self.path).key for each in helpers.functions.values()}
        if not self.client.ceilings:
            self.client.ceilings = self.client.worker.call("ceilings", key)
        return key

    def recover(self, error: BaseException, call: Invocation, outcome: Outcome) -> BaseException:
        """Give the error to raise, after ending the child if it may be poisoned or still busy."""
        client = self.client
        harmless = isinstance(error, LaunchError | UnavailableError | ArgumentError)
        if isinstance(error, KernelError):
            # The emulator stops by itself at a fault, and an overrun is found after the kernel has ended.
            harmless = isinstance(error, OverrunError) or (self.info is CPU and error.kind != "timeout")
            outcome.launched = error.kind != "unsupported"
            error, outcome.stdout = faults.explain(error, call, client.worker.take_output(), self.info)
        elif isinstance(error, WorkerDiedError):
            message = f"The process that runs kernels on {self.info.name} ended with {error}"
            error = UnavailableError(message) if outcome.image is None else KernelError(message)
        if harmless and client.running:
            try:
                client.worker.settle()
                client.worker.post("finish")
                return error
            except BaseException as worse:
                error = worse if isinstance(worse, KeyboardInterrupt) else error
        client.close(wait=bool(call.shared))  # or its kernel could still be writing to the caller's memory
        return error

    def locate(self, error: KernelError, call: Invocation) -> KernelError:
        """The same error with its line and thread, if a short rerun on the CPU finds them."""
        if not self.rerun_on or error.line or error.kind not in faults.LOCATABLE:
            return error
        found = None
        if faults.can_rerun(call):
            silent = replace(call, buffers=[replace(each, copied_out=False) for each in call.buffers])
            # The last block goes first, since that is where a missing guard shows.
            options = Options(first_block=call.config.blocks - 1)
            try:
                self.rerun_on.run(
                    silent, Outcome(), timeout=faults.RERUN_SECONDS, trial=True, options=options
                )
            except CudabenchError as failure:
                found = failure
        return faults.with_rerun(error, found)


def _segments(buffers: list[Buffer]) -> list[staging.Segment]:
    distinct = {(each.offset, each.data.nbytes): each for each in buffers}
    return [(each.offset, raw(each.data)) for each in distinct.values()]


@functools.cache
def _stopwatch_module(capability: int) -> build.Module:
    source = resources.files(__package__).joinpath("stopwatch.cu").read_text(encoding="utf-8")
    return build.build(
        request.prepare(source, "stopwatch.cu", {}, {}, (), (), None, lambda: capability, True), ()
    )
