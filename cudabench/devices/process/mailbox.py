"""Repeating a small launch with no message: the order is left in shared memory, where the server watches.

The caller has made sure that the arguments are of the same kinds as those of a launch that succeeded.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cudabench.devices.invocation import Array, Invocation
from cudabench.devices.process.messages import (
    ANSWERED,
    ASKED,
    BUSY,
    MAILBOX,
    MAILBOX_BYTES,
    MAILBOX_UNIT,
    PARAMETERS,
    WATCHING,
)
from cudabench.devices.process.proxy import Outcome, Proxy
from cudabench.errors import KernelError

_PATIENCE = range(2000)  # about 0.2 ms, after which a slow kernel is waited for through the pipe


def suits(call: Invocation, outcome: Outcome) -> bool:
    """Whether a finished launch can be repeated by plain assignments to and from the staging area."""
    plain = all(
        not each.is_variable
        and each.data is each.array
        and not each.data.dtype.names
        and (each.array.flags.writeable or not each.copied_out)
        for each in call.buffers
    )
    fits = outcome.repeatable is not None and len(outcome.repeatable.order) < MAILBOX_BYTES
    return plain and fits and not _overlap([each.array for each in call.buffers])


def _overlap(arrays: Sequence[Array]) -> bool:
    return any(itertools.starmap(np.may_share_memory, itertools.combinations(arrays, 2)))


class Mailbox:
    """`pack(memory, offset, *values)` writes a parameter block, and raises if a value does not fit."""

    def __init__(self, proxy: Proxy, call: Invocation, outcome: Outcome, pack: Callable[..., None]) -> None:
        assert outcome.repeatable
        self._proxy = proxy
        self._client = proxy.client
        order, self._worker, self._memory = outcome.repeatable
        units = len(order) // MAILBOX_UNIT + 1
        self._order = (bytes([units]) + order).ljust(units * MAILBOX_UNIT, b"\0")
        self._slot = slice(MAILBOX, MAILBOX + len(self._order))
        self._pack = pack
        # Arrays that own their memory overlap only if they are one object, which is quicker to see.
        self._owners = all(each.array.flags.owndata for each in call.buffers)
        staged = [
            np.ndarray(each.data.shape, each.data.dtype, self._memory, each.offset) for each in call.buffers
        ]
        # It holds the staged arrays, and not the caller's, which it must not keep alive.
        buffers = [
            replace(each, array=data, data=data) for each, data in zip(call.buffers, staged, strict=True)
        ]
        self._call = replace(call, buffers=buffers)
        self._inputs = [(index, each.data) for index, each in enumerate(buffers) if each.copied_in]
        self._outputs = [(index, each.data) for index, each in enumerate(buffers) if each.copied_out]

    def launch(self, arrays: Sequence[Array], values: Sequence[object]) -> bool:
        """Launch and wait, or give False and launch nothing. `values` has a zero for each pointer."""
        if len(set(map(id, arrays))) < len(arrays) if self._owners else _overlap(arrays):
            return False
        client, memory = self._client, self._memory
        with client.lock:
            if client.worker is not self._worker or not client.running:
                return False
            self._pack(memory, PARAMETERS, *values)
            for index, staged in self._inputs:
                staged[...] = arrays[index]
            memory[self._slot] = self._order
            try:
                memory[BUSY] = 0
                memory[ASKED] = asked = memory[ANSWERED] ^ 1
                for _ in _PATIENCE:
                    if memory[ANSWERED] == asked or not memory[WATCHING]:
                        break
                if memory[ANSWERED] != asked and not client.worker.ring():
                    return False
            except BaseException as error:
                failure = self._proxy.recover(error, self._call, Outcome(image=""))
            else:
                try:
                    self._write_back(arrays)
                except KeyboardInterrupt:  # never leave some arrays written and others not
                    self._write_back(arrays)
                    raise
                return True
        if isinstance(failure, KernelError):
            parameters = bytearray(len(self._call.parameters))
            self._pack(parameters, 0, *values)
            buffers = [
                replace(each, array=array, data=array)
                for each, array in zip(self._call.buffers, arrays, strict=True)
            ]
            failure = self._proxy.locate(
                failure, replace(self._call, parameters=bytes(parameters), buffers=buffers)
            )
        raise failure

    def _write_back(self, arrays: Sequence[Array]) -> None:
        for index, staged in self._outputs:
            arrays[index][...] = staged
