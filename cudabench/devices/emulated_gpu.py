"""The GPU that a kernel on the emulator sees, when it launches kernels or asks the device runtime."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cudabench.compiler.targets import Target
from cudabench.devices import limits
from cudabench.devices.config import LaunchConfig
from cudabench.devices.device import KernelInfo
from cudabench.emulator.options import PENDING_LIMIT, PRINTF_LIMIT, STACK_LIMIT, Geometry, KernelFacts
from cudabench.errors import LaunchError

_DEFAULT_LIMITS = {
    STACK_LIMIT: limits.DEFAULT_STACK_BYTES,
    PRINTF_LIMIT: limits.DEFAULT_PRINTF_BYTES,
    PENDING_LIMIT: 2048,
}
# The errors that the device runtime gives. On Windows, NVIDIA's library describes none without a driver.
_ERRORS = {
    0: ("cudaSuccess", "no error"),
    1: ("cudaErrorInvalidValue", "invalid argument"),
    2: ("cudaErrorMemoryAllocation", "out of memory"),
    9: ("cudaErrorInvalidConfiguration", "invalid configuration argument"),
    12: ("cudaErrorInvalidPitchValue", "invalid pitch argument"),
    21: ("cudaErrorInvalidMemcpyDirection", "invalid copy direction for memcpy"),
    69: (
        "cudaErrorLaunchPendingCountExceeded",
        "launch failed because launch would exceed cudaLimitDevRuntimePendingLaunchCount",
    ),
    101: ("cudaErrorInvalidDevice", "invalid device ordinal"),
}


@dataclass(frozen=True)
class EmulatedGpu:
    """A common card of a target. The other fields hold what a whole program has set."""

    target: Target
    set_limits: Mapping[int, int] = field(default_factory=dict)  # by cudaLimit
    shared_opt_ins: Mapping[str, int] = field(default_factory=dict)  # by the kernel's symbol

    @property
    def capability(self) -> int:
        return self.target.capability

    @property
    def limits(self) -> Mapping[int, int]:
        return {**_DEFAULT_LIMITS, **self.set_limits}

    @property
    def attributes(self) -> Mapping[int, int]:
        from cudabench.devices import attributes  # most launches do without CUDA's bindings

        return attributes.by_number(self.target)

    def admit(self, kernel: KernelFacts, geometry: Geometry) -> int:
        config = LaunchConfig(geometry.grid, geometry.block, geometry.shared)
        if not config.blocks:
            raise LaunchError("Its grid has no blocks.")
        info = KernelInfo(kernel.name, kernel.symbol, kernel.entry, 0, kernel.static_shared)
        limits.check_shape(info, config)
        allowed = max(limits.DEFAULT_SHARED, kernel.static_shared + self.shared_opt_ins.get(kernel.symbol, 0))
        limits.check_shared(info, config, allowed, "a launch from the device")
        return limits.check_on_target(info, config, self.target)

    def blocks_per_multiprocessor(self, threads: int, shared: int) -> int:
        return min(limits.architecture(self.target).blocks_that_fit(threads, 0, shared).values())

    def describe(self, error: int) -> tuple[str, str]:
        from cudabench.devices.cuda.runtime import Library

        return _ERRORS.get(error) or Library().describe(error)
