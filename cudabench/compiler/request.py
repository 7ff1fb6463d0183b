"""Checking the arguments of `cudabench.compile`, and taking a snapshot of the files that they name."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from cudabench import settings, toolkit
from cudabench.compiler import macros, pool, targets, text
from cudabench.compiler.includes import Sources
from cudabench.compiler.job import Installation
from cudabench.errors import CompileError

DEFAULT_NAME = "kernel.cu"

# Options that cudabench acts on itself, by each of their spellings.
_TAKEN = {
    **dict.fromkeys(["-I", "--include-path"], "folder"),
    **dict.fromkeys(["-include", "--pre-include"], "header"),
    **dict.fromkeys(["-arch", "--gpu-architecture"], "arch"),
    **dict.fromkeys(["-D", "--define-macro"], "define"),
}
# NVRTC wants these joined to their values; nvcc also takes them apart.
_VALUED = {"-U", "-std", "--std", "-maxrregcount", "--maxrregcount", "-Xptxas", "--ptxas-options", *_TAKEN}
# NVRTC optimises fully by default and has no such flags.
_IGNORED = {"-O2", "-O3", "-lineinfo", "--generate-line-info", "--expt-relaxed-constexpr"}


@dataclass(frozen=True)
class Request:
    """A source and all that is needed to build it again, for instance with another template."""

    sources: Sources
    target: targets.Target
    defines: tuple[str, ...]
    pre_includes: tuple[str, ...]
    options: tuple[str, ...]
    nvrtc: str  # CUDABENCH_NVRTC at the time
    installation: Installation
    toolkit: tuple[str, ...]
    cache: bool


def prepare(
    source: object,
    name: object,
    headers: object,
    defines: object,
    include_dirs: object,
    options: object,
    arch: object,
    capability: Callable[[], int | None],
    cache: bool,
) -> Request:
    """`capability` asks for the GPU's, for the default target."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise CompileError(f"name is {name!r}. Give one line of text, such as 'kernel.cu'.")
    folder = Path.cwd()
    if isinstance(source, os.PathLike):
        file = Path(source).absolute()
        folder, name = file.parent, file.name if name == DEFAULT_NAME else name
    elif isinstance(source, str) and re.fullmatch(r"[\w./\\:-]{1,250}\.cuh?", source):
        raise CompileError(f"The source {source!r} looks like a file name. Pass Path({source!r}) to read it.")
    # PTX cannot spell these two characters in a file name.
    name = name.replace("\\", "/").replace('"', "'")
    taken, rest = _split_options(strings(options, "options"))
    folders = [Path(os.path.expanduser(each)).absolute() for each in strings(include_dirs, "include_dirs")]
    folders += [Path(each).absolute() for each in taken["folder"]]
    if missing := [each for each in folders if not each.is_dir()]:
        raise CompileError(f"The include folder {missing[0]} does not exist. Check its spelling.")
    given = {header_name(key): _text(value, f"header {key}") for key, value in _items(headers, "headers")}

    cleaned = text.clean(_text(source, "source"), name)

    pool.warm_up()  # while the driver is asked
    gpu = capability() if arch is None and not taken["arch"] else None
    installation = pool.installation()
    toolkit_folders = toolkit.header_folders(installation.file, installation.version[0])
    sources = Sources(
        name, given, folder, [each for each in folders if each not in map(Path, toolkit_folders)]
    )
    sources.add_source(cleaned)
    if len(chosen := {str(each) for each in [arch, *taken["arch"]] if each is not None}) > 1:
        raise CompileError(f"Two targets were given: {' and '.join(sorted(chosen))}. Keep one.")
    supported = installation.targets
    return Request(
        sources=sources,
        target=targets.parse(chosen.pop(), supported) if chosen else targets.default(gpu, supported),
        defines=(*macros.spell(defines), *taken["define"]),
        pre_includes=tuple(sources.include(each) or each for each in taken["header"]),
        options=rest,
        nvrtc=settings.nvrtc_file(),
        installation=installation,
        toolkit=tuple(toolkit_folders),
        cache=cache,
    )


def strings(value: object, what: str) -> tuple[str, ...]:
    """The items of a list of text or paths. One alone counts as a list of one."""
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for item in items:
        if not isinstance(item, str | os.PathLike) or re.search(r"[\0\n]", str(item)):
            raise CompileError(f"{what} holds {item!r}. Give a list of one-line strings.")
    return tuple(map(str, items))


def header_name(name: object) -> str:
    if not isinstance(name, str) or not name.isprintable() or not name.strip() or '"' in name:
        raise CompileError(f"{name!r} cannot be the name of a header. Use a file name, such as 'scale.cuh'.")
    return posixpath.normpath(name.replace("\\", "/"))


def _items(value: object, what: str) -> Iterable[tuple[object, object]]:
    if value is not None and not isinstance(value, Mapping):
        raise CompileError(f"{what} is a {type(value).__name__}. Give a dict, by name.")
    return value.items() if value else ()


def _text(value: object, what: str) -> str:
    if isinstance(value, os.PathLike):
        return text.read(Path(value))
    if isinstance(value, bytes):
        return text.decode(value)
    if not isinstance(value, str):
        raise CompileError(f"The {what} is of type {type(value).__name__}. Give text or a Path.")
    return value


def _split_options(options: tuple[str, ...]) -> tuple[dict[str, list[str]], tuple[str, ...]]:
    taken: dict[str, list[str]] = {purpose: [] for purpose in _TAKEN.values()}
    rest = []
    words = iter(options)
    for word in words:
        flag, _, value = word.partition("=")
        if word in _VALUED:
            if not (value := next(words, "")):
                raise CompileError(f"The option {word} needs a value after it.")
            word = f"{flag}={value}"
        elif word[:2] in ("-I", "-D"):
            flag, value = word[:2], word[2:].removeprefix("=").strip()
        if flag in ("-dlto", "--dlink-time-opt"):
            raise CompileError(f"{flag} leaves nothing to launch. Drop it and use program.artifact('ltoir').")
        if flag in _TAKEN:
            taken[_TAKEN[flag]].append(value)
        elif word not in _IGNORED:
            rest.append(word)
    return taken, tuple(rest)
