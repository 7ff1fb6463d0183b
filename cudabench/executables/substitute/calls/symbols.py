"""The calls that reach a __device__, __constant__ or __managed__ variable from host code."""

from cudabench.emulator.jit.state import Space
from cudabench.executables.substitute.allocations import Allocation, MemoryType
from cudabench.executables.substitute.calls.copies import cudaMemcpy, cudaMemcpyAsync
from cudabench.executables.substitute.codes import INVALID_SYMBOL, CallError
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State


@runtime_call()
def cudaMemcpyToSymbol(
    state: State, variable: int, source: int, size: int, offset: int, direction: Int32
) -> None:
    address, _size = _locate(state, variable)
    cudaMemcpy(state, address + offset, source, size, direction)


@runtime_call()
def cudaMemcpyFromSymbol(
    state: State, target: int, variable: int, size: int, offset: int, direction: Int32
) -> None:
    address, _size = _locate(state, variable)
    cudaMemcpy(state, target, address + offset, size, direction)


@runtime_call()
def cudaMemcpyToSymbolAsync(
    state: State, variable: int, source: int, size: int, offset: int, direction: Int32, stream: int
) -> None:
    address, _size = _locate(state, variable)
    cudaMemcpyAsync(state, address + offset, source, size, direction, stream)


@runtime_call()
def cudaMemcpyFromSymbolAsync(
    state: State, target: int, variable: int, size: int, offset: int, direction: Int32, stream: int
) -> None:
    address, _size = _locate(state, variable)
    cudaMemcpyAsync(state, target, address + offset, size, direction, stream)


@runtime_call()
def cudaGetSymbolAddress(state: State, result: int, variable: int) -> None:
    address, _size = _locate(state, variable)
    state.channel.pack("Q", result, address)


@runtime_call()
def cudaGetSymbolSize(state: State, result: int, variable: int) -> None:
    _address, size = _locate(state, variable)
    state.channel.pack("Q", result, size)


def _locate(state: State, variable: int) -> tuple[int, int]:
    """Return the device address and the size of the variable that has this address in host code."""
    found = state.memory.around(variable)
    if found and found.type == MemoryType.MANAGED:
        return variable, found.region.size
    if variable not in state.variables:
        raise CallError(
            INVALID_SYMBOL, "needs a __device__ or __constant__ variable itself, without & or quotes"
        )
    unit, symbol = state.variables[variable]
    region = unit.module.variable(symbol)
    if variable not in state.variable_addresses:
        if region.space == Space.CONST:
            # Every unit's constants have the same addresses, so the program gets another that is unique.
            region = state.emulator.space.add(region.size, region.parts, region.host)
        allocation = Allocation(region, MemoryType.DEVICE, is_variable=True)
        state.variable_addresses[variable] = state.memory.add(allocation)
    return state.variable_addresses[variable], region.size
