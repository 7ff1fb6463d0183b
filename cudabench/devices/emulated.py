"""The emulator behind the backends' protocol. A call does its work at once; nothing is queued."""

import ctypes
import time
from types import SimpleNamespace
from typing import Any

from cudabench.devices.protocol import Attributes, Bounds, CallError, Image
from cudabench.emulator import executor
from cudabench.emulator.memory import view, zeros
from cudabench.ptx.indices import Dim3


class Cpu:
    def __init__(self, counter: int) -> None:
        self._emulator = executor.Emulator(counter)
        self._emulator.warm_up()
        self._allocations: dict[int, Any] = {}

    def pin(self, address: int, size: int) -> None:
        """Only a device's copies gain from it."""

    def unpin(self, address: int) -> None:
        """Nothing was pinned."""

    def allocate(self, size: int) -> int:
        try:
            address, self._allocations[address] = zeros(size)
        except (OSError, MemoryError, OverflowError) as error:
            raise CallError("mmap", 2, "an error", str(error)) from None
        return address

    def free(self, address: int) -> None:
        del self._allocations[address]

    def free_memory(self) -> int:
        import psutil

        return psutil.virtual_memory().available

    def copy(self, destination: int, source: int, size: int) -> None:
        ctypes.memmove(destination, source, size)

    def load(self, image: Image) -> executor.Module:
        return self._emulator.load(image.data.rstrip(b"\0").decode(), image.own_files, image.shapes)

    def unload(self, module: executor.Module) -> None:
        self._emulator.unload(module)

    def function(self, module: executor.Module, symbol: str) -> tuple[executor.Kernel, Attributes]:
        return self._emulator.kernel(module, symbol), Attributes(1024, 0, 0)

    def variable(self, module: executor.Module, symbol: str) -> int:
        return module.variable(symbol).host

    def allow_shared(self, function: executor.Kernel, size: int) -> None:
        """Any size that the target allows needs no permission here."""

    def resident_blocks(self, function: executor.Kernel, threads: int, shared: int) -> int:
        return self._bounds.resident_blocks

    def bound(self, bounds: Bounds) -> None:
        self._bounds = bounds

    def launch(
        self,
        function: executor.Kernel,
        grid: Dim3,
        block: Dim3,
        shared: int,
        arguments: int,
        cooperative: bool,
    ) -> None:
        size, (extents, resident, options) = function.entry.size, self._bounds
        parameters = ctypes.string_at(int(view("u8", arguments)[0]), size) if size else b""
        self.observations = self._emulator.launch(
            function,
            SimpleNamespace(grid=grid, block=block, shared=shared, cooperative=cooperative),
            parameters,
            resident_blocks=resident,
            extents=extents,
            options=options,
        )

    def record(self) -> float:
        return time.perf_counter()

    def elapsed_us(self, start: float, end: float) -> float:
        return (end - start) * 1e6

    def synchronize(self) -> None:
        """Everything has finished already."""
