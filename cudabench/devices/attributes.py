"""The attributes of the device that a program sees on the cpu path: those of a common card of its target."""

import functools
from typing import NamedTuple

from cuda.bindings.driver import CUdevice_attribute

from cudabench.compiler.targets import Target
from cudabench.devices import limits

_PREFIX = "CU_DEVICE_ATTRIBUTE_"
_CLOCK_KHZ = 1_000_000  # the emulator's clock() counts nanoseconds
_MIB = 2**20


class _Card(NamedTuple):
    memory_clock_khz: int
    bus_bits: int
    l2_bytes: int


# The cards of `limits.architecture`: T4, A100, A10, L4, H100 and B200. Any other capability gets the T4's.
_CARDS = {
    75: _Card(5_001_000, 256, 4 * _MIB),
    80: _Card(1_215_000, 5120, 40 * _MIB),
    86: _Card(6_251_000, 384, 6 * _MIB),
    89: _Card(6_251_000, 192, 48 * _MIB),
    90: _Card(2_619_000, 5120, 50 * _MIB),
    100: _Card(3_996_000, 7680, 126 * _MIB),
}
_FAST_DOUBLES = (80, 90, 100)

# The largest size of each kind of texture and surface. They are the same from sm_75 on.
_LARGEST = {
    "TEXTURE1D": {"WIDTH": 131072, "LINEAR_WIDTH": 2**28, "MIPMAPPED_WIDTH": 32768},
    "TEXTURE2D": {"WIDTH": 131072, "HEIGHT": 65536},
    "TEXTURE2D_LINEAR": {"WIDTH": 131072, "HEIGHT": 65000, "PITCH": 2097120},
    "TEXTURE2D_MIPMAPPED": {"WIDTH": 32768, "HEIGHT": 32768},
    "TEXTURE2D_GATHER": {"WIDTH": 32768, "HEIGHT": 32768},
    "TEXTURE3D": {"WIDTH": 16384, "HEIGHT": 16384, "DEPTH": 16384}
    | {"WIDTH_ALTERNATE": 8192, "HEIGHT_ALTERNATE": 8192, "DEPTH_ALTERNATE": 32768},
    "TEXTURE1D_LAYERED": {"WIDTH": 32768, "LAYERS": 2048},
    "TEXTURE2D_LAYERED": {"WIDTH": 32768, "HEIGHT": 32768, "LAYERS": 2048},
    "TEXTURECUBEMAP": {"WIDTH": 32768, "LAYERED_WIDTH": 32768, "LAYERED_LAYERS": 2046},
    "SURFACE1D": {"WIDTH": 32768, "LAYERED_WIDTH": 32768, "LAYERED_LAYERS": 2048},
    "SURFACE2D": {"WIDTH": 131072, "HEIGHT": 65536},
    "SURFACE2D_LAYERED": {"WIDTH": 32768, "HEIGHT": 32768, "LAYERS": 2048},
    "SURFACE3D": {"WIDTH": 16384, "HEIGHT": 16384, "DEPTH": 16384},
    "SURFACECUBEMAP": {"WIDTH": 32768, "LAYERED_WIDTH": 32768, "LAYERED_LAYERS": 2046},
}

# The attributes that are 1, by the oldest capability that has them.
_FEATURES = {
    0: """GPU_OVERLAP CAN_MAP_HOST_MEMORY CONCURRENT_KERNELS ECC_ENABLED UNIFIED_ADDRESSING CAN_TEX2D_GATHER
        STREAM_PRIORITIES_SUPPORTED GLOBAL_L1_CACHE_SUPPORTED LOCAL_L1_CACHE_SUPPORTED MANAGED_MEMORY
        CONCURRENT_MANAGED_ACCESS COMPUTE_PREEMPTION_SUPPORTED CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
        COOPERATIVE_LAUNCH COOPERATIVE_MULTI_DEVICE_LAUNCH HOST_REGISTER_SUPPORTED
        READ_ONLY_HOST_REGISTER_SUPPORTED VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
        HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED SPARSE_CUDA_ARRAY_SUPPORTED
        DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED TIMELINE_SEMAPHORE_INTEROP_SUPPORTED MEMORY_POOLS_SUPPORTED
        GPU_DIRECT_RDMA_SUPPORTED GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS
        CAN_USE_64_BIT_STREAM_MEM_OPS CAN_USE_STREAM_WAIT_VALUE_NOR DMA_BUF_SUPPORTED IPC_EVENT_SUPPORTED
        HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED HOST_NUMA_MEMORY_POOLS_SUPPORTED
        HOST_MEMORY_POOLS_SUPPORTED HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED""",
    80: "GENERIC_COMPRESSION_SUPPORTED",
    90: "CLUSTER_LAUNCH TENSOR_MAP_ACCESS_SUPPORTED UNIFIED_FUNCTION_POINTERS HANDLE_TYPE_FABRIC_SUPPORTED",
}


@functools.cache
def by_name(target: Target) -> dict[str, int]:
    """Return the attributes that are not 0, by their names in CUdevice_attribute."""
    capability = target.capability
    hardware = limits.architecture(target)
    card = _CARDS.get(capability, _CARDS[75])
    features = " ".join(names for oldest, names in _FEATURES.items() if capability >= oldest)
    return {
        **dict.fromkeys(features.split(), 1),
        **{
            f"MAXIMUM_{kind}_{axis}": size for kind, sizes in _LARGEST.items() for axis, size in sizes.items()
        },
        **{f"MAX_BLOCK_DIM_{axis}": size for axis, size in zip("XYZ", limits.MAX_BLOCK, strict=True)},
        **{f"MAX_GRID_DIM_{axis}": size for axis, size in zip("XYZ", limits.MAX_GRID, strict=True)},
        "MAX_THREADS_PER_BLOCK": limits.MAX_THREADS,
        "MAX_SHARED_MEMORY_PER_BLOCK": limits.DEFAULT_SHARED,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": hardware.shared_per_block,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": hardware.shared,
        "RESERVED_SHARED_MEMORY_PER_BLOCK": hardware.shared_reserved,
        "TOTAL_CONSTANT_MEMORY": limits.CONSTANT_BYTES,
        "WARP_SIZE": limits.WARP_SIZE,
        "MAX_PITCH": limits.MAX_PITCH,
        "MAX_REGISTERS_PER_BLOCK": limits.REGISTERS,
        "MAX_REGISTERS_PER_MULTIPROCESSOR": limits.REGISTERS,
        "MULTIPROCESSOR_COUNT": hardware.multiprocessors,
        "MAX_THREADS_PER_MULTIPROCESSOR": limits.WARP_SIZE * hardware.warps,
        "MAX_BLOCKS_PER_MULTIPROCESSOR": hardware.blocks,
        "COMPUTE_CAPABILITY_MAJOR": capability // 10,
        "COMPUTE_CAPABILITY_MINOR": capability % 10,
        "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": _singles_per_double(capability),
        "CLOCK_RATE": _CLOCK_KHZ,
        "MEMORY_CLOCK_RATE": card.memory_clock_khz,
        "GLOBAL_MEMORY_BUS_WIDTH": card.bus_bits,
        "L2_CACHE_SIZE": card.l2_bytes,
        "MAX_PERSISTING_L2_CACHE_SIZE": card.l2_bytes * 5 // 8 if capability >= 80 else 0,
        "MAX_ACCESS_POLICY_WINDOW_SIZE": 128 * _MIB if capability >= 80 else 0,
        "MEM_SYNC_DOMAIN_COUNT": 4 if capability >= 90 else 1,
        "MEMPOOL_SUPPORTED_HANDLE_TYPES": 9 if capability >= 90 else 1,  # a descriptor, and then a fabric
        "GPU_DIRECT_RDMA_WRITES_ORDERING": 100 if capability >= 80 else 0,
        "ASYNC_ENGINE_COUNT": 3,
        "TEXTURE_ALIGNMENT": 512,
        "SURFACE_ALIGNMENT": 512,
        "TEXTURE_PITCH_ALIGNMENT": 32,
        "NUMA_ID": -1,
    }


def _singles_per_double(capability: int) -> int:
    if capability in _FAST_DOUBLES:
        return 2
    return 32 if capability < 80 else 64


@functools.cache
def by_number(target: Target) -> dict[int, int]:
    """Return every attribute that the installed CUDA knows, by its cudaDeviceAttr."""
    known = {name.removeprefix(_PREFIX): each.value for name, each in CUdevice_attribute.__members__.items()}
    values = {known[name]: value for name, value in by_name(target).items() if name in known}
    return {number: values.get(number, 0) for number in range(1, known["MAX"])}
