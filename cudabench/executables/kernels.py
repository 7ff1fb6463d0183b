"""A program's kernels and variables, run by the cpu path."""

import functools
import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cudabench import settings
from cudabench.compiler import build, names, shapes, text
from cudabench.compiler.build import Function, Resources
from cudabench.compiler.targets import Target
from cudabench.emulator.executor import Emulator, Module
from cudabench.emulator.memory import view
from cudabench.emulator.options import ObservedArray, ObserverName, Options
from cudabench.executables.allocations import DEVICE, UNNAMED, Allocations
from cudabench.executables.build import SOURCES
from cudabench.launching import geometry
from cudabench.launching.geometry import Geometry
from cudabench.ptx import outline

_NUMBER = re.compile(r"\b(float|double|int|long|short|char|unsigned|bool|size_t|u?int\d+_t)\b")


@dataclass
class Unit:
    """One source file's device code. It is loaded when first used."""

    ptx: str
    cpu: Emulator
    sources: dict[str, str]
    ptxas: str

    @functools.cached_property
    def target(self) -> Target:
        found = re.search(r"\.target sm_(\d+)", self.ptx)
        return Target(int(found[1]) if found else 75)

    @functools.cached_property
    def module(self) -> Module:
        found = shapes.declared(self.sources.values())
        return self.cpu.load(self.ptx, self.sources, found)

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
    profiled: set[Geometry] = field(default_factory=set)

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

    def resident(self, shape: Geometry, cooperative: bool) -> int:
        """How many blocks a GPU would hold. Raises LaunchError if it could not run them."""
        # Any kernel's registers suit 256 threads, which spares most programs the assembler.
        exact = cooperative or shape.shared or prod(shape.block) > 256
        function = Function(
            self.name, self.symbol, (), self.entry, self.resources if exact else Resources(0, 0, 0, 0)
        )
        geometry.check(function, shape)
        static = function.resources.shared_bytes
        allowed = static + self.shared_allowed if self.shared_allowed else 48 * 1024
        geometry.check_shared(function, shape.shared, allowed, "a launch without cudaFuncSetAttribute")
        return geometry.check_target(function, shape, cooperative, self.unit.target)

    def launch(
        self,
        shape: Geometry,
        cooperative: bool,
        resident: int,
        parameters: bytearray,
        memory: Allocations,
        observer: ObserverName | None,
    ) -> Any:
        """Gives what the observer saw."""
        cpu = self.unit.cpu
        watched = self._name_arrays(parameters, memory, observer)
        return cpu.launch(
            cpu.kernel(self.unit.module, self.symbol),
            SimpleNamespace(**shape._asdict(), cooperative=cooperative),
            bytes(parameters),
            resident_blocks=resident,
            options=Options(settings.cpu_threads(), observer, watched, keeps_heap=True),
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
