"""A shortcut for calling one launch again with small arrays of the same kinds, as a loop does.

The first calls go the long way, which checks everything. After that it is enough to see that the arguments
have the same types, shapes and flags; anything else goes the long way again.
"""

import itertools
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cudabench.devices.process.client import Outcome, Session
from cudabench.devices.protocol import (
    ANSWERED,
    ASKED,
    BUSY,
    MAILBOX,
    MAILBOX_START,
    PARAMETERS_START,
    SMALL_BYTES,
    WATCHING,
)
from cudabench.launching import arrays
from cudabench.launching.arrays import Out
from cudabench.launching.invocation import Invocation
from cudabench.launching.ordering import captures

_ORDER = slice(MAILBOX_START, MAILBOX_START + MAILBOX.size)
_PATIENCE = range(2000)  # about 0.2 ms, after which a slow kernel is waited for through the pipe
_CODES = {"int": "bhiq", "uint": "BHIQ", "float": " efd", "pointer": "   Q"}


def code(kind: Any, value: object) -> str | None:
    """How `struct` packs this argument, if it refuses all that the long way would."""
    if kind.kind == "pointer":
        plain = type(value._array if isinstance(value, Out) else value) is np.ndarray
    elif kind.kind == "bool":
        return "?" if type(value) is bool else None
    else:
        plain = isinstance(value, int | np.integer) or (
            kind.kind == "float" and isinstance(value, float | np.floating)
        )
    return (
        _CODES[kind.kind][kind.size.bit_length() - 1]
        if plain and kind.kind in _CODES and kind.size <= 8
        else None
    )


def packer(offsets: tuple[int, ...], codes: list[Any]) -> Callable[..., None]:
    layout = "<"
    for offset, each in zip(offsets, codes, strict=True):
        layout += f"{offset - struct.calcsize(layout)}x{each}"
    return struct.Struct(layout).pack_into


def record(session: Session, path: str, call: Invocation, args: Sequence[object]) -> "Replay | None":
    """A replay of a launch that has just succeeded, if it is of the simple kind."""
    if session.is_cpu or sum(each.data.nbytes for each in call.buffers) > SMALL_BYTES:
        return None
    codes = [code(kind, value) for (_, kind), value in zip(call.function.parameters, args, strict=True)]
    simple = all(
        each.position >= 0
        and each.data is each.array
        and not each.data.dtype.names
        and (each.array.flags.writeable or not each.copied_out)
        for each in call.buffers
    )
    if (
        None in codes
        or not simple
        or call.module.prints
        or _overlapping([each.array for each in call.buffers])
    ):
        return None
    layout = arrays.place(call.buffers)
    if layout[0] > SMALL_BYTES or not (prepared := session.prepare(call, path)):
        return None
    return Replay(session, call, args, codes, layout, *prepared)


def _overlapping(found: list[Any]) -> bool:
    return any(itertools.starmap(np.may_share_memory, itertools.combinations(found, 2)))


class Replay:
    def __init__(
        self,
        session: Session,
        call: Invocation,
        args: Sequence[object],
        codes: list[Any],
        layout: tuple[int, int, int],
        number: int,
        arena: int,
    ) -> None:
        self._session, self._worker, self._memory = session, session.worker, session.memory
        self._call = replace(call, buffers=[])
        self._types = list(map(type, args))
        grid, block, shared = call.geometry
        self._order = MAILBOX.pack(number, *grid, *block, shared, call.cooperative, *layout)
        offsets = call.function.entry.offsets
        self._pack = packer(offsets, codes)
        self._owners = all(each.array.flags.owndata for each in call.buffers)
        self._arrays = []
        self._outputs = []
        for index, each in enumerate(call.buffers):
            data = each.data
            staged = np.ndarray(data.shape, data.dtype, self._memory, each.offset)
            kind = (data.dtype, data.shape, data.flags.num)
            self._arrays.append(
                (offsets.index(each.position), kind, arena + each.offset, each.copied_in, staged)
            )
            if each.copied_out:
                self._outputs.append((index, staged))

    def run(self, args: tuple[Any, ...]) -> bool:
        """Launch, or give False and launch nothing."""
        if list(map(type, args)) != self._types or captures:
            return False
        values, found, session = list(args), [], self._session
        with session.lock:
            if session.worker is not self._worker or not session.running:
                return False
            for position, kind, address, copied_in, staged in self._arrays:
                array = args[position] if copied_in else args[position]._array
                if type(array) is not np.ndarray or (array.dtype, array.shape, array.flags.num) != kind:
                    return False
                if copied_in:
                    staged[...] = array
                values[position] = address
                found.append(array)
            if len(set(map(id, found))) < len(found) if self._owners else _overlapping(found):
                return False
            try:
                self._pack(self._memory, PARAMETERS_START, *values)
            except (struct.error, OverflowError):
                return False
            memory = self._memory
            memory[_ORDER] = self._order
            try:
                memory[BUSY] = 0
                memory[ASKED] = asked = memory[ANSWERED] ^ 1
                for _ in _PATIENCE:
                    if memory[ANSWERED] == asked or not memory[WATCHING]:
                        break
                if memory[ANSWERED] != asked and not self._worker.ring():
                    return False
            except BaseException as error:
                raise session.recover(error, self._call, Outcome(image="")) from None
            try:
                for index, staged in self._outputs:
                    found[index][...] = staged
            except KeyboardInterrupt:  # never leave some arrays written and others not
                for index, staged in self._outputs:
                    found[index][...] = staged
                raise
        return True
