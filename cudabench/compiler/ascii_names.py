"""File names in ASCII, for Windows's NVRTC, which cannot find an in-memory file by any other name.

Each other character goes in as an escape that gives its code point, and is restored in what comes out.
"""

import re

from cudabench.compiler.includes import respell_includes

_ESCAPE = re.compile(r"~u([0-9A-F]{6})~")


def escape(name: str) -> str:
    """Spell a file's name in ASCII."""
    return "".join(each if each.isascii() else f"~u{ord(each):06X}~" for each in name)


def escape_includes(source: str) -> str:
    """Spell the names in a source's #include directives as `escape` does."""
    if source.isascii():
        return source
    return respell_includes(source, lambda name, quoted: None if name.isascii() else escape(name))


def restore(text: str) -> str:
    """Undo `escape` throughout a text."""
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)


def restore_in_ptx(ptx: str) -> str:
    """Undo `escape` throughout PTX, which spells each byte outside ASCII in octal."""
    return _ESCAPE.sub(lambda match: "".join(f"\\{byte:o}" for byte in restore(match[0]).encode()), ptx)
