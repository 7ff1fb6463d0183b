"""Noticing that a program is no longer the code in its cell or in its headers."""

import os
import time
from collections.abc import Callable

from cudabench.compiler.includes import Sources, stamp
from cudabench.errors import warn


class Watch:
    """Compares what one program was compiled from with what is there now."""

    def __init__(self, name: str, sources: Sources | None) -> None:
        self._name = name
        self._files = sources.files_used if sources else {}
        self._files_checked = -1.0
        self.check_cell: Callable[[], None] | None = None  # a notebook cell's veto on launching

    @property
    def in_cell(self) -> bool:
        return self.check_cell is not None

    @property
    def can_change(self) -> bool:
        return self.in_cell or bool(self._files)

    def check(self) -> None:
        """Raise if the program's cell has failed since, and warn if a header has changed."""
        if self.check_cell:
            self.check_cell()
        # A library of many headers would otherwise be looked at on every launch.
        if self._files and (len(self._files) <= 16 or time.monotonic() - self._files_checked > 1):
            self._files_checked = time.monotonic()
            for file, old in self._files.items():
                if stamp(file) != old:
                    self.header_changed(os.path.basename(file))

    def header_changed(self, header: str) -> None:
        fix = "Run its cell again" if self.in_cell else "Compile it again"
        warn(f"The header {header} has changed since {self._name} was compiled. {fix} to use the new one.")
