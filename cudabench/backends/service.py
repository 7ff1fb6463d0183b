"""What a device's child process does. The arrays of a launch lie in one allocation, the arena."""

import contextlib
import ctypes
import itertools
import platform
import struct
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, cast

from cudabench import settings
from cudabench.backends import failures, shared_memory
from cudabench.backends.assemble import assemble
from cudabench.backends.protocol import (
    ANSWERED,
    ASKED,
    BUSY,
    MAILBOX,
    MAILBOX_START,
    PARAMETERS_START,
    PROGRESS_START,
    SMALL_BYTES,
    WATCHING,
    Attributes,
    Backend,
    CallError,
    Device,
    Image,
    Order,
)
from cudabench.display import view
from cudabench.errors import KernelError, LaunchError
from cudabench.ptx.outline import Entry

if TYPE_CHECKING:
    from cudabench.backends.cpu.backend import Cpu

# The shared memory is pinned as it comes into use, and no copy may cross from one step into the next.
_PIN_STEP = 2**23
# About 0.3 ms. Signalling through bare memory relies on x86 keeping stores in order.
_LINGER_TURNS = 3000 if platform.machine() in ("x86_64", "AMD64") and settings.cores() > 1 else 0
_store_pointer = struct.Struct("<Q").pack_into


@dataclass
class _Function:
    name: str
    handle: Any
    attributes: Attributes
    parameters: bytearray
    offsets: tuple[int, ...]
    pointers: Any  # to each parameter, as CUDA wants them
    shared_allowed: int
    replay: int | None = None


@dataclass
class _Module:
    backend: Backend
    handle: Any
    image: Image  # kept because the runtime may read its bytes again
    functions: dict[str, _Function]
    variables: dict[str, int | None]


def _pointers(start: int, offsets: tuple[int, ...]) -> Any:
    return (ctypes.c_void_p * len(offsets))(*(start + offset for offset in offsets))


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
        self._modules: dict[int, _Module] = {}

    def load(self, path: str, key: int, image: Image | None, name: str, symbol: str, entry: Entry) -> str:
        """Make a kernel ready, loading its module if `image` is given. Says what was loaded."""
        backend = self._backend(path)
        if image:
            self._modules[key] = self._load(backend, image, symbol)
        module = self._modules[key]
        try:
            handle, attributes = backend.function(module.handle, symbol)
        except CallError as error:
            raise failures.loading(error, module.image.description) from None
        parameters = bytearray(entry.size or 1)
        pointers = _pointers(ctypes.addressof(ctypes.c_char.from_buffer(parameters)), entry.offsets)
        allowed = 48 * 1024 - attributes.shared_bytes
        module.functions[symbol] = _Function(
            name, handle, attributes, parameters, entry.offsets, pointers, allowed
        )
        return module.image.description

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

    def upload(self, key: int, offset: int, staged: int, size: int) -> None:
        if not self._arena:
            return  # queued behind a reservation that failed
        for start, length in _steps(staged, size):
            self._modules[key].backend.copy(
                self._arena + offset + start, self._staging + staged + start, length
            )

    def download(self, key: int, offset: int, staged: int, size: int) -> None:
        if not self._arena:
            return  # queued behind a reservation that failed
        for start, length in _steps(staged, size):
            self._modules[key].backend.copy(
                self._staging + staged + start, self._arena + offset + start, length
            )

    def synchronize(self, key: int) -> None:
        self._modules[key].backend.synchronize()

    def prepare(self, key: int, symbol: str) -> tuple[int, int]:
        """The number by which the mailbox can name a kernel that has run, and the small arena's address."""
        module = self._modules[key]
        function = module.functions[symbol]
        if not function.replay:
            function.replay = next(self._numbers)
            pointers = _pointers(self._staging + PARAMETERS_START, function.offsets)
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
        symbol, grid, block, shared, cooperative, parameters, pointers, variables, prints, timed, bounds = (
            order
        )
        module = self._modules[key]
        backend, function = module.backend, module.functions[symbol]
        if not self._small_arena:
            self._pin(backend, SMALL_BYTES)
            self._small_arena = self._allocate(backend, SMALL_BYTES)
        arena, accepted = self._arena if size > SMALL_BYTES else self._small_arena, False
        function.parameters[: len(parameters)] = parameters
        for position, offset in pointers:
            _store_pointer(function.parameters, position, arena + offset)
        if bounds:
            cast("Cpu", backend).bound(bounds, arena)
        try:
            if (
                cooperative
                or shared > function.shared_allowed
                or prod(block) > function.attributes.max_threads
            ):
                self._fit(backend, function, prod(grid) if cooperative else 0, prod(block), shared)
            if inputs_end:
                backend.copy(arena, self._staging, inputs_end)
            for name, offset, length, _ in variables:
                if address := self._variable(module, name):
                    backend.copy(address, arena + offset, length)
            start = backend.record() if timed else None
            backend.launch(
                function.handle, grid, block, shared, ctypes.addressof(function.pointers), cooperative
            )
            accepted = True
            end = backend.record() if timed else None
            for name, offset, length, changes in variables:
                if changes and (address := self._variable(module, name)):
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

    def observations(self) -> Any:
        """What the observer of the CPU's last launch saw."""
        return cast("Cpu", self._backends["cpu"]).take_observations()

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
            total = f" of {view.size(self._device.memory)}" if self._device.memory else ""
            raise LaunchError(
                f"The arrays need {view.size(size)} of device memory, and {self._device.name} has "
                f"{view.size(backend.free_memory())} free{total}. "
                f"Use smaller arrays, or free what other programs hold. {error}."
            ) from None

    def _release(self) -> None:
        if self._arena:
            next(iter(self._backends.values())).free(self._arena)
            self._arena = self._arena_size = 0

    def _backend(self, path: str) -> Backend:
        if path not in self._backends:
            try:
                if path == "driver":
                    from cudabench.backends.driver import Driver

                    self._backends[path] = Driver(self._device.index)
                elif path == "cpu":
                    from cudabench.backends.cpu.backend import Cpu

                    self._backends[path] = Cpu(self._staging + PROGRESS_START)
                else:
                    from cudabench.backends.runtime import Runtime

                    self._backends[path] = Runtime(self._device.index)
            except CallError as error:
                raise failures.starting(error, path) from None
        return self._backends[path]

    def _load(self, backend: Backend, image: Image, symbol: str) -> _Module:
        try:
            handle = backend.load(image)
            backend.function(handle, symbol)  # a lazy loader objects only now
        except CallError as error:
            if image.is_ptx and error.code in failures.PTX_REFUSED:
                return self._load(backend, self._assemble(image), symbol)
            raise failures.loading(error, image.description) from None
        return _Module(backend, handle, image, {}, {})

    def _assemble(self, image: Image) -> Image:
        target = f"sm_{self._device._sm}{image.suffix}"
        why = f"CUBIN for {target}, assembled by nvJitLink from {image.description}, which the driver refused"
        return Image(assemble(image.data, target), why, is_ptx=False)

    def _variable(self, module: _Module, symbol: str) -> int | None:
        if symbol not in module.variables:
            try:
                module.variables[symbol] = module.backend.variable(module.handle, symbol)
            except CallError as error:
                if error.code != failures.NOT_FOUND:
                    raise
                module.variables[symbol] = None  # the assembler found no use for it
        return module.variables[symbol]

    def _fit(self, backend: Backend, function: _Function, together: int, threads: int, shared: int) -> None:
        """Check what only the loaded kernel can tell, and opt into large shared memory."""
        device, attributes = self._device, function.attributes
        if threads > attributes.max_threads:
            raise LaunchError(
                f"{function.name} uses {attributes.registers} registers a thread on {device.name}. "
                f"{threads} threads × {attributes.registers} = {threads * attributes.registers:,}, and after "
                f"rounding {attributes.max_threads} threads fit in a block's {device.registers_per_block:,}. "
                "Use a smaller block."
            )
        if shared > function.shared_allowed:
            backend.allow_shared(function.handle, shared)
            function.shared_allowed = shared
        if together:
            each = backend.resident_blocks(function.handle, threads, shared)
            if together > each * device.multiprocessors:
                raise LaunchError(
                    f"A cooperative launch needs all {together:,} blocks at once, and {device.name} holds "
                    f"{each} × {device.multiprocessors} multiprocessors = {each * device.multiprocessors:,} "
                    "of them. Use fewer blocks and a grid-stride loop."
                )
