"""Loading modules and launching their kernels, the same in a child and in the caller's process."""

import ctypes
from dataclasses import dataclass
from math import prod
from typing import Any

from cudabench.devices.cuda import failures
from cudabench.devices.cuda.jitlink import assemble
from cudabench.devices.protocol import Attributes, Backend, CallError, Device, GpuBackend, Image
from cudabench.ptx.indices import Dim3
from cudabench.ptx.outline import Entry


@dataclass
class Function:
    name: str
    handle: Any
    attributes: Attributes
    parameters: bytearray
    offsets: tuple[int, ...]
    pointers: Any  # to each parameter, as CUDA wants them
    shared_allowed: int
    replay: int | None = None

    @property
    def arguments(self) -> int:
        return ctypes.addressof(self.pointers)


def pointers_into(block: bytearray | int, offsets: tuple[int, ...]) -> Any:
    start = block if isinstance(block, int) else ctypes.addressof(ctypes.c_char.from_buffer(block))
    return (ctypes.c_void_p * len(offsets))(*(start + offset for offset in offsets))


def start(path: str, device: Device) -> GpuBackend:
    """A GPU's backend."""
    try:
        if path == "driver":
            from cudabench.devices.cuda.driver import Driver

            return Driver(device.index)
        from cudabench.devices.cuda.runtime import Runtime

        return Runtime(device.index)
    except CallError as error:
        raise failures.starting(error, path) from None


class Module:
    """`image` is what was loaded in the end. It is kept, because the runtime may read its bytes again."""

    def __init__(self, backend: Backend, device: Device, image: Image, symbol: str) -> None:
        self.backend, self._device = backend, device
        self.functions: dict[str, Function] = {}
        self._variables: dict[str, int | None] = {}
        self._load(image, symbol)

    def _load(self, image: Image, symbol: str) -> None:
        try:
            self.handle, self.image = self.backend.load(image), image
            self.backend.function(self.handle, symbol)  # a lazy loader objects only now
        except CallError as error:
            if not (image.is_ptx and error.code in failures.PTX_REFUSED):
                raise failures.loading(error, image.description) from None
            target = f"sm_{self._device._sm}{image.suffix}"
            why = f"assembled by nvJitLink from {image.description}, which the driver refused"
            self._load(Image(assemble(image.data, target), f"CUBIN for {target}, {why}", False), symbol)

    def function(self, name: str, symbol: str, entry: Entry) -> Function:
        if symbol not in self.functions:
            try:
                handle, attributes = self.backend.function(self.handle, symbol)
            except CallError as error:
                raise failures.loading(error, self.image.description) from None
            block, allowed = bytearray(entry.size or 1), 48 * 1024 - attributes.shared_bytes
            pointers = pointers_into(block, entry.offsets)
            self.functions[symbol] = Function(
                name, handle, attributes, block, entry.offsets, pointers, allowed
            )
        return self.functions[symbol]

    def variable(self, symbol: str) -> int | None:
        if symbol not in self._variables:
            try:
                self._variables[symbol] = self.backend.variable(self.handle, symbol)
            except CallError as error:
                if error.code != failures.NOT_FOUND:
                    raise
                self._variables[symbol] = None  # the assembler found no use for it
        return self._variables[symbol]

    def fit(self, function: Function, grid: Dim3, block: Dim3, shared: int, cooperative: bool) -> None:
        """Check what only the loaded kernel can tell, and opt into large shared memory."""
        device, attributes, threads = self._device, function.attributes, prod(block)
        if threads > attributes.max_threads:
            raise failures.too_many_registers(function.name, attributes.registers, threads, device.name)
        if shared > function.shared_allowed:
            self.backend.allow_shared(function.handle, shared)
            function.shared_allowed = shared
        if cooperative:
            each = self.backend.resident_blocks(function.handle, threads, shared)
            failures.check_resident(prod(grid), each, device.multiprocessors, device.name)
