"""The calls that succeed and have no effect: hints, and settings of hardware that is not there."""

from cudabench.executables.substitute.registry import runtime_call
from cudabench.executables.substitute.state import State


@runtime_call(
    "cudaMemAdvise",
    "cudaMemPrefetchAsync",
    "cudaStreamAttachMemAsync",
    "cudaDeviceSetCacheConfig",
    "cudaDeviceSetSharedMemConfig",
    "cudaFuncSetCacheConfig",
    "cudaFuncSetSharedMemConfig",
    "cudaSetDeviceFlags",
    "cudaProfilerStart",
    "cudaProfilerStop",
)
def accept_hint(state: State) -> None:
    """Return cudaSuccess."""
