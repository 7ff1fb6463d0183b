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
    from cudabench.analysis.bench.result import Timing, timings
    from cudabench.analysis.check.result import Report
    from cudabench.analysis.compare.result import Comparison
    from cudabench.analysis.diff import diff
    from cudabench.analysis.probe import probe
    from cudabench.analysis.profile.result import Profile
    from cudabench.api.kernel import Kernel
    from cudabench.api.launch import Launch, Run
    from cudabench.api.program import Program, compile
    from cudabench.launching.arrays import out
    from cudabench.launching.memory import DeviceArray, empty, pinned, to_device
    from cudabench.launching.streams import Event, Graph, Stream, synchronize
    from cudabench.magics.defaults import Profiler, set_defaults
    from cudabench.packages.build import build
    from cudabench.teaching.exercise import Exercise
    from cudabench.tuning.result import Tuning
    from cudabench.tuning.sweep import tune
    from cudabench.widgets.explorer import explore
    from cudabench.widgets.inspector import inspect
    from cudabench.widgets.panel import panel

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
    "Comparison": "analysis.compare.result",
    "DeviceArray": "launching.memory",
    "Event": "launching.streams",
    "Exercise": "teaching.exercise",
    "Graph": "launching.streams",
    "Kernel": "api.kernel",
    "Launch": "api.launch",
    "Profile": "analysis.profile.result",
    "Profiler": "magics.defaults",
    "Program": "api.program",
    "Report": "analysis.check.result",
    "Run": "api.launch",
    "Stream": "launching.streams",
    "Timing": "analysis.bench.result",
    "Tuning": "tuning.result",
    "build": "packages.build",
    "compile": "api.program",
    "diff": "analysis.diff",
    "empty": "launching.memory",
    "explore": "widgets.explorer",
    "inspect": "widgets.inspector",
    "out": "launching.arrays",
    "panel": "widgets.panel",
    "pinned": "launching.memory",
    "probe": "analysis.probe",
    "set_defaults": "magics.defaults",
    "synchronize": "launching.streams",
    "timings": "analysis.bench.result",
    "to_device": "launching.memory",
    "tune": "tuning.sweep",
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
