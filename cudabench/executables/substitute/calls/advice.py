"""Advice about managed memory. It is checked, and remembered for cudaMemRangeGetAttribute. No page moves."""

import mmap
from typing import Any

import numpy as np

from cudabench.executables.substitute.allocations import Allocation, MemoryType
from cudabench.executables.substitute.codes import INVALID_VALUE, CallError, check_device, check_not_null
from cudabench.executables.substitute.registry import Int32, runtime_call
from cudabench.executables.substitute.state import State
from cudabench.executables.substitute.streams import LEGACY

# A place is one of these ids, and each has its cudaMemLocationType.
_DEVICE, _HOST, _NOWHERE = 0, -1, -2
_LOCATION_TYPES = {_NOWHERE: 0, _DEVICE: 1, _HOST: 2}
_HOST_LOCATION_TYPES = (2, 3, 4)  # the host, or one of its NUMA nodes
_ATTACH_FLAGS = (1, 2, 4)
_ATTACH_SINGLE = 4
_PAGE = np.dtype(
    [("read_mostly", "?"), ("preferred", "i1"), ("prefetched", "i1"), ("by_device", "?"), ("by_host", "?")]
)
# The values of cudaMemoryAdvise.
_SET_READ_MOSTLY, _UNSET_READ_MOSTLY, _SET_PREFERRED, _UNSET_PREFERRED = range(1, 5)
_SET_ACCESSED_BY, _UNSET_ACCESSED_BY = 5, 6


def _managed(state: State, address: int) -> Allocation:
    found = state.memory.around(address)
    if not found or found.type != MemoryType.MANAGED:
        raise CallError(INVALID_VALUE, "needs managed memory")
    return found


def _pages(state: State, address: int, size: int) -> Any:
    """Return the records of the pages that these bytes lie in."""
    found = _managed(state, address)
    if not size:
        raise CallError(INVALID_VALUE)
    state.memory.local_address(address, size)
    if found.advice is None:
        found.advice = np.zeros(found.region.size // mmap.PAGESIZE + 1, _PAGE)
        found.advice["preferred"] = found.advice["prefetched"] = _NOWHERE
    offset = address - found.region.start
    return found.advice[offset // mmap.PAGESIZE : (offset + size - 1) // mmap.PAGESIZE + 1]


def _place(location: int) -> int:
    """Return the id in a cudaMemLocation, which comes in one word."""
    index, location_type = divmod(location, 2**32)
    if location_type in _HOST_LOCATION_TYPES:
        return _HOST
    if location_type != _LOCATION_TYPES[_DEVICE]:
        raise CallError(INVALID_VALUE, "was given a cudaMemLocation with no type")
    return index


@runtime_call()
def cudaMemAdvise(state: State, address: int, size: int, advice: Int32, location: int) -> None:
    place = _place(location)
    pages = _pages(state, address, size)
    if advice in (_SET_READ_MOSTLY, _UNSET_READ_MOSTLY):
        pages["read_mostly"] = advice == _SET_READ_MOSTLY
    elif advice == _UNSET_PREFERRED:
        pages["preferred"] = _NOWHERE
    elif place not in (_DEVICE, _HOST):
        raise CallError(INVALID_VALUE, "was given a device that does not exist")
    elif advice == _SET_PREFERRED:
        pages["preferred"] = place
    elif advice in (_SET_ACCESSED_BY, _UNSET_ACCESSED_BY):
        pages["by_host" if place == _HOST else "by_device"] = advice == _SET_ACCESSED_BY
    else:
        raise CallError(INVALID_VALUE)


@runtime_call()
def cudaMemPrefetchAsync(
    state: State, address: int, size: int, location: int, flags: Int32, stream: int
) -> None:
    state.stream(stream)
    place = _place(location)
    if place != _HOST:
        check_device(place)
    if flags:
        raise CallError(INVALID_VALUE, "needs 0 as its flags")
    _pages(state, address, size)["prefetched"] = place


@runtime_call()
def cudaMemRangeGetAttribute(
    state: State, result: int, room: int, attribute: Int32, address: int, size: int
) -> None:
    check_not_null(result)
    pages = _pages(state, address, size)
    preferred = _common(pages["preferred"])
    prefetched = _common(pages["prefetched"])
    users = [place for place, field in ((_DEVICE, "by_device"), (_HOST, "by_host")) if pages[field].all()]
    # The keys are the values of cudaMemRangeAttribute.
    values = {
        1: [int(pages["read_mostly"].all())],
        2: [preferred],
        3: (users + [_NOWHERE] * (room // 4))[: room // 4],
        4: [prefetched],
        5: [_LOCATION_TYPES[preferred]],
        6: [preferred],
        7: [_LOCATION_TYPES[prefetched]],
        8: [prefetched],
    }.get(attribute)
    if not values or room != 4 * len(values):
        raise CallError(INVALID_VALUE)
    state.channel.pack(f"{len(values)}i", result, *values)


def _common(places: Any) -> int:
    return int(places[0]) if (places == places[0]).all() else _NOWHERE


@runtime_call()
def cudaMemRangeGetAttributes(
    state: State, results: int, rooms: int, attributes: int, count: int, address: int, size: int
) -> None:
    check_not_null(results, rooms, attributes)
    for result, room, attribute in zip(
        state.channel.unpack(f"{count}Q", results),
        state.channel.unpack(f"{count}Q", rooms),
        state.channel.unpack(f"{count}I", attributes),
        strict=True,
    ):
        cudaMemRangeGetAttribute(state, result, room, attribute, address, size)


@runtime_call()
def cudaStreamAttachMemAsync(state: State, stream: int, address: int, size: int, flags: Int32) -> None:
    is_legacy = state.stream(stream) is state.stream(LEGACY)
    if flags not in _ATTACH_FLAGS or (flags == _ATTACH_SINGLE and is_legacy):
        raise CallError(INVALID_VALUE)
    region = _managed(state, address).region
    if address != region.start or size not in (0, region.size):
        raise CallError(INVALID_VALUE, "needs a whole allocation")
