"""The emulator's entry point: loading a PTX module, and running its kernels to their end."""

import ctypes
import functools
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import prod

from cudabench.compiler import names
from cudabench.emulator import faults
from cudabench.emulator.block_slots import Shape
from cudabench.emulator.grid_runner import Grid
from cudabench.emulator.host import Heap, Library
from cudabench.emulator.jit.state import Space
from cudabench.emulator.memory import AddressSpace, Loaded, Region, zeros
from cudabench.emulator.observations import Checked, Profiled
from cudabench.emulator.observer import Observer
from cudabench.emulator.ops import UnsupportedError
from cudabench.emulator.options import Extent, Geometry, ObservedArray, Options
from cudabench.emulator.symbolizer import Names
from cudabench.emulator.translate import Plan, translate
from cudabench.emulator.warm_up import compile_common
from cudabench.errors import KernelError
from cudabench.ptx import outline
from cudabench.ptx.parser import parse

# A check or a comparison loads its module afresh each time.
_parse = functools.lru_cache(4)(parse)


@dataclass
class Module:
    """A loaded module, with memory for its variables."""

    loaded: Loaded
    files: dict[int, str]  # the user's own
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    entries: dict[str, outline.Entry]
    kernels: dict[str, "Kernel"]

    def variable(self, symbol: str) -> Region:
        """The memory of a global or constant variable. Raises KeyError if there is none of that name."""
        return self.loaded.regions[self.loaded.module.variables[symbol]]

    def parameter_sizes(self, symbol: str) -> list[int]:
        return [each.size or 0 for each in self.loaded.module.functions[symbol].parameters]


@dataclass
class Kernel:
    """A kernel that has been translated and can be launched."""

    name: str
    plan: Plan
    module: Module
    entry: outline.Entry


def _print(text: bytes) -> None:
    with open(os.dup(1), "wb") as output:  # where a driver would print it
        output.write(text)


class Emulator:
    """One address space and its heap. It runs one launch at a time.

    It counts the blocks that have started in the 64-bit word at `counter`, and gives printf's text to `show`.
    """

    def __init__(self, counter: int, show: Callable[[bytes], object] = _print) -> None:
        self._counter, self._show = counter, show
        self.space = AddressSpace()
        self.heap = Heap(self.space)

    def warm_up(self) -> None:
        """Compile the handlers that most kernels need."""
        compile_common(self.space)

    def load(
        self, ptx: str, own_files: Collection[str] = (), shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    ) -> Module:
        """Messages cite the lines of `own_files` only, and index arrays by the `shapes` declared there."""
        module = _parse(ptx)
        files = {number: name for number, name in module.files.items() if name in own_files}
        try:
            return Module(Loaded(module, self.space), files, shapes, outline.entries(ptx), {})
        except UnsupportedError as error:
            raise _refusal(error, "this program", files) from None

    def unload(self, module: Module) -> None:
        for region in module.loaded.regions.values():
            if region.space == Space.GLOBAL:
                self.space.remove(region)
        module.kernels.clear()

    def kernel(self, module: Module, symbol: str) -> Kernel:
        """Translate a kernel on first use. Raises KernelError if it uses something unsupported."""
        if symbol not in module.kernels:
            name = "::".join(names.scopes(symbol))
            try:
                plan = translate(module.loaded, module.loaded.module.functions[symbol])
            except UnsupportedError as error:
                raise _refusal(error, name, module.files) from None
            module.kernels[symbol] = Kernel(name, plan, module, module.entries[symbol])
        return module.kernels[symbol]

    def launch(
        self,
        kernel: Kernel,
        geometry: Geometry,
        parameter_block: bytes,
        *,
        resident_blocks: int,
        extents: Sequence[Extent] = (),
        options: Options = Options(),  # noqa: B008 (a tuple)
    ) -> Checked | Profiled | None:
        """Run a kernel, and give what its observer saw. Raises KernelError if it faults.

        A pointer in the parameter block is an address of `space`, unless `extents` names it: then it is a
        host address, which is mapped for this launch. `resident_blocks` is how many blocks a GPU would hold.
        """
        grid, block, shared, cooperative = (
            geometry.grid,
            geometry.block,
            geometry.shared,
            geometry.cooperative,
        )
        module, size = kernel.module, kernel.entry.size
        plan, observer = kernel.plan, self._observer(module, prod(grid), options)
        if observer:
            plan = translate(module.loaded, plan.layout.functions[0], observer)
        parameters = bytearray(parameter_block[:size])
        regions = self._map_arrays(parameters, extents)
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
        heap = Heap(self.space, observer) if observer and not options.keeps_heap else self.heap
        library, shape = Library(heap), Shape(plan, block, shared, specials, bytes(parameters))
        plan.layout.parameters.host, plan.layout.parameters.owner = zeros(size)
        ctypes.memmove(plan.layout.parameters.host, bytes(parameters), size)
        self.space.use_small([*module.loaded.constants, *plan.layout.regions])
        try:
            if observer:
                arrays = [self._find(each, module, parameters) for each in options.observed]
                observer.begin(plan.layout, prod(grid), prod(block), arrays)
            running = Grid(
                plan, shape, grid, self.space, library, options, resident_blocks, self._counter, observer
            )
            # One thread, so that what an observer sees is the same every time.
            running.run(cooperative, 1 if observer else options.threads)
            named = Names(kernel.name, plan, grid, block, self.space, module.shapes)
            explainer = faults.Explainer(plan, running, named, module.files)
            error = None if observer and observer.explains else explainer.error()
            observations = observer.result(explainer) if observer and not error else None
            running.contexts.clear()
        except (OSError, MemoryError) as lack:
            error = KernelError(
                f"There is not enough memory to run {prod(block):,} threads of {kernel.name} ({lack})."
            )
        finally:
            for region in regions:
                self.space.remove(region)
            if heap is not self.heap:
                heap.clear()
        self._show(library.printed())
        if error:
            raise error
        return observations

    def _observer(self, module: Module, blocks: int, options: Options) -> Observer | None:
        if options.observer == "profile":
            from cudabench.emulator.profiler.profiler import Profiler

            return Profiler(module.files, options.blocks or range(blocks))
        if options.observer:
            from cudabench.emulator.sanitizer.checker import Checker

            return Checker(module.files, self.space, follows=options.observer == "taint")
        return None

    def _find(
        self, array: ObservedArray, module: Module, parameters: bytearray
    ) -> tuple[Region, int, ObservedArray]:
        if array.position < 0:
            region = module.variable(array.name)
            return region, 0, array._replace(name=region.parts[0][0])
        address = _pointer_at(parameters, array.position)
        found = self.space.around(address)
        assert found
        return found, address - found.start, array

    def _map_arrays(self, parameters: bytearray, extents: Sequence[Extent]) -> list[Region]:
        """A region for each array, or for each run of overlapping ones, with the pointers set to them."""
        hosts = {each: _pointer_at(parameters, each.position) for each in extents}
        groups: list[list[Extent]] = []
        for each in sorted(extents, key=hosts.__getitem__):
            if groups and hosts[each] < max(hosts[other] + other.size for other in groups[-1]):
                groups[-1].append(each)
            else:
                groups.append([each])
        regions = []
        for group in groups:
            first = hosts[group[0]]
            parts = [(each.name, hosts[each] - first, each.size, each.itemsize) for each in group]
            region = self.space.add(max(at + size for _, at, size, _ in parts), parts, first)
            regions.append(region)
            for each in group:
                pointer = region.start + hosts[each] - first
                parameters[each.position : each.position + 8] = pointer.to_bytes(8, "little")
        return regions


def _pointer_at(parameters: bytearray, position: int) -> int:
    return int.from_bytes(parameters[position : position + 8], "little")


def _refusal(error: UnsupportedError, name: str, files: dict[int, str]) -> KernelError:
    place = faults.own_place([error.instruction], files)
    message = (
        f"{faults.prefix(place)}the cpu path lacks {error.feature}, so {name} was not run. It needs a GPU."
    )
    return KernelError(message, "unsupported", *place)
