"""cudaDeviceGetLimit and cudaDeviceSetLimit. Of the limits, only that of the heap has an effect."""

from typing import NamedTuple

from cudabench.devices import attributes, limits
from cudabench.emulator.device_library import HEAP_BYTES
from cudabench.executables.substitute.calls.device import device_target
from cudabench.executables.substitute.codes import INVALID_VALUE, UNSUPPORTED_LIMIT, CallError, check_not_null
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State

_PRINTF_BYTES_PER_THREAD = 32
# The values of cudaLimit.
_STACK, _PRINTF, _HEAP, _SYNC_DEPTH, _PENDING_LAUNCHES, _L2_FETCH, _PERSISTING_L2 = range(7)


class _Rule(NamedTuple):
    """A value is raised to `least` and to a multiple of `unit`, and refused if it is over `most`."""

    initial: int
    least: int = 0
    unit: int = 1
    most: int = 2**63


class Chosen(dict[int, int]):
    """The limits that the program has set."""


def _rule(state: State, limit: int) -> _Rule:
    card = attributes.by_name(device_target(state))
    threads = card["MULTIPROCESSOR_COUNT"] * card["MAX_THREADS_PER_MULTIPROCESSOR"]
    rules = {
        _STACK: _Rule(limits.DEFAULT_STACK_BYTES, unit=16, most=2**19),
        _PRINTF: _Rule(_PRINTF_BYTES_PER_THREAD * threads, least=2**19, unit=256),
        _HEAP: _Rule(HEAP_BYTES, least=2**22, unit=2**16),
        _PENDING_LAUNCHES: _Rule(2048, least=32),
        _L2_FETCH: _Rule(64, most=128),
    }
    if card["COMPUTE_CAPABILITY_MAJOR"] < 9:
        rules[_SYNC_DEPTH] = _Rule(2, most=24)
    if persisting := card["MAX_PERSISTING_L2_CACHE_SIZE"]:
        rules[_PERSISTING_L2] = _Rule(card["L2_CACHE_SIZE"] * 3 // 16, most=persisting)
    if limit not in rules:
        raise CallError(UNSUPPORTED_LIMIT if limit <= _PERSISTING_L2 else INVALID_VALUE)
    return rules[limit]


@runtime_call("cudaThreadGetLimit")
def cudaDeviceGetLimit(state: State, result: int, limit: Int32) -> None:
    check_not_null(result)
    state.channel.pack("Q", result, state.family(Chosen).get(limit, _rule(state, limit).initial))


@runtime_call("cudaThreadSetLimit")
def cudaDeviceSetLimit(state: State, limit: Int32, value: int) -> None:
    rule = _rule(state, limit)
    if value > rule.most:
        raise CallError(INVALID_VALUE, f"was given {value:,}, and the most is {rule.most:,}")
    value = max(value + -value % rule.unit, rule.least)
    state.family(Chosen)[limit] = value
    if limit == _HEAP:
        state.emulator.heap.limit = value
