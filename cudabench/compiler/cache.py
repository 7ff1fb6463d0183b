"""The disk cache of compiler answers. Any trouble with it only means compiling again."""

import contextlib
import functools
import hashlib
import json
import os
import re
import tempfile
import zlib
from pathlib import Path
from typing import Any

from cudabench import settings

# Only files of this shape are ever deleted, whatever else the folder holds.
_CACHE_FILE = re.compile(r"[0-9a-f]{64}\.(entry|\w+\.partial)")
# Bytes written to each folder since it was last measured.
_written: dict[Path, int] = {}


@functools.cache
def _code_digest() -> str:
    """Hash the compiler's own Python code, so that another version never reads these entries."""
    package = Path(__file__).parent.parent
    files = sorted([*package.glob("compiler/**/*.py"), *package.glob("ptx/*.py")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def key(*parts: object) -> str:
    """Hash these JSON-ready parts, together with the code that turns them into an answer."""
    return hashlib.sha256(json.dumps([_code_digest(), *parts], sort_keys=True).encode()).hexdigest()


def load(name: str) -> Any:
    """Return the value stored under a key, or None if it is missing or damaged."""
    if not settings.cache_bytes():
        return None
    file = settings.cache_folder() / f"{name}.entry"
    try:
        stored_name, value = json.loads(zlib.decompress(file.read_bytes()))  # zlib checks a checksum
    except (OSError, ValueError, TypeError, zlib.error):
        return None
    with contextlib.suppress(OSError):
        os.utime(file)  # marks it as recently used
    return value if stored_name == name else None


def store(name: str, value: object) -> None:
    """Store a JSON-ready value under a key, and keep the folder within its size limit."""
    folder = settings.cache_folder()
    limit = settings.cache_bytes()
    data = zlib.compress(json.dumps([name, value]).encode(), 1)
    if len(data) > limit:
        return
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(".partial", f"{name}.", folder)
        with open(descriptor, "wb") as stream:
            stream.write(data)
        os.replace(partial, folder / f"{name}.entry")  # other processes see all of it or none
        # Measuring a full folder costs as much as a compile, so leave a margin and do it seldom.
        margin = limit // 16
        _written[folder] = _written.get(folder, limit) + len(data)
        if _written[folder] > margin:
            _written[folder] = 0
            _prune(folder, limit - margin)


def _prune(folder: Path, limit: int) -> None:
    """Delete the least recently used entries until the rest fit in `limit` bytes."""
    entries = []
    for entry in os.scandir(folder):
        if _CACHE_FILE.fullmatch(entry.name):
            with contextlib.suppress(OSError):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = 0
    for _, size, file in sorted(entries, reverse=True):
        total += size
        if total > limit:
            with contextlib.suppress(OSError):
                os.unlink(file)
