"""Reading nvcc's command line into options and input files, by the list that nvcc's own --help gives."""

import functools
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cudabench.compiler import text
from cudabench.errors import CompileError

_MAX_OPTION_FILES = 100
_OPTION_IN_HELP = re.compile(r"^(--[\w-]+) +([<{\[e].*?)? *\((-[\w-]+)\) *$", re.M)
_VALUE_NOT_IN_HELP = ("-MF",)
_JOINED_TO_VALUE = ("-I", "-L", "-l", "-D", "-U", "-o")


class Argument(NamedTuple):
    """An option under its short name, with its value if it takes one. An input file has an empty `flag`."""

    flag: str
    value: str | None = None

    @property
    def words(self) -> list[str]:
        return [word for word in self if word]

    def __str__(self) -> str:
        return "=".join(self.words)


def parse(words: Sequence[str], nvcc: str) -> list[Argument]:
    """Read a command line, and the files of options that it names. Unknown options stay as they are."""
    known = _options(nvcc)
    arguments = []
    remaining = list(reversed(words))
    option_files = 0
    while remaining:
        word = remaining.pop()
        spelling, equals, value = word.partition("=")
        flag, takes_value = known.get(spelling, ("", False))
        if takes_value and not equals:
            if not remaining:
                raise CompileError(f"The option {word} needs a value after it.")
            value = remaining.pop()
        if flag == "-optf":
            option_files += 1
            if option_files > _MAX_OPTION_FILES:
                raise CompileError(f"The file of options {value} includes itself.")
            for file in reversed([value] if Path(value).exists() else value.split(",")):
                remaining += reversed(_read_options(Path(file)))
        elif takes_value:
            if value:
                arguments.append(Argument(flag, value))
        elif flag and not equals:
            arguments.append(Argument(flag))
        elif word.startswith(_JOINED_TO_VALUE):
            arguments.append(Argument(word[:2], word[2:]))
        elif word:
            arguments.append(Argument(word) if word.startswith("-") else Argument("", word))
    return arguments


def words_of(arguments: Sequence[Argument]) -> list[str]:
    return [word for argument in arguments for word in argument.words]


def values(arguments: Sequence[Argument], flag: str) -> list[str]:
    """Return what follows each use of a flag or, for the empty flag, the input files."""
    return [each.value for each in arguments if each.flag == flag and each.value]


def has(arguments: Sequence[Argument], *flags: str) -> bool:
    return any(each.flag in flags for each in arguments)


def without(arguments: Sequence[Argument], *flags: str) -> list[Argument]:
    return [each for each in arguments if each.flag not in flags]


@functools.cache
def _options(nvcc: str) -> dict[str, tuple[str, bool]]:
    """Return, by each spelling of an option, its short name and whether it takes a value."""
    manual = subprocess.run([nvcc, "--help"], capture_output=True, text=True, errors="replace").stdout
    known = {}
    for long, value, short in _OPTION_IN_HELP.findall(manual):
        known[long] = known[short] = (short, bool(value) or short in _VALUE_NOT_IN_HELP)
    return known


def _read_options(file: Path) -> list[str]:
    try:
        return shlex.split(text.read(file))
    except ValueError:
        raise CompileError(f"A quote is never closed in {file}.") from None
