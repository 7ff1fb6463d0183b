"""The flags of each magic: their parsers, how a magic's line is split into words, and Tab completion."""

import argparse
import keyword
import shlex
from typing import Any, NoReturn

from IPython.core.error import UsageError


class _Parser(argparse.ArgumentParser):
    """Raises IPython's UsageError instead of exiting. In its texts @ stands for %, which argparse formats."""

    def __init__(self, magic: str, description: str, usage: str | None = None) -> None:
        super().__init__(prog=magic, usage=usage, description=description, add_help=False, allow_abbrev=False)

    def format_help(self) -> str:
        return super().format_help().replace("@", "%")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().replace('@', '%')}".strip())


def _variable_name(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name that a Python variable can have")
    return text


def _header_binding(text: str) -> tuple[str, str]:
    """Split FILE=PYTHON_VARIABLE."""
    file, _, variable = text.rpartition("=")
    if not file:
        raise argparse.ArgumentTypeError(f"{text!r} must look like FILE=PYTHON_VARIABLE")
    return file, _variable_name(variable)


def _macro_definition(text: str) -> tuple[str, str]:
    """Split K=V. As for any C compiler, K alone means K=1."""
    name, equals, value = text.partition("=")
    return name, value if equals else "1"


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
KERNEL.add_argument(
    "-p", dest="program", metavar="VARIABLE", type=_variable_name, help="also bind the Program"
)
KERNEL.add_argument("-a", dest="arch", help="sm_XX, or compute_XX to load the PTX (default: the GPU's own)")
for _flag, _dest, _convert, _metavar, _purpose in (
    ("-D", "defines", _macro_definition, "K=V", "define a macro"),
    ("-I", "include_dirs", str, "DIR", "look for headers in this folder"),
    ("-H", "headers", _header_binding, "FILE=PYTHON_VARIABLE", "use the variable's text as a header"),
    ("-t", "templates", str, "'k<float>'", "instantiate a template now"),
):
    KERNEL.add_argument(
        _flag,
        dest=_dest,
        type=_convert,
        metavar=_metavar,
        action="append",
        default=[],
        help=f"{_purpose} (repeatable)",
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

# The flags whose value is another program's options, by each of their spellings.
_FORWARDING_FLAGS = {
    "-c": "--compiler-args",
    "--compiler-args": "--compiler-args",
    "-a": "--profiler-args",
    "--profiler-args": "--profiler-args",
}
# A line that was pasted from a web page or a slide has curly quotes and non-breaking spaces.
_PLAIN_PUNCTUATION = str.maketrans("“”‘’\u00a0", "\"\"'' ")


def parse(parser: argparse.ArgumentParser, line: str) -> argparse.Namespace:
    """Read the flags in a magic's line. For %%cuda_kernel, `options` holds what follows "--"."""
    try:
        words = split(line.translate(_PLAIN_PUNCTUATION))
    except ValueError:
        parser.error("a quote is never closed")
    if parser in (PROGRAM, GROUP_RUN):
        words = _attach_forwarded_options(words)
    end = words.index("--") if "--" in words and parser is KERNEL else len(words)
    given, unknown = parser.parse_known_args(words[:end])
    if unknown:
        hint = " (options for NVRTC go after --)" if parser is KERNEL else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    given.options = words[end + 1 :]
    return given


def split(line: str, backslash_escapes: bool = False) -> list[str]:
    """Split a line into words as a shell does, but keep backslashes, which separate folders on Windows.

    Raise ValueError if a quote is never closed.
    """
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = "\\" if backslash_escapes else ""
    return list(lexer)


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
    whole_program = earlier[0].strip() == "%%cuda"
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
