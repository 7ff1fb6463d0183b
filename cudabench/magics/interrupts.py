"""Showing an interrupt of any cudabench call as one line, in place of a traceback through our internals."""

import traceback
from types import TracebackType
from typing import Any


def install(shell: Any) -> None:
    """Handle KeyboardInterrupt in an IPython shell. An earlier handler keeps all that it handled."""
    earlier_types = shell.custom_exceptions
    earlier_handler = shell.CustomTB
    if KeyboardInterrupt in earlier_types:
        return

    def handle(
        shell: Any, kind: type, error: BaseException, frames: TracebackType, tb_offset: int | None = None
    ) -> Any:
        if isinstance(error, earlier_types):
            return earlier_handler(kind, error, frames, tb_offset=tb_offset)
        if lines := _summary(error, frames):
            error._render_traceback_ = lambda: lines  # type: ignore[attr-defined]
        shell.showtraceback((kind, error, frames), running_compiled_code=True)
        return None

    shell.set_custom_exc((*earlier_types, KeyboardInterrupt), handle)


def _summary(error: BaseException, frames: TracebackType) -> list[str] | None:
    """Word an interrupt that came during a call of ours. Any other keeps its traceback."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(frames))
    if not any(module.partition(".")[0] == "cudabench" for module in modules):
        return None
    message = " ".join([str(error) or "cudabench was interrupted.", *getattr(error, "__notes__", ())])
    return [f"\x1b[31mKeyboardInterrupt\x1b[0m: {message}"]
