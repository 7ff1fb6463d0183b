"""The compiler's log as diagnostics that point into the user's own text."""

import re
import sys
from collections.abc import Mapping, Sequence

from cudabench.compiler import advice, text
from cudabench.errors import CompileError, Diagnostic
from cudabench.ptx import outline

# A message of the C++ front end, such as: kernel.cu(3): error: expected a ";"
_FRONT_END = re.compile(
    r"(?P<file>\S.*?)\((?P<line>\d+)\): (?:catastrophic |internal )?(?P<severity>error|warning|remark)"
    r"(?: #[\w-]+)?: (?P<message>.*)",
    re.I,
)
# A message of ptxas or of NVRTC itself, which names no line of the source.
_OTHER = re.compile(
    r"(?:ptxas(?: application ptx input, line (?P<line>\d+);)? |nvrtc: |[Cc]ommand-line |At end of source: )?"
    r"(?P<severity>error|fatal|warning)(?: #[\w-]+)? *: (?P<message>.*)",
    re.I,
)
_AT_THE_END = "At end of source: "
_OPENING_BRACE = re.compile(r'(?P<file>\S.*?)\((?P<line>\d+)\): note[^:]{0,20}: to match this "\{"')
_MISSING = re.compile(r'(?:cannot|could not) open source file "([^"]+)"')
_HOST_CODE = re.compile(
    r"\bint\s+main\s*\(|<<<|\bcuda(?:Malloc|Memcpy|Free|DeviceSynchronize)\w*\s*\(|\bcout\s*<<"
)
_HOST_ADVICE = (
    "This source contains host code, such as main(), cudaMalloc or a <<<...>>> launch, and no __global__ or "
    "__device__ function. Only those are compiled here. To build and run a whole program, use %%cuda instead."
)
_MAX_SHOWN = 10
_MAX_NOTES = 8
_EXCERPT_WIDTH = 140


def parse(log: str, own: Mapping[str, str], ptx: str = "") -> list[Diagnostic]:
    """Return the errors and warnings in a log.

    `own` holds the text of the user's files by name, and `ptx` leads from ptxas's lines back to them.
    """
    found: list[Diagnostic] = []
    files = _UserFiles(own)
    # A message goes on over indented lines and notes.
    for message in re.split(r"\n(?=\S)(?!.*\(\d+\): note)", log):
        head, *rest = message.rstrip().split("\n")
        if match := _FRONT_END.fullmatch(head):
            diagnostic = _from_front_end(match, rest, files)
            # A library's own warnings stay in the log.
            if diagnostic.severity == "error" or diagnostic.file in own:
                found.append(diagnostic)
        elif head.startswith(_AT_THE_END) and own and (match := _OTHER.fullmatch(head)):
            found.append(_at_the_end(match, rest, files))
        elif (match := _OTHER.fullmatch(head)) and "aborted due to errors" not in head:
            found.append(_from_back_end(match, ptx, files))
    # One foreign character gives an error for each of its bytes, and more after them.
    return list(dict.fromkeys(found))


def quote(own: Mapping[str, str], file: str | None, line: int | None) -> str:
    """Return a line of the user's code with its number, or "" if there is no such line."""
    return _UserFiles(own).excerpt(file, line, caret=False)


class _UserFiles:
    """The user's files, each split into lines when it is first needed."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = texts
        self._lines: dict[tuple[str, bool], list[str]] = {}

    def line(self, file: str | None, line: int | None, *, code_only: bool = False) -> str:
        """Return a line, or "" if there is none. `code_only` blanks its comments and literals."""
        if file is None or file not in self.texts or not line:
            return ""
        if (file, code_only) not in self._lines:
            whole = text.code_only(self.texts[file]) if code_only else self.texts[file]
            self._lines[file, code_only] = whole.split("\n")
        lines = self._lines[file, code_only]
        return lines[line - 1] if line <= len(lines) else ""

    def first_with(self, word: str) -> tuple[str, int] | None:
        """Return the first file and line whose code has this word."""
        for file, whole in self.texts.items():
            before, found, _ = text.code_only(whole).partition(word)
            if found:
                return file, before.count("\n") + 1
        return None

    def excerpt(
        self, file: str | None, line: int | None, column: int | None = None, *, caret: bool = True
    ) -> str:
        """Return a numbered line with a caret under the column, by default under its first character."""
        source = self.line(file, line)
        if not source.strip():
            return ""
        if column is None:
            column = len(source) - len(source.lstrip())
        start = max(0, column - _EXCERPT_WIDTH // 2) if len(source) > _EXCERPT_WIDTH else 0
        numbered = f"{line:>5} | {source[start : start + _EXCERPT_WIDTH].expandtabs(4)}"
        if not caret:
            return numbered
        indent = " " * len(source[start:column].expandtabs(4))
        return f"{numbered}\n      | {indent}^"


def _from_front_end(match: re.Match[str], rest: list[str], files: _UserFiles) -> Diagnostic:
    """Make a diagnostic from the first line of a front end's message and the lines after it."""
    file = match["file"]
    line = int(match["line"])
    severity = match["severity"].lower()
    message = _with_advice(match["message"])
    if file == "__nv_name_map":
        return Diagnostic(severity, None, None, f"in the name of a template instance: {message}")
    carets = [index for index, each in enumerate(rest) if each.strip() == "^"]
    notes = _notes(rest, carets)
    column = None
    if file not in files.texts:
        # Point at the user's line that instantiated the library's template.
        places = re.findall(r"at line (\d+) of (.+)", "\n".join(notes))
        for caller_line, caller_file in places:
            if caller_file in files.texts:
                message = f"{message} (in {file}, line {line})"
                file, line = caller_file, int(caller_line)
                break
    elif severity == "error" and (foreign := text.foreign_character(files.line(file, line, code_only=True))):
        column, message = foreign
        notes = []
    elif carets:
        column = _column(files.line(file, line), len(rest[carets[0]]) - len("  ^"))
    way_out = advice.way_out(match["message"], files.line(file, line, code_only=True))
    message = "\n    ".join(filter(None, [message, *notes[:_MAX_NOTES], way_out]))
    return Diagnostic(severity, file, line, message, files.excerpt(file, line, column))


def _from_back_end(match: re.Match[str], ptx: str, files: _UserFiles) -> Diagnostic:
    """Make a diagnostic from a message of ptxas, the linker or NVRTC itself."""
    severity = "warning" if match["severity"].lower() == "warning" else "error"
    message = match["message"]
    ptx_line = int(match["line"]) if match["line"] else None
    place = None
    way_out = advice.way_out(message, "")
    if too_much := advice.too_much_data(message):
        kernel, way_out = too_much
        if kernel:
            ptx_line = outline.first_line_of(ptx, kernel)
        else:
            place = files.first_with("__constant__")
    if ptx_line:
        place = outline.source_of(ptx, ptx_line, files.texts)
    file, line = place or (None, None)
    message = "\n    ".join(filter(None, [message, way_out]))
    return Diagnostic(severity, file, line, message, files.excerpt(file, line))


def _column(source: str, offset: int) -> int:
    """Return the index of the character at a caret. The log counts bytes, but in comments on Windows not."""
    if sys.platform == "win32":
        source = re.sub(r"/\*.*?(?:\*/|$)", lambda comment: " " * len(comment[0]), source)
    return len(source.encode()[:offset].decode(errors="ignore"))


def _at_the_end(match: re.Match[str], rest: list[str], files: _UserFiles) -> Diagnostic:
    """Give a line to a message about the end of the source: that of the unclosed {, or else the last."""
    severity = "warning" if match["severity"].lower() == "warning" else "error"
    message = match["message"]
    noted = _OPENING_BRACE.match(rest[0]) if rest else None
    if message == 'expected a "}"':
        for file in [noted["file"]] if noted else files.texts:
            place = text.unclosed_brace(files.texts.get(file, ""))
            # Braces that come from a macro, or that stand under #if, can make the count wrong.
            if noted and not (place and place[0] >= int(noted["line"])):
                place = (int(noted["line"]), max(files.line(file, int(noted["line"])).find("{"), 0))
            if place:
                line, column = place
                message += ' to match this "{", which is never closed'
                return Diagnostic(severity, file, line, message, files.excerpt(file, line, column))
    if sum(name.endswith(".cu") for name in files.texts) > 1:
        return Diagnostic(severity, None, None, f"{message} at the end of a source")
    file = next(iter(files.texts))
    line = text.code_only(files.texts[file]).rstrip().count("\n") + 1
    column = len(files.line(file, line, code_only=True).rstrip())
    return Diagnostic(
        severity, file, line, f"{message} at the end of the source", files.excerpt(file, line, column)
    )


def _notes(lines: list[str], carets: list[int]) -> list[str]:
    """Return the lines of a message that are neither a caret nor the quoted source above one."""
    quoted = {*carets, *(caret - 1 for caret in carets)}
    notes = (
        re.sub(r": note #[\w-]+", "", line.strip()) for index, line in enumerate(lines) if index not in quoted
    )
    return [note for note in notes if note]


def _with_advice(message: str) -> str:
    """Reword the compiler's messages for the commonest mistakes, and say how to fix them."""
    if "without execution space annotations" in message:
        return "this function is host code. Mark it __device__ (or __global__ for a kernel), or remove it."
    if "without memory space annotations" in message:
        return "this variable is host code. Mark it __device__, __constant__ or constexpr, or remove it."
    if variable := re.fullmatch(r"extern declaration of the entity (.*) is treated as a static .*", message):
        return f"{message}. If another cell defines {variable[1]}, use --link (in cudabench.compile: link=)."
    if header := missing_header(message):
        return f'cannot open source file "{header}". {_how_to_supply(header)}'
    return message


def _how_to_supply(header: str) -> str:
    for prefix, extra in (("curand", "curand"), ("crt/", "crt")):
        if header.startswith(prefix):
            return f'Install it with: pip install "cuda-toolkit[{extra}]"'
    return (
        f"Run a %%cuda_header {header} cell first, or give its folder with -I "
        "(in cudabench.compile: headers= or include_dirs=)."
    )


def missing_header(log: str) -> str | None:
    """Return the name of the header that the compiler could not open, if there is one."""
    match = _MISSING.search(log)
    return match[1] if match else None


def failure(
    name: str,
    log: str,
    own: Mapping[str, str],
    ptx: str,
    *,
    subject: str,
    found: Sequence[Diagnostic] | None = None,
) -> CompileError:
    """Make the error for a failed compile of the source `name`, which the message calls `subject`.

    `found` takes the place of the log's diagnostics, for a caller that has dealt with any host code.
    """
    parts = [f"{subject} did not compile."]
    if found is None:
        found = parse(log, own, ptx)
        code = text.code_only(own[name])
        if _HOST_CODE.search(code) and not re.search(r"\b__(?:global|device)__\b", code):
            parts.append(_HOST_ADVICE)
    errors = [each for each in found if each.severity == "error"]
    warnings = [each for each in found if each.severity != "error"]
    if errors:
        parts += map(str, (errors + warnings)[:_MAX_SHOWN])
    else:
        parts.append(log[-4000:])
    if len(found) > _MAX_SHOWN:
        parts.append(f"... and {len(found) - _MAX_SHOWN} more, in this error's .diagnostics and .log.")
    return CompileError("\n\n".join(parts), log, found)
