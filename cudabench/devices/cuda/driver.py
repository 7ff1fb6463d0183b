"""The driver path: cuModuleLoadData, cuModuleGetFunction, cuLaunchKernel."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cu

from cudabench.devices.protocol import Attributes, CallError, Device, Image
from cudabench.ptx.indices import Dim3

_STREAM = cu.CUstream(0)
# The bindings take a microsecond to convert an int, and launches use the same few addresses.
_pointer = functools.lru_cache(256)(cu.CUdeviceptr)
_FUNCTION = cu.CUfunction_attribute


def _error(name: str, status: Any) -> CallError:
    return CallError(name, int(status), status.name, (cu.cuGetErrorString(status)[1] or b"").decode())


def call(function: Any, *args: object) -> Any:
    """Call a function of the bindings and give its first result."""
    result = function(*args)
    if result[0]:
        raise _error(function.__name__, result[0])
    return result[1] if len(result) > 1 else None


def describe(index: int) -> Device:
    device = call(cu.cuDeviceGet, index)

    def attribute(name: str) -> int:
        which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(cu.cuDeviceGetAttribute, which, device))

    return Device(
        index=index,
        name=call(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode(errors="replace"),
        capability=f"{attribute('COMPUTE_CAPABILITY_MAJOR')}.{attribute('COMPUTE_CAPABILITY_MINOR')}",
        memory=int(call(cu.cuDeviceTotalMem, device)),
        pci_id=call(cu.cuDeviceGetPCIBusId, 32, device).partition(b"\0")[0].decode(),
        multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
        threads_per_block=attribute("MAX_THREADS_PER_BLOCK"),
        threads_per_multiprocessor=attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        registers_per_block=attribute("MAX_REGISTERS_PER_BLOCK"),
        shared_per_block=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        cooperative=bool(attribute("COOPERATIVE_LAUNCH")),
        l2_bytes=attribute("L2_CACHE_SIZE"),
    )


class Driver:
    def __init__(self, index: int) -> None:
        call(cu.cuInit, 0)
        # The primary context is the runtime's too, so both paths share memory.
        call(cu.cuCtxSetCurrent, call(cu.cuDevicePrimaryCtxRetain, call(cu.cuDeviceGet, index)))

    def pin(self, address: int, size: int) -> None:
        call(cu.cuMemHostRegister, address, size, 0)

    def unpin(self, address: int) -> None:
        call(cu.cuMemHostUnregister, address)

    def allocate(self, size: int) -> int:
        return int(call(cu.cuMemAlloc, size))

    def free(self, address: int) -> None:
        call(cu.cuMemFree, address)

    def free_memory(self) -> int:
        return int(call(cu.cuMemGetInfo))

    def copy(self, destination: int, source: int, size: int) -> None:
        # Not through `call`, here and below: a small launch is made of these and feels it.
        if status := cu.cuMemcpyAsync(_pointer(destination), _pointer(source), size, _STREAM)[0]:
            raise _error("cuMemcpyAsync", status)

    def load(self, image: Image) -> Any:
        return call(cu.cuModuleLoadData, image.data)

    def unload(self, module: Any) -> None:
        call(cu.cuModuleUnload, module)

    def function(self, module: Any, symbol: str) -> tuple[Any, Attributes]:
        function = call(cu.cuModuleGetFunction, module, symbol.encode())
        names = ("MAX_THREADS_PER_BLOCK", "NUM_REGS", "SHARED_SIZE_BYTES")
        wanted = [getattr(_FUNCTION, f"CU_FUNC_ATTRIBUTE_{name}") for name in names]
        return function, Attributes(*(call(cu.cuFuncGetAttribute, each, function) for each in wanted))

    def variable(self, module: Any, symbol: str) -> int:
        return int(call(cu.cuModuleGetGlobal, module, symbol.encode()))

    def allow_shared(self, function: Any, size: int) -> None:
        call(cu.cuFuncSetAttribute, function, _FUNCTION.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, size)

    def resident_blocks(self, function: Any, threads: int, shared: int) -> int:
        return int(call(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor, function, threads, shared))

    def launch(
        self, function: Any, grid: Dim3, block: Dim3, shared: int, arguments: int, cooperative: bool
    ) -> None:
        if cooperative:
            call(cu.cuLaunchCooperativeKernel, function, *grid, *block, shared, _STREAM, arguments)
        elif status := cu.cuLaunchKernel(function, *grid, *block, shared, _STREAM, arguments, 0)[0]:
            raise _error("cuLaunchKernel", status)

    def launcher(
        self,
        function: Any,
        grid: Dim3,
        block: Dim3,
        shared: int,
        pointers: Any,
        cooperative: bool,
        stream: int,
    ) -> Callable[[], tuple[Any]]:
        given = function, *grid, *block, shared, cu.CUstream(stream), ctypes.addressof(pointers)
        if cooperative:
            return functools.partial(cu.cuLaunchCooperativeKernel, *given)
        return functools.partial(cu.cuLaunchKernel, *given, 0)

    def check(self, status: Any) -> None:
        if status:
            raise _error("cuLaunchKernel", status)

    def record(self) -> Any:
        event = call(cu.cuEventCreate, 0)
        call(cu.cuEventRecord, event, _STREAM)
        return event

    def elapsed_us(self, start: Any, end: Any) -> float:
        milliseconds = float(call(cu.cuEventElapsedTime, start, end))
        call(cu.cuEventDestroy, start)
        call(cu.cuEventDestroy, end)
        return milliseconds * 1000

    def synchronize(self) -> None:
        if status := cu.cuStreamSynchronize(_STREAM)[0]:
            raise _error("cuStreamSynchronize", status)
