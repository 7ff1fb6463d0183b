"""The calls that return the last error, and those that describe an error."""

from cudabench.devices.cuda.runtime import Library
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State


@runtime_call(survives_fault=True)
def cudaPeekAtLastError(state: State) -> int:
    state.thread.unchecked = None
    return state.thread.last_error


@runtime_call(survives_fault=True)
def cudaGetLastError(state: State) -> int:
    error = cudaPeekAtLastError(state)
    state.thread.last_error = 0
    return error


@runtime_call(survives_fault=True)
def cudaGetErrorName(state: State, error: Int32) -> int:
    name, _meaning = Library().describe(error)
    return state.channel.keep(name.encode())


@runtime_call(survives_fault=True)
def cudaGetErrorString(state: State, error: Int32) -> int:
    _name, meaning = Library().describe(error)
    return state.channel.keep(meaning.encode())
