"""What the magics for whole programs remember, which is the groups of files."""

import argparse
import sys
from collections.abc import Mapping

from IPython.core.error import UsageError
from IPython.display import display

from cudabench.compiler import cells, request, text
from cudabench.executables.run import Options, run
from cudabench.magics import defaults

_SHARED = "shared"  # the group whose files join every build


class Groups:
    """The files that %%cuda_group_save has kept, by group and then by name."""

    def __init__(self) -> None:
        self._files: dict[str, dict[str, str]] = {}

    def save(self, group: str, name: str, source: str) -> None:
        if not name.endswith((".cu", ".h", ".cuh", ".hpp")):
            raise UsageError(f"The name {name!r} must end in .cu or .h.")
        self._files.setdefault(group, {})[request.header_name(name)] = text.clean(source, name)

    def delete(self, group: str) -> None:
        self._files.pop(group, None)

    def run_group(self, given: argparse.Namespace, headers: Mapping[str, str]) -> None:
        if not any(name.endswith(".cu") for name in self._files.get(given.group, ())):
            known = ", ".join(self._files) or "none"
            raise UsageError(
                f"The group {given.group!r} has no .cu file. Use %%cuda_group_save. Groups: {known}."
            )
        self._run(self._files[given.group], given, headers)

    def run_cell(self, source: str, given: argparse.Namespace, headers: Mapping[str, str]) -> None:
        self._run({"cell.cu": text.clean(source, "cell.cu")}, given, headers)

    def _run(self, files: dict[str, str], given: argparse.Namespace, headers: Mapping[str, str]) -> None:
        chosen = dict(defaults.current)
        for name in chosen:
            if getattr(given, name) is not None:
                chosen[name] = getattr(given, name)
        profiler_command = [chosen["profiler"], *_split_arguments(chosen["profiler_args"])]
        options = Options(
            compiler=_split_arguments(chosen["compiler_args"]),
            profiler=profiler_command if given.profile else [],
            timeit=given.timeit,
            check=given.check,
            counters=given.counters,
            path=given.path,
        )
        common = {name: source for name, source in headers.items() if not name.endswith(".cu")}
        common |= self._files.get(_SHARED, {})
        run(files | {name: source for name, source in common.items() if name not in files}, options, display)


def _split_arguments(arguments: str) -> list[str]:
    """Split the compiler's or the profiler's arguments. A backslash means what it does in the local shell."""
    try:
        return cells.split(arguments, backslash_escapes=sys.platform != "win32")
    except ValueError:
        raise UsageError("A quote is never closed in the compiler's or the profiler's arguments.") from None
