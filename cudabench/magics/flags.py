"""The flags of the magics."""

import argparse
import keyword
import shlex
from typing import Any, NoReturn

from IPython.core.error import UsageError


class _Parser(argparse.ArgumentParser):
    def __init__(self, magic: str, description: str, usage: str | None = None) -> None:
        super().__init__(magic, usage, description, add_help=False, allow_abbrev=False)

    def format_help(self) -> str:
        return super().format_help().replace("@", "%")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().replace('@', '%')}".strip())


def _variable(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name that a Python variable can have")
    return text


def _header(text: str) -> tuple[str, str]:
    file, _, variable = text.rpartition("=")
    if not file:
        raise argparse.ArgumentTypeError(f"{text!r} must look like FILE=PYTHON_VARIABLE")
    return file, _variable(variable)


def _define(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    return name, value if equals else "1"


# argparse treats % as a format character, so @ stands for it.
PROBE = _Parser("@cuda_probe", "")

HEADER = _Parser("@@cuda_header", "Keep the cell as an in-memory header for later cells to #include.")
HEADER.add_argument("name", metavar="NAME", help="the name to include it by, such as scale.cuh")

KERNEL = _Parser(
    "@@cuda_kernel",
    "Compile the cell with NVRTC, and bind each kernel to its own name. Launch one with "
    "name[grid, block](arguments). Everything after -- goes to NVRTC, as in -- --use_fast_math.",
    "@@cuda_kernel [LABEL] [-p VARIABLE] [-a ARCH] [-D K=V] [-I DIR] [-H FILE=PYTHON_VARIABLE] "
    "[-t 'k<float>'] [-q] [-- NVRTC options]",
)
KERNEL.add_argument("label", metavar="LABEL", nargs="?", help="names the source in messages")
KERNEL.add_argument("-p", dest="program", metavar="VARIABLE", type=_variable, help="also bind the Program")
KERNEL.add_argument("-a", dest="arch", help="sm_XX, or compute_XX to load the PTX (default: the GPU's own)")
for _flag, _name, _type, _shown, _help in (
    ("-D", "defines", _define, "K=V", "define a macro"),
    ("-I", "include_dirs", str, "DIR", "look for headers in this folder"),
    ("-H", "headers", _header, "FILE=PYTHON_VARIABLE", "use the variable's text as a header"),
    ("-t", "templates", str, "'k<float>'", "instantiate a template now"),
):
    KERNEL.add_argument(
        _flag,
        dest=_name,
        type=_type,
        metavar=_shown,
        action="append",
        default=[],
        help=f"{_help} (repeatable)",
    )
KERNEL.add_argument("-q", dest="quiet", action="store_true", help="show only errors, warnings and notices")

PROGRAM = _Parser("@@cuda", "Build the cell with nvcc, as a whole program with main(), and run it.")
GROUP_RUN = _Parser("@cuda_group_run", "Build a group's files, with those of the group shared, and run them.")
for _parser in (PROGRAM, GROUP_RUN):
    _parser.add_argument("-c", "--compiler-args", metavar='"ARGS"', help="for nvcc")
    _parser.add_argument("-t", "--timeit", action="store_true", help="show its time instead of its output")
    _parser.add_argument("-p", "--profile", action="store_true", help="run it under a profiler")
    _parser.add_argument("-l", "--profiler", choices=("ncu", "nsys"), help="which one (default: ncu)")
    _parser.add_argument("-a", "--profiler-args", metavar='"ARGS"', help="for the profiler")
    _parser.add_argument("--check", action="store_true", help="find the bugs of its launches, on the CPU")
    _parser.add_argument("--counters", action="store_true", help="count their memory traffic, on the CPU")
    _parser.add_argument("--path", choices=("auto", "runtime", "cpu"), help="where it runs")
GROUP_SAVE = _Parser("@@cuda_group_save", "Keep the cell as a file of a group.")
GROUP_SAVE.add_argument("-n", "--name", required=True, help="ends in .cu or .h")
GROUP_DELETE = _Parser("@cuda_group_delete", "Forget a group's files.")
for _parser in (GROUP_RUN, GROUP_SAVE, GROUP_DELETE):
    _parser.add_argument("-g", "--group", required=True)
_TAKE_OPTIONS = {"-c": "--compiler-args", "-a": "--profiler-args"}


def parse(parser: argparse.ArgumentParser, line: str) -> argparse.Namespace:
    """The flags in a magic's line. For %%cuda_kernel, `options` holds what follows "--"."""
    plain = line.translate(str.maketrans("“”‘’\u00a0", "\"\"'' "))
    lexer = shlex.shlex(plain, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""  # backslashes are Windows paths
    try:
        words = list(lexer)
    except ValueError:
        parser.error("a quote is never closed")
    if parser in (PROGRAM, GROUP_RUN):  # argparse would take a value such as -O3 for a flag
        rest, words = iter(words), []
        for word in rest:
            flag = _TAKE_OPTIONS.get(word, word)
            words.append(f"{flag}={next(rest, '')}" if flag in _TAKE_OPTIONS.values() else word)
    end = words.index("--") if "--" in words and parser is KERNEL else len(words)
    found, unknown = parser.parse_known_args(words[:end])
    if unknown:
        hint = " (options for NVRTC go after --)" if parser is KERNEL else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    found.options = words[end + 1 :]
    return found


_NVRTC_OPTIONS = (
    "--use_fast_math",
    "--maxrregcount=",
    "--fmad=false",
    "--ftz=true",
    "--std=c++20",
    "-G",
    "-DNDEBUG",
)


def complete(shell: Any, event: Any) -> list[str]:
    """What Tab offers on the line of a %%cuda_kernel or %%cuda."""
    *before, word = event.text_until_cursor.split("\n")[-1].split(" ")
    if "--" in before:
        found = list(_NVRTC_OPTIONS)
    elif before[-1] == "-a" and before[0].strip() != "%%cuda":
        from cudabench.compiler import pool

        found = [f"{kind}_{each}" for kind in ("sm", "compute") for each in pool.installation().targets]
    elif before[0].strip() == "%%cuda":
        found = [*PROGRAM._option_string_actions]
    else:
        found = [*KERNEL._option_string_actions, "--"]
    return [each for each in found if each.startswith(word)]
