"""A program's translation units and kernels, and how the emulator runs one."""

import functools
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from cudabench import settings
from cudabench.compiler import build, names, shapes
from cudabench.compiler.build import Resources
from cudabench.compiler.targets import Target
from cudabench.devices import limits
from cudabench.devices.config import LaunchConfig
from cudabench.devices.device import KernelInfo
from cudabench.emulator.executor import Emulator, Module
from cudabench.emulator.memory import view
from cudabench.emulator.observations import Checked, Profiled
from cudabench.emulator.options import ObservedArray, ObserverName, Options
from cudabench.errors import LaunchError
from cudabench.executables.build import OLDEST_CAPABILITY
from cudabench.executables.substitute.allocations import UNNAMED, Allocations
from cudabench.executables.substitute.device_attributes import MAX_REGISTERS_PER_THREAD
from cudabench.ptx import outline

_NUMBER_TYPE = re.compile(r"\b(float|double|int|long|short|char|unsigned|bool|size_t|u?int\d+_t)\b")


@dataclass
class Unit:
    """The device code of one translation unit. It is loaded when first used."""

    ptx: str
    emulator: Emulator
    sources: dict[str, str]
    ptxas: str

    @functools.cached_property
    def target(self) -> Target:
        found = re.search(r"\.target sm_(\d+)", self.ptx)
        return Target(int(found[1]) if found else OLDEST_CAPABILITY)

    @functools.cached_property
    def module(self) -> Module:
        return self.emulator.load(self.ptx, self.sources, shapes.declared(self.sources.values()))

    @functools.cached_property
    def kernel_parameters(self) -> dict[str, list[list[str]]]:
        return names.kernel_parameters("\n".join(self.sources.values()))

    @functools.cached_property
    def assembler_log(self) -> str:
        """What `ptxas -v` says of the kernels' registers and memory."""
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "unit.ptx").write_text(self.ptx)
            command = [self.ptxas, "-v", f"-arch={self.target}", "unit.ptx"]
            return subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr


@dataclass
class Kernel:
    """A __global__ function of the program."""

    unit: Unit
    symbol: str
    shared_opt_in: int | None = None  # from cudaFuncSetAttribute
    profiled: set[LaunchConfig] = field(default_factory=set)

    @property
    def name(self) -> str:
        return "::".join(names.scopes(self.symbol))

    @functools.cached_property
    def entry(self) -> outline.Entry:
        return outline.entries(self.unit.ptx)[self.symbol]

    @functools.cached_property
    def parameter_sizes(self) -> list[int]:
        return self.unit.module.parameter_sizes(self.symbol)

    @functools.cached_property
    def resources(self) -> Resources:
        return build.resources_in(self.unit.assembler_log, self.symbol)

    @functools.cached_property
    def parameter_declarations(self) -> list[str]:
        """Each parameter as the source spells it, or "" where the kernel's definition is not found."""
        for declarations in self.unit.kernel_parameters.get(names.scopes(self.symbol)[-1], []):
            if len(declarations) == len(self.parameter_sizes):
                return declarations
        return [""] * len(self.parameter_sizes)

    @property
    def dynamic_shared_allowed(self) -> int:
        return self.shared_opt_in or limits.DEFAULT_SHARED - self.resources.shared_bytes

    def blocks_per_multiprocessor(self, threads: int, dynamic_shared: int) -> int:
        hardware = limits.architecture(self.unit.target)
        shared = self.resources.shared_bytes + dynamic_shared
        return min(hardware.blocks_that_fit(threads, self.resources.registers, shared).values())

    def check_config(self, config: LaunchConfig) -> int:
        """Return how many blocks a GPU would hold at once. Raise LaunchError if it could not run them."""
        if not config.blocks:
            raise LaunchError("Its grid has no blocks.")
        kernel = KernelInfo(self.name, self.symbol, self.entry, registers=0, static_shared=0)
        # A small block fits whatever its registers are, which spares most programs the assembler.
        may_lack_registers = config.threads * MAX_REGISTERS_PER_THREAD > limits.REGISTERS
        if config.cooperative or config.shared or may_lack_registers:
            kernel = kernel._replace(
                registers=self.resources.registers, static_shared=self.resources.shared_bytes
            )
        limits.check_shape(kernel, config)
        if config.shared:
            allowed = kernel.static_shared + self.dynamic_shared_allowed
            limits.check_shared(kernel, config, allowed, "a launch without cudaFuncSetAttribute")
        return limits.check_on_target(kernel, config, self.unit.target)

    def launch(
        self,
        config: LaunchConfig,
        parameters: bytes,
        *,
        resident_blocks: int,
        memory: Allocations,
        observer: ObserverName | None,
    ) -> Checked | Profiled | None:
        """Run the kernel to its end, and return what the observer saw."""
        emulator = self.unit.emulator
        arrays = self._describe_arrays(parameters, memory, observed=bool(observer))
        return emulator.launch(
            emulator.kernel(self.unit.module, self.symbol),
            config,
            parameters,
            resident_blocks=resident_blocks,
            options=Options(settings.cpu_threads(), observer, arrays, keeps_heap=True),
        )

    def _describe_arrays(
        self, parameters: bytes, memory: Allocations, observed: bool
    ) -> tuple[ObservedArray, ...]:
        """Name each allocation after the parameter that points to it, and describe it for an observer."""
        arrays = []
        for offset, size, declaration in zip(
            self.entry.offsets, self.parameter_sizes, self.parameter_declarations, strict=True
        ):
            address = int.from_bytes(parameters[offset : offset + 8], "little")
            found = memory.around(address) if size == 8 else None
            if not found or found.is_variable:
                continue
            region = found.region
            skipped = address - region.start
            length = region.size - skipped
            words = re.findall(r"[A-Za-z_]\w*", declaration.partition("[")[0])
            name = words[-1] if words else UNNAMED
            region.parts = [(name, skipped, length, 0)]
            # A kernel may have written it through a pointer that it found in memory.
            uninitialised = (
                observed and found.never_written and not view("u1", region.host, region.size).any()
            )
            found.never_written = False
            arrays.append(
                ObservedArray(
                    name,
                    position=offset,
                    size=length,
                    shape=(length,),
                    const=False,
                    uninitialised=uninitialised,
                    data_bytes=bytes([_NUMBER_TYPE.search(declaration) is not None]),
                    whole=False,
                )
            )
        return tuple(arrays)
