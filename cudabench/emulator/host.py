"""The functions of the device library, which Python answers on the host: printf, assert, malloc and free."""

import ctypes
import threading
from collections import defaultdict

from cudabench.emulator import printf
from cudabench.emulator.block_slots import BlockSlot
from cudabench.emulator.faults import HostError
from cudabench.emulator.layout import Layout
from cudabench.emulator.memory import AddressSpace, Region
from cudabench.emulator.observer import Observer

HEAP_BYTES = 8 * 2**20  # as on a GPU
_PRINTED_BYTES = 8 * 2**20


class Heap:
    """The memory of the device's malloc. Each allocation is a region of its own, with its own bounds."""

    def __init__(self, space: AddressSpace, observer: Observer | None = None) -> None:
        self._space = space
        self._observer = observer
        self._lock = threading.Lock()
        self._live: dict[int, Region] = {}
        self._used_bytes = 0
        self.limit = HEAP_BYTES

    def allocate(self, size: int) -> int:
        """Give the address of new memory, or null if it would pass the `limit`."""
        with self._lock:
            if not size or self._used_bytes + self._cost(size) > self.limit:
                return 0
            region = self._space.add(size, [("memory from malloc", 0, size, 0)])
            self._live[region.start] = region
            region.from_heap = True
            self._used_bytes += self._cost(size)
            return region.start

    def free(self, address: int) -> None:
        if not address:
            return
        with self._lock:
            if address not in self._live:
                raise HostError("out-of-bounds", "freed memory that malloc did not give, or freed it twice")
            region = self._live.pop(address)
            self._used_bytes -= self._cost(region.size)
            self._space.remove(region)
            if self._observer:
                self._observer.forget(region)

    def clear(self) -> None:
        while self._live:
            self.free(next(iter(self._live)))

    @staticmethod
    def _cost(size: int) -> int:
        """What an allocation counts against the limit: its size rounded up, and a header."""
        return size + -size % 16 + 16


class Caller:
    """A thread that is calling the device library, with access to its arguments and its memory."""

    def __init__(
        self,
        space: AddressSpace,
        slot: BlockSlot,
        layout: Layout,
        thread: int,
        observer: Observer | None = None,
    ) -> None:
        self._space = space
        self.slot = slot
        self.thread = thread
        self._observer = observer
        depth = int(slot.warps[thread // 32]["depth"])
        # The call's result and then its arguments lie here.
        self._frame = layout.arguments_start + layout.arguments_stride * depth

    def _host(self, address: int, size: int, writes: bool = False) -> tuple[int, int]:
        """The host address of so many bytes, and how many are valid from there. Raises HostError."""
        host, room = self._space.host(address, self.slot.memory, self.thread)
        if room < size:
            raise HostError(
                "out-of-bounds", "gave printf a bad address, or fewer arguments than its format needs"
            )
        if self._observer:
            self._observer.host_access(self.slot, self.thread, address, size, writes)
        return host, room

    def read(self, address: int, size: int) -> bytes:
        return ctypes.string_at(self._host(address, size)[0], size)

    def argument(self, offset: int, size: int = 8) -> int:
        """The integer at this offset of the call's frame, where the result comes before the arguments."""
        return int.from_bytes(self.read(self._frame + offset, size), "little")

    def answer(self, value: int, size: int) -> None:
        """Set the call's result."""
        ctypes.memmove(self._host(self._frame, size, writes=True)[0], value.to_bytes(size, "little"), size)

    def string(self, address: int) -> bytes:
        """Read a C string, without its terminator."""
        if not address:
            return b"(null)"
        host, room = self._host(address, 1)
        return ctypes.string_at(host, min(room, 2**16)).partition(b"\0")[0]


class DeviceLibrary:
    """Answers the calls of one launch, and collects what it prints."""

    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._printed: dict[int, list[bytes]] = defaultdict(list)
        self._size = 0

    def printed(self) -> bytes:
        """The launch's output, in the order of the blocks, so that it is the same on every run."""
        text = b"".join(each for block in sorted(self._printed) for each in self._printed[block])
        if self._size > _PRINTED_BYTES:
            text += b"\n[The output was cut off at 8 MiB.]\n"
        return text

    def call(self, name: str, caller: Caller) -> None:
        """Run one of the HOST_FUNCTIONS for one thread. Raises HostError if that ends the kernel."""
        if name == "vprintf":
            if self._size <= _PRINTED_BYTES:
                template = caller.string(caller.argument(8))
                values = caller.argument(16)
                text = printf.render(template, lambda at, size: caller.read(values + at, size), caller.string)
                self._printed[int(caller.slot.block["index"])].append(text)
                self._size += len(text)
                caller.answer(template.count(b"%") - 2 * template.count(b"%%"), 4)
        elif name == "__assertfail":
            condition = caller.string(caller.argument(0)).decode(errors="replace")
            raise HostError("assert", f"failed assert({condition})")
        elif name == "free":
            self._heap.free(caller.argument(0))
        else:  # malloc, aligned or not: every region is aligned to 256 bytes
            caller.answer(self._heap.allocate(caller.argument(8)), 8)
