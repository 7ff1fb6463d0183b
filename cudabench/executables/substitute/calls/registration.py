"""The calls with which nvcc's generated code announces a program's kernels and variables before main()."""

import ctypes

from cudabench.executables.substitute import fatbin
from cudabench.executables.substitute.allocations import MemoryType
from cudabench.executables.substitute.kernels import Kernel, Unit
from cudabench.executables.substitute.registry import runtime_call
from cudabench.executables.substitute.state import State


@runtime_call(survives_fault=True)
def cudaRegisterFatBinary(state: State, wrapper: int) -> int:
    """Return the unit's handle, which is a pointer to its index."""
    ptx = fatbin.read_ptx(state.channel, wrapper)
    index = len(state.units)
    state.units.append(Unit(ptx, state.emulator, state.request.sources, state.request.ptxas))
    return state.channel.keep(index.to_bytes(8, "little"))


@runtime_call("cudaUnregisterFatBinary", survives_fault=True)
def cudaRegisterFatBinaryEnd(state: State) -> None:
    """Do nothing, since a unit is loaded on first use and lasts as long as the program."""


@runtime_call(survives_fault=True)
def cudaInitModule(state: State) -> int:
    """Return true, for success."""
    return 1


@runtime_call(survives_fault=True)
def cudaRegisterFunction(state: State, handle: int, function: int, symbol: int) -> None:
    state.kernels[function] = Kernel(_unit(state, handle), state.channel.read_string(symbol))


@runtime_call(survives_fault=True)
def cudaRegisterVar(state: State, handle: int, variable: int, _address: int, symbol: int) -> None:
    state.variables[variable] = (_unit(state, handle), state.channel.read_string(symbol))


@runtime_call(survives_fault=True)
def cudaRegisterManagedVar(state: State, handle: int, pointer: int, _address: int, symbol: int) -> None:
    """Give the variable managed memory, and set the `pointer` through which host code reaches it."""
    region = _unit(state, handle).module.variable(state.channel.read_string(symbol))
    address = state.memory.allocate(region.size, MemoryType.MANAGED, is_variable=True)
    local = state.memory.local_address(address, region.size, writes=True) or 0
    ctypes.memmove(local, region.host, region.size)
    state.managed_variables.append((region, local))
    state.channel.pack("Q", pointer, address)


def _unit(state: State, handle: int) -> Unit:
    index: int = state.channel.unpack("Q", handle)[0]
    return state.units[index]
