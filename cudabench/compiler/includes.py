"""Gathering a source and the user's headers into memory.

NVRTC matches in-memory headers by their literal spelling, so each file gets one name that mentions no
folder of this machine, and the directives that reach it are respelled to that name.
"""

import copy
import functools
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from cudabench.compiler import standins, text

_INCLUDE = re.compile(
    r'(#[ \t]*include[ \t]*|__has_include[ \t]*\([ \t]*)(?:"([^"\n\0]+)"|<([^<>\n\0]+)>)',
)

Stamp = tuple[int, int]


def stamp(file: str) -> Stamp | None:
    """Return a file's size and time, which change when it is rewritten, or None if it is missing."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def respell_includes(source: str, resolve: Callable[[str, bool], str | None]) -> str:
    """Rewrite each #include to the name that `resolve(spelling, quoted)` returns, unless that is None."""

    def replace(match: re.Match[str]) -> str:
        directive, quoted, angled = match.groups()
        spelled = quoted or angled
        name = resolve(spelled.replace("\\", "/"), bool(quoted))
        return match[0] if name in (None, spelled) else f'{directive}"{name}"'

    return _INCLUDE.sub(replace, source)


def header_in(directive: str) -> tuple[str, bool]:
    """Return the header that an #include names, or "" if a macro does, and whether it is in quotes."""
    match = _INCLUDE.match(directive)
    return ((match[2] or match[3]).replace("\\", "/"), bool(match[2])) if match else ("", False)


def _is_absolute(spelled: str) -> bool:
    """Say whether a name starts at a root. Windows's rule covers both /usr/x.h and C:/x.h."""
    return bool(PureWindowsPath(spelled).root)


def sibling(includer: str, spelled: str) -> str:
    """Return the name that a quoted include has if it lies beside the file that includes it."""
    if _is_absolute(spelled):
        return posixpath.normpath(spelled)
    return posixpath.normpath(posixpath.join(posixpath.dirname(includer), spelled))


@dataclass
class Sources:
    """A snapshot of a source and the headers that it reaches, other than the toolkit's."""

    name: str
    given: Mapping[str, str]  # the headers that were passed as text, by name
    folder: Path  # where the main source's quoted includes are looked for
    include_dirs: list[Path]
    texts: dict[str, str] = field(default_factory=dict)  # as NVRTC sees them, the main source too
    own: dict[str, str] = field(default_factory=dict)  # the user's files, as written but cleaned
    toolkit_headers: set[str] = field(default_factory=set)  # names left to the toolkit
    given_used: dict[str, str] = field(default_factory=dict)  # the part of `given` that is included
    files_used: dict[str, Stamp | None] = field(default_factory=dict)  # the headers read from disk
    # The headers that have a name, and whose own includes are still to be followed, with their folders.
    _unscanned: list[tuple[str, str, Path | None]] = field(default_factory=list)
    _names: dict[tuple[str, str], str] = field(default_factory=dict)  # by origin and key

    def copy(self) -> "Sources":
        return Sources(**{name: copy.copy(value) for name, value in vars(self).items()})

    def add_source(self, source: str) -> None:
        """Add the main source, and with it every header that it reaches."""
        self._add(self.name, source, own=True, folder=None)
        self._scan()

    def add_prelude(self, declarations: str) -> None:
        """Add the header that is included before the main source."""
        self._add(standins.PRELUDE, text.clean(declarations, "the defines"), own=False, folder=None)
        self._scan()

    def add_computed(self, spelled: str) -> bool:
        """Supply a header whose name came out of a macro. Return False if there is none to supply."""
        if spelled in self.texts or not (name := self.include(spelled)):
            return False
        self.texts.setdefault(spelled, f'#include "{name}"\n')
        return True

    def include(self, spelled: str) -> str | None:
        """Add a header as if the main source had included it. Return its name, or None if it is not found."""
        name = self._resolve(spelled.replace("\\", "/"), True, self.name, None)
        self._scan()
        return name

    def _add(self, name: str, content: str, own: bool, folder: Path | None) -> None:
        self.texts[name] = ""  # headers may include each other
        if own:
            self.own[name] = content
        self._unscanned.append((name, content, folder))

    def _scan(self) -> None:
        """Follow the includes of all that was added. A loop, since headers may nest deeper than Python."""
        for name, content, folder in self._unscanned:  # which grows meanwhile
            resolve = functools.partial(self._resolve, includer=name, folder=folder)
            self.texts[name] = respell_includes(content, resolve)
        self._unscanned.clear()

    def _resolve(self, spelled: str, quoted: bool, includer: str, folder: Path | None) -> str | None:
        """Find and add the header that `includer` asks for. Return its name, or None to leave it to the
        toolkit.

        `folder` is where the includer lies on disk, and None for one that was passed as text.
        """
        plain = posixpath.normpath(spelled)
        beside = sibling(includer, spelled)
        if quoted and folder and os.path.isfile(folder / spelled):
            return self._add_file(folder / spelled, beside)
        keys = (beside, plain) if quoted and not folder else (plain,)
        for key in keys:
            if key in self.given:
                self.given_used[key] = self.given[key]
                return self._add_once("given", key, key, lambda: self.given_used[key])  # noqa: B023
        roots = [self.folder, *self.include_dirs] if quoted else self.include_dirs
        for root in roots:
            if os.path.isfile(root / spelled):
                return self._add_file(root / spelled, plain)
        if plain in standins.HEADERS:
            return self._add_once("stand-in", plain, plain, lambda: standins.HEADERS[plain])
        self.toolkit_headers.add(spelled)
        return None

    def _add_file(self, file: Path, name: str) -> str:
        real = os.path.realpath(file)
        self.files_used.setdefault(real, stamp(real))
        name = file.name if _is_absolute(name) else name
        return self._add_once("file", real, name, lambda: text.read(file), file.parent)

    def _add_once(
        self, origin: str, key: str, name: str, read: Callable[[], str], folder: Path | None = None
    ) -> str:
        """Add a header unless it is there already, and return its name. `key` identifies it within its
        origin.
        """
        if (origin, key) not in self._names:
            while name in self.texts:  # another header already has this name
                name = f"_/{name}"
            self._names[origin, key] = name
            self._add(name, text.clean(read(), name), own=origin != "stand-in", folder=folder)
        return self._names[origin, key]
