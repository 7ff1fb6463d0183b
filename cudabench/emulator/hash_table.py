"""A hash table of records, which an observer's machine code fills and Python reads."""

from typing import Any

import numpy as np

from cudabench.emulator.jit.ir import Cells, Native, Record, Value, Variable, forever, give, when
from cudabench.emulator.jit.state import record_type
from cudabench.emulator.memory import view, zeros

_HEAD = record_type("mask index records itemsize used capacity")


class HashTable:
    """A record's first word is its key. Keys beyond the capacity share one record, which is never read."""

    def __init__(self, dtype: np.dtype[Any], capacity: int) -> None:
        slots = 2 << capacity.bit_length()
        index, self._index = zeros(8 * slots)
        records, self._owner = zeros((capacity + 1) * dtype.itemsize)
        self._head = np.array([(slots - 1, index, records, dtype.itemsize, 0, capacity)], _HEAD)
        self._records = view(dtype, records, capacity)
        self.address = self._head.ctypes.data

    def records(self) -> Any:
        """A copy of the records, in the order of their first use."""
        return self._records[: int(self._head["used"][0])].copy()


@Native
def entry(table: Value, key: Value) -> None:
    """Give the address of a key's record, which is all zeros but for the key if it is new."""
    head: Any = Record(_HEAD, table)
    index = Cells(head.index, "u64")
    slot = Variable(key * 0x9E3779B97F4A7C15 >> 32)
    with forever() as leave_if:
        slot.value &= head.mask
        leave_if((found := index[slot.value]) == 0)
        with when(Cells(found, "u64")[0] == key):
            give(found)
        slot.value += 1
    fresh = head.records + head.used * head.itemsize
    with when(head.used < head.capacity):
        index[slot.value] = fresh
        Cells(fresh, "u64")[0] = key
        head.used += 1
    give(fresh)
