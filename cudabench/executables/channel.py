"""Python's end of the substitute runtime library's socket."""

import ctypes
import socket
import struct
from typing import Any

_ANSWER, _READ, _WRITE, _KEEP, _MAP, _UNMAP, _PRINT, _END = range(8)  # as in substitute.cpp
_CALL = struct.Struct("<96s11Q")


class Channel:
    """Raises EOFError or OSError once the program has gone."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)

    def next_call(self) -> tuple[str, int, list[int]]:
        """The function, the thread, and ten words that hold its arguments."""
        name, thread, *words = _CALL.unpack(self._receive(_CALL.size))
        return name.rstrip(b"\0").decode(), thread, words

    def answer(self, value: int) -> None:
        self._ask(_ANSWER, value)

    def end(self) -> None:
        self._ask(_END)

    def read(self, address: int, size: int) -> bytes:
        if size:
            self._ask(_READ, address, size)
        return self._receive(size)

    def string(self, address: int) -> str:
        self._ask(_READ, address)
        return self._receive(self._word()).decode(errors="replace")

    def get(self, code: str, address: int) -> Any:
        return struct.unpack(f"<{code}", self.read(address, struct.calcsize(f"<{code}")))

    def write(self, address: int, data: Any) -> None:
        self._ask(_WRITE, address, len(data), data=data)

    def put(self, code: str, address: int, *values: object) -> None:
        self.write(address, struct.pack(f"<{code}", *values))

    def pull(self, here: int, there: int, size: int) -> None:
        self._ask(_READ, there, size)
        self._fill(memoryview((ctypes.c_char * size).from_address(here)).cast("B"))

    def push(self, there: int, here: int, size: int) -> None:
        self.write(there, (ctypes.c_char * size).from_address(here))

    def keep(self, data: bytes) -> int:
        """The address of a lasting copy in the program."""
        self._ask(_KEEP, 0, len(data), data=data)
        return self._word()

    def map(self, address: int, size: int, offset: int) -> bool:
        self._ask(_MAP, address, size, offset)
        return self._word() == address

    def unmap(self, address: int, size: int) -> None:
        self._ask(_UNMAP, address, size)

    def print(self, text: bytes) -> None:
        self._ask(_PRINT, 0, len(text), data=text)

    def _ask(self, kind: int, *words: int, data: Any = b"") -> None:
        self._socket.sendall(struct.pack("<4Q", kind, *(*words, 0, 0, 0)[:3]))
        if len(data):
            self._socket.sendall(data)

    def _word(self) -> int:
        return int.from_bytes(self._receive(8), "little")

    def _receive(self, size: int) -> bytes:
        self._fill(memoryview(data := bytearray(size)))
        return bytes(data)

    def _fill(self, room: memoryview) -> None:
        while room:
            if not (count := self._socket.recv_into(room)):
                raise EOFError
            room = room[count:]
