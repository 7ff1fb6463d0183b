"""Finding out whether a source that failed would compile for a newer GPU.

The toolkit hides what a target lacks in many ways, so most of these errors look like a misspelt name.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from cudabench.compiler.request import Request
from cudabench.compiler.targets import Target
from cudabench.errors import CompileError

# Those that added instructions. Only with the suffix a does a target have all of its own.
_TARGETS = (
    Target(60),
    Target(70),
    Target(75),
    Target(80),
    Target(89),
    Target(90),
    Target(90, "a"),
    Target(100),
    Target(100, "a"),
    Target(120, "a"),
)
# The errors for which that is worth further compiles.
_SUSPECT = re.compile(
    r"error\b.*(?:\.target(?! sm_70 and higher)|GPU architecture|not.supported.before|SM_\d\d|wmma|nvcuda"
    r'|identifier "(?:__\w+|cudaGrid\w+|cudaTrigger\w+|atomic\w+)" is undefined'
    r'|overloaded function "(?:atomic|__)'
    r'|(?:namespace|class) "(?:cooperative_groups|cuda|cub)\b.* has no member)'
)


def with_advice(error: CompileError, request: Request, build: Callable[[Request], object]) -> CompileError:
    """Return the error, which names the oldest target for which its suspect messages all go, if any."""
    if not _SUSPECT.search(error.log):
        return error

    def helps(target: Target) -> bool:
        try:
            build(replace(request, target=target))
        except CompileError as other:
            return bool(other.diagnostics) and not _SUSPECT.search(other.log)
        return True

    old = request.target
    newer = [
        each
        for each in _TARGETS
        if each.capability in request.installation.targets
        and (each.capability, each.suffix) > (old.capability, old.suffix)
    ]
    # A misspelt name fails for all, so the fullest targets come first: none has all that the others have.
    fullest = next((each for each in newer if each.suffix and helps(each)), None)
    if not fullest:
        return error
    target = next(filter(helps, newer[: newer.index(fullest)]), fullest)
    advice = (
        f"This uses something that {old} lacks and {target} has. Add -a {target} to the cell's first line "
        f'(in cudabench.compile: arch="{target}"). An older GPU cannot run the result.'
    )
    return CompileError(f"{error}\n\n{advice}", error.log, error.diagnostics)
