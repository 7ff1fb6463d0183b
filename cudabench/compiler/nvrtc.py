"""The NVRTC library. Called through ctypes because cuda.bindings cannot be given a particular file."""

import contextlib
import ctypes
from collections.abc import Iterable, Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cudabench.errors import UnavailableError


@dataclass(frozen=True)
class Output:
    ok: bool
    log: str
    ptx: str
    cubin: bytes
    ltoir: bytes
    lowered: dict[str, str]


class Nvrtc:
    def __init__(self, file: str) -> None:
        # NVRTC opens its builtins by name, and a wheel's folder is on no search path.
        for builtins in Path(file).parent.glob("*nvrtc-builtins*"):
            if ".alt." not in builtins.name:
                with contextlib.suppress(OSError):
                    ctypes.CDLL(str(builtins))
        major, minor = c_int(), c_int()
        try:
            self._library = ctypes.CDLL(file)
            self._library.nvrtcVersion(byref(major), byref(minor))
        except (OSError, AttributeError) as error:
            raise UnavailableError(
                f"{file} cannot be loaded as NVRTC ({error}). "
                "If CUDABENCH_NVRTC is set, point it at a libnvrtc file or unset it."
            ) from None
        self._library.nvrtcGetErrorString.restype = c_char_p
        self.version = (major.value, minor.value)
        if self.version < (12, 0):
            raise UnavailableError(
                f"{file} is NVRTC {major.value}.{minor.value}, which is too old. "
                'Install a newer one with: pip install "cuda-toolkit[nvrtc]>=12.8"'
            )

    def targets(self) -> list[int]:
        count = c_int()
        self._library.nvrtcGetNumSupportedArchs(byref(count))
        targets = (c_int * count.value)()
        self._library.nvrtcGetSupportedArchs(targets)
        return list(targets)

    def compile(
        self, name: str, source: str, headers: Mapping[str, str], options: Sequence[str], names: Sequence[str]
    ) -> Output:
        library, program = self._library, c_void_p()
        texts, spellings = _strings(headers.values()), _strings(headers)
        status = library.nvrtcCreateProgram(
            byref(program), source.encode(), name.encode(), len(headers), texts, spellings
        )
        try:
            for expression in names:
                status = status or library.nvrtcAddNameExpression(program, expression.encode())
            status = status or library.nvrtcCompileProgram(program, len(options), _strings(options))
            log = self._get(program, "ProgramLog").replace(b"\0", b"").decode(errors="replace")
            if status and not log.strip():
                log = f"nvrtc: error: {library.nvrtcGetErrorString(status).decode()}"
            lowered = {}
            for expression in () if status else names:
                symbol = c_char_p()
                library.nvrtcGetLoweredName(program, expression.encode(), byref(symbol))
                lowered[expression] = (symbol.value or b"").decode()
            ptx = self._get(program, "PTX").rstrip(b"\0").decode(errors="replace")
            return Output(
                not status, log, ptx, self._get(program, "CUBIN"), self._get(program, "LTOIR"), lowered
            )
        finally:
            library.nvrtcDestroyProgram(byref(program))

    def _get(self, program: c_void_p, what: str) -> bytes:
        size = c_size_t()
        if getattr(self._library, f"nvrtcGet{what}Size")(program, byref(size)) or not size.value:
            return b""
        buffer = ctypes.create_string_buffer(size.value)
        getattr(self._library, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw


def _strings(texts: Iterable[str]) -> Any:
    encoded = [text.encode(errors="replace") for text in texts]
    return (c_char_p * len(encoded))(*encoded)
