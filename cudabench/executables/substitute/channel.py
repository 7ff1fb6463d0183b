"""Python's end of the sockets to library.cpp: it receives calls, and reaches into the program's memory."""

import ctypes
import enum
import socket
import struct
import threading
from typing import Any, NamedTuple

from cudabench.executables.substitute.codes import check_not_null

_ANSWER, _READ, _WRITE, _KEEP, _MAP, _UNMAP, _PRINT, _END, _PROTECT, _CALL = range(10)  # as in library.cpp
_GREETING = struct.Struct("<3Q")
_HEADER = struct.Struct("<96s11Q")
_REQUEST = struct.Struct("<4Q")


class Role(enum.IntEnum):
    """What a thread of the program uses its socket for, as in library.cpp."""

    CALLER = 0
    MEMORY_HELPER = 1
    CALLBACK_HELPER = 2


class Connection(NamedTuple):
    """A socket to one of the program's threads."""

    role: Role
    process: int
    thread: int
    socket: socket.socket


class Call(NamedTuple):
    """A call of a runtime function. Ten words hold its arguments."""

    name: str
    per_thread_default: bool  # whether the caller was compiled with --default-stream per-thread
    words: list[int]


def accept(first: socket.socket) -> Connection | None:
    """Wait for a thread to connect through the socket that the program inherited. None says that it ended."""
    greeting, descriptors, _, _ = socket.recv_fds(first, _GREETING.size, 1)
    if not greeting:
        return None
    role, process, thread = _GREETING.unpack(greeting)
    return Connection(Role(role), process, thread, socket.socket(fileno=descriptors[0]))


class Channel(threading.local):
    """Each of our threads talks through the socket that it was last told to `use`.

    Each method raises EOFError or OSError once the program has gone, and CallError for a null pointer.
    """

    def use(self, connection: Connection) -> None:
        self._socket = connection.socket
        self._confirms_writes = connection.role != Role.CALLER

    def next_call(self) -> Call:
        name, per_thread, *words = _HEADER.unpack(self._receive(_HEADER.size))
        return Call(name.rstrip(b"\0").decode(), bool(per_thread), words)

    def answer(self, value: int, *, spun: bool) -> None:
        """Let the current call return this value. If it `spun`, clock() counts its time."""
        self._request(_ANSWER, value, extra=spun)

    def end_program(self) -> None:
        self._request(_END)

    def read(self, address: int, size: int) -> bytes:
        if size:
            self._request(_READ, address, size)
        return self._receive(size)

    def read_string(self, address: int) -> str:
        self._request(_READ, address)
        return self._receive(self._receive_word()).decode(errors="replace")

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        """Read values from the program. `layout` is a format of the struct module."""
        return struct.unpack(f"<{layout}", self.read(address, struct.calcsize(f"<{layout}")))

    def write(self, address: int, data: Any) -> None:
        if len(data):
            self._request(_WRITE, address, len(data), self._confirms_writes, data)
            if self._confirms_writes:
                self._receive_word()

    def pack(self, layout: str, address: int, *values: object) -> None:
        """Write values into the program. `layout` is a format of the struct module."""
        self.write(address, struct.pack(f"<{layout}", *values))

    def copy_from_program(self, local: int, remote: int, size: int) -> None:
        """Copy from an address in the program to one in this process."""
        self._request(_READ, remote, size)
        self._receive_into(memoryview((ctypes.c_char * size).from_address(local)).cast("B"))

    def copy_to_program(self, remote: int, local: int, size: int) -> None:
        """Copy from an address in this process to one in the program."""
        self.write(remote, (ctypes.c_char * size).from_address(local))

    def keep(self, data: bytes) -> int:
        """Make a copy in the program that is never freed, and return its address."""
        self._request(_KEEP, 0, len(data), data=data)
        return self._receive_word()

    def map(self, address: int, size: int, offset: int) -> bool:
        """Map a part of the shared memory file at this address in the program. Return whether it worked."""
        self._request(_MAP, address, size, offset)
        return self._receive_word() == address

    def unmap(self, address: int, size: int) -> None:
        self._request(_UNMAP, address, size)
        self._receive_word()

    def protect(self, address: int, size: int, protection: int) -> None:
        """Have the program call mprotect."""
        self._request(_PROTECT, address, size, protection)
        self._receive_word()

    def print(self, text: bytes) -> None:
        """Write to the program's standard output, in order with what it prints itself."""
        self._request(_PRINT, 0, len(text), data=text)
        self._receive_word()

    def call(self, function: int, first: int, second: int, third: int) -> None:
        """Call a function of the program, and wait for it to return."""
        self._request(_CALL, function, data=struct.pack("<3Q", first, second, third))
        self._receive_word()

    def _request(self, kind: int, address: int = 0, size: int = 0, extra: int = 0, data: Any = b"") -> None:
        if kind in (_READ, _WRITE):
            check_not_null(address)
        self._socket.sendall(_REQUEST.pack(kind, address, size, extra))
        if len(data):
            self._socket.sendall(data)

    def _receive_word(self) -> int:
        return int.from_bytes(self._receive(8), "little")

    def _receive(self, size: int) -> bytes:
        data = bytearray(size)
        self._receive_into(memoryview(data))
        return bytes(data)

    def _receive_into(self, room: memoryview) -> None:
        while room:
            count = self._socket.recv_into(room)
            if not count:
                raise EOFError
            room = room[count:]
