"""The user's `defines`: checking them, spelling them, and passing them to NVRTC or nvcc."""

import re
from collections.abc import Iterable, Mapping

from cudabench.errors import CompileError

_NAME = re.compile(r"[A-Za-z_]\w*(\([\w ,.]*\))?", re.ASCII)
# The macros that configure the compiler's own headers.
_SWITCH = re.compile(r"_|NDEBUG\b|CUDA_")


def spell(defines: object) -> tuple[str, ...]:
    """Check a dict of macros, and return each as "NAME=value". True and None become 1, and False 0."""
    if defines is None:
        return ()
    if not isinstance(defines, Mapping):
        raise CompileError(f"defines is a {type(defines).__name__}. Give a dict, by name.")
    return tuple(_spell_one(name, value) for name, value in defines.items())


def _spell_one(name: object, value: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise CompileError(f"{name!r} cannot be the name of a macro. Use letters, digits and underscores.")
    # Going by the text covers NumPy's booleans too.
    spelled = "1" if value is None else {"True": "1", "False": "0"}.get(str(value), str(value))
    if re.search(r"[\0\r\n]", spelled):
        raise CompileError(f"The value of the macro {name} is {spelled!r}. Keep it to one line.")
    return f"{name}={spelled}"


def for_compiler(defines: Iterable[str]) -> tuple[list[str], str]:
    """Divide "NAME=value" and "NAME" macros into -D options and the text of a header to pre-include.

    A -D option also reaches the compiler's built-in header, which -DT=float breaks. So only the macros that
    are meant for that header become options.
    """
    options = []
    header = ""
    for define in defines:
        name, equals, value = define.partition("=")
        if _SWITCH.match(name):
            options.append(f"-D{define}")
        else:
            header += f"#define {name} {value if equals else 1}\n"
    return options, header
