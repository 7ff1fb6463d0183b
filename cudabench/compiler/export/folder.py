"""A generated package's folder: which files are ours, and replacing all of them or none."""

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cudabench.errors import CudabenchError

MANIFEST = "cudabench.json"
FORMAT = 1


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def as_json(value: object) -> bytes:
    return json.dumps(value, indent=1, sort_keys=True).encode() + b"\n"


def manifest(folder: Path) -> dict[str, Any]:
    """Read a package's list of its files and units. It is empty where there is no package yet."""
    if not (folder / MANIFEST).exists():
        return {"format": FORMAT, "files": {}, "units": {}}
    try:
        found: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        newer = found["format"] > FORMAT
        sound = newer or _is_sound(found)
    except (OSError, ValueError, TypeError, KeyError):
        sound = False
    if not sound:
        raise CudabenchError(f"{folder / MANIFEST} is damaged, or not cudabench's. Build into a new folder.")
    if newer:
        raise CudabenchError(
            f"{folder} has format {found['format']}, which needs a newer cudabench. Upgrade it."
        )
    return found


def _is_sound(found: Mapping[str, Any]) -> bool:
    """Whether a manifest has both of its tables, and lists only files of its own folder."""
    tables = isinstance(found["files"], dict) and isinstance(found["units"], dict)
    return tables and all(name == Path(name).name for name in found["files"])


def intact(folder: Path, name: str, old: Mapping[str, Any]) -> bytes | None:
    """Return a file's content if it is still as the manifest `old` records it, and otherwise None."""
    file = folder / name
    return data if file.is_file() and digest(data := file.read_bytes()) == old["files"].get(name) else None


def replace(folder: Path, files: Mapping[str, bytes], old: Mapping[str, Any]) -> None:
    """Put these files in place of those that the manifest `old` lists, or else change nothing.

    The folder itself and all other files stay where they are, since they may be open or someone's working
    folder. The manifest must come last in `files`.
    """
    names = list(dict.fromkeys([*old["files"], *files]))
    for name in names:
        file = folder / name
        if name == MANIFEST or not os.path.lexists(file) or intact(folder, name, old) is not None:
            continue
        if not (file.is_file() and file.read_bytes() == files.get(name)):  # as a killed build leaves it
            raise CudabenchError(
                f"{file} is not as cudabench wrote it, so nothing was changed. Move or delete it."
            )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".cudabench-", dir=folder) as scratch:
            for name, data in files.items():
                Path(scratch, f"new.{name}").write_bytes(data)
            _move_in(folder, Path(scratch), names)
        # Python would take the old bytecode for a new file of the same size and second.
        for bytecode in folder.glob("__pycache__/__init__.*.pyc"):
            bytecode.unlink(missing_ok=True)
    except OSError as error:
        raise CudabenchError(
            f"The package cannot be written to {folder}: {error}. Name another folder."
        ) from None


def _move_in(folder: Path, scratch: Path, names: Sequence[str]) -> None:
    """Replace each file by its new version in `scratch`, if it has one. After a failure, undo it all."""
    moves = []
    for name in names:
        moves += [(folder / name, scratch / f"old.{name}"), (scratch / f"new.{name}", folder / name)]
    begun = []
    try:
        for source, destination in moves:
            if source.exists():
                begun.append((source, destination))
                os.replace(source, destination)
    except BaseException:
        for source, destination in reversed(begun):
            if not source.exists():
                os.replace(destination, source)
        raise
