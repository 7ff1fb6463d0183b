"""The attributes and limits of the device that a program sees on the cpu path."""

from cuda.bindings.driver import CUdevice_attribute

from cudabench.compiler.targets import Target
from cudabench.devices import limits
from cudabench.emulator.host import HEAP_BYTES

# Values of cudaLimit, and what a GPU starts with for each.
STACK_LIMIT, PRINTF_LIMIT, HEAP_LIMIT = range(3)
DEFAULT_LIMITS = {
    STACK_LIMIT: limits.DEFAULT_STACK_BYTES,
    PRINTF_LIMIT: limits.DEFAULT_PRINTF_BYTES,
    HEAP_LIMIT: HEAP_BYTES,
}


def attributes(target: Target) -> dict[int, int]:
    """Return the attributes of a common card of this target, by cudaDeviceAttr. Clock rates are left out."""
    hardware = limits.architecture(target)
    found = {
        "MAX_THREADS_PER_BLOCK": limits.MAX_THREADS,
        **{f"MAX_BLOCK_DIM_{axis}": size for axis, size in zip("XYZ", limits.MAX_BLOCK, strict=True)},
        **{f"MAX_GRID_DIM_{axis}": size for axis, size in zip("XYZ", limits.MAX_GRID, strict=True)},
        "MAX_SHARED_MEMORY_PER_BLOCK": limits.DEFAULT_SHARED,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": hardware.shared_per_block,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": hardware.shared,
        "TOTAL_CONSTANT_MEMORY": limits.CONSTANT_BYTES,
        "WARP_SIZE": limits.WARP_SIZE,
        "MAX_PITCH": limits.MAX_PITCH,
        "MAX_REGISTERS_PER_BLOCK": limits.REGISTERS,
        "MAX_REGISTERS_PER_MULTIPROCESSOR": limits.REGISTERS,
        "MULTIPROCESSOR_COUNT": hardware.multiprocessors,
        "MAX_THREADS_PER_MULTIPROCESSOR": limits.WARP_SIZE * hardware.warps,
        "MAX_BLOCKS_PER_MULTIPROCESSOR": hardware.blocks,
        "COMPUTE_CAPABILITY_MAJOR": target.capability // 10,
        "COMPUTE_CAPABILITY_MINOR": target.capability % 10,
        **dict.fromkeys(["MANAGED_MEMORY", "CONCURRENT_MANAGED_ACCESS", "UNIFIED_ADDRESSING"], 1),
        **dict.fromkeys(["CAN_MAP_HOST_MEMORY", "COOPERATIVE_LAUNCH"], 1),
    }
    return {getattr(CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}").value: n for name, n in found.items()}
