"""The settings of hardware that is not there. They are checked and remembered, and have no other effect."""

from dataclasses import dataclass

from cudabench.executables.substitute.codes import INVALID_HANDLE, INVALID_VALUE, CallError, check_not_null
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State

_CACHE_CONFIGS = range(4)  # cudaFuncCache
_BANK_CONFIGS = range(3)  # cudaSharedMemConfig
_FOUR_BYTE_BANKS = 1


@dataclass
class _Cache:
    config: int = 0


def _check_choice(value: int, choices: range) -> None:
    if value not in choices:
        raise CallError(INVALID_VALUE)


def _check_kernel(state: State, function: int) -> None:
    if function not in state.kernels:
        raise CallError(INVALID_HANDLE, "needs a __global__ function")


@runtime_call("cudaThreadSetCacheConfig")
def cudaDeviceSetCacheConfig(state: State, config: Int32) -> None:
    _check_choice(config, _CACHE_CONFIGS)
    state.family(_Cache).config = config


@runtime_call("cudaThreadGetCacheConfig")
def cudaDeviceGetCacheConfig(state: State, result: int) -> None:
    check_not_null(result)
    state.channel.pack("i", result, state.family(_Cache).config)


@runtime_call()
def cudaDeviceSetSharedMemConfig(state: State, config: Int32) -> None:
    _check_choice(config, _BANK_CONFIGS)


@runtime_call()
def cudaDeviceGetSharedMemConfig(state: State, result: int) -> None:
    check_not_null(result)
    state.channel.pack("i", result, _FOUR_BYTE_BANKS)


@runtime_call()
def cudaFuncSetCacheConfig(state: State, function: int, config: Int32) -> None:
    _check_kernel(state, function)
    _check_choice(config, _CACHE_CONFIGS)


@runtime_call()
def cudaFuncSetSharedMemConfig(state: State, function: int, config: Int32) -> None:
    _check_kernel(state, function)
    _check_choice(config, _BANK_CONFIGS)


@runtime_call("cudaProfilerStart", "cudaProfilerStop", "cudaCtxResetPersistingL2Cache")
def accept_hint(state: State) -> None:
    """Return cudaSuccess."""
