"""The device that a program sees on the cpu path."""

from cuda.bindings.driver import CUdevice_attribute

from cudabench.compiler.targets import Target
from cudabench.devices import limits
from cudabench.emulator.host import HEAP_BYTES

# By cudaLimit: a thread's stack, printf's buffer and malloc's heap, as a GPU starts with them.
STACK, PRINTF, HEAP = range(3)
LIMITS = {STACK: 1024, PRINTF: 2**20, HEAP: HEAP_BYTES}


def attributes(target: Target) -> dict[int, int]:
    """Those of a common card of the target. Any other, such as a clock's rate, is zero."""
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
        "MAX_PITCH": 2**31 - 1,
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
