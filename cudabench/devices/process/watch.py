"""Watching a kernel while it runs: its timeout, and on the CPU its progress."""

import mmap
import time
from collections.abc import Callable
from math import prod

from cudabench.devices.protocol import PROGRESS_START
from cudabench.display.status import Status
from cudabench.errors import KernelError
from cudabench.launching.invocation import Invocation

_QUIET_SECONDS = 2.5
_EVERY_SECONDS = 0.5


class Watch:
    """Gives a function to call now and then. `memory` is the child's, where the CPU counts its blocks."""

    def __init__(self, invocation: Invocation, timeout: float | None, memory: mmap.mmap | None) -> None:
        self._name, self._blocks = invocation.function.name, prod(invocation.geometry.grid)
        self._timeout, self._memory = timeout, memory
        self._start, self._due, self._status = time.monotonic(), _QUIET_SECONDS, Status()

    def __enter__(self) -> Callable[[], None]:
        return self._tick

    def __exit__(self, *details: object) -> None:
        self._status.show("")

    def _tick(self) -> None:
        elapsed = time.monotonic() - self._start
        if self._timeout and elapsed > self._timeout:
            raise KernelError(
                f"{self._name} was stopped at its timeout of {self._timeout:g} s. "
                "Look for a loop that never ends, or raise the timeout.",
                "timeout",
            )
        if self._memory and elapsed > self._due:
            self._due = elapsed + _EVERY_SECONDS
            started = min(
                int.from_bytes(self._memory[PROGRESS_START : PROGRESS_START + 8], "little"), self._blocks
            )
            self._status.show(
                f"{self._name} on the CPU: block {started:,} of {self._blocks:,} after {elapsed:.0f} s"
            )
