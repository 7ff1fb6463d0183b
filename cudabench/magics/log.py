"""The compiler's whole log, folded away under a cell that failed. An error shows only its first messages."""

from dataclasses import dataclass

from cudabench.display.view import Code, to_html

_CHARACTERS_SHOWN = 100_000
_HINT = "%cuda_log prints the compiler's whole log."


@dataclass(frozen=True, repr=False)
class CompilerLog:
    text: str

    def __repr__(self) -> str:
        return _HINT

    def _repr_html_(self) -> str:
        shown = self.text
        if len(shown) > _CHARACTERS_SHOWN:
            shown = f"{shown[:_CHARACTERS_SHOWN]}\n... {_HINT}"
        return f"<details><summary>The compiler's log</summary>{to_html([Code(shown)])}</details>"
