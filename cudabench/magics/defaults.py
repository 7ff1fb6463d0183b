"""The defaults of %%cuda's flags, as nvcc4jupyter has them."""

import enum

from cudabench.errors import ArgumentError


class Profiler(enum.Enum):
    NCU = "ncu"
    NSYS = "nsys"


current = {"profiler": "ncu", "compiler_args": "", "profiler_args": ""}


def set_defaults(
    profiler: Profiler | str | None = None, compiler_args: str | None = None, profiler_args: str | None = None
) -> None:
    """Set what `-l`, `-c` and `-a` of `%%cuda` are when a cell leaves them out. None keeps a value."""
    given = {
        "profiler": getattr(profiler, "value", profiler),
        "compiler_args": compiler_args,
        "profiler_args": profiler_args,
    }
    if given["profiler"] not in (None, "ncu", "nsys") or not all(
        isinstance(each, str | None) for each in given.values()
    ):
        raise ArgumentError(
            "set_defaults takes the profiler 'ncu' or 'nsys', and each list of arguments as one text."
        )
    current.update({name: value for name, value in given.items() if isinstance(value, str)})
