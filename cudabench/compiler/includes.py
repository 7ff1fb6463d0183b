"""Gathering every header of a compile into memory.

NVRTC matches in-memory headers by their literal spelling, so each file gets one name that mentions no
folder of this machine, and the directives that reach it are respelled to that name.
"""

import copy
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from cudabench.compiler import standins, text

_INCLUDE = re.compile(
    r'(#[ \t]*include[ \t]*|__has_include[ \t]*\([ \t]*)(?:"([^"\n\0]+)"|<([^>\n\0]+)>)',
)

Stamp = tuple[int, int]


def stamp(file: str) -> Stamp | None:
    """What changes when a file is rewritten."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _respell(source: str, resolve: Callable[[str, bool], str | None]) -> str:
    def replace(match: re.Match[str]) -> str:
        spelled = match[2] or match[3]
        name = resolve(spelled.replace("\\", "/"), bool(match[2]))
        return match[0] if name in (None, spelled) else f'{match[1]}"{name}"'

    return _INCLUDE.sub(replace, source)


def _is_absolute(spelled: str) -> bool:
    """Windows's rule covers both /usr/x.h and C:/x.h."""
    return bool(PureWindowsPath(spelled).root)


def _sibling(includer: str, spelled: str) -> str:
    if _is_absolute(spelled):
        return posixpath.normpath(spelled)
    return posixpath.normpath(posixpath.join(posixpath.dirname(includer), spelled))


@dataclass
class Sources:
    """A snapshot of a source and the headers that it reaches, other than the toolkit's."""

    name: str
    given: Mapping[str, str]
    folder: Path
    include_dirs: list[Path]
    texts: dict[str, str] = field(default_factory=dict)  # as NVRTC sees them, the main source too
    own: dict[str, str] = field(default_factory=dict)  # the user's files, as written but cleaned
    elsewhere: set[str] = field(default_factory=set)  # names left to the toolkit
    given_used: dict[str, str] = field(default_factory=dict)
    files_used: dict[str, Stamp | None] = field(default_factory=dict)
    _names: dict[tuple[str, str], str] = field(default_factory=dict)

    def copy(self) -> "Sources":
        return Sources(**{name: copy.copy(value) for name, value in vars(self).items()})

    def add_source(self, source: str) -> None:
        self._add(self.name, source, own=True, folder=None)

    def add_prelude(self, declarations: str) -> None:
        self._add(standins.PRELUDE, text.clean(declarations, "the defines"), own=False, folder=None)

    def add_computed(self, spelled: str) -> bool:
        """Supply a header whose name came out of a macro. False if there is none to supply."""
        if spelled in self.texts or not (name := self.include(spelled)):
            return False
        self.texts.setdefault(spelled, f'#include "{name}"\n')
        return True

    def include(self, spelled: str) -> str | None:
        """Add a header as if the main source had included it, and give its name."""
        return self._resolve(spelled.replace("\\", "/"), True, self.name, None)

    def _add(self, name: str, content: str, own: bool, folder: Path | None) -> None:
        self.texts[name] = ""  # headers may include each other
        if own:
            self.own[name] = content
        self.texts[name] = _respell(
            content, lambda spelled, quoted: self._resolve(spelled, quoted, name, folder)
        )

    def _resolve(self, spelled: str, quoted: bool, includer: str, folder: Path | None) -> str | None:
        plain = posixpath.normpath(spelled)
        beside = _sibling(includer, spelled)
        if quoted and folder and os.path.isfile(folder / spelled):
            return self._file(folder / spelled, beside)
        for key in (beside, plain) if quoted and not folder else (plain,):
            if key in self.given:
                self.given_used[key] = self.given[key]
                return self._once("given", key, key, lambda: self.given_used[key])  # noqa: B023
        for root in [self.folder] * quoted + self.include_dirs:
            if os.path.isfile(root / spelled):
                return self._file(root / spelled, plain)
        if plain in standins.HEADERS:
            return self._once("stand-in", plain, plain, lambda: standins.HEADERS[plain])
        self.elsewhere.add(spelled)
        return None

    def _file(self, file: Path, name: str) -> str:
        real = os.path.realpath(file)
        self.files_used.setdefault(real, stamp(real))
        name = file.name if _is_absolute(name) else name
        return self._once("file", real, name, lambda: text.read(file), file.parent)

    def _once(
        self, kind: str, key: str, name: str, read: Callable[[], str], folder: Path | None = None
    ) -> str:
        if (kind, key) not in self._names:
            while name in self.texts:
                name = f"_/{name}"
            self._names[kind, key] = name
            self._add(name, text.clean(read(), name), own=kind != "stand-in", folder=folder)
        return self._names[kind, key]


class Toolkit:
    """The toolkit's headers, read once for as long as their files stay the same."""

    def __init__(self, folders: list[str]) -> None:
        self.folders = folders
        self._read: dict[str, tuple[Stamp | None, str, list[str]]] = {}

    def gather(self, names: Iterable[str]) -> tuple[dict[str, str], dict[str, Stamp | None]]:
        """The texts of these headers and all that they may include, and the stamps of their files."""
        texts: dict[str, str] = {}
        stamps: dict[str, Stamp | None] = {}
        pending = list(names)
        while pending:
            name = pending.pop()
            if name in texts or not (file := self._find(name)):
                continue
            stamps[file] = stamp(file)
            if file not in self._read or self._read[file][0] != stamps[file]:
                self._read[file] = (stamps[file], *self._load(name, file))
            _, texts[name], included = self._read[file]
            pending += included
        return texts, stamps

    def _load(self, name: str, file: str) -> tuple[str, list[str]]:
        included = []

        def resolve(spelled: str, quoted: bool) -> str:
            beside = _sibling(name, spelled)
            included.append(beside if quoted and self._find(beside) else spelled)
            return included[-1]

        return _respell(text.decode(Path(file).read_bytes()), resolve), included

    def _find(self, name: str) -> str | None:
        return next(filter(os.path.isfile, (os.path.join(folder, name) for folder in self.folders)), None)
