"""A loaded module, its kernels, and their translations."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from cudabench.compiler import names
from cudabench.emulator import faults
from cudabench.emulator.jit.state import FUNCTION_BASE
from cudabench.emulator.layout import Layout
from cudabench.emulator.memory import LoadedModule, Region
from cudabench.emulator.observer import Observer
from cudabench.emulator.ops import UnsupportedError
from cudabench.emulator.options import KernelFacts, Options
from cudabench.emulator.plan import Plan
from cudabench.emulator.translate import LoweredKernel, assemble, lower_kernel
from cudabench.errors import KernelError
from cudabench.ptx import outline

Translation = tuple[Plan, Observer | None]


@dataclass
class Module:
    """A loaded module, with memory for its variables."""

    source: object  # what it was loaded from, to know it again
    loaded: LoadedModule
    files: dict[int, str]  # the user's own
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    entries: dict[str, outline.Entry]
    kernels: dict[str, "Kernel"] = field(default_factory=dict)

    def variable(self, symbol: str) -> Region:
        """The memory of a global or constant variable. Raises KeyError if there is none of that name."""
        return self.loaded.regions[self.loaded.module.variables[symbol]]

    def parameter_sizes(self, symbol: str) -> list[int]:
        """The bytes of each of a kernel's parameters."""
        return [each.size or 0 for each in self.loaded.module.functions[symbol].parameters]

    def kernel(self, symbol: str) -> "Kernel":
        """Raises KernelError if this kernel, or one that it may launch, uses something unsupported."""
        found: dict[str, Kernel] = {}
        pending = [symbol]
        while pending:
            if (each := pending.pop()) not in self.kernels and each not in found:
                name = "::".join(names.scopes(each))
                try:
                    lowered = lower_kernel(self.loaded, self.loaded.module.functions[each])
                except UnsupportedError as error:
                    raise refusal(error, "::".join(names.scopes(symbol)), self.files) from None
                found[each] = Kernel(name, each, self, self.entries[each], lowered.layout, lowered)
                pending += lowered.layout.children
        self.kernels |= found
        return self.kernels[symbol]

    def kernel_at(self, address: int) -> "Kernel | None":
        """The kernel that a pointer names, if it names one."""
        number, remainder = divmod(address - FUNCTION_BASE, 16)
        symbols = self.loaded.symbols
        if remainder or not 0 <= number < len(symbols) or symbols[number] not in self.entries:
            return None
        return self.kernel(symbols[number])


@dataclass
class Kernel:
    """A kernel of a loaded module. It is translated when it is first run in each way."""

    name: str
    symbol: str
    module: Module
    entry: outline.Entry
    layout: Layout
    _lowered: LoweredKernel | None  # until the first unobserved launch from the host finishes translating it
    _idle: dict[object, list[Translation]] = field(default_factory=dict)

    @property
    def facts(self) -> KernelFacts:
        return KernelFacts(self.name, self.symbol, self.entry, self.layout.static_shared)

    @contextlib.contextmanager
    def translation(
        self,
        options: Options,
        generation: int = 0,
        new_observer: Callable[[], Observer | None] = lambda: None,
    ) -> Iterator[Translation]:
        """Lend a plan, with the observer that the options ask for. One that is lent already is made again."""
        idle = self._idle.setdefault((generation, options.observer, options.unoptimised is not None), [])
        plan, observer = idle.pop() if idle else self._translate(generation, new_observer())
        if observer:
            observer.options = options
        try:
            yield plan, observer
        finally:
            idle.append((plan, observer))

    def _translate(self, generation: int, observer: Observer | None) -> Translation:
        loaded = self.module.loaded
        if self._lowered and not (observer or generation):
            lowered = self._lowered
            self._lowered = None
            return assemble(loaded, lowered), None
        try:
            lowered = lower_kernel(loaded, self.layout.functions[0], observer, generation)
        except UnsupportedError as error:
            raise refusal(error, self.name, self.module.files) from None
        return assemble(loaded, lowered), observer


def refusal(error: UnsupportedError, name: str, files: dict[int, str]) -> KernelError:
    """The error for a kernel or a program, called `name`, that needs what the emulator lacks."""
    place = faults.own_place([error.instruction], files)
    message = (
        f"{faults.prefix(place)}the cpu path lacks {error.feature}, so {name} was not run. It needs a GPU."
    )
    return KernelError(message, "unsupported", *place)
