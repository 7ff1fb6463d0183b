"""What the magics for whole programs remember, which is the groups of files."""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

from IPython.core.error import UsageError
from IPython.display import display

from cudabench.compiler import cells, request, text
from cudabench.compiler.workspace import SOURCE_SUFFIXES
from cudabench.executables.run import Options, run
from cudabench.magics import defaults, flags

_SHARED = "shared"  # the group whose files join every build
_FOLDER = Path("src")  # where nvcc_plugin kept its files
_SUFFIXES = (*SOURCE_SUFFIXES, ".h", ".cuh", ".hpp")


class Groups:
    """The files that %%cuda_group_save has kept, by group and then by name."""

    def __init__(self) -> None:
        self._files: dict[str, dict[str, str]] = {}

    def save(self, group: str, name: str, source: str) -> None:
        self._files.setdefault(group, {})[_file_name(name)] = text.clean(source, name)

    def delete(self, group: str) -> None:
        self._files.pop(group, None)

    def run_group(self, given: argparse.Namespace, headers: Mapping[str, str]) -> None:
        if not any(name.endswith(SOURCE_SUFFIXES) for name in self._files.get(given.group, ())):
            known = ", ".join(self._files) or "none"
            raise UsageError(
                f"The group {given.group!r} has no .cu file. Use %%cuda_group_save. Groups: {known}."
            )
        self._run(self._files[given.group], given, headers)

    def run_cell(self, source: str, given: argparse.Namespace, headers: Mapping[str, str]) -> None:
        self._run({"cell.cu": text.clean(source, "cell.cu")}, given, headers)

    def write_to_folder(self, source: str, given: argparse.Namespace, headers: Mapping[str, str]) -> None:
        """Write a cell to a file, as nvcc_plugin did, since its notebooks give that file to !nvcc."""
        if str(given.compiler_args).lower() in flags.TRUE_OR_FALSE:  # there, -c stood for --compile
            given.compile, given.compiler_args = given.compiler_args.lower(), None
        name = _file_name(given.name)
        file = _FOLDER / name
        if not file.resolve().is_relative_to(_FOLDER.resolve()):
            raise UsageError(f"The name {name!r} leads out of the folder {_FOLDER}. Use a plain name.")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text.clean(source, name), encoding="utf-8")
        except OSError as error:
            raise UsageError(f"{file} cannot be written: {error.strerror}.") from None
        if given.compile == "true" and name.endswith(SOURCE_SUFFIXES):
            files = _in_folder()
            self._run({name: files[name]}, given, {**headers, **files})
        else:
            print(f"File written in {file.absolute()}")

    def run_folder(self, given: argparse.Namespace, headers: Mapping[str, str]) -> None:
        files = _in_folder()
        if not any(name.endswith(SOURCE_SUFFIXES) for name in files):
            raise UsageError(f"The folder {_FOLDER} has no .cu file. Write one with %%cuda --name NAME.cu.")
        self._run(files, given, headers)

    def _run(self, files: dict[str, str], given: argparse.Namespace, headers: Mapping[str, str]) -> None:
        chosen = dict(defaults.current)
        for name in chosen:
            if getattr(given, name) is not None:
                chosen[name] = getattr(given, name)
        profiler_command = [chosen["profiler"], *_split_arguments(chosen["profiler_args"])]
        options = Options(
            compiler=_split_arguments(chosen["compiler_args"]),
            profiler=profiler_command if given.profile else [],
            arguments=_split_arguments(given.args or ""),
            input=given.input if given.input is None else given.input.removesuffix("\n") + "\n",
            timeit=given.timeit,
            check=given.check,
            counters=given.counters,
            path=given.path,
        )
        files = self._files.get(_SHARED, {}) | files
        units = [name for name in files if name.endswith(SOURCE_SUFFIXES)]
        run({**headers, **files}, units, options, display)


def _file_name(name: str) -> str:
    if not name.endswith(_SUFFIXES):
        raise UsageError(f"The name {name!r} must end in .cu, .cpp, .c or .h.")
    return request.header_name(name)


def _in_folder() -> dict[str, str]:
    files = sorted(file for file in _FOLDER.rglob("*") if file.suffix in _SUFFIXES and file.is_file())
    names = (file.relative_to(_FOLDER) for file in files)
    visible = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    return {name.as_posix(): text.read(_FOLDER / name) for name in visible}


def _split_arguments(arguments: str) -> list[str]:
    """Split the arguments for another program. A backslash means what it does in the local shell."""
    try:
        return cells.split(arguments, backslash_escapes=sys.platform != "win32")
    except ValueError:
        raise UsageError("A quote is never closed in -c, -a or --args.") from None
