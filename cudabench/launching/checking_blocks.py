"""The `cudabench.checking()` blocks that are open. They take over every launch, in any thread."""

from typing import Protocol

from cudabench.devices.invocation import Invocation
from cudabench.devices.process.proxy import Outcome
from cudabench.worker import after_fork


class Watcher(Protocol):
    def run(self, call: Invocation, outcome: Outcome, timeout: float | None) -> None:
        """Run a launch on the emulator, as a proxy would, and write its buffers back."""

    def miss(self, what: str) -> None:
        """Note work that has run without being watched."""


open_now: list[Watcher] = []  # the innermost is last
after_fork(open_now.clear)
