"""The flags of the magics for whole programs, and Tab completion for all the magics."""

import argparse
from collections.abc import Mapping
from typing import Any

from cudabench.compiler import cells
from cudabench.compiler.cells import KERNEL, Parser
from cudabench.magics import flag_variables

TRUE_OR_FALSE = ("true", "false")

PROBE = Parser("@cuda_probe", "")
LOG = Parser("@cuda_log", "")

PROGRAM = Parser("@@cuda", "Build the cell with nvcc, as a whole program with main(), and run it.")
GROUP_RUN = Parser("@cuda_group_run", "Build a group's files, with those of the group shared, and run them.")
FOLDER_RUN = Parser("@@cuda_run", "Build the files that @@cuda --name has written to src/, and run them.")
_RUNNING = (PROGRAM, GROUP_RUN, FOLDER_RUN)
for _parser in _RUNNING:
    _parser.add_argument("--args", metavar='"ARGS"', help="for the program")
    _parser.add_argument("--input", metavar='"TEXT"', help=r"its standard input, where \n starts a new line")
    _parser.add_argument("-c", "--compiler-args", metavar='"ARGS"', help="for nvcc")
    _parser.add_argument("-t", "--timeit", action="store_true", help="show its time instead of its output")
    _parser.add_argument("-p", "--profile", action="store_true", help="run it under a profiler")
    _parser.add_argument("-l", "--profiler", choices=("ncu", "nsys"), help="which one (default: ncu)")
    _parser.add_argument("-a", "--profiler-args", metavar='"ARGS"', help="for the profiler")
    _parser.add_argument("--check", action="store_true", help="find the bugs of its launches, on the CPU")
    _parser.add_argument("--counters", action="store_true", help="count their memory traffic, on the CPU")
    _parser.add_argument("--path", choices=("auto", "runtime", "cpu"), help="where it runs")
PROGRAM.add_argument("-n", "--name", help="only write the cell to src/NAME, as nvcc_plugin did")
PROGRAM.add_argument("--compile", type=str.lower, choices=TRUE_OR_FALSE, help="with --name, run it too")

GROUP_SAVE = Parser("@@cuda_group_save", "Keep the cell as a file of a group.")
GROUP_SAVE.add_argument("-n", "--name", required=True, help="ends in .cu, .cpp, .c or .h")
GROUP_DELETE = Parser("@cuda_group_delete", "Forget a group's files.")
for _parser in (GROUP_RUN, GROUP_SAVE, GROUP_DELETE):
    _parser.add_argument("-g", "--group", required=True)

# The flags whose value is for another program, by each of their spellings.
_FORWARDING_FLAGS = {
    "-c": "--compiler-args",
    "--compiler-args": "--compiler-args",
    "-a": "--profiler-args",
    "--profiler-args": "--profiler-args",
    "--args": "--args",
    "--input": "--input",
}


def parse(
    parser: argparse.ArgumentParser, line: str, namespace: Mapping[str, Any] | None = None
) -> argparse.Namespace:
    """Read the flags in the line of one of the magics above, with the variables of the `namespace`."""
    expanded = flag_variables.expand(line, namespace or {})
    words = cells.words_of(parser, expanded.line)
    if parser in _RUNNING:
        words = _attach_forwarded_options(words)
    words = [word.replace("\\n", "\n") if word.startswith("--input=") else word for word in words]
    return parser.parse_args(list(map(expanded.filled, words)))


def _attach_forwarded_options(words: list[str]) -> list[str]:
    """Turn `-c -O3` into `--compiler-args=-O3`, since argparse would take -O3 for a flag of ours."""
    attached = []
    remaining = iter(words)
    for word in remaining:
        if word in _FORWARDING_FLAGS:
            attached.append(f"{_FORWARDING_FLAGS[word]}={next(remaining, '')}")
        else:
            attached.append(word)
    return attached


_COMMON_NVRTC_OPTIONS = (
    "--use_fast_math",
    "--maxrregcount=",
    "--fmad=false",
    "--ftz=true",
    "--std=c++20",
    "-G",
    "-DNDEBUG",
)


def complete(shell: Any, event: Any) -> list[str]:
    """List what Tab offers on the line of a %%cuda_kernel or %%cuda. This is an IPython completion hook."""
    *earlier, partial = event.text_until_cursor.split("\n")[-1].split(" ")
    whole_program = earlier[0].strip() in ("%%cuda", "%%cu")
    if "--" in earlier:
        candidates = list(_COMMON_NVRTC_OPTIONS)
    elif whole_program:
        candidates = [*PROGRAM._option_string_actions]
    elif earlier[-1] == "-a":
        from cudabench.compiler import pool

        targets = pool.installation().targets
        candidates = [f"{kind}_{target}" for kind in ("sm", "compute") for target in targets]
    else:
        candidates = [*KERNEL._option_string_actions, "--"]
    return [candidate for candidate in candidates if candidate.startswith(partial)]
