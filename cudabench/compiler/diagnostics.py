"""The compiler's log as diagnostics that point into the user's own text."""

import re
from collections.abc import Mapping, Sequence

from cudabench.compiler import text
from cudabench.errors import CompileError, Diagnostic
from cudabench.ptx import outline

_FRONT_END = re.compile(
    r"(?P<file>\S.*?)\((?P<line>\d+)\): (?:catastrophic |internal )?(?P<severity>error|warning|remark)"
    r"(?: #[\w-]+)?: (?P<message>.*)",
    re.I,
)
_OTHER = re.compile(
    r"(?:ptxas(?: application ptx input, line (?P<line>\d+);)? |nvrtc: |[Cc]ommand-line |At end of source: )?"
    r"(?P<severity>error|fatal|warning)(?: #[\w-]+)? *: (?P<message>.*)",
    re.I,
)
_MISSING = re.compile(r'(?:cannot|could not) open source file "([^"]+)"')
_HOST_CODE = re.compile(
    r"\bint\s+main\s*\(|<<<|\bcuda(?:Malloc|Memcpy|Free|DeviceSynchronize)\w*\s*\(|\bcout\s*<<"
)
_HOST_ADVICE = (
    "This source contains host code, such as main(), cudaMalloc or a <<<...>>> launch. Only device code is "
    "compiled here: keep the __global__ and __device__ functions, and launch from Python with "
    "kernel[grid, block](arguments). To build and run a whole program, use %%cuda instead."
)
_SHOWN = 10
_WIDTH = 140


def parse(log: str, own: Mapping[str, str], ptx: str = "") -> list[Diagnostic]:
    """`own` holds the text of the user's files."""
    found: list[Diagnostic] = []
    lines = _Lines(own)
    for block in re.split(r"\n(?=\S)(?!.*\(\d+\): note)", log):
        head, *rest = block.rstrip().split("\n")
        if match := _FRONT_END.fullmatch(head):
            each = _front_end(match, rest, lines)
            if each.severity == "error" or each.file in own:  # a library's own warnings stay in the log
                found.append(each)
        elif (match := _OTHER.fullmatch(head)) and "aborted due to errors" not in head:
            severity = "warning" if match["severity"].lower() == "warning" else "error"
            place = outline.source_of(ptx, int(match["line"])) if match["line"] else None
            file, line = place or (None, None)
            found.append(Diagnostic(severity, file, line, match["message"], lines.excerpt(file, line, None)))
    # One foreign character gives an error for each of its bytes, and more after them.
    return list(dict.fromkeys(found))


def quote(own: Mapping[str, str], file: str | None, line: int | None) -> str:
    """A line of the user's code with its number, or nothing."""
    return _Lines(own).excerpt(file, line, None).partition("\n")[0]


class _Lines:
    def __init__(self, own: Mapping[str, str]) -> None:
        self.own = own
        self._split: dict[tuple[str, bool], list[str]] = {}

    def get(self, file: str | None, line: int | None, code: bool = False) -> str:
        if file is None or file not in self.own or not line:
            return ""
        if (file, code) not in self._split:
            self._split[file, code] = (text.code_only(self.own[file]) if code else self.own[file]).split("\n")
        return "".join(self._split[file, code][line - 1 : line])

    def excerpt(self, file: str | None, line: int | None, column: int | None) -> str:
        if not (source := self.get(file, line)).strip():
            return ""
        column = len(source) - len(source.lstrip()) if column is None else column
        start = max(0, column - _WIDTH // 2) if len(source) > _WIDTH else 0
        indent = " " * len(source[start:column].expandtabs(4))
        return f"{line:>5} | {source[start : start + _WIDTH].expandtabs(4)}\n      | {indent}^"


def _front_end(match: re.Match[str], rest: list[str], lines: _Lines) -> Diagnostic:
    file, line, severity = match["file"], int(match["line"]), match["severity"].lower()
    caret = next((index for index, each in enumerate(rest) if each.strip() == "^"), None)
    quoted = {index - back for index, each in enumerate(rest) if each.strip() == "^" for back in (0, 1)}
    notes = [re.sub(r": note #[\w-]+", "", each.strip()) for i, each in enumerate(rest) if i not in quoted]
    notes = list(filter(None, notes))
    message = _plainly(match["message"])
    column = None
    if file == "__nv_name_map":
        return Diagnostic(severity, None, None, f"in the name of a template instance: {message}")
    if file not in lines.own:
        places = re.findall(r"at line (\d+) of (.+)", "\n".join(notes))
        if user := next((place for place in places if place[1] in lines.own), None):
            message, file, line = f"{message} (in {file}, line {line})", user[1], int(user[0])
    elif severity == "error" and (foreign := text.foreign_character(lines.get(file, line, code=True))):
        (column, message), notes = foreign, []
    elif caret is not None:  # the log counts bytes, after an indent of two
        column = len(lines.get(file, line).encode()[: len(rest[caret]) - 3].decode(errors="ignore"))
    message = "\n    ".join([message, *notes[:8]])
    return Diagnostic(severity, file, line, message, lines.excerpt(file, line, column))


def _plainly(message: str) -> str:
    if "without execution space annotations" in message:
        return "this function is host code. Mark it __device__ (or __global__ for a kernel), or remove it."
    if "without memory space annotations" in message:
        return "this variable is host code. Mark it __device__, __constant__ or constexpr, or remove it."
    if header := missing_header(message):
        wheel = "curand" if header.startswith("curand") else "crt" if header.startswith("crt/") else ""
        fix = (
            f'Install it with: pip install "cuda-toolkit[{wheel}]"'
            if wheel
            else f"Run a %%cuda_header {header} cell first, or give its folder with -I "
            "(in cudabench.compile: headers= or include_dirs=)."
        )
        return f'cannot open source file "{header}". {fix}'
    return message


def missing_header(log: str) -> str | None:
    match = _MISSING.search(log)
    return match[1] if match else None


def failure(name: str, log: str, own: Mapping[str, str], ptx: str, *, subject: str) -> CompileError:
    found = parse(log, own, ptx)
    errors = [each for each in found if each.severity == "error"]
    parts = [f"{subject} did not compile."]
    if _HOST_CODE.search(text.code_only(own[name])):
        parts.append(_HOST_ADVICE)
    shown: Sequence[object] = [*errors, *(each for each in found if each.severity != "error")]
    parts += map(str, shown[:_SHOWN]) if errors else [log[-4000:]]
    if len(shown) > _SHOWN:
        parts.append(f"... and {len(shown) - _SHOWN} more, in this error's .diagnostics and .log.")
    return CompileError("\n\n".join(parts), log, found)
