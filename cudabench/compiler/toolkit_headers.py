"""Reading the toolkit's headers into memory, which a compiler child does once for many compiles."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cudabench.compiler import text
from cudabench.compiler.includes import Stamp, respell_includes, sibling, stamp


@dataclass(frozen=True)
class _Header:
    stamp: Stamp | None
    text: str
    includes: list[str]


class ToolkitHeaders:
    """The headers in some include folders. Each is read again only when its file changes."""

    def __init__(self, folders: tuple[str, ...]) -> None:
        self.folders = folders
        self._by_file: dict[str, _Header] = {}

    def gather(self, names: Iterable[str]) -> tuple[dict[str, str], dict[str, Stamp | None]]:
        """Return the texts of these headers and of all that they may include, and their files' stamps."""
        texts: dict[str, str] = {}
        stamps: dict[str, Stamp | None] = {}
        pending = list(names)
        while pending:
            name = pending.pop()
            if name in texts or not (file := self._find(name)):
                continue
            stamps[file] = stamp(file)
            header = self._by_file.get(file)
            if not header or header.stamp != stamps[file]:
                header = self._by_file[file] = self._read(name, file, stamps[file])
            texts[name] = header.text
            pending += header.includes
        return texts, stamps

    def _read(self, name: str, file: str, file_stamp: Stamp | None) -> _Header:
        includes = []

        def resolve(spelled: str, quoted: bool) -> str:
            beside = sibling(name, spelled)
            resolved = beside if quoted and self._find(beside) else spelled
            includes.append(resolved)
            return resolved

        respelled = respell_includes(text.decode(Path(file).read_bytes()), resolve)
        return _Header(file_stamp, respelled, includes)

    def _find(self, name: str) -> str | None:
        candidates = (os.path.join(folder, name) for folder in self.folders)
        return next(filter(os.path.isfile, candidates), None)
