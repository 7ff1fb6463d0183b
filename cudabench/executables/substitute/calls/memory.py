"""The calls that allocate, free, copy and set memory."""

from cudabench.errors import UnavailableError
from cudabench.executables.substitute.allocations import MemoryType
from cudabench.executables.substitute.codes import INVALID_PITCH, CallError
from cudabench.executables.substitute.device_attributes import PITCH_ALIGNMENT
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State


@runtime_call("cudaMallocAsync")
def cudaMalloc(state: State, result: int, size: int) -> None:
    state.channel.pack("Q", result, state.memory.allocate(size, MemoryType.DEVICE))


@runtime_call()
def cudaMallocManaged(state: State, result: int, size: int) -> None:
    state.channel.pack("Q", result, state.memory.allocate(size, MemoryType.MANAGED))


@runtime_call("cudaHostAlloc")
def cudaMallocHost(state: State, result: int, size: int) -> None:
    state.channel.pack("Q", result, state.memory.allocate(size, MemoryType.PINNED))


@runtime_call()
def cudaMallocPitch(state: State, result: int, pitch_result: int, width: int, height: int) -> None:
    pitch = width + -width % PITCH_ALIGNMENT
    cudaMalloc(state, result, pitch * height)
    state.channel.pack("Q", pitch_result, pitch)


@runtime_call("cudaFreeAsync")
def cudaFree(state: State, address: int) -> None:
    state.flush_printf()
    state.memory.free(address, (MemoryType.DEVICE, MemoryType.MANAGED))


@runtime_call()
def cudaFreeHost(state: State, address: int) -> None:
    state.memory.free(address, (MemoryType.PINNED,))


@runtime_call()
def cudaHostGetDevicePointer(state: State, result: int, address: int) -> None:
    if not state.memory.around(address):
        raise UnavailableError("On the cpu path, a kernel can use host memory only if cudaHostAlloc gave it.")
    state.channel.pack("Q", result, address)


@runtime_call("cudaMemcpyAsync")
def cudaMemcpy(state: State, target: int, source: int, size: int, direction: Int32) -> None:
    state.flush_printf()
    state.memory.copy(target, source, size, direction)


@runtime_call("cudaMemcpy2DAsync")
def cudaMemcpy2D(
    state: State,
    target: int,
    target_pitch: int,
    source: int,
    source_pitch: int,
    width: int,
    height: int,
    direction: Int32,
) -> None:
    if width > min(target_pitch, source_pitch):
        raise CallError(INVALID_PITCH, "was given a width that is more than a pitch")
    for row in range(height):
        cudaMemcpy(state, target + row * target_pitch, source + row * source_pitch, width, direction)


@runtime_call("cudaMemsetAsync")
def cudaMemset(state: State, address: int, value: Int32, size: int) -> None:
    state.memory.fill(address, value, size)


@runtime_call("cudaMemset2DAsync")
def cudaMemset2D(state: State, address: int, pitch: int, value: Int32, width: int, height: int) -> None:
    for row in range(height):
        state.memory.fill(address + row * pitch, value, width)


@runtime_call()
def cudaMemGetInfo(state: State, free: int, total: int) -> None:
    import psutil

    machine = psutil.virtual_memory()
    state.channel.pack("Q", free, machine.available)
    state.channel.pack("Q", total, machine.total)


@runtime_call()
def memory_type(state: State, result: int, address: int) -> None:
    """Give library.cpp the cudaMemoryType from which it fills a cudaPointerAttributes."""
    found = state.memory.around(address)
    state.channel.pack("i", result, found.type if found else MemoryType.UNREGISTERED)
