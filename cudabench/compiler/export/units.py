"""A package of kernels has one unit for each source: a JSON file, and PTX and a CUBIN for each target."""

import functools
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cudabench.compiler import build, targets
from cudabench.compiler.build import Module
from cudabench.compiler.export import module_text, package
from cudabench.compiler.export.package import Package, Part
from cudabench.compiler.includes import Sources
from cudabench.compiler.job import Installation
from cudabench.compiler.request import Request
from cudabench.compiler.targets import Target


@dataclass(frozen=True)
class Unit:
    """A source to build, with its template instances. With no `archs`, it is built for its own target."""

    request: Request
    templates: Sequence[str]
    archs: Sequence[str]

    @property
    def targets(self) -> list[Target]:
        """The targets to build for, with the oldest first."""
        chosen = {targets.parse(each, self.request.installation.targets) for each in self.archs}
        return sorted(chosen or {self.request.target}, key=lambda each: (each.capability, str(each)))


def write(place: str | os.PathLike[str], units: Sequence[Unit], check: bool) -> Package:
    """Write a package of these units' kernels, and compile only the units that have changed."""
    parts: dict[str, Part] = {}
    for unit in units:
        name = module_text.identifier(Path(unit.request.sources.name).stem.lower(), parts)
        parts[name] = Part(_inputs(unit), functools.partial(_compile, name, unit))

    def python_module(files: Mapping[str, bytes]) -> str:
        return module_text.text({name: restore(name, files.__getitem__, None)[0] for name in parts})

    return package.write(place, parts, python_module, check)


def _inputs(unit: Unit) -> object:
    request = unit.request
    options = request.defines, request.pre_includes, request.options, request.installation.version
    return request.sources.own, options, list(unit.templates), list(map(str, unit.targets))


def _compile(name: str, unit: Unit) -> dict[str, bytes]:
    """Build the unit for each target, and return its files by name."""
    files = {}
    builds = {}
    for target in unit.targets:
        module, types = build.with_types(replace(unit.request, target=target), unit.templates)
        files[f"{name}.{target}.ptx"] = module.ptx.encode()
        files[f"{name}.{target}.cubin"] = module.cubin
        builds[str(target)] = {
            "log": module.log,
            "lowered": list(module.lowered.items()),
            "kernels": types["kernels"],
            "variables": types["variables"],
        }
    described = {
        "sources": list(unit.request.sources.own.items()),
        "nvrtc": unit.request.installation.version,
        "targets": list(builds.items()),
    }
    return files | {f"{name}.json": json.dumps(described, sort_keys=True).encode()}


def oldest_ptx(name: str, read: Callable[[str], bytes]) -> str:
    """Read the PTX for a unit's oldest target. `read` gives a file of the package by its name."""
    oldest, _ = json.loads(read(f"{name}.json"))["targets"][0]
    return read(f"{name}.{oldest}.ptx").decode()


def restore(name: str, read: Callable[[str], bytes], capability: int | None) -> tuple[Module, Request]:
    """Read the build that suits a GPU best, or else the oldest one, and what is known of its source."""
    described = json.loads(read(f"{name}.json"))
    builds = {_stored_target(spelled): stored for spelled, stored in described["targets"]}
    usable = [each for as_ptx in (True, False) for each in builds if each.runs_on(capability or 0, as_ptx)]
    target = usable[-1] if usable else next(iter(builds))
    texts = dict(described["sources"])
    module = build.module_of(
        target=target,
        ptx=read(f"{name}.{target}.ptx").decode(),
        cubin=read(f"{name}.{target}.cubin"),
        log=builds[target]["log"],
        lowered=dict(builds[target]["lowered"]),
        types=builds[target],
        sources=texts,
        cached=False,
    )
    main = next(iter(texts))
    request = Request(
        sources=Sources(name=main, given={}, folder=Path(), include_dirs=[], texts=dict(texts), own=texts),
        target=target,
        defines=(),
        pre_includes=(),
        options=(),
        nvrtc="",
        installation=Installation("", None, tuple(described["nvrtc"]), [each.capability for each in builds]),
        toolkit=(),
        cache=False,
    )
    return module, request


def _stored_target(spelled: str) -> Target:
    """Read a name such as sm_90a with no compiler at hand to say which targets there are."""
    kind, capability, suffix = re.split(r"_(\d+)", spelled)
    return Target(int(capability), suffix, kind == "compute")
