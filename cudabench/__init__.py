"""A CUDA kernel workbench for Jupyter. Start with `%load_ext cudabench` or `cudabench.compile`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cudabench.errors import (
    ArgumentError,
    CompileError,
    CudabenchError,
    KernelError,
    LaunchError,
    UnavailableError,
)

if TYPE_CHECKING:
    from cudabench.launching.arrays import out
    from cudabench.launching.probe import probe
    from cudabench.program.kernel import Kernel
    from cudabench.program.launch import Launch, Run
    from cudabench.program.program import Program, compile
    from cudabench.tools.check import Report
    from cudabench.tools.compare import Comparison
    from cudabench.tools.profile import Profile
    from cudabench.widgets.explorer import explore
    from cudabench.workflows.exercise import Exercise

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "Comparison",
    "CompileError",
    "CudabenchError",
    "Exercise",
    "Kernel",
    "KernelError",
    "Launch",
    "LaunchError",
    "Profile",
    "Program",
    "Report",
    "Run",
    "UnavailableError",
    "compile",
    "explore",
    "out",
    "probe",
]

# Imported on first use, so that %load_ext and the child processes do not wait for NumPy.
_HOMES = {
    "Comparison": "tools.compare",
    "Exercise": "workflows.exercise",
    "Kernel": "program.kernel",
    "Launch": "program.launch",
    "Profile": "tools.profile",
    "Program": "program.program",
    "Report": "tools.check",
    "Run": "program.launch",
    "compile": "program.program",
    "explore": "widgets.explorer",
    "out": "launching.arrays",
    "probe": "launching.probe",
}

if not TYPE_CHECKING:  # a visible __getattr__ would hide misspelt names from type checkers

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'cudabench' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"cudabench.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext cudabench`."""
    from cudabench import magics

    magics.install(shell)
