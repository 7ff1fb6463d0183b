"""The calls that allocate and free memory, and those that ask about it."""

from cudabench.devices.limits import PITCH_ALIGNMENT
from cudabench.errors import UnavailableError
from cudabench.executables.substitute.allocations import MemoryType
from cudabench.executables.substitute.registry import runtime_call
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


@runtime_call()
def cudaFree(state: State, address: int) -> None:
    if address:
        state.wait_for(None)
    cudaFreeAsync(state, address)


@runtime_call()
def cudaFreeAsync(state: State, address: int) -> None:
    state.flush_printf()
    state.missing_waits.forget_region(address)
    state.memory.free(address, (MemoryType.DEVICE, MemoryType.MANAGED))


@runtime_call()
def cudaFreeHost(state: State, address: int) -> None:
    if address:
        state.wait_for(None)
    state.memory.free(address, (MemoryType.PINNED,))


@runtime_call()
def cudaHostGetDevicePointer(state: State, result: int, address: int) -> None:
    if not state.memory.around(address):
        raise UnavailableError("On the cpu path, a kernel can use host memory only if cudaHostAlloc gave it.")
    state.channel.pack("Q", result, address)


@runtime_call()
def cudaHostRegister(state: State) -> None:
    if state.request.check:
        state.report.add_note("--check cannot see a missing wait for memory from cudaHostRegister.")


@runtime_call()
def cudaHostUnregister(state: State) -> None:
    state.wait_for(None)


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
