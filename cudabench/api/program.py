"""`cudabench.compile` and the program that it gives."""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from cudabench.api import kernel
from cudabench.api.globals import Globals
from cudabench.api.kernel import Kernel
from cudabench.compiler import build, names, request, sass
from cudabench.compiler.includes import stamp
from cudabench.compiler.request import Request
from cudabench.devices import selection
from cudabench.display import view
from cudabench.display.view import Block, Code, Result, Text, Title
from cudabench.errors import ArgumentError, CompileError, Diagnostic, UnknownNameError, warn
from cudabench.launching.variables import Variables

if TYPE_CHECKING:
    from cudabench.packages.package import Package

_KERNELS_SHOWN = 20
_DIAGNOSTICS_SHOWN = 5


def compile(
    source: str | os.PathLike[str],
    *,
    name: str = request.DEFAULT_NAME,
    headers: Mapping[str, str | os.PathLike[str]] = MappingProxyType({}),
    defines: Mapping[str, object] = MappingProxyType({}),
    include_dirs: Iterable[str | os.PathLike[str]] = (),
    options: Iterable[str] = (),
    arch: str | None = None,
    templates: Iterable[str] = (),
    cache: bool = True,
) -> "Program":
    """Compile CUDA C++, given as text or a Path. Needs no GPU.

    `headers` maps include names to their text, `options` go to NVRTC, and `templates` lists instances to
    build now, such as "scan<float, 128>". `arch` is sm_XX, or compute_XX to load the PTX; it defaults to the
    GPU's own, or sm_75. `cache=False` neither reads nor writes the disk cache. Raises CompileError.
    """
    capability = selection.default_capability
    wanted = request.prepare(source, name, headers, defines, include_dirs, options, arch, capability, cache)
    return Program(wanted, tuple(dict.fromkeys(request.strings(templates, "templates"))))


@dataclass(frozen=True, repr=False)
class Artifact(Result):
    """One form of a program's code."""

    kind: str
    target: str
    data: bytes

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def to_dict(self) -> dict[str, Any]:
        """Everything but the data itself, JSON-ready."""
        return {"kind": self.kind, "target": self.target, "size": len(self.data), "sha256": self.sha256}

    def _view(self) -> list[Block]:
        return [Text(f"{self.kind} for {self.target}, {view.size(len(self.data))}, SHA-256 {self.sha256}")]


class Program(Result):
    """A compiled source. `program["name"]` gives a kernel, and instantiates a template on first use."""

    __iter__ = None  # iterate over .kernels

    def __init__(
        self, wanted: Request, templates: tuple[str, ...], built: build.Module | None = None
    ) -> None:
        self._request, self._templates = wanted, templates
        self._module = module = built or build.build(wanted, templates)
        self._instances: dict[str, Kernel] = {}
        self._guard: Callable[[], None] | None = None  # a notebook cell's veto on launching
        self._files_checked = -1.0
        self._variables = Variables()
        self.globals = Globals(module, self._variables)
        self.kernels: Mapping[str, Kernel] = MappingProxyType(self._name_kernels())

    @property
    def name(self) -> str:
        return self._request.sources.name

    @property
    def arch(self) -> str:
        return str(self._module.target)

    @property
    def cached(self) -> bool:
        """Whether it came from the disk cache instead of the compiler."""
        return self._module.cached

    @property
    def ptx(self) -> str:
        return self._module.ptx

    @property
    def log(self) -> str:
        return self._module.log

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return self._module.diagnostics

    @cached_property
    def sass(self) -> str:
        """The machine code, disassembled on first use."""
        return sass.disassemble(self._module.cubin)

    def artifact(self, kind: str) -> Artifact:
        """The code as "ptx", "cubin" or "ltoir"."""
        target = self._module.target
        if kind == "ptx":
            return Artifact(kind, target.named("compute"), self.ptx.encode())
        if kind == "cubin":
            return Artifact(kind, target.named("sm"), self._module.cubin)
        if kind == "ltoir":
            return Artifact(kind, target.named("lto"), self._ltoir)
        raise ArgumentError(f"There is no artifact {kind!r}. Ask for 'ptx', 'cubin' or 'ltoir'.")

    def export(self, folder: str | os.PathLike[str], archs: Iterable[str] = ()) -> "Package":
        """Write a package of its kernels and the template instances used so far, for these targets."""
        from cudabench.packages.package import of_kernels  # which builds on programs

        templates = dict.fromkeys([*self._templates, *(each.name for each in self._instances.values())])
        return of_kernels(
            folder, [(self._request, list(templates), request.strings(archs, "archs"))], check=False
        )

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._matching(name))

    def __getitem__(self, name: str) -> Kernel:
        if not isinstance(name, str):
            raise UnknownNameError(f"Choose a kernel first: program['name'][grid, block]. {self._listing()}")
        matches = self._matching(name)
        if len(matches) == 1:
            return self.kernels[matches[0]]
        if matches:
            raise UnknownNameError(
                f"{name!r} could be any of: {', '.join(f'program[{m!r}]' for m in matches)}."
            )
        if "<" in name:
            return self._instance(name)
        raise UnknownNameError(f"There is no kernel {name!r}. {self._listing()}")

    def _ipython_key_completions_(self) -> list[str]:
        return list(self.kernels)

    def to_dict(self) -> dict[str, Any]:
        """The kernels and diagnostics as JSON-ready data."""
        return {
            "name": self.name,
            "arch": self.arch,
            "ptx_sha256": self.artifact("ptx").sha256,
            "kernels": {name: each.to_dict() for name, each in self.kernels.items()},
            "diagnostics": [each.to_dict() for each in self.diagnostics],
        }

    @cached_property
    def _ltoir(self) -> bytes:
        return build.build_ltoir(self._request, self._templates)

    @cached_property
    def _template_names(self) -> list[str]:
        texts = [text for text in self._request.sources.own.values() if "template" in text]
        declared = [names.declared_kernels(text) for text in texts]
        return list(dict.fromkeys(name for each in declared for name, template in each.items() if template))

    def _name_kernels(self) -> dict[str, Kernel]:
        module = self._module
        # The user's spelling of an instance has the namespaces that the compiler's leaves out.
        spelled = {symbol: expression for expression, symbol in reversed(module.lowered.items())}
        labels = {symbol: spelled.get(symbol, each.name) for symbol, each in module.functions.items()}
        uses = Counter(labels.values())
        found: dict[str, Kernel] = {}
        for symbol, label in labels.items():
            function = replace(module.functions[symbol], name=label)
            if uses[label] > 1:
                label += f"({', '.join(kind.name for _, kind in function.parameters)})"
            found[symbol if label in found else label] = Kernel(self, module, function)
        return found

    def _matching(self, name: str) -> list[str]:
        """The keys of the kernels that a name means, by the closest kind of match that there is."""
        if name in self.kernels:
            return [name]
        wanted = names.squeeze(name)
        symbol = {names.squeeze(text): each for text, each in self._module.lowered.items()}.get(wanted, name)
        tests: list[Callable[[str, Kernel], bool]] = [
            lambda key, each: each.lowered_name == symbol or names.squeeze(key) == wanted,
            lambda key, each: wanted in (names.squeeze(each.name), names.base(key)),
            lambda key, each: f"::{names.base(key)}".endswith(f"::{wanted}"),
        ]
        found = ([key for key, each in self.kernels.items() if test(key, each)] for test in tests)
        return next(filter(None, found), [])

    def _instance(self, name: str) -> Kernel:
        base = names.base(name)
        homes = [known for known in self._template_names if f"::{known}".endswith(f"::{base}")]
        if base not in homes and len(homes) == 1:
            name = homes[0] + name[name.index("<") :]
        (name,) = request.strings(" ".join(name.split()), "The kernel's name")
        if (key := names.squeeze(name)) not in self._instances:
            try:
                module = build.build(self._request, [name], subject=f"{name} in {self.name}")
            except CompileError:
                if homes or any(
                    names.last(name) + "(" in text for text in self._request.sources.own.values()
                ):
                    raise
                raise UnknownNameError(f"There is no template kernel {base!r}. {self._listing()}") from None
            if (symbol := module.lowered[name]) not in module.functions:
                raise UnknownNameError(f"{name} is not a __global__ function. {self._listing()}")
            self._instances[key] = Kernel(self, module, replace(module.functions[symbol], name=name))
        return self._instances[key]

    def _listing(self) -> str:
        known = [*self.kernels, *(f"{name}<...>" for name in self._template_names)]
        return f"The kernels are: {', '.join(known)}." if known else "This source has no __global__ function."

    @property
    def _can_go_stale(self) -> bool:
        return bool(self._guard or self._request.sources.files_used)

    def _before_launch(self) -> None:
        if self._guard:
            self._guard()
        files = self._request.sources.files_used
        # A library of many headers would otherwise be looked at on every launch.
        if files and (len(files) <= 16 or time.monotonic() - self._files_checked > 1):
            self._files_checked = time.monotonic()
            for file, old in files.items():
                if stamp(file) != old:
                    self._warn_stale(os.path.basename(file))

    def _warn_stale(self, header: str) -> None:
        fix = "Run its cell again" if self._guard else "Compile it again"
        warn(f"The header {header} has changed since {self.name} was compiled. {fix} to use the new one.")

    def _view(self) -> list[Block]:
        version = ".".join(map(str, self._request.installation.version))
        notes = [f"NVRTC {version}", *["from the cache"] * self.cached]
        warnings = f", with {view.count(len(self.diagnostics), 'warning')}" if self.diagnostics else ""
        blocks: list[Block] = [
            Title("Compiled", "good", f"{self.name} for {self.arch}{warnings} ({', '.join(notes)})")
        ]
        kernels = list(self.kernels.values())
        if kernels:
            blocks.append(kernel.table(kernels[:_KERNELS_SHOWN]))
        if len(kernels) > _KERNELS_SHOWN:
            blocks.append(Text(f"... and {len(kernels) - _KERNELS_SHOWN} more in program.kernels.", "dim"))
        built = {names.base(each.name) for each in kernels}
        for name in (name for name in self._template_names if name not in built):
            how = f"{names.last(name)}.of(...)" if self._guard else f"program['{name}<...>']"
            blocks.append(Text(f"{name} is a template: its code is compiled when you use {how}.", "dim"))
        if not kernels and not self._template_names:
            blocks.append(
                Text("There is no __global__ function in it, so there is nothing to launch.", "warn")
            )
        blocks += [Code(str(each), "warn") for each in self.diagnostics[:_DIAGNOSTICS_SHOWN]]
        if len(self.diagnostics) > _DIAGNOSTICS_SHOWN:
            blocks.append(
                Text(f"... and {len(self.diagnostics) - _DIAGNOSTICS_SHOWN} more in the log.", "dim")
            )
        return blocks
