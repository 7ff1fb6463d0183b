"""What the magics for whole programs remember, which is the groups of files."""

import argparse
import shlex
from collections.abc import Mapping

from IPython.core.error import UsageError
from IPython.display import display

from cudabench.compiler import request, text
from cudabench.executables.run import Options, run
from cudabench.magics import defaults

_SHARED = "shared"


class Groups:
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
        chosen = {
            name: old if (new := getattr(given, name)) is None else new
            for name, old in defaults.current.items()
        }
        try:
            compiler, profiler = (shlex.split(chosen[name]) for name in ("compiler_args", "profiler_args"))
        except ValueError:
            raise UsageError(
                "A quote is never closed in the compiler's or the profiler's arguments."
            ) from None
        profiling = [chosen["profiler"], *profiler] * given.profile
        options = Options(compiler, profiling, given.timeit, given.check, given.counters, given.path)
        included = {name: each for name, each in headers.items() if not name.endswith(".cu")}
        run(
            files
            | {
                name: each
                for name, each in (included | self._files.get(_SHARED, {})).items()
                if name not in files
            },
            options,
            display,
        )
