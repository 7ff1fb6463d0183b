"""The calls that choose, describe, wait for and reset the one device."""

from cudabench.compiler.targets import Target
from cudabench.devices.cuda.runtime import Library
from cudabench.errors import UnavailableError
from cudabench.executables.build import OLDEST_CAPABILITY
from cudabench.executables.substitute import device_attributes
from cudabench.executables.substitute.codes import INVALID_DEVICE, CallError
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State


@runtime_call("cudaThreadSynchronize")
def cudaDeviceSynchronize(state: State) -> None:
    state.wait_for(None)
    state.flush_printf()


@runtime_call()
def cudaDeviceReset(state: State) -> None:
    cudaDeviceSynchronize(state)
    state.memory.free_all()
    state.streams.destroy_all()


@runtime_call()
def cudaDeviceGetLimit(state: State, result: int, limit: Int32) -> None:
    if limit not in state.limits:
        raise UnavailableError("The cpu path has only the limits of the stack, printf and malloc.")
    state.channel.pack("Q", result, state.limits[limit])


@runtime_call()
def cudaDeviceSetLimit(state: State, limit: Int32, value: int) -> None:
    state.limits[limit] = value
    if limit == device_attributes.HEAP_LIMIT:
        state.emulator.heap.limit = value


@runtime_call()
def cudaGetDeviceCount(state: State, result: int) -> None:
    state.channel.pack("i", result, 1)


@runtime_call(survives_fault=True)
def cudaGetDevice(state: State, result: int) -> None:
    state.channel.pack("i", result, 0)


@runtime_call()
def cudaSetDevice(state: State, index: Int32) -> None:
    if index:
        raise CallError(INVALID_DEVICE)


@runtime_call("cudaDriverGetVersion")
def cudaRuntimeGetVersion(state: State, result: int) -> None:
    state.channel.pack("i", result, Library().version)


@runtime_call()
def cudaDeviceGetAttribute(state: State, result: int, attribute: Int32, index: Int32) -> None:
    if index:
        raise CallError(INVALID_DEVICE)
    target = state.units[0].target if state.units else Target(OLDEST_CAPABILITY)
    state.channel.pack("i", result, device_attributes.attributes(target).get(attribute, 0))
