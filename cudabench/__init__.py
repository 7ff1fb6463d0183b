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
    from cudabench.building import build
    from cudabench.launching.arrays import out
    from cudabench.launching.memory import DeviceArray, empty, pinned, to_device
    from cudabench.launching.probe import probe
    from cudabench.launching.streams import Event, Graph, Stream, synchronize
    from cudabench.magics.defaults import Profiler, set_defaults
    from cudabench.program.kernel import Kernel
    from cudabench.program.launch import Launch, Run
    from cudabench.program.program import Program, compile
    from cudabench.tools.bench import Timing, timings
    from cudabench.tools.check import Report
    from cudabench.tools.compare import Comparison
    from cudabench.tools.profile import Profile
    from cudabench.widgets.explorer import explore
    from cudabench.widgets.inspector import inspect
    from cudabench.widgets.panel import panel
    from cudabench.workflows.diff import diff
    from cudabench.workflows.exercise import Exercise
    from cudabench.workflows.tune import tune
    from cudabench.workflows.tuning import Tuning

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "Comparison",
    "CompileError",
    "CudabenchError",
    "DeviceArray",
    "Event",
    "Exercise",
    "Graph",
    "Kernel",
    "KernelError",
    "Launch",
    "LaunchError",
    "Profile",
    "Profiler",
    "Program",
    "Report",
    "Run",
    "Stream",
    "Timing",
    "Tuning",
    "UnavailableError",
    "build",
    "compile",
    "diff",
    "empty",
    "explore",
    "inspect",
    "out",
    "panel",
    "pinned",
    "probe",
    "set_defaults",
    "synchronize",
    "timings",
    "to_device",
    "tune",
]

# Imported on first use, so that %load_ext and the child processes do not wait for NumPy.
_HOMES = {
    "Comparison": "tools.compare",
    "DeviceArray": "launching.memory",
    "Event": "launching.streams",
    "Exercise": "workflows.exercise",
    "Graph": "launching.streams",
    "Kernel": "program.kernel",
    "Launch": "program.launch",
    "Profile": "tools.profile",
    "Profiler": "magics.defaults",
    "Program": "program.program",
    "Report": "tools.check",
    "Run": "program.launch",
    "Stream": "launching.streams",
    "Timing": "tools.bench",
    "Tuning": "workflows.tuning",
    "build": "building",
    "compile": "program.program",
    "diff": "workflows.diff",
    "empty": "launching.memory",
    "explore": "widgets.explorer",
    "inspect": "widgets.inspector",
    "out": "launching.arrays",
    "panel": "widgets.panel",
    "pinned": "launching.memory",
    "probe": "launching.probe",
    "set_defaults": "magics.defaults",
    "synchronize": "launching.streams",
    "timings": "tools.bench",
    "to_device": "launching.memory",
    "tune": "workflows.tune",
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
