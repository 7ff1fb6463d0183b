"""A line of progress that rewrites itself, in a notebook or a terminal."""

import sys


class Status:
    """One line on standard error."""

    def __init__(self) -> None:
        self._width = 0

    def show(self, text: str) -> None:
        """Replace the line's text. An empty text clears it."""
        if text or self._width:
            print(f"\r{text:{self._width}}", end="" if text else "\r", file=sys.stderr, flush=True)
            self._width = max(self._width, len(text))
