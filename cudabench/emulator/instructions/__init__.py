"""What each PTX instruction means. Importing a family registers its rules."""

from cudabench.emulator.instructions import (  # noqa: F401
    bits,
    compare,
    control_flow,
    convert,
    floating_point,
    integer,
    matrix,
    memory,
    video,
    warp,
)
