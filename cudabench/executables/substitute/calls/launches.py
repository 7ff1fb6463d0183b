"""The calls that launch a kernel, and those that ask about one."""

import os

from cudabench.devices import limits
from cudabench.devices.config import LaunchConfig
from cudabench.devices.cuda import errors
from cudabench.emulator.observations import Checked, Profiled
from cudabench.errors import KernelError, LaunchError
from cudabench.executables.substitute import checked_launch
from cudabench.executables.substitute.codes import INVALID_DEVICE_FUNCTION, INVALID_VALUE, CallError
from cudabench.executables.substitute.kernels import Kernel, Launch
from cudabench.executables.substitute.messages import ObservedLaunch
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import CallConfiguration, State
from cudabench.ptx.indices import Dim3

_MAX_DYNAMIC_SHARED = 8  # the one cudaFuncAttribute that is more than a hint


@runtime_call(survives_fault=True)
def cudaPushCallConfiguration(state: State, grid: Dim3, block: Dim3, shared: int, stream: int) -> None:
    state.thread.configurations.append(CallConfiguration(grid, block, shared, stream))


@runtime_call(survives_fault=True)
def cudaPopCallConfiguration(state: State, grid: int, block: int, shared: int, stream: int) -> None:
    pushed = state.thread.configurations.pop()
    state.channel.pack("3I", grid, *pushed.grid)
    state.channel.pack("3I", block, *pushed.block)
    state.channel.pack("Q", shared, pushed.shared)
    state.channel.pack("Q", stream, pushed.stream)


@runtime_call(survives_fault=True)
def cudaGetKernel(state: State, result: int, function: int) -> None:
    """A kernel's handle is the address of its stub in host code."""
    state.channel.pack("Q", result, function)


@runtime_call()
def cudaLaunchKernel(
    state: State, function: int, grid: Dim3, block: Dim3, arguments: int, shared: int, stream: int
) -> None:
    _launch(state, _kernel(state, function), LaunchConfig(grid, block, shared), arguments, stream)


@runtime_call()
def cudaLaunchCooperativeKernel(
    state: State, function: int, grid: Dim3, block: Dim3, arguments: int, shared: int, stream: int
) -> None:
    config = LaunchConfig(grid, block, shared, cooperative=True)
    _launch(state, _kernel(state, function), config, arguments, stream)


def _kernel(state: State, function: int) -> Kernel:
    if function not in state.kernels:
        raise CallError(INVALID_DEVICE_FUNCTION)
    return state.kernels[function]


def _launch(state: State, kernel: Kernel, config: LaunchConfig, arguments: int, stream: int) -> None:
    position = state.streams.enqueue(state.stream(stream))
    try:
        resident_blocks = kernel.check_config(config)
    except LaunchError as error:
        state.thread.unchecked = LaunchError(
            f"{kernel.name} was never launched, and the program did not check. {error}"
        )
        raise CallError(errors.code_of(error)) from None
    parameters = _read_parameters(state, kernel, arguments)
    state.running = kernel
    try:
        with kernel.naming_arrays(parameters, state.memory) as arrays:
            launch = Launch(config, parameters, resident_blocks, arrays)
            seen: Checked | Profiled | None
            if state.request.check:
                seen = checked_launch.run(state, kernel, launch, position)
            else:
                seen = kernel.run(launch, "profile" if _wants_profile(state, kernel, config) else None)
        if seen:
            state.report.add_launch(ObservedLaunch(kernel.name, config, seen))
    except KernelError as error:
        if error.kind in ("unsupported", "deadlock"):  # a GPU would run the one, and hang in the other
            raise
        state.sticky_error = errors.code_of(error)
        state.report.error = error
    finally:
        state.running = None
    if os.environ.get("CUDA_LAUNCH_BLOCKING") == "1":
        state.wait_for(position.stream)


def _read_parameters(state: State, kernel: Kernel, arguments: int) -> bytes:
    """Gather the parameter block from the program's array of pointers to the arguments."""
    parameters = bytearray(kernel.entry.size)
    addresses = state.channel.unpack(f"{len(kernel.parameter_sizes)}Q", arguments)
    for offset, size, address in zip(kernel.entry.offsets, kernel.parameter_sizes, addresses, strict=True):
        parameters[offset : offset + size] = state.channel.read(address, size)
    return bytes(parameters)


def _wants_profile(state: State, kernel: Kernel, config: LaunchConfig) -> bool:
    """Only a kernel's first launch with each configuration is profiled."""
    is_first = config not in kernel.profiled
    kernel.profiled.add(config)
    return state.request.counters and is_first


@runtime_call()
def function_attributes(state: State, result: int, function: int) -> None:
    """Give library.cpp the six numbers from which it fills a cudaFuncAttributes."""
    kernel = _kernel(state, function)
    block_sizes = range(limits.MAX_THREADS, 0, -limits.WARP_SIZE)
    largest = next(threads for threads in block_sizes if kernel.blocks_per_multiprocessor(threads, 0))
    state.channel.pack(
        "6Q",
        result,
        kernel.resources.registers,
        kernel.resources.shared_bytes,
        kernel.resources.local_bytes,
        min(largest, kernel.entry.max_threads or largest),
        kernel.dynamic_shared_allowed,
        kernel.unit.target.capability,
    )


@runtime_call()
def cudaFuncSetAttribute(state: State, function: int, attribute: Int32, value: Int32) -> None:
    kernel = _kernel(state, function)
    if attribute == _MAX_DYNAMIC_SHARED:
        if kernel.resources.shared_bytes + value > limits.architecture(kernel.unit.target).shared_per_block:
            raise CallError(INVALID_VALUE)
        kernel.shared_opt_in = value


@runtime_call("cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")
def cudaOccupancyMaxActiveBlocksPerMultiprocessor(
    state: State, result: int, function: int, threads: Int32, shared: int
) -> None:
    kernel = _kernel(state, function)
    if not threads:
        raise CallError(INVALID_VALUE)
    state.channel.pack("i", result, kernel.blocks_per_multiprocessor(threads, shared))
