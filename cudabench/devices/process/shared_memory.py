"""Memory that a child process can map too. It does not live in /dev/shm, which Docker keeps small."""

import ctypes
import mmap
import os
import sys
import tempfile
import uuid

# A descriptor to inherit, or on Windows the name of a mapping.
Handle = int | str
C_LIBRARY = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)


def flush_c_output() -> None:
    """Write out what C's stdio holds back. A driver prints a kernel's text through it."""
    C_LIBRARY.fflush(None)


def create(size: int) -> Handle:
    if sys.platform == "win32":
        return f"cudabench-{uuid.uuid4().hex}"
    try:
        descriptor = os.memfd_create("cudabench")
    except (AttributeError, OSError):  # some Python builds and sandboxes lack it
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


def attach(handle: Handle, size: int) -> mmap.mmap:
    """Map the block. A descriptor is closed."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size, tagname=str(handle))
    try:
        return mmap.mmap(int(handle), size)
    finally:
        os.close(int(handle))


def address(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))
