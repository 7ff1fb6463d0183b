"""What each PTX instruction means. Importing a family registers its rules."""

from cudabench.emulator.instructions import (  # noqa: F401
    bits,
    compare,
    convert,
    flow,
    integer,
    matrix,
    memory,
    real,
    video,
    warp,
)
