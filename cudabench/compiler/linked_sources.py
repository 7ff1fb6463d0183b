"""The programs that a source is linked with, as plain text that can be pickled, stored and compiled again."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cudabench.compiler.includes import Sources


@dataclass(frozen=True)
class Library:
    """A linked program's source and flags. It is compiled for the target of whatever links it."""

    label: str = field(compare=False)  # a folder's name for those of its files whose names are taken
    name: str
    texts: dict[str, str]  # its own files, with their includes respelled
    defines: tuple[str, ...]
    pre_includes: tuple[str, ...]
    options: tuple[str, ...]

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Library":
        """Make one from the JSON form of its fields."""
        flags = (tuple(data[each]) for each in ("defines", "pre_includes", "options"))
        return cls(data["label"], data["name"], data["texts"], *flags)

    def sources(self) -> Sources:
        headers = dict(self.texts)
        source = headers.pop(self.name)
        sources = Sources(self.name, headers, Path(), [])
        sources.add_source(source)
        for header in self.pre_includes:
            sources.include(header)
        return sources


def distinct(libraries: Iterable[Library]) -> tuple[Library, ...]:
    """Keep one of each, since two linked programs may both link a third."""
    found: list[Library] = []
    for library in libraries:
        if library not in found:
            found.append(library)
    return tuple(found)


def merge_files(
    own: Mapping[str, str], libraries: Sequence[Library]
) -> tuple[dict[str, str], list[dict[str, str]]]:
    """Return the texts of all files by name, and for each library the name that each of its files has there.

    Two cells are both kernel.cu unless they have labels, so a library's may become lib/kernel.cu.
    """
    files = dict(own)
    names: list[dict[str, str]] = []
    for library in libraries:
        names.append({})
        for file, text in library.texts.items():
            name = file
            while files.setdefault(name, text) != text:
                name = f"{library.label}/{name}"
            names[-1][file] = name
    return files, names
