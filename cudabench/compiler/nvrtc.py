"""The NVRTC library. Called through ctypes because cuda.bindings cannot be given a particular file."""

import contextlib
import ctypes
import sys
from collections.abc import Iterable, Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cudabench.compiler import ascii_names
from cudabench.errors import UnavailableError


@dataclass(frozen=True)
class Output:
    """What one compile produced. A product that the options did not ask for is empty."""

    ok: bool
    log: str
    ptx: str
    cubin: bytes
    ltoir: bytes
    lowered: dict[str, str]  # the mangled name of each name expression


class Nvrtc:
    """One NVRTC library file, loaded into this process."""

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
        """Return the compute capabilities that it can compile for, such as 75."""
        count = c_int()
        self._library.nvrtcGetNumSupportedArchs(byref(count))
        targets = (c_int * count.value)()
        self._library.nvrtcGetSupportedArchs(targets)
        return list(targets)

    def compile(
        self, name: str, source: str, headers: Mapping[str, str], options: Sequence[str], names: Sequence[str]
    ) -> Output:
        """Compile a source with in-memory headers. `names` are name expressions, such as "scan<float>"."""
        if sys.platform == "win32":
            name = ascii_names.escape(name)
            source = ascii_names.escape_includes(source)
            headers = {
                ascii_names.escape(header): ascii_names.escape_includes(text)
                for header, text in headers.items()
            }
            options = [
                ascii_names.escape(option) if option.startswith("--pre-include=") else option
                for option in options
            ]
        library = self._library
        program = c_void_p()
        header_texts = _string_array(headers.values())
        header_names = _string_array(headers)
        status = library.nvrtcCreateProgram(
            byref(program), source.encode(), name.encode(), len(headers), header_texts, header_names
        )
        try:
            for expression in names:
                status = status or library.nvrtcAddNameExpression(program, expression.encode())
            status = status or library.nvrtcCompileProgram(program, len(options), _option_array(options))
            log = self._get(program, "ProgramLog").replace(b"\0", b"").decode(errors="replace")
            if status and not log.strip():
                log = f"nvrtc: error: {library.nvrtcGetErrorString(status).decode()}"
            ptx = self._get(program, "PTX").rstrip(b"\0").decode(errors="replace")
            return Output(
                ok=not status,
                log=ascii_names.restore(log),
                ptx=ascii_names.restore_in_ptx(ptx),
                cubin=self._get(program, "CUBIN"),
                ltoir=self._get(program, "LTOIR"),
                lowered={} if status else {each: self._lowered_name(program, each) for each in names},
            )
        finally:
            library.nvrtcDestroyProgram(byref(program))

    def _lowered_name(self, program: c_void_p, expression: str) -> str:
        symbol = c_char_p()
        self._library.nvrtcGetLoweredName(program, expression.encode(), byref(symbol))
        return (symbol.value or b"").decode()

    def _get(self, program: c_void_p, what: str) -> bytes:
        """Call nvrtcGet<what>Size and nvrtcGet<what>, and return the bytes."""
        size = c_size_t()
        if getattr(self._library, f"nvrtcGet{what}Size")(program, byref(size)) or not size.value:
            return b""
        buffer = ctypes.create_string_buffer(size.value)
        getattr(self._library, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw


def _string_array(texts: Iterable[str]) -> Any:
    """Return the texts as a C array of `const char*`."""
    encoded = [text.encode(errors="replace") for text in texts]
    return (c_char_p * len(encoded))(*encoded)


def _option_array(options: Sequence[str]) -> Any:
    """Return the options as a C array. On Windows, NVRTC reads a folder's name in the local code page."""
    folder_encoding = "mbcs" if sys.platform == "win32" else "utf-8"
    encoded = [
        option.encode(folder_encoding if option.startswith("-I") else "utf-8", errors="replace")
        for option in options
    ]
    return (c_char_p * len(encoded))(*encoded)
