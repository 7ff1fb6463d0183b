"""Turning source from files, web pages and PDFs into text that NVRTC accepts, with its lines unmoved."""

import json
import re
import unicodedata
from pathlib import Path

from cudabench.errors import CompileError, Diagnostic

MAX_BYTES = 16 * 2**20

_COMMENT = r"//(?:[^\n\\]+|\\.?)*+|/\*.*?(?:\*/|\Z)"
# No quote after a backslash opens a literal, or an unclosed one would be scanned again from each of them.
_LITERAL = (
    r'\b(?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\(.*?(?:\)(?P=fence)"|\Z)'
    r'|(?<!\\)"(?:[^"\\\n]|\\.)*+"'
    r"|(?<![0-9A-Fa-f\\])'(?:[^'\\\n]|\\.)*+'"  # not the separator of 1'000
)
COMMENT_OR_LITERAL = re.compile(f"{_COMMENT}|{_LITERAL}", re.S)
_KEPT_OR_FOREIGN = re.compile(
    rf"(?P<kept>{_COMMENT}|{_LITERAL})"
    r'|(?<!\\)(?:[“”‟″＂]|[„«](?!(?:[^“”„‟″＂«»"\\\n]|\\.)*+[„«]))'
    r'(?P<quoted>(?:[^“”‟″＂»"\\\n]|\\.)*+)[“”‟″＂»"]'
    r"|(?P<minus>(?<=\s)[–—](?=\s)|–(?=\d))"  # any other dash may be a word processor's "--"
    r"|(?P<colour>\x1b\[[\d;]*[mK])"  # copied from a terminal
    r"|[^\x00-\x7f]",
    re.S,
)
# In Shift JIS, GBK and Big5 a character can end in a backslash, which would join a comment to the next line.
_SECOND_BYTE_BACKSLASH = re.compile(rb"^((?>.*?//).*[\x81-\x9f\xa1-\xfe])\\(?=\r?\n)", re.M)
# Characters that are replaced, since they can only mean their ASCII look-alikes.
_LOOKALIKES = {
    **dict.fromkeys("“”„‟″", '"'),
    **dict.fromkeys("‘’‚‛′", "'"),
    **dict.fromkeys("−‐‑‒", "-"),
    **dict.fromkeys("∗⁎", "*"),
    **dict.fromkeys("∕⁄", "/"),
    **dict.fromkeys("\u2028\u2029\x85", "\n"),
    "∼": "~",
    "˜": "~",
    "ˆ": "^",
    "∣": "|",
    "\u037e": ";",
    "…": "...",
}
# Characters that are reported, since a replacement could change what the code does.
_SUGGESTIONS = {"×": "*", "·": "*", "÷": "/", "≤": "<=", "≥": ">=", "≠": "!=", "→": "->", "–": "-", "—": "--"}


def read(file: Path) -> str:
    """Return the text of a file in any encoding that editors commonly write."""
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise CompileError(f"Cannot read {file}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise _too_large(file.name)
    return decode(data)


def decode(data: bytes) -> str:
    """Read bytes as UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, or else as Windows-1252.

    C++ starts with an ASCII character as JSON does, so JSON's exact rule tells the Unicode encodings apart.
    A statistical detector would turn the µ or ° of a short Windows file into a Chinese character.
    """
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding, errors="strict" if encoding == "utf-8" else "replace")
    except UnicodeDecodeError:
        return _SECOND_BYTE_BACKSLASH.sub(rb"\1", data).decode("cp1252", errors="replace")


def clean(text: str, name: str) -> str:
    """Fix line ends, and the pasted characters that have only one meaning. `name` is the file's, for errors.

    Comments and the contents of literals stay as they are.
    """
    if len(text) > MAX_BYTES or len(data := text.encode(errors="replace")) > MAX_BYTES:
        raise _too_large(name)
    text = re.sub(r"\r\r\n|\r\n?", "\n", data.decode())
    text = text.rstrip("\x1a")  # DOS's end-of-file mark
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        message = "a NUL character (U+0000) would cut the source short here. Delete it."
        found = Diagnostic("error", name, line, message)
        raise CompileError(str(found), str(found), [found])
    if not text.isascii() or "\x1b" in text:
        text = _KEPT_OR_FOREIGN.sub(_repair, text)
    return re.sub(r"\\[ \t]+$", r"\\", text, flags=re.M)  # spaces would break the continuation


def _repair(match: re.Match[str]) -> str:
    """Return the ASCII for a foreign character or quotation. A comment or a literal comes back unchanged."""
    piece = match[0]
    if match["kept"]:
        return piece
    if match["quoted"] is not None:
        return f'"{match["quoted"]}"'
    if match["minus"]:
        return "-"
    if match["colour"]:
        return ""
    if piece in _LOOKALIKES:
        return _LOOKALIKES[piece]
    category = unicodedata.category(piece)
    if category == "Zs":  # a space of another width
        return " "
    if category == "Cf":  # invisible, such as a byte-order mark
        return ""
    # Full-width forms and ligatures only: NFKC would also turn x² into x2.
    if "！" <= piece <= "～" or "ﬀ" <= piece <= "ﬆ":
        return unicodedata.normalize("NFKC", piece)
    return piece


def code_only(text: str) -> str:
    """Return the text with comments and literals blanked, and everything else in its place."""
    return COMMENT_OR_LITERAL.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)


def _without_directives(code: str) -> str:
    """Return the code with its preprocessor lines and their continuations emptied."""
    return re.sub(r"^[ \t]*#(?:.*\\\n)*.*", lambda match: "\n" * match[0].count("\n"), code, flags=re.M)


def unclosed_brace(source: str) -> tuple[int, int] | None:
    """Return the line and the column of the { that most likely lacks its }, or None if none does.

    Counting alone blames the outermost brace. So if a } is indented less than the line of the { that it
    closes, it is taken to belong to an outer one.
    """
    opened: list[tuple[int, int, int]] = []  # line, column, and the indent of the statement
    suspect = None
    indent = 0
    parentheses = 0
    for number, line in enumerate(_without_directives(code_only(source)).split("\n"), start=1):
        if not parentheses:  # a line that continues a condition or a list of parameters has any indent
            indent = len(line[: len(line) - len(line.lstrip())].expandtabs(4))
        parentheses = max(parentheses + line.count("(") - line.count(")"), 0)
        if opened and not suspect and line.startswith(("__global__", "__device__")) and opened[-1][2]:
            suspect = opened[-1][:2]
        for brace in re.finditer(r"[{}]", line):
            if brace[0] == "{":
                opened.append((number, brace.start(), indent))
            elif opened:
                opening_line, column, opening_indent = opened.pop()
                if indent < opening_indent and not suspect:
                    suspect = opening_line, column
    return (suspect or opened[-1][:2]) if opened else None


def foreign_character(code: str) -> tuple[int, str] | None:
    """Return the column of the first character in a line of code that C++ cannot use, and a message."""
    match = re.search(r"[^\t\v\f -~]", code)
    if not match:
        return None
    character = match[0]
    label = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
    shown = f"'{character}' ({label})" if character.isprintable() else label
    fix = f"Did you mean {_SUGGESTIONS[character]}?" if character in _SUGGESTIONS else "Retype it in ASCII."
    return match.start(), f"the character {shown} can only stand in a comment or a string. {fix}"


def _too_large(name: str) -> CompileError:
    return CompileError(f"{name} is larger than the limit of 16 MiB. Pass large tables as arrays instead.")
