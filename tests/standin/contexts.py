"""The devices, their primary contexts, each thread's current one, and the handles given out."""

import ctypes
import itertools
import os
import threading
from dataclasses import dataclass, field

from standin.errors import require

# Every call holds it, except while it waits for a stream.
lock = threading.Condition()
caller = threading.local()  # `id` is the thread that made the call, which may not be the one answering
initialized_in = None  # the process that called cuInit
primary = []  # by device ordinal
current_of = {}  # by thread
_objects = {}
_handles = itertools.count(0x5A00_0000_0000, 256)
_libc = ctypes.CDLL(None)


@dataclass(eq=False)
class Context:
    ordinal: int
    card: int  # the same in every process, whatever CUDA_VISIBLE_DEVICES says
    handle: int = 0
    fault: str | None = None
    streams: list = field(default_factory=list)  # the legacy default stream is the first
    printed: list = field(default_factory=list)  # of ("stdout" or "stderr", bytes)

    def check(self):
        """A kernel's fault is sticky: it fails every later call."""
        if self.fault:
            self.flush()
        require(not self.fault, self.fault)

    def flush(self):
        """Hand what kernels have printed to C's buffered streams, as the driver does when it synchronizes."""
        while self.printed:
            name, text = self.printed.pop(0)
            _libc.fwrite(
                text, ctypes.c_size_t(1), ctypes.c_size_t(len(text)), ctypes.c_void_p.in_dll(_libc, name)
            )


def initialize():
    global initialized_in
    if not initialized_in:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
        for ordinal, card in enumerate(itertools.takewhile(("0", "1").__contains__, visible)):
            primary.append(Context(ordinal, int(card)))
            primary[-1].handle = register(primary[-1])
        require(primary, "NO_DEVICE")
        initialized_in = os.getpid()


def of_device(ordinal):
    require(ordinal < len(primary), "INVALID_DEVICE")
    return primary[ordinal]


def current():
    context = current_of.get(caller.id)
    require(context, "INVALID_CONTEXT")
    context.check()
    return context


def register(thing):
    handle = next(_handles)
    _objects[handle] = thing
    return handle


def find(handle, kind):
    require(isinstance(_objects.get(handle), kind), "INVALID_HANDLE")
    return _objects[handle]


def release(handle, kind):
    find(handle, kind)
    return _objects.pop(handle)
