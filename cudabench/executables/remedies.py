"""What to try, or what to say, when nvcc refuses a program that was written for another machine."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cudabench.compiler.command_line import Argument, has, without
from cudabench.executables import architectures

_LAUNCHES_FROM_DEVICE = re.compile(r"requires separate compilation mode|Unresolved extern function '_*cuda")
# How the front end and ptxas speak of a function, a type or an instruction that a target lacks.
_MAY_NEED_NEWER_TARGET = re.compile(
    r"requires (?:\.target )?sm_\d+|not supported on \.target|not supported for this GPU architecture"
    r"|#error.*(?:sm_\d+|compute capability)|_is_not_supported_before_SM_"
    r'|identifier "__\w+" is undefined'
    r"|(?:incomplete type|has no member|name followed by|no instance of).*(?:\n.*){0,2}"
    r"(?:wmma|cluster|cooperative_groups|bfloat16|cuda::)",
    re.I,
)
_NEWER_CAPABILITIES = (80, 90)
_ASKS_FOR_NEWER_TARGET = re.compile(
    r"\b(?:major\s*(?:<|>=)\s*(8|9|1\d)|__CUDA_ARCH__\s*(?:<|>=)\s*(8|9|1\d)\d0)\b"
)


class Remedy(NamedTuple):
    """Other options to build with, and what to tell the user if they work."""

    arguments: list[Argument]
    notice: str
    certain: bool = False  # whether the options are needed, so that a failure with them is the one to show


def for_failure(log: str, arguments: Sequence[Argument], *, may_retarget: bool) -> Iterator[Remedy]:
    """Yield the builds that are worth trying. Only a target that cudabench chose may be changed."""
    if _LAUNCHES_FROM_DEVICE.search(log) and not has(arguments, "-dc"):
        yield Remedy(
            [*without(arguments, "-rdc"), Argument("-rdc", "true")],
            "Note: a kernel launches kernels, so the program was built with -rdc=true.",
            certain=True,
        )
    elif may_retarget and _MAY_NEED_NEWER_TARGET.search(log):
        for capability in _NEWER_CAPABILITIES:
            yield Remedy(
                [*without(arguments, *architectures.FLAGS), Argument("-arch", f"sm_{capability}")],
                f"Note: this code needs more than the default target, sm_{architectures.OLDEST_CAPABILITY}, "
                f"so it was built with -arch=sm_{capability}.",
            )


def target_note(sources: Iterable[str]) -> str:
    """Name the flag for code that tests for a newer GPU than the default target. Otherwise return ""."""
    majors = [int(one or other) for each in sources for one, other in _ASKS_FOR_NEWER_TARGET.findall(each)]
    if not majors:
        return ""
    return (
        f"Note: this code tests for compute capability {max(majors)}, and on the CPU it gets a T4's, 7.5. "
        f"To change that, give nvcc -arch=sm_{max(majors)}0."
    )
