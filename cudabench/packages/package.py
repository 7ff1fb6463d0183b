"""Building a package, again only where something has changed."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cudabench.compiler import build, targets
from cudabench.compiler.request import Request
from cudabench.display.view import Block, Result, Title
from cudabench.errors import ArgumentError
from cudabench.packages import folder as folders
from cudabench.packages import module_text
from cudabench.shipped import restore


@dataclass(frozen=True, repr=False)
class Package(Result):
    """`stale` names what was out of date, and was then built unless this was only a check."""

    folder: Path
    stale: list[str]
    written: bool

    def to_dict(self) -> dict[str, Any]:
        """The outcome as JSON-ready data."""
        return {"folder": str(self.folder), "stale": self.stale, "written": self.written}

    def _view(self) -> list[Block]:
        if not self.stale:
            return [Title("Up to date:", "good", str(self.folder))]
        what = f"{self.folder} ({', '.join(self.stale)})"
        return [Title("Built", "good", what) if self.written else Title("Stale:", "bad", what)]


@dataclass(frozen=True)
class Part:
    """`inputs` is all that its files depend on, as JSON-ready data."""

    inputs: object
    make: Callable[[], dict[str, bytes]]


def write(
    place: str | os.PathLike[str],
    parts: Mapping[str, Part],
    module: Callable[[Mapping[str, bytes]], str],
    check: bool,
) -> Package:
    folder = Path(place)
    if module_text.identifier(name := folder.resolve().name) != name.strip("_"):
        raise ArgumentError(
            f"Python cannot import a package named {name!r}. Use letters, digits and underscores."
        )
    old, files, units, stale = folders.manifest(folder), dict[str, bytes](), {}, []
    for unit, part in parts.items():
        fingerprint, before = folders.digest(folders.as_json(part.inputs)), old["units"].get(unit, {})
        kept = {each: folders.intact(folder, each, old) for each in before.get("files", ())}
        made = {each: data for each, data in kept.items() if data is not None}
        if before.get("inputs") != fingerprint or len(made) < len(kept):
            stale.append(unit)
            made = {} if check else part.make()
        files |= made
        units[unit] = {"inputs": fingerprint, "files": sorted(made)}
    stale += [unit for unit in old["units"] if unit not in parts]
    if check and stale:
        return Package(folder, stale, False)
    files |= {"__init__.py": module(files).encode(), "py.typed": b""}
    stale = stale or [each for each, data in files.items() if folders.intact(folder, each, old) != data]
    if stale and not check:
        hashes = {each: folders.digest(data) for each, data in files.items()}
        manifest = folders.as_json({"format": folders.FORMAT, "files": hashes, "units": units})
        folders.replace(folder, files | {folders.MANIFEST: manifest}, old)
    return Package(folder, stale, bool(stale) and not check)


def of_kernels(
    place: str | os.PathLike[str],
    sources: Sequence[tuple[Request, Sequence[str], Sequence[str]]],
    check: bool,
) -> Package:
    """Each source comes with the template instances and the targets to build. With none, it has its own."""
    parts: dict[str, Part] = {}
    for wanted, templates, archs in sources:
        chosen = [targets.parse(each, wanted.installation.targets) for each in archs]
        chosen = sorted({*chosen} or {wanted.target}, key=lambda each: (each.capability, str(each)))
        unit = module_text.identifier(Path(wanted.sources.name).stem.lower(), parts)
        options = wanted.defines, wanted.pre_includes, wanted.options, wanted.installation.version
        inputs = wanted.sources.own, options, list(templates), list(map(str, chosen))
        parts[unit] = Part(inputs, _Compiler(unit, wanted, templates, chosen))

    def module(files: Mapping[str, bytes]) -> str:
        return module_text.text({unit: restore(unit, files.__getitem__, None) for unit in parts})

    return write(place, parts, module, check)


@dataclass(frozen=True)
class _Compiler:
    unit: str
    request: Request
    templates: Sequence[str]
    targets: list[targets.Target]

    def __call__(self) -> dict[str, bytes]:
        files, builds = {}, {}
        for target in self.targets:
            module, types = build.with_types(replace(self.request, target=target), self.templates)
            files[f"{self.unit}.{target}.ptx"], files[f"{self.unit}.{target}.cubin"] = (
                module.ptx.encode(),
                module.cubin,
            )
            builds[str(target)] = {
                "log": module.log,
                "lowered": list(module.lowered.items()),
                "kernels": types["kernels"],
                "variables": types["variables"],
            }
        sources, version = list(self.request.sources.own.items()), self.request.installation.version
        described = {"sources": sources, "nvrtc": version, "targets": list(builds.items())}
        return files | {f"{self.unit}.json": json.dumps(described, sort_keys=True).encode()}
