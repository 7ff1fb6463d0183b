"""The functions of the CUDA runtime that the substitute answers, one family to a module.

To add a family, write a module of functions marked with `registry.runtime_call`, and import it here. What
the family remembers goes into `State`. A call that needs a struct's layout starts in library.cpp.
"""

from cudabench.executables.substitute.calls import (  # noqa: F401
    copies,
    device,
    error_handling,
    hints,
    host_faults,
    launches,
    memory,
    registration,
    streams,
    symbols,
)
