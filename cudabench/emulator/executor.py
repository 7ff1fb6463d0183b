"""The emulator's entry point: loading a PTX module, and running its kernels to their end."""

import ctypes
import functools
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING

from cudabench.compiler import names
from cudabench.emulator import faults, texture_objects
from cudabench.emulator.block_slots import SlotLayout
from cudabench.emulator.grid_runner import GridRunner
from cudabench.emulator.host import DeviceLibrary, Heap
from cudabench.emulator.jit.state import Space
from cudabench.emulator.memory import AddressSpace, LoadedModule, Region, zeros
from cudabench.emulator.observations import Checked, Profiled
from cudabench.emulator.observer import Observer, PlacedArray
from cudabench.emulator.ops import UnsupportedError
from cudabench.emulator.options import Extent, Geometry, ObservedArray, Options
from cudabench.emulator.plan import Plan
from cudabench.emulator.symbolizer import Symbolizer
from cudabench.emulator.translate import LoweredKernel, assemble, lower_kernel
from cudabench.emulator.warm_up import compile_common
from cudabench.errors import KernelError
from cudabench.ptx import outline
from cudabench.ptx.parser import parse

if TYPE_CHECKING:
    from cudabench.emulator.sanitizer.checker import Checker

# A check or a comparison loads its module afresh each time, so a few unloaded ones are kept, with their
# translations. That is only for those whose variables are small.
_SPARE_MODULES = 4
_SPARE_BYTES = 2**20


@dataclass
class Module:
    """A loaded module, with memory for its variables."""

    source: object  # what it was loaded from, to know it again
    loaded: LoadedModule
    files: dict[int, str]  # the user's own
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    entries: dict[str, outline.Entry]
    kernels: dict[str, "Kernel"]

    def variable(self, symbol: str) -> Region:
        """The memory of a global or constant variable. Raises KeyError if there is none of that name."""
        return self.loaded.regions[self.loaded.module.variables[symbol]]

    def parameter_sizes(self, symbol: str) -> list[int]:
        """The bytes of each of a kernel's parameters."""
        return [each.size or 0 for each in self.loaded.module.functions[symbol].parameters]


@dataclass
class Kernel:
    """A kernel of a loaded module. It is translated when it is first run in each way."""

    name: str
    symbol: str
    module: Module
    entry: outline.Entry
    lowered: LoweredKernel
    plan: Plan | None = None  # for launches that are not observed
    # Its translations for the sanitizer, by the observer's name and whether the build is unoptimised.
    checked: dict[tuple[str, bool], tuple["Checker", Plan]] = field(default_factory=dict)


def _print(text: bytes) -> None:
    with open(os.dup(1), "wb") as output:  # where a driver would print it
        output.write(text)


class Emulator:
    """One address space and its heap. It runs one launch at a time.

    It counts the blocks that have started in the 64-bit word at `counter`, and gives printf's text to `show`.
    """

    def __init__(self, counter: int, show: Callable[[bytes], object] = _print) -> None:
        self._counter = counter
        self._show = show
        self.space = AddressSpace()
        self.heap = Heap(self.space)
        self._spare: list[Module] = []

    def warm_up(self) -> None:
        """Compile the handlers that most kernels need."""
        compile_common(self.space)

    def load(
        self, ptx: str, own_files: Collection[str] = (), shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    ) -> Module:
        """Load a module, and allocate its variables.

        Messages cite the lines of `own_files` only, and index arrays by the `shapes` declared there.
        """
        source = ptx, tuple(own_files), shapes
        for index, spare in enumerate(self._spare):
            if spare.source == source:
                spare.loaded.reset()
                return self._spare.pop(index)
        module = parse(ptx)
        files = {number: name for number, name in module.files.items() if name in own_files}
        try:
            return Module(source, LoadedModule(module, self.space), files, shapes, outline.entries(ptx), {})
        except UnsupportedError as error:
            raise _refusal(error, "this program", files) from None

    def unload(self, module: Module) -> None:
        """Free a module's global variables, now or once it has not been loaded again for a while."""
        if sum(each.size for each in module.loaded.regions.values()) > _SPARE_BYTES:
            self._free(module)
            return
        self._spare.append(module)
        if len(self._spare) > _SPARE_MODULES:
            self._free(self._spare.pop(0))

    def _free(self, module: Module) -> None:
        for region in module.loaded.regions.values():
            if region.space == Space.GLOBAL:
                self.space.remove(region)
        module.kernels.clear()

    def kernel(self, module: Module, symbol: str) -> Kernel:
        """The kernel that has this name in the PTX. Raises KernelError if it uses something unsupported."""
        if symbol not in module.kernels:
            name = "::".join(names.scopes(symbol))
            try:
                lowered = lower_kernel(module.loaded, module.loaded.module.functions[symbol])
            except UnsupportedError as error:
                raise _refusal(error, name, module.files) from None
            module.kernels[symbol] = Kernel(name, symbol, module, module.entries[symbol], lowered)
        return module.kernels[symbol]

    def prepare(self, kernel: Kernel) -> Plan:
        """Translate a kernel for unobserved launches, so that the first one's time does not include that."""
        kernel.plan = kernel.plan or assemble(kernel.module.loaded, kernel.lowered)
        return kernel.plan

    def launch(
        self,
        kernel: Kernel,
        geometry: Geometry,
        parameter_block: bytes | bytearray,
        *,
        resident_blocks: int,
        extents: Sequence[Extent] = (),
        options: Options = Options(),  # noqa: B008 (a tuple)
    ) -> Checked | Profiled | None:
        """Run a kernel, and give what its observer saw. Raises KernelError if it faults.

        A pointer in the parameter block is an address of `space`, unless `extents` names it: then it is a
        host address, which is mapped for this launch. `resident_blocks` is how many blocks a GPU would hold.
        A bytearray is changed in place, since it may end in tables of pointers that the kernel reads.
        """
        module = kernel.module
        observer, plan = self._observed(kernel, prod(geometry.grid), options)
        parameters = parameter_block if isinstance(parameter_block, bytearray) else bytearray(parameter_block)
        regions = self._map_arrays(parameters, extents, apart=bool(options.restricted))
        arrays = [self._place(each, module, parameters) for each in options.observed] if observer else []
        regions += self._make_textures(parameters, extents)
        grid_barrier = 0
        if geometry.cooperative:
            regions.append(self.space.add(64, [("the grid's barrier", 0, 64, 0)]))
            grid_barrier = regions[-1].start
        specials = _special_registers(plan, geometry, grid_barrier)
        own_parameters = bytes(parameters[: kernel.entry.size])
        slot_layout = SlotLayout(plan, geometry.block, geometry.shared, specials, own_parameters)
        plan.layout.parameters.host, plan.layout.parameters.owner = zeros(kernel.entry.size)
        ctypes.memmove(plan.layout.parameters.host, own_parameters, kernel.entry.size)
        small = [*module.loaded.constants, *plan.layout.regions]
        self.space.use_small(small)
        heap = Heap(self.space, observer) if observer and not options.keeps_heap else self.heap
        library = DeviceLibrary(heap)
        try:
            if observer:
                observer.begin(plan.layout, prod(geometry.grid), prod(geometry.block), arrays)
            end = GridRunner(
                plan,
                slot_layout,
                grid=geometry.grid,
                space=self.space,
                library=library,
                options=options,
                resident_blocks=resident_blocks,
                counter=self._counter,
                observer=observer,
            ).run(geometry.cooperative, functools.partial(self._spin, options, small))
            symbolizer = Symbolizer(
                plan,
                geometry.grid,
                geometry.block,
                self.space,
                module=module.loaded.module,
                shapes=module.shapes,
                local_shapes=dict(options.unoptimised.shapes if options.unoptimised else ()),
            )
            failure = faults.FaultExplainer(end, symbolizer, module.files).failure()
            end.slots.clear()  # or the traceback of an error would keep their memory
            if failure and not (observer and observer.reports_failures):
                raise failure.error(kernel.name)
            return observer.result(symbolizer, failure) if observer else None
        except (OSError, MemoryError) as lack:
            threads = prod(geometry.block)
            message = f"There is not enough memory to run {threads:,} threads of {kernel.name} ({lack})."
            raise KernelError(message) from None
        finally:
            for region in regions:
                self.space.remove(region)
            if heap is not self.heap:
                heap.clear()
            if observer:
                observer.close()
            self._show(library.printed())

    def _spin(self, options: Options, small: list[Region], changed: bool) -> bool:
        """Call `on_spin`, and then put back what another launch would have overwritten."""
        counter = ctypes.c_uint64.from_address(self._counter)
        started = counter.value
        goes_on = options.on_spin(changed)
        counter.value = started
        self.space.use_small(small)
        return goes_on

    def _observed(self, kernel: Kernel, blocks: int, options: Options) -> tuple[Observer | None, Plan]:
        """The observer that the options ask for, and the plan to run. Observers are imported on first use."""
        if not options.observer:
            return None, self.prepare(kernel)
        module = kernel.module
        if options.observer == "profile":
            from cudabench.emulator.profiler.profiler import Profiler

            profiler = Profiler(module.files, options.blocks or range(blocks))
            return profiler, _translate(kernel, profiler)
        key = options.observer, options.unoptimised is not None
        if key not in kernel.checked:
            from cudabench.emulator.sanitizer.checker import Checker

            checker = Checker(module.files, self.space, options)
            kernel.checked[key] = checker, _translate(kernel, checker)
        checker, plan = kernel.checked[key]
        checker.options = options
        return checker, plan

    def _place(self, array: ObservedArray, module: Module, parameters: bytearray) -> PlacedArray:
        if array.position < 0:
            region = module.variable(array.name)
            return PlacedArray(region, 0, array._replace(name=region.name))
        address = _pointer_at(parameters, array.position)
        found = self.space.around(address)
        assert found
        return PlacedArray(found, address - found.start, array)

    def _make_textures(self, parameters: bytearray, extents: Sequence[Extent]) -> list[Region]:
        """Replace the pointer to each texture's texels by a handle. Gives the handles' regions."""
        regions = []
        for each in extents:
            if each.texture:
                texels = _pointer_at(parameters, each.position)
                regions.append(texture_objects.create(self.space, texels, each.texture, each.name))
                parameters[each.position : each.position + 8] = regions[-1].start.to_bytes(8, "little")
        return regions

    def _map_arrays(self, parameters: bytearray, extents: Sequence[Extent], apart: bool) -> list[Region]:
        """Make a region for each array, and point the parameters at them.

        Arrays that overlap share a region, unless they are to be kept `apart`.
        """
        hosts = {each: _pointer_at(parameters, each.position) for each in extents}
        groups: list[list[Extent]] = []
        end = 0  # of the arrays so far
        for each in sorted(extents, key=hosts.__getitem__):
            if hosts[each] < end and not apart:
                groups[-1].append(each)
            else:
                groups.append([each])
            end = max(end, hosts[each] + each.size)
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


def _translate(kernel: Kernel, observer: Observer) -> Plan:
    loaded = kernel.module.loaded
    return assemble(loaded, lower_kernel(loaded, loaded.module.functions[kernel.symbol], observer))


def _special_registers(plan: Plan, geometry: Geometry, grid_barrier: int) -> dict[str, int]:
    """The special registers that are the same for every thread of a launch."""
    return {
        **{f"%ntid.{axis}": size for axis, size in zip("xyz", geometry.block, strict=True)},
        **{f"%nctaid.{axis}": size for axis, size in zip("xyz", geometry.grid, strict=True)},
        "%nwarpid": 64,
        "%nsmid": 1,
        "%dynamic_smem_size": geometry.shared,
        "%total_smem_size": plan.layout.dynamic_shared.host + geometry.shared,
        # Cooperative groups find the grid's barrier through these two.
        "%envreg1": grid_barrier >> 32,
        "%envreg2": grid_barrier % 2**32,
    }


def _pointer_at(parameters: bytearray, position: int) -> int:
    return int.from_bytes(parameters[position : position + 8], "little")


def _refusal(error: UnsupportedError, name: str, files: dict[int, str]) -> KernelError:
    """The error for a kernel or a program, called `name`, that needs what the emulator lacks."""
    place = faults.own_place([error.instruction], files)
    message = (
        f"{faults.prefix(place)}the cpu path lacks {error.feature}, so {name} was not run. It needs a GPU."
    )
    return KernelError(message, "unsupported", *place)
