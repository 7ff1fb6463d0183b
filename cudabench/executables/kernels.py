"""A program's kernels and variables, run by the cpu path."""

import functools
import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from cudabench import settings
from cudabench.compiler import build, names, shapes, text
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
from cudabench.executables.allocations import DEVICE, UNNAMED, Allocations
from cudabench.executables.build import SOURCES
from cudabench.ptx import outline

_NUMBER = re.compile(r"\b(float|double|int|long|short|char|unsigned|bool|size_t|u?int\d+_t)\b")


@dataclass
class Unit:
    """One source file's device code. It is loaded when first used."""

    ptx: str
    emulator: Emulator
    sources: dict[str, str]
    ptxas: str

    @functools.cached_property
    def target(self) -> Target:
        found = re.search(r"\.target sm_(\d+)", self.ptx)
        return Target(int(found[1]) if found else 75)

    @functools.cached_property
    def module(self) -> Module:
        found = shapes.declared(self.sources.values())
        return self.emulator.load(self.ptx, self.sources, found)

    @functools.cached_property
    def assembler_log(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "unit.ptx").write_text(self.ptx)
            command = [self.ptxas, "-v", f"-arch={self.target}", "unit.ptx"]
            return subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr


def ptx_in(fatbin: bytes) -> str:
    """The PTX in an uncompressed fat binary, with the user's files under their own names."""
    at = 0
    while at < len(fatbin):
        kind, _, header, size = struct.unpack_from("<HHIQ", fatbin, at)
        if kind == 1:
            code = fatbin[at + header : at + header + size].partition(b"\0")[0].decode(errors="replace")
            return re.sub(rf'"[^"\n]*/{SOURCES}/(\./)?', '"', code)
        at += header + size
    return ""


@dataclass
class Kernel:
    unit: Unit
    symbol: str
    shared_allowed: int | None = None
    profiled: set[LaunchConfig] = field(default_factory=set)

    @property
    def name(self) -> str:
        return "::".join(names.scopes(self.symbol))

    @functools.cached_property
    def entry(self) -> outline.Entry:
        return outline.entries(self.unit.ptx)[self.symbol]

    @functools.cached_property
    def sizes(self) -> list[int]:
        """Of its parameters."""
        return self.unit.module.parameter_sizes(self.symbol)

    @functools.cached_property
    def resources(self) -> Resources:
        return build.resources_in(self.unit.assembler_log, self.symbol)

    @functools.cached_property
    def declarations(self) -> list[str]:
        """Of its parameters, as far as the text shows them."""
        code = text.code_only("\n".join(self.unit.sources.values()))
        pattern = rf"__global__[^;{{]*?\b{re.escape(names.scopes(self.symbol)[-1])}\s*\(([^()]*)\)\s*\{{"
        lists = (each.split(",") for each in re.findall(pattern, code))
        return next((each for each in lists if len(each) == len(self.sizes)), [""] * len(self.sizes))

    @property
    def dynamic_shared_allowed(self) -> int:
        return self.shared_allowed or limits.DEFAULT_SHARED - self.resources.shared_bytes

    def blocks_that_fit(self, threads: int, dynamic_shared: int) -> int:
        """On one multiprocessor."""
        used, hardware = self.resources, limits.architecture(self.unit.target)
        return min(
            hardware.blocks_that_fit(threads, used.registers, used.shared_bytes + dynamic_shared).values()
        )

    def resident(self, config: LaunchConfig) -> int:
        """How many blocks a GPU would hold. Raises LaunchError if it could not run them."""
        if not config.blocks:
            raise LaunchError("Its grid has no blocks.")
        kernel = KernelInfo(self.name, self.symbol, self.entry, registers=0, static_shared=0)
        # Any kernel's registers suit 256 threads, which spares most programs the assembler.
        if config.cooperative or config.shared or config.threads > 256:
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
        resident: int,
        parameters: bytearray,
        memory: Allocations,
        observer: ObserverName | None,
    ) -> Checked | Profiled | None:
        """Gives what the observer saw."""
        emulator = self.unit.emulator
        observed = self._name_arrays(parameters, memory, observer)
        return emulator.launch(
            emulator.kernel(self.unit.module, self.symbol),
            config,
            bytes(parameters),
            resident_blocks=resident,
            options=Options(settings.cpu_threads(), observer, observed, keeps_heap=True),
        )

    def _name_arrays(
        self, parameters: bytearray, memory: Allocations, observer: ObserverName | None
    ) -> tuple[ObservedArray, ...]:
        watched = []
        for offset, size, declaration in zip(self.entry.offsets, self.sizes, self.declarations, strict=True):
            address = int.from_bytes(parameters[offset : offset + 8], "little")
            if size == 8 and (found := memory.around(address)) and not found.is_variable:
                region, skipped = found.region, address - found.region.start
                name = re.findall(r"[A-Za-z_]\w*", declaration.partition("[")[0])[-1:] or [UNNAMED]
                region.parts = [(name[0], skipped, region.size - skipped, 0)]
                # A kernel may have written it through a pointer that it found in memory.
                unwritten = bool(observer) and found.fresh and found.kind == DEVICE
                unwritten = unwritten and not view("u1", region.host, region.size).any()
                is_data, length = bytes([_NUMBER.search(declaration) is not None]), region.size - skipped
                watched.append(
                    ObservedArray(name[0], offset, length, (length,), False, unwritten, is_data, False)
                )
                found.fresh = False
        return tuple(watched)
