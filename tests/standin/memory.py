"""Device memory, pinned host memory, and copies. The host cannot read a device address, as on a GPU."""

import ctypes
import functools
import mmap
import os
import struct
from dataclasses import dataclass
from pathlib import Path

from standin import contexts, streams
from standin.errors import require

_MAP_FIXED = 0x10
TOTAL = 4 * 2**30
_ACCOUNTS = Path(os.environ["STANDIN_FOLDER"], "memory")  # a file for each card and process
_progress = ctypes.c_uint64()
printed = bytearray()  # by the kernel that is running
blocks = {}  # by device address
pinned = {}  # the size at each host address


@dataclass
class Block:
    context: contexts.Context
    region: object  # the emulator's
    allocated: bool  # or else it is a module's variable, or another process's memory


@functools.cache
def emulator():
    """One for both devices, since they share an address space. Listing the devices does without it."""
    from cudabench.emulator.executor import Emulator

    made = Emulator(ctypes.addressof(_progress), printed.extend)
    made.warm_up()
    return made


def free_bytes(context):
    """What no live process holds. The size of a sparse file is each one's account."""
    accounts = _ACCOUNTS.glob(f"{context.card}.*")
    return TOTAL - sum(each.stat().st_size for each in accounts if Path("/proc", each.suffix[1:]).exists())


def claim(context):
    """In exclusive-process mode, a card admits only one live process."""
    others = (each.suffix[1:] for each in _ACCOUNTS.glob(f"exclusive{context.card}.*"))
    require(
        not any(each != str(os.getpid()) and Path("/proc", each).exists() for each in others),
        "DEVICE_UNAVAILABLE",
    )
    (_ACCOUNTS / f"exclusive{context.card}.{os.getpid()}").touch()


def _account(context):
    with (_ACCOUNTS / f"{context.card}.{os.getpid()}").open("a") as file:
        file.truncate(sum(each.region.size for each in blocks.values() if each.context is context))


def _region(size, mapping):
    host = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    region = emulator().space.add(size, [("memory from cuMemAlloc", 0, size, 0)], host)
    region.owner = mapping
    return region


def export(block):
    """Move a block into a file, at the same address, and give the handle by which others can map that."""
    require(block.allocated and not os.environ.get("STANDIN_NO_IPC"), "NOT_SUPPORTED")
    region = block.region
    file = _ACCOUNTS / f"shared-{os.getpid()}-{region.start}"
    if not file.exists():
        streams.wait(streams.all_work(block.context))
        with file.open("w+b") as stream:
            stream.write(region.owner)
            stream.flush()
            protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
            where, size = ctypes.c_void_p(region.host), ctypes.c_size_t(len(region.owner))
            ctypes.CDLL(None).mmap(where, size, protection, flags, stream.fileno(), ctypes.c_long(0))
    return struct.pack("<3Q", os.getpid(), region.start, region.size)


def open_exported(context, process, start, size):
    require(process != os.getpid(), "INVALID_CONTEXT")
    with (_ACCOUNTS / f"shared-{process}-{start}").open("r+b") as stream:
        region = _region(size, mmap.mmap(stream.fileno(), 0))
    blocks[region.start] = Block(context, region, allocated=False)
    return region.start


def allocate(context, size):
    require(size)
    require(size <= free_bytes(context), "OUT_OF_MEMORY")
    region = _region(size, mmap.mmap(-1, size + 64, mmap.MAP_PRIVATE))
    ctypes.memset(region.host, 0xCD, min(size, 2**20))  # nothing may count on zeros
    blocks[region.start] = Block(context, region, allocated=True)
    _account(context)
    return region.start


def free(address):
    require(address in blocks and blocks[address].allocated)
    context = blocks[address].context
    streams.wait(streams.all_work(context))
    emulator().space.remove(blocks.pop(address).region)
    (_ACCOUNTS / f"shared-{os.getpid()}-{address}").unlink(missing_ok=True)
    _account(context)


def block_at(address):
    return next((each for start, each in blocks.items() if 0 <= address - start < each.region.size), None)


def pin(address, size):
    require(address and size)
    overlaps = any(start < address + size and address < start + length for start, length in pinned.items())
    require(not overlaps, "HOST_MEMORY_ALREADY_REGISTERED")
    pinned[address] = size


def unpin(address):
    require(address in pinned, "HOST_MEMORY_NOT_REGISTERED")
    for context in contexts.primary:
        streams.wait(streams.all_work(context))
    del pinned[address]


def _locate(address, size):
    """The kind of some memory, and its host address. A copy stays in one allocation or pinned range."""
    if block := block_at(address):
        require(address + size <= block.region.start + block.region.size)
        return "device", block.region.host + address - block.region.start
    for start, length in pinned.items():
        if start <= address < start + length:
            require(address + size <= start + length)
            return "pinned", address
    require(0 < address < 2**47)
    return "pageable", address


def copy(target, source, size, stream):
    """Pageable memory is read before the call returns, and a call that writes to it waits."""
    if not size:
        return
    target_kind, _ = _locate(target, size)
    source_kind, _ = _locate(source, size)
    staged = ctypes.string_at(source, size) if source_kind == "pageable" and not stream.capture else None

    def move():
        with contexts.lock:  # a graph's memory may have been freed since it was captured
            ends = _locate(target, size)[1], staged or _locate(source, size)[1]
        ctypes.memmove(*ends, size)

    work = stream.submit(move)
    if work and target_kind == "pageable":
        streams.synchronize(stream.context, [work])
