"""Finding our magic in a cell, and the flags of %%cuda_kernel and %%cuda_header, for the magics and `build`.

`%load_ext` imports this file, so it must not import the rest of the compiler.
"""

import argparse
import keyword
import re
import shlex
from typing import NamedTuple, NoReturn

from IPython.core.error import UsageError

# A line that was pasted from a web page or a slide has curly quotes and non-breaking spaces.
_PLAIN_PUNCTUATION = str.maketrans("“”‘’\u00a0", "\"\"'' ")
_MAGIC = re.compile(r"^[^\S\n]*\ufeff?%%(cuda_kernel|cuda_header|cuda|cuda_group_save)(?!\S)(.*)\n?", re.M)
_DIRECTIVE = r"#(?:include|define|undef|pragma|if|ifdef|ifndef)\b"
# White space, and the comments of Python and of C++.
_PREAMBLE = re.compile(rf"(?:[\s\ufeff]+|(?!{_DIRECTIVE})#[^\n]*|//[^\n]*|/\*.*?\*/)*+", re.S)


class MagicCell(NamedTuple):
    """A cell of ours. `body` starts with a blank line for each line above the magic, to keep the numbers."""

    magic: str
    line: str
    body: str


def find_magic(cell: str) -> MagicCell | None:
    """Split a cell at our magic, which may follow comments. Raise UsageError if it follows code."""
    match = _MAGIC.search(cell) if "%%cuda" in cell else None
    if not match:
        return None
    start = len(preamble(cell))
    if start > match.start(1):  # it is inside a /* comment */
        return None
    if start >= match.start():
        return MagicCell(match[1], match[2].strip(), "\n" * cell.count("\n", 0, start) + cell[match.end() :])
    if cell.startswith("%%", start) or _ends_in_string(cell[: match.start()]):
        return None  # it is in the body of another magic, such as %%time, or in a Python string
    raise UsageError(
        f"%%{match[1]} must come first in its cell, with only comments above it. "
        "Move C++ below it, and Python or other magics to a cell of their own."
    )


def preamble(cell: str) -> str:
    """Return the blank lines and comments that a cell starts with."""
    match = _PREAMBLE.match(cell)
    return match[0] if match else ""


def _ends_in_string(python: str) -> bool:
    """Say whether Python code stops in the middle of a triple-quoted string."""
    return any(python.count(quote * 3) % 2 for quote in "\"'")


class Parser(argparse.ArgumentParser):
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


HEADER = Parser("@@cuda_header", "Keep the cell as an in-memory header for later cells to #include.")
HEADER.add_argument("name", metavar="NAME", help="the name to include it by, such as scale.cuh")

KERNEL = Parser(
    "@@cuda_kernel",
    "Compile the cell with NVRTC, and bind each kernel to its own name. Launch one with "
    "name[grid, block](arguments). Everything after -- goes to NVRTC, as in -- --use_fast_math.",
    "@@cuda_kernel [LABEL] [-p VARIABLE] [-a ARCH] [-D K=V] [-I DIR] [-H FILE=PYTHON_VARIABLE] "
    "[-t 'k<float>'] [--link VARIABLE] [-q] [-- NVRTC options]",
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
    ("--link", "link", _variable_name, "VARIABLE", "use the device code of the Program in this variable"),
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


def parse(parser: argparse.ArgumentParser, line: str) -> argparse.Namespace:
    """Read the flags of KERNEL or HEADER. For %%cuda_kernel, `options` holds what follows "--"."""
    words = words_of(parser, line)
    end = words.index("--") if "--" in words and parser is KERNEL else len(words)
    given, unknown = parser.parse_known_args(words[:end])
    if unknown:
        hint = " (options for NVRTC go after --)" if parser is KERNEL else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    given.options = words[end + 1 :]
    return given


def words_of(parser: argparse.ArgumentParser, line: str) -> list[str]:
    """Split a magic's line into words. The parser reports a quote that is never closed."""
    try:
        return split(line.translate(_PLAIN_PUNCTUATION))
    except ValueError:
        parser.error("a quote is never closed")


def split(line: str, backslash_escapes: bool = False) -> list[str]:
    """Split a line into words as a shell does, but keep backslashes, which separate folders on Windows.

    Raise ValueError if a quote is never closed.
    """
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = "\\" if backslash_escapes else ""
    return list(lexer)
