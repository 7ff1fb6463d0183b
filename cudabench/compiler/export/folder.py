"""A generated package's folder: which files are ours, and replacing them all at once."""

import ctypes
import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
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
    except (OSError, ValueError, TypeError, KeyError):
        raise CudabenchError(
            f"{folder / MANIFEST} is damaged, or not cudabench's. Build into a new folder."
        ) from None
    if newer:
        raise CudabenchError(
            f"{folder} has format {found['format']}, which needs a newer cudabench. Upgrade it."
        )
    return found


def intact(folder: Path, name: str, old: Mapping[str, Any]) -> bytes | None:
    """Return a file's content if it is still as the manifest `old` records it, and otherwise None."""
    file = folder / name
    return data if file.is_file() and digest(data := file.read_bytes()) == old["files"].get(name) else None


def replace(folder: Path, files: Mapping[str, bytes], old: Mapping[str, Any]) -> None:
    """Put these files in place of those that the manifest `old` lists, and keep all others."""
    for name in {*files, *old["files"]} - {MANIFEST}:
        if os.path.lexists(folder / name) and intact(folder, name, old) is None:
            raise CudabenchError(
                f"{folder / name} is not as cudabench wrote it, so nothing was changed. Move or delete it."
            )
    folder = folder.resolve()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as scratch:
            fresh, ours = Path(scratch, "new"), {*old["files"], MANIFEST, "__pycache__"}
            if folder.exists():
                shutil.copytree(
                    folder, fresh, symlinks=True, ignore=lambda at, _: ours if Path(at) == folder else ()
                )
            fresh.mkdir(exist_ok=True)
            for name, data in files.items():
                (fresh / name).write_bytes(data)
            _swap(fresh, folder, Path(scratch, "old"))
    except OSError as error:
        raise CudabenchError(
            f"The package cannot be written to {folder}: {error}. Name another folder."
        ) from None


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step, where the system can."""
    if sys.platform != "linux" or not (rename := getattr(ctypes.CDLL(None), "renameat2", None)):
        return False
    at_fdcwd, rename_exchange = -100, 2
    return not rename(
        at_fdcwd, os.fsencode(one), at_fdcwd, os.fsencode(other), ctypes.c_uint(rename_exchange)
    )


def _swap(fresh: Path, folder: Path, aside: Path) -> None:
    if not folder.exists():
        fresh.rename(folder)
    elif not _exchange(fresh, folder):
        folder.rename(aside)
        try:
            fresh.rename(folder)
        except BaseException:
            aside.rename(folder)
            raise
