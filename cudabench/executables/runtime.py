"""The CUDA runtime library's calls, answered on the cpu path in a child process.

Each method is named after its call, and gets the arguments as 64-bit words. All work is done at once, so
streams only have to exist.
"""

import contextlib
import ctypes
import inspect
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cudabench.compiler.targets import Target
from cudabench.devices import limits
from cudabench.devices.config import LaunchConfig
from cudabench.devices.cuda import errors
from cudabench.devices.cuda.runtime import Library
from cudabench.emulator.executor import Emulator
from cudabench.emulator.options import ObserverName
from cudabench.errors import CudabenchError, KernelError, LaunchError, UnavailableError
from cudabench.executables import device, kernels
from cudabench.executables.allocations import (
    DEVICE,
    HOST,
    INVALID_VALUE,
    MANAGED,
    PINNED,
    Allocation,
    Allocations,
    RefusalError,
)
from cudabench.executables.channel import Channel
from cudabench.executables.kernels import Kernel, Unit
from cudabench.executables.record import Observed, Record
from cudabench.ptx.indices import Dim3

_BAD_SYMBOL, _BAD_FUNCTION, _BAD_DEVICE, _BAD_HANDLE = 13, 98, 101, 400
_INT = 2**32 - 1
# Calls that are another with more arguments, which do not matter here.
_SAME = {
    "cudaHostAlloc": "cudaMallocHost",
    "cudaStreamCreateWithPriority": "cudaStreamCreate",
    "cudaStreamQuery": "cudaStreamSynchronize",
    "cudaEventQuery": "cudaEventSynchronize",
    "cudaStreamWaitEvent": "cudaStreamSynchronize",
    "cudaThreadSynchronize": "cudaDeviceSynchronize",
}
# Hints, and settings of hardware that is not there.
_WITHOUT_EFFECT = re.compile(
    r"cuda((Unr|R)egisterFatBinary(End)?|MemAdvise|MemPrefetch|(Device|Func)Set(Cache|SharedMem)Config"
    r"|SetDeviceFlags|Profiler(Start|Stop)|Host(R|Unr)egister|StreamAttachMem)"
)
_EVEN_AFTER_A_FAULT = re.compile(r"Error|Register|Configuration|GetKernel|InitModule|GetDevice$")


@dataclass
class _Thread:
    configurations: list[tuple[int, ...]] = field(default_factory=list)
    error: int = 0
    unchecked: LaunchError | None = None


class Runtime:
    def __init__(self) -> None:
        self._counter = ctypes.c_uint64()
        self._printed: list[bytes] = []
        self._emulator = Emulator(ctypes.addressof(self._counter), self._printed.append)
        self._emulator.warm_up()
        self._units: list[Unit] = []
        self._kernels: dict[int, Kernel] = {}
        self._symbols: dict[int, tuple[Unit, str]] = {}
        self._limits = dict(device.LIMITS)
        self._aliases: dict[int, int] = {}
        self._managed: list[tuple[Any, int]] = []  # a variable's region, and the program's copy of it
        self._threads: dict[int, _Thread] = {}
        self._handles: dict[int, float | None] = {}  # of streams, and of events with their times
        self._handle, self._fault, self._record = 2**16, 0, Record()

    def serve(
        self, channel: int, memory: int, sources: dict[str, str], ptxas: str, check: bool, counters: bool
    ) -> Record:
        """Until the program ends."""
        self._channel, self._sources, self._ptxas = Channel(channel), sources, ptxas
        self._memory, self._observers = (
            Allocations(self._emulator.space, self._channel, memory),
            (check, counters),
        )
        with contextlib.suppress(EOFError, ConnectionError):
            while True:
                name, thread, words = self._channel.next_call()
                self._thread = self._threads.setdefault(thread, _Thread())
                try:
                    self._channel.answer(self._call(name, words))
                except CudabenchError as error:
                    self._record.error = error
                    self._channel.end()
        unchecked = (each.unchecked for each in self._threads.values() if each.unchecked)
        self._record.error = self._record.error or next(unchecked, None)
        return self._record

    def _call(self, name: str, words: list[int]) -> int:
        plain = re.sub(r"^__|(Async|WithFlags)?(_v\d)?(_pt\w\w)?$", "", name)
        method = getattr(self, _SAME.get(plain, plain), None)
        if not method and not _WITHOUT_EFFECT.fullmatch(plain):
            raise UnavailableError(
                f"The cpu path's runtime library lacks {name}, so the program was ended. It needs a GPU."
            )
        try:
            if self._fault and not _EVEN_AFTER_A_FAULT.search(plain):
                self._flush()
                raise RefusalError(self._fault)
            return int(method(*words[: _arity(method)]) or 0) if method else 0
        except RefusalError as refusal:
            self._thread.error, *why = refusal.args
            if why and len(self._record.notes) < 10:
                self._record.notes.append(f"{name} failed: it {why[0]}.")
            return int(self._thread.error)

    def _flush(self) -> None:
        """As on a GPU, a kernel's text appears when the program next waits."""
        if text := b"".join(self._printed):
            self._channel.print(text)
        self._printed.clear()

    # What nvcc's own code calls

    def cudaRegisterFatBinary(self, wrapper: int) -> int:
        (start,) = self._channel.get("Q", wrapper + 8)
        _, _, header, size = self._channel.get("IHHQ", start)
        ptx = kernels.ptx_in(self._channel.read(start + header, size))
        self._units.append(Unit(ptx, self._emulator, self._sources, self._ptxas))
        return self._channel.keep(len(self._units).to_bytes(8, "little"))

    def _unit(self, handle: int) -> Unit:
        return self._units[int(self._channel.get("Q", handle)[0]) - 1]

    def cudaRegisterFunction(self, unit: int, function: int, symbol: int) -> None:
        self._kernels[function] = Kernel(self._unit(unit), self._channel.string(symbol))

    def cudaRegisterVar(self, unit: int, variable: int, _: int, symbol: int) -> None:
        self._symbols[variable] = self._unit(unit), self._channel.string(symbol)

    def cudaRegisterManagedVar(self, unit: int, pointer: int, _: int, symbol: int) -> None:
        region = self._region(self._unit(unit), self._channel.string(symbol))
        address = self._memory.allocate(region.size, MANAGED, is_variable=True)
        self._managed.append((region, self._memory.here(address, region.size, True) or 0))
        ctypes.memmove(self._managed[-1][1], region.host, region.size)
        self._channel.put("Q", pointer, address)

    def cudaInitModule(self) -> int:
        return 1

    def cudaPushCallConfiguration(self, a: int, b: int, c: int, d: int, shared: int, stream: int) -> None:
        self._thread.configurations.append((a, b & _INT, c, d & _INT, shared, stream))

    def cudaPopCallConfiguration(self, grid: int, block: int, shared: int, stream: int) -> None:
        values = self._thread.configurations.pop()
        self._channel.put("QI", grid, *values[:2])
        self._channel.put("QI", block, *values[2:4])
        self._channel.put("Q", shared, values[4])
        self._channel.put("Q", stream, values[5])

    def cudaGetKernel(self, result: int, function: int) -> None:
        self._channel.put("Q", result, function)

    # Launches. Each dim3 comes as two words.

    def cudaLaunchKernel(
        self,
        function: int,
        a: int,
        b: int,
        c: int,
        d: int,
        values: int,
        shared: int,
        stream: int,
        *,
        cooperative: bool = False,
    ) -> None:
        kernel = self._kernel(function)
        config = LaunchConfig(_dim3(a, b), _dim3(c, d), shared, cooperative)
        self._check_stream(stream)
        try:
            resident = kernel.resident(config)
        except LaunchError as error:
            self._thread.unchecked = LaunchError(
                f"{kernel.name} was never launched, and the program did not check. {error}"
            )
            raise RefusalError(errors.code_of(error)) from None
        parameters = bytearray(kernel.entry.size)
        addresses = self._channel.get(f"{len(kernel.sizes)}Q", values)
        for offset, size, address in zip(kernel.entry.offsets, kernel.sizes, addresses, strict=True):
            parameters[offset : offset + size] = self._channel.read(address, size)
        for region, copy in self._managed:
            ctypes.memmove(region.host, copy, region.size)
        check, counters = self._observers
        observer: ObserverName | None = (
            "profile" if counters and config not in kernel.profiled else "taint" if check else None
        )
        kernel.profiled.add(config)
        try:
            if seen := kernel.launch(config, resident, parameters, self._memory, observer):
                self._record.add(Observed(kernel.name, config, seen))
        except KernelError as error:
            if error.kind in ("unsupported", "deadlock"):  # a GPU would run the one, and hang in the other
                raise
            self._fault, self._record.error = errors.code_of(error), error
        for region, copy in self._managed:
            ctypes.memmove(copy, region.host, region.size)

    def cudaLaunchCooperativeKernel(
        self, function: int, a: int, b: int, c: int, d: int, values: int, shared: int, stream: int
    ) -> None:
        self.cudaLaunchKernel(function, a, b, c, d, values, shared, stream, cooperative=True)

    def _kernel(self, function: int) -> Kernel:
        if function not in self._kernels:
            raise RefusalError(_BAD_FUNCTION)
        return self._kernels[function]

    def attributes(self, result: int, function: int) -> None:
        kernel = self._kernel(function)
        used = kernel.resources
        sizes = range(limits.MAX_THREADS, 0, -limits.WARP_SIZE)
        most = next(threads for threads in sizes if kernel.blocks_that_fit(threads, 0))
        self._channel.put(
            "6Q",
            result,
            used.registers,
            used.shared_bytes,
            used.local_bytes,
            min(most, kernel.entry.max_threads or most),
            kernel.dynamic_shared_allowed,
            kernel.unit.target.capability,
        )

    def cudaFuncSetAttribute(self, function: int, attribute: int, value: int) -> None:
        kernel = self._kernel(function)
        if attribute & _INT == 8:  # the most dynamic shared memory; the others are hints
            if (
                value & _INT
                > limits.architecture(kernel.unit.target).shared_per_block - kernel.resources.shared_bytes
            ):
                raise RefusalError(INVALID_VALUE)
            kernel.shared_allowed = value & _INT

    def cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        self, result: int, function: int, threads: int, shared: int
    ) -> None:
        if not (kernel := self._kernel(function)) or not threads & _INT:
            raise RefusalError(INVALID_VALUE)
        self._channel.put("i", result, kernel.blocks_that_fit(threads & _INT, shared))

    # Memory

    def cudaMalloc(self, result: int, size: int) -> None:
        self._channel.put("Q", result, self._memory.allocate(size, DEVICE))

    def cudaMallocManaged(self, result: int, size: int) -> None:
        self._channel.put("Q", result, self._memory.allocate(size, MANAGED))

    def cudaMallocHost(self, result: int, size: int) -> None:
        self._channel.put("Q", result, self._memory.allocate(size, PINNED))

    def cudaMallocPitch(self, result: int, pitch: int, width: int, height: int) -> None:
        self.cudaMalloc(result, (width + -width % 512) * height)
        self._channel.put("Q", pitch, width + -width % 512)

    def cudaFree(self, address: int) -> None:
        self._flush()
        self._memory.free(address, (DEVICE, MANAGED))

    def cudaFreeHost(self, address: int) -> None:
        self._memory.free(address, (PINNED,))

    def cudaHostGetDevicePointer(self, result: int, address: int) -> None:
        if not self._memory.around(address):
            raise UnavailableError(
                "On the cpu path, a kernel can use host memory only if cudaHostAlloc gave it."
            )
        self._channel.put("Q", result, address)

    def cudaMemcpy(self, target: int, source: int, size: int, direction: int) -> None:
        self._flush()
        self._memory.copy(target, source, size, direction & _INT)

    def cudaMemcpy2D(
        self, target: int, to: int, source: int, of: int, width: int, height: int, direction: int
    ) -> None:
        if width > min(to, of):
            raise RefusalError(12, "was given a width that is more than a pitch")
        for row in range(height):
            self.cudaMemcpy(target + row * to, source + row * of, width, direction)

    def cudaMemset(self, address: int, value: int, size: int) -> None:
        self._memory.fill(address, value, size)

    def cudaMemset2D(self, address: int, pitch: int, value: int, width: int, height: int) -> None:
        for row in range(height):
            self._memory.fill(address + row * pitch, value, width)

    def cudaMemGetInfo(self, free: int, total: int) -> None:
        import psutil

        self._channel.put("Q", free, psutil.virtual_memory().available)
        self._channel.put("Q", total, psutil.virtual_memory().total)

    def memory_type(self, result: int, address: int) -> None:
        self._channel.put("i", result, found.kind if (found := self._memory.around(address)) else HOST)

    def _region(self, unit: Unit, symbol: str) -> Any:
        return unit.module.variable(symbol)

    def _symbol(self, variable: int) -> tuple[int, int]:
        """Its address and size."""
        if (found := self._memory.around(variable)) and found.kind == MANAGED:
            return variable, found.region.size
        if variable not in self._symbols:
            raise RefusalError(
                _BAD_SYMBOL, "needs a __device__ or __constant__ variable itself, without & or quotes"
            )
        region = self._region(*self._symbols[variable])
        # Each unit's constants have the same addresses, so the program gets one of its own for them.
        if variable not in self._aliases:
            alias = (
                self._emulator.space.add(region.size, region.parts, region.host)
                if region.start < 2**32
                else region
            )
            self._memory.add(Allocation(alias, DEVICE, is_variable=True))
            self._aliases[variable] = alias.start
        return self._aliases[variable], region.size

    def cudaMemcpyToSymbol(self, variable: int, source: int, size: int, offset: int, direction: int) -> None:
        self.cudaMemcpy(self._symbol(variable)[0] + offset, source, size, direction)

    def cudaMemcpyFromSymbol(
        self, target: int, variable: int, size: int, offset: int, direction: int
    ) -> None:
        self.cudaMemcpy(target, self._symbol(variable)[0] + offset, size, direction)

    def cudaGetSymbolAddress(self, result: int, variable: int) -> None:
        self._channel.put("Q", result, self._symbol(variable)[0])

    def cudaGetSymbolSize(self, result: int, variable: int) -> None:
        self._channel.put("Q", result, self._symbol(variable)[1])

    # Streams and events

    def cudaStreamCreate(self, result: int) -> None:
        self._handle += 16
        self._handles[self._handle] = None
        self._channel.put("Q", result, self._handle)

    def cudaStreamDestroy(self, handle: int) -> None:
        self._time(handle)
        del self._handles[handle]

    cudaEventCreate, cudaEventDestroy = cudaStreamCreate, cudaStreamDestroy

    def _time(self, handle: int) -> float | None:
        if handle not in self._handles:
            raise RefusalError(_BAD_HANDLE, "was given a stream or an event that does not exist")
        return self._handles[handle]

    def _check_stream(self, stream: int) -> None:
        if stream > 2:
            self._time(stream)

    def cudaStreamSynchronize(self, stream: int) -> None:
        self._check_stream(stream)
        self._flush()

    def cudaEventSynchronize(self, event: int) -> None:
        self._time(event)
        self._flush()

    def cudaEventRecord(self, event: int, stream: int) -> None:
        self._time(event)
        self._check_stream(stream)
        self._handles[event] = time.perf_counter()

    def cudaEventElapsedTime(self, result: int, first: int, second: int) -> None:
        if (start := self._time(first)) is None or (end := self._time(second)) is None:
            raise RefusalError(_BAD_HANDLE, "was given an event that was never recorded")
        self._channel.put("f", result, (end - start) * 1000)

    def cudaDeviceGetStreamPriorityRange(self, least: int, greatest: int) -> None:
        for result in filter(None, (least, greatest)):
            self._channel.put("i", result, 0)

    # Errors and the device

    def cudaPeekAtLastError(self) -> int:
        self._thread.unchecked = None
        return self._thread.error

    def cudaGetLastError(self) -> int:
        error, self._thread.error = self.cudaPeekAtLastError(), 0
        return error

    def cudaGetErrorName(self, error: int) -> int:
        return self._channel.keep(Library().describe(error & _INT)[0].encode())

    def cudaGetErrorString(self, error: int) -> int:
        return self._channel.keep(Library().describe(error & _INT)[1].encode())

    def cudaDeviceSynchronize(self) -> None:
        self._flush()

    def cudaDeviceReset(self) -> None:
        self._flush()
        self._memory.clear()
        self._handles.clear()

    def cudaDeviceGetLimit(self, result: int, limit: int) -> None:
        if limit & _INT not in self._limits:
            raise UnavailableError("The cpu path has only the limits of the stack, printf and malloc.")
        self._channel.put("Q", result, self._limits[limit & _INT])

    def cudaDeviceSetLimit(self, limit: int, value: int) -> None:
        self._limits[limit & _INT] = value
        self._emulator.heap.limit = self._limits[device.HEAP]

    def cudaGetDeviceCount(self, result: int) -> None:
        self._channel.put("i", result, 1)

    def cudaGetDevice(self, result: int) -> None:
        self._channel.put("i", result, 0)

    def cudaSetDevice(self, index: int) -> None:
        if index & _INT:
            raise RefusalError(_BAD_DEVICE)

    def cudaRuntimeGetVersion(self, result: int) -> None:
        self._channel.put("i", result, Library().version)

    cudaDriverGetVersion = cudaRuntimeGetVersion

    def cudaDeviceGetAttribute(self, result: int, attribute: int, index: int) -> None:
        self.cudaSetDevice(index)
        known = device.attributes(self._units[0].target if self._units else Target(75))
        self._channel.put("i", result, known.get(attribute & _INT, 0))


def _dim3(x_and_y: int, z: int) -> Dim3:
    return x_and_y & _INT, x_and_y >> 32, z & _INT


def _arity(method: Callable[..., Any]) -> int:
    return int(inspect.unwrap(method).__code__.co_argcount) - 1
