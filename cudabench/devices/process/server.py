"""What a device's child process does. The arrays of a launch lie in one allocation, the arena."""

import contextlib
import ctypes
import itertools
import mmap
import os
import platform
import struct
import sys
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from cudabench import settings
from cudabench.devices import loader
from cudabench.devices.cuda import failures
from cudabench.devices.loader import Function, Module
from cudabench.devices.process import shared_memory
from cudabench.devices.protocol import (
    ANSWERED,
    ASKED,
    BUSY,
    MAILBOX,
    MAILBOX_START,
    PARAMETERS_START,
    PROGRESS_START,
    SMALL_BYTES,
    WATCHING,
    Backend,
    CallError,
    Device,
    Image,
    Order,
    StagedVariable,
    Timed,
)
from cudabench.devices.stopwatch import Stopwatch
from cudabench.errors import KernelError
from cudabench.ptx.outline import Entry

if TYPE_CHECKING:
    from cudabench.devices.emulated import Cpu

# The shared memory is pinned as it comes into use, and no copy may cross from one step into the next.
_PIN_STEP = 2**23
# About 0.3 ms. Signalling through bare memory relies on x86 keeping stores in order.
_LINGER_TURNS = 3000 if platform.machine() in ("x86_64", "AMD64") and settings.cores() > 1 else 0
_store_pointer = struct.Struct("<Q").pack_into


def _steps(staged: int, size: int) -> list[tuple[int, int]]:
    """A copy as (start, length) parts that each stay within one pinned step."""
    edges = [0, *range(_PIN_STEP - staged % _PIN_STEP, size, _PIN_STEP), size]
    return [(start, end - start) for start, end in itertools.pairwise(edges)]


class Service:
    def open(self, device: Device, handle: shared_memory.Handle, size: int) -> None:
        self._device = device
        self._memory = shared_memory.attach(handle, size)
        self._staging = shared_memory.address(self._memory)
        self._pinned = self._small_arena = self._arena = self._arena_size = 0
        self._replays: dict[int, tuple[Backend, Any, int, str, Any]] = {}
        self._numbers = itertools.count(1)
        self._held = False
        self._failure: KernelError | None = None
        self._backends: dict[str, Backend] = {}
        self._modules: dict[int, Module] = {}
        self._blocks: dict[int, tuple[mmap.mmap, Backend]] = {}

    def load(self, path: str, key: int, image: Image | None, name: str, symbol: str, entry: Entry) -> str:
        """Make a kernel ready, loading its module if `image` is given. Says what was loaded."""
        if image:
            self._modules[key] = Module(self._backend(path), self._device, image, symbol)
        self._modules[key].function(name, symbol, entry)
        return self._modules[key].image.description

    def unload(self, keys: list[int]) -> None:
        for module in filter(None, (self._modules.pop(key, None) for key in keys)):
            module.backend.unload(module.handle)
            for function in module.functions.values():
                self._replays.pop(function.replay or 0, None)

    def reserve(self, key: int, size: int, staged: int) -> None:
        """Hold an arena of `size` bytes until `finish`, and pin the first `staged` bytes of shared memory."""
        backend = self._modules[key].backend
        self._pin(backend, staged)
        if size > self._arena_size:
            self._release()
            self._arena, self._arena_size = self._allocate(backend, size), size
        self._held = True

    def finish(self) -> None:
        self._held = False

    def transfer(
        self, key: int, offset: int, staged: int, size: int, up: bool, block: int | None = None
    ) -> None:
        """Between the arena and the shared memory, or else a block of the caller's that is attached."""
        if not self._arena:
            return  # queued behind a reservation that failed
        host = self._staging if block is None else shared_memory.address(self._blocks[block][0])
        for start, length in _steps(staged, size) if block is None else [(0, size)]:
            ends = self._arena + offset + start, host + staged + start
            self._modules[key].backend.copy(ends[not up], ends[up], length)

    def attach(self, key: int, block: int, name: str, size: int) -> bool:
        """Map a pinned array of the caller's, if the system allows."""
        backend = self._modules[key].backend
        try:
            memory = shared_memory.attach(name if sys.platform == "win32" else os.open(name, os.O_RDWR), size)
            backend.pin(shared_memory.address(memory), size)
        except (OSError, CallError):
            return False
        self._blocks[block] = memory, backend
        return True

    def detach(self, block: int) -> None:
        memory, backend = self._blocks.pop(block)
        backend.unpin(shared_memory.address(memory))

    def synchronize(self, key: int) -> None:
        self._modules[key].backend.synchronize()

    def prepare(self, key: int, symbol: str) -> tuple[int, int]:
        """The number by which the mailbox can name a kernel that has run, and the small arena's address."""
        module = self._modules[key]
        function = module.functions[symbol]
        if not function.replay:
            function.replay = next(self._numbers)
            pointers = loader.pointers_into(self._staging + PARAMETERS_START, function.offsets)
            entry = module.backend, function.handle, ctypes.addressof(pointers), function.name, pointers
            self._replays[function.replay] = entry
        return function.replay, self._small_arena

    def ring(self) -> None:
        """Run the small launch in the mailbox, unless `linger` has."""
        if self._failure:
            raise self._failure
        if self._memory[ASKED] != self._memory[ANSWERED]:
            self._run_mailbox()

    def linger(self) -> None:
        """After a ring, watch the mailbox for a moment: a loop's next launch then needs no system call."""
        memory, turns = self._memory, 0
        memory[WATCHING] = 1
        try:
            while turns < _LINGER_TURNS and not memory[BUSY]:
                turns += 1
                if memory[ASKED] != memory[ANSWERED]:
                    self._run_mailbox()
                    turns = 0
        except KernelError as error:
            self._failure = error
        memory[WATCHING] = 0

    def _run_mailbox(self) -> None:
        order = MAILBOX.unpack_from(self._memory, MAILBOX_START)
        number, _, _, _, _, _, _, shared, cooperative, size, inputs_end, outputs_start = order
        backend, handle, pointers, name, _ = self._replays[number]
        arena, staging = self._small_arena, self._staging
        try:
            if inputs_end:
                backend.copy(arena, staging, inputs_end)
            backend.launch(handle, order[1:4], order[4:7], shared, pointers, cooperative)
            if outputs_start < size:
                backend.copy(staging + outputs_start, arena + outputs_start, size - outputs_start)
            backend.synchronize()
        except CallError as error:
            shared_memory.LIBC.fflush(None)
            raise failures.running(error, name, accepted=True) from None
        self._memory[ANSWERED] = self._memory[ASKED]

    def run(self, key: int, order: Order, size: int, inputs_end: int, outputs_start: int) -> float | None:
        """Launch and wait. Gives the kernel's microseconds if they were asked for.

        A small launch is staged whole, so that it takes one call: the first `inputs_end` bytes go up before
        it, and those from `outputs_start` to `size` come down after it.
        """
        _, grid, block, shared, cooperative, _, _, variables, prints, timed, _ = order
        module = self._modules[key]
        backend = module.backend
        if not self._small_arena:
            self._pin(backend, SMALL_BYTES)
            self._small_arena = self._allocate(backend, SMALL_BYTES)
        arena, accepted = self._arena if size > SMALL_BYTES else self._small_arena, False
        function = self._aim(module, order, arena)
        try:
            module.fit(function, grid, block, shared, cooperative)
            if inputs_end:
                backend.copy(arena, self._staging, inputs_end)
            _set_variables(module, variables, arena)
            start = backend.record() if timed else None
            backend.launch(function.handle, grid, block, shared, function.arguments, cooperative)
            accepted = True
            end = backend.record() if timed else None
            for name, offset, length, changes in variables:
                if changes and (address := module.variable(name)):
                    backend.copy(arena + offset, address, length)
            if outputs_start < size:
                backend.copy(self._staging + outputs_start, arena + outputs_start, size - outputs_start)
            backend.synchronize()
            return backend.elapsed_us(start, end) if timed else None
        except CallError as error:
            prints = True
            raise failures.running(error, function.name, accepted) from None
        finally:
            if prints:
                shared_memory.LIBC.fflush(None)

    def bench(self, key: int, order: Order, plan: Timed, helpers: int | None) -> list[float]:
        """Time launches on what has been uploaded. `helpers` is the key of the stopwatch's module."""
        _, grid, block, shared, cooperative, _, _, variables, _, _, _ = order
        module, arena = self._modules[key], self._arena
        backend, function = module.backend, self._aim(module, order, arena)
        starts = list(itertools.accumulate((size + -size % 256 for _, size in plan.restored), initial=0))
        spare = self._allocate(backend, starts[-1] + Stopwatch.scratch_bytes(self._device) + 256)

        def restore() -> None:
            for start, (offset, size) in zip(starts, plan.restored, strict=False):
                backend.copy(arena + offset, spare + start, size)
            _set_variables(module, variables, arena)

        try:
            module.fit(function, grid, block, shared, cooperative)
            for start, (offset, size) in zip(starts, plan.restored, strict=False):
                backend.copy(spare + start, arena + offset, size)
            launch = partial(
                backend.launch, function.handle, grid, block, shared, function.arguments, cooperative
            )
            return self._stopwatch(backend, helpers, spare + starts[-1]).measure(launch, restore, plan)
        except CallError as error:
            raise failures.running(error, function.name, accepted=False) from None
        finally:
            shared_memory.LIBC.fflush(None)
            with contextlib.suppress(CallError):
                backend.free(spare)

    def ceilings(self, helpers: int) -> tuple[float, float]:
        backend = self._modules[helpers].backend
        size = min(2**30, 1 << (backend.free_memory() // 4).bit_length())
        memory = self._allocate(backend, size)
        try:
            return self._stopwatch(backend, helpers, 0).ceilings(memory, size)
        finally:
            backend.free(memory)

    def _stopwatch(self, backend: Backend, helpers: int | None, scratch: int) -> Stopwatch:
        return Stopwatch(
            backend, self._device, {} if helpers is None else self._modules[helpers].functions, scratch
        )

    def _aim(self, module: Module, order: Order, arena: int) -> Function:
        """The kernel, with its parameters set."""
        symbol, _, _, _, _, parameters, pointers, _, _, _, bounds = order
        function = module.functions[symbol]
        function.parameters[: len(parameters)] = parameters
        for position, offset in pointers:
            _store_pointer(function.parameters, position, arena + offset)
        if bounds:
            cast("Cpu", module.backend).bound(bounds)
        return function

    def observations(self) -> Any:
        """What the observer of the CPU's last launch saw."""
        return cast("Cpu", self._backends["cpu"]).observations

    def idle(self) -> None:
        """Leave the device's memory to others between bursts of launches."""
        if not self._held:
            self._release()

    def _pin(self, backend: Backend, size: int) -> None:
        while self._pinned < size:
            with contextlib.suppress(CallError):  # copies work without it, only more slowly
                backend.pin(self._staging + self._pinned, _PIN_STEP)
            self._pinned += _PIN_STEP

    def _allocate(self, backend: Backend, size: int) -> int:
        try:
            return backend.allocate(size)
        except CallError as error:
            if error.code != failures.OUT_OF_MEMORY:
                raise
            raise failures.out_of_memory(size, backend.free_memory(), self._device) from None

    def _release(self) -> None:
        if self._arena:
            next(iter(self._backends.values())).free(self._arena)
            self._arena = self._arena_size = 0

    def _backend(self, path: str) -> Backend:
        if path == "cpu" and not self._backends:
            from cudabench.devices.emulated import Cpu

            self._backends[path] = Cpu(self._staging + PROGRESS_START)
        elif path not in self._backends:
            self._backends[path] = loader.start(path, self._device)
        return self._backends[path]


def _set_variables(module: Module, variables: list[StagedVariable], arena: int) -> None:
    for name, offset, length, _ in variables:
        if address := module.variable(name):
            module.backend.copy(address, arena + offset, length)
