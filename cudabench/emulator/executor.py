"""The cpu path behind the backends' protocol. A call does its work at once; nothing is queued."""

import ctypes
import functools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

from cudabench.compiler import names
from cudabench.devices.protocol import Attributes, Bounds, CallError, Dim3, Image, Watched
from cudabench.emulator import faults
from cudabench.emulator.common import compile_common
from cudabench.emulator.contexts import Shape
from cudabench.emulator.grid import Grid
from cudabench.emulator.host import Heap, Library
from cudabench.emulator.jit.state import Space
from cudabench.emulator.memory import AddressSpace, Loaded, Region, view, zeros
from cudabench.emulator.naming import Names
from cudabench.emulator.observations import Checked, Profiled
from cudabench.emulator.observers.base import Observer
from cudabench.emulator.ops import UnsupportedError
from cudabench.emulator.translate import Plan, translate
from cudabench.errors import KernelError
from cudabench.ptx import outline
from cudabench.ptx.parser import parse

# A check or a comparison loads its module afresh each time.
_parse = functools.lru_cache(4)(parse)


@dataclass
class _Module:
    loaded: Loaded
    files: dict[int, str]  # the user's own
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    entries: dict[str, outline.Entry]
    kernels: dict[str, "_Kernel"]


@dataclass
class _Kernel:
    name: str
    plan: Plan
    module: _Module
    entry: outline.Entry


def _print(text: bytes) -> None:
    with open(os.dup(1), "wb") as output:  # where a driver would print it
        output.write(text)


class Cpu:
    """The parent watches the address `counter` for the blocks started. `show` gets printed text."""

    def __init__(self, counter: int, show: Callable[[bytes], object] = _print) -> None:
        self._counter, self._show = counter, show
        self.space = AddressSpace()
        self.heap = Heap(self.space)
        self._allocations: dict[int, Any] = {}
        self._observations: Checked | Profiled | None = None

    def warm_up(self) -> None:
        compile_common(self.space)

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

    def load(self, image: Image) -> _Module:
        text = image.data.rstrip(b"\0").decode()
        module = _parse(text)
        files = {number: name for number, name in module.files.items() if name in image.own_files}
        try:
            return _Module(Loaded(module, self.space), files, image.shapes, outline.entries(text), {})
        except UnsupportedError as error:
            raise _refusal(error, "this program", files) from None

    def unload(self, module: _Module) -> None:
        for region in module.loaded.regions.values():
            if region.space == Space.GLOBAL:
                self.space.remove(region)
        module.kernels.clear()

    def function(self, module: _Module, symbol: str) -> tuple[_Kernel, Attributes]:
        if symbol not in module.kernels:
            name = "::".join(names.scopes(symbol))
            try:
                plan = translate(module.loaded, module.loaded.module.functions[symbol])
            except UnsupportedError as error:
                raise _refusal(error, name, module.files) from None
            module.kernels[symbol] = _Kernel(name, plan, module, module.entries[symbol])
        return module.kernels[symbol], Attributes(1024, 0, 0)  # the caller has checked the target's limits

    def variable(self, module: _Module, symbol: str) -> int:
        return module.loaded.regions[module.loaded.module.variables[symbol]].host

    def allow_shared(self, function: _Kernel, size: int) -> None:
        """Any size that the target allows needs no permission here."""

    def resident_blocks(self, function: _Kernel, threads: int, shared: int) -> int:
        return self._bounds.resident_blocks

    def bound(self, bounds: Bounds, arena: int) -> None:
        self._bounds, self._arena = bounds, arena

    def launch(
        self, function: _Kernel, grid: Dim3, block: Dim3, shared: int, arguments: int, cooperative: bool
    ) -> None:
        bounds, module, size = self._bounds, function.module, function.entry.size
        plan, observer = function.plan, self._observer(module, prod(grid))
        if observer:
            plan = translate(module.loaded, plan.layout.functions[0], observer)
        parameters = bytearray(ctypes.string_at(int(view("u8", arguments)[0]), size) if size else b"")
        regions = self._map_arrays(parameters)
        specials = {
            f"%{name}.{axis}": n
            for name, sizes in (("ntid", block), ("nctaid", grid))
            for axis, n in zip("xyz", sizes, strict=True)
        }
        specials |= {"%nwarpid": 64, "%nsmid": 1, "%dynamic_smem_size": shared, "%envreg1": 0, "%envreg2": 0}
        specials["%total_smem_size"] = plan.layout.dynamic_shared.host + shared
        if cooperative:  # cooperative groups find the grid's barrier through these two registers
            regions.append(self.space.add(64, [("the grid's barrier", 0, 64, 0)]))
            specials["%envreg1"], specials["%envreg2"] = divmod(regions[-1].start, 2**32)
        heap = Heap(self.space, observer) if observer and not bounds.lasting else self.heap
        library, shape = Library(heap), Shape(plan, block, shared, specials, bytes(parameters))
        plan.layout.parameters.host, plan.layout.parameters.owner = zeros(size)
        ctypes.memmove(plan.layout.parameters.host, bytes(parameters), size)
        self.space.use_small([*module.loaded.constants, *plan.layout.regions])
        try:
            if observer:
                arrays = [self._find(each, module, parameters) for each in bounds.watched]
                observer.begin(plan.layout, prod(grid), prod(block), arrays)
            running = Grid(plan, shape, grid, self.space, library, bounds, self._counter, observer)
            # One thread, so that what an observer sees is the same every time.
            running.run(cooperative, 1 if observer else bounds.threads)
            named = Names(function.name, plan, grid, block, self.space, module.shapes)
            explainer = faults.Explainer(plan, running, named, module.files)
            error = None if observer and observer.explains else explainer.error()
            self._observations = observer.result(explainer) if observer and not error else None
            running.contexts.clear()
        except (OSError, MemoryError) as lack:
            error = KernelError(
                f"There is not enough memory to run {prod(block):,} threads of {function.name} ({lack})."
            )
        finally:
            for region in regions:
                self.space.remove(region)
            if heap is not self.heap:
                heap.clear()
        self._show(library.printed())
        if error:
            raise error

    def take_observations(self) -> Checked | Profiled | None:
        found, self._observations = self._observations, None
        return found

    def _observer(self, module: _Module, blocks: int) -> Observer | None:
        if self._bounds.observer == "profile":
            from cudabench.emulator.observers.profiler import Profiler

            return Profiler(module.files, self._bounds.blocks or range(blocks))
        if self._bounds.observer:
            from cudabench.emulator.observers.checker import Checker

            return Checker(module.files, self.space, follows=self._bounds.observer == "follow")
        return None

    def _find(self, array: Watched, module: _Module, parameters: bytearray) -> tuple[Region, int, Watched]:
        if array.position < 0:
            region = module.loaded.regions[module.loaded.module.variables[array.name]]
            return region, 0, array._replace(name=region.parts[0][0])
        address = int.from_bytes(parameters[array.position : array.position + 8], "little")
        found = self.space.around(address)
        assert found
        return found, address - found.start, array

    def _map_arrays(self, parameters: bytearray) -> list[Region]:
        """A region for each array, or for each run of overlapping ones, with the pointers set to them."""
        groups: list[list[tuple[str, int, int, int, int]]] = []
        for array in sorted(self._bounds.arrays, key=lambda each: each[2]):
            if groups and array[2] < max(offset + size for _, _, offset, size, _ in groups[-1]):
                groups[-1].append(array)
            else:
                groups.append([array])
        regions = []
        for group in groups:
            first = group[0][2]
            parts = [(name, offset - first, size, width) for name, _, offset, size, width in group]
            regions.append(
                self.space.add(max(at + size for _, at, size, _ in parts), parts, self._arena + first)
            )
            for _, position, offset, _, _ in group:
                parameters[position : position + 8] = (regions[-1].start + offset - first).to_bytes(
                    8, "little"
                )
        return regions

    def record(self) -> float:
        return time.perf_counter()

    def elapsed_us(self, start: float, end: float) -> float:
        return (end - start) * 1e6

    def synchronize(self) -> None:
        """Everything has finished already."""


def _refusal(error: UnsupportedError, name: str, files: dict[int, str]) -> KernelError:
    place = faults.own_place(error.args[1:], files)
    message = (
        f"{faults.prefix(place)}the cpu path lacks {error.args[0]}, so {name} was not run. It needs a GPU."
    )
    return KernelError(message, "unsupported", *place)
