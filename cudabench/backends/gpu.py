"""What a GPU's child process does. The arrays of a launch lie in one allocation, the arena."""

import contextlib
import ctypes
import struct
import sys
from dataclasses import dataclass
from math import prod
from typing import Any

from cudabench.backends import failures, shared_memory
from cudabench.backends.protocol import (
    SLOT_BYTES,
    Attributes,
    Backend,
    CallError,
    Device,
    Image,
    Order,
    Transfer,
)
from cudabench.display import view
from cudabench.errors import LaunchError, UnavailableError
from cudabench.ptx.outline import Entry

_SMALLEST_ARENA = 16 * 2**20
_store_pointer = struct.Struct("<Q").pack_into
_libc = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)


@dataclass
class _Function:
    name: str
    handle: Any
    attributes: Attributes
    parameters: bytearray
    pointers: Any  # to each parameter, as CUDA wants them
    shared_allowed: int


@dataclass
class _Module:
    backend: Backend
    handle: Any
    image: Image  # kept because the runtime may read its bytes again
    functions: dict[str, _Function]
    variables: dict[str, int | None]


class Gpu:
    def open(self, device: Device, handle: shared_memory.Handle, size: int) -> None:
        self._device = device
        self._memory = shared_memory.attach(handle, size)
        self._staging = shared_memory.address(self._memory)
        self._pinned = self._arena = self._arena_size = 0
        self._held = False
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
        start = ctypes.addressof(ctypes.c_char.from_buffer(parameters))
        pointers = (ctypes.c_void_p * len(entry.offsets))(*(start + offset for offset in entry.offsets))
        allowed = 48 * 1024 - attributes.shared_bytes
        module.functions[symbol] = _Function(name, handle, attributes, parameters, pointers, allowed)
        return module.image.description

    def unload(self, keys: list[int]) -> None:
        for module in filter(None, (self._modules.pop(key, None) for key in keys)):
            module.backend.unload(module.handle)

    def reserve(self, key: int, size: int, staged: int) -> None:
        """Hold an arena of `size` bytes until `finish`, and pin the first `staged` bytes of shared memory."""
        self._grow(self._modules[key].backend, size, staged)
        self._held = True

    def finish(self) -> None:
        self._held = False

    def upload(self, key: int, transfer: Transfer) -> None:
        backend, (offset, staged, size) = self._modules[key].backend, transfer
        backend.copy(self._arena + offset, self._staging + staged, size)
        backend.synchronize()

    def download(self, key: int, transfer: Transfer) -> None:
        backend, (offset, staged, size) = self._modules[key].backend, transfer
        backend.copy(self._staging + staged, self._arena + offset, size)
        backend.synchronize()

    def run(self, key: int, order: Order, size: int, inputs_end: int, outputs_start: int) -> float | None:
        """Launch and wait. Gives the kernel's microseconds if they were asked for.

        A small launch is staged whole, so that it takes one call: the first `inputs_end` bytes go up before
        it, and those from `outputs_start` to `size` come down after it.
        """
        symbol, grid, block, shared, cooperative, parameters, pointers, variables, prints, timed = order
        module = self._modules[key]
        backend, function = module.backend, module.functions[symbol]
        if size > self._arena_size:
            self._grow(backend, size, SLOT_BYTES)
        arena, accepted = self._arena, False
        function.parameters[: len(parameters)] = parameters
        for position, offset in pointers:
            _store_pointer(function.parameters, position, arena + offset)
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
                _libc.fflush(None)

    def idle(self) -> None:
        """Leave the device's memory to others between bursts of launches."""
        if self._arena_size > _SMALLEST_ARENA and not self._held:
            self._release()

    def _grow(self, backend: Backend, size: int, staged: int) -> None:
        while self._pinned < staged:
            with contextlib.suppress(CallError):  # copies work without it, only more slowly
                backend.pin(self._staging + self._pinned, SLOT_BYTES)
            self._pinned += SLOT_BYTES
        if size > self._arena_size:
            self._release()
            wanted = max(size, _SMALLEST_ARENA)
            try:
                self._arena, self._arena_size = backend.allocate(wanted), wanted
            except CallError as error:
                raise LaunchError(
                    f"The arrays need {view.size(wanted)} of device memory, and {self._device.name} has "
                    f"{view.size(backend.free_memory())} free of {view.size(self._device.memory)}. "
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
                else:
                    from cudabench.backends.runtime import Runtime

                    self._backends[path] = Runtime(self._device.index)
            except CallError as error:
                raise failures.starting(error, path) from None
        return self._backends[path]

    def _load(self, backend: Backend, image: Image, symbol: str) -> _Module:
        try:
            handle = backend.load(image.data)
            backend.function(handle, symbol)  # a lazy loader objects only now
        except CallError as error:
            if image.is_ptx and error.code in failures.PTX_REFUSED:
                return self._load(backend, self._assemble(image), symbol)
            raise failures.loading(error, image.description) from None
        return _Module(backend, handle, image, {}, {})

    def _assemble(self, image: Image) -> Image:
        from cuda.bindings import nvjitlink

        target = f"sm_{self._device.capability.replace('.', '')}{image.suffix}"
        try:
            linker = nvjitlink.create(2, [f"-arch={target}", "-lineinfo"])
            try:
                nvjitlink.add_data(linker, nvjitlink.InputType.PTX, image.data, len(image.data) - 1, "kernel")
                nvjitlink.complete(linker)
                cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
                nvjitlink.get_linked_cubin(linker, cubin)
            finally:
                nvjitlink.destroy(linker)
        except Exception as error:  # the bindings' errors have no common base
            raise UnavailableError(
                f"The driver is too old for this {image.description}, and nvJitLink could not assemble it "
                f'({error}). Compile with arch="{target}", or update the driver.'
            ) from None
        why = f"CUBIN for {target}, assembled by nvJitLink from {image.description}, which the driver refused"
        return Image(bytes(cubin), why, is_ptx=False)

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
