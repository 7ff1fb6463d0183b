"""What a backend must do, and the plain data that describes its device."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from cudabench.emulator.options import Extent, Options
from cudabench.ptx.indices import Dim3

# The shared memory starts with the arrays' staging area. What the two sides signal with lies after it,
# because a child may still be signalling when the next launch is staged.
STAGING_BYTES = 128 * 2**20
# Up to here, one thread and one round trip beat a pipeline.
SMALL_BYTES = 2**21
# A replayed launch leaves its order in the shared memory: function, grid, block, dynamic shared bytes,
# cooperative, and the three offsets of `Service.run`. Its parameter block follows.
MAILBOX = struct.Struct("<12q")
MAILBOX_START = STAGING_BYTES
PARAMETERS_START = MAILBOX_START + 512
# Bytes to signal with, each side's in a cache line of its own. The caller sets ASKED, and wakes the
# child through its pipe unless the child says that it is WATCHING. BUSY ends that watch.
ASKED, BUSY = MAILBOX_START + 128, MAILBOX_START + 129
ANSWERED, WATCHING = MAILBOX_START + 256, MAILBOX_START + 257
# The number of blocks that the CPU has started. A parameter block has at most 32 KiB.
PROGRESS_START = PARAMETERS_START + 2**15
SHARED_BYTES = STAGING_BYTES + 2**16

# Messages on the hot path are bare tuples, which pickle several times faster than classes.
# Symbol, offset in the arena, size, whether a kernel can change it.
StagedVariable = tuple[str, int, int, bool]
# Symbol, grid, block, dynamic shared bytes, cooperative, the parameter block, (position in that block,
# offset in the arena) of each pointer, variables, whether it prints, whether to time it, and
# the bounds, for the CPU only.
Order = tuple[
    str,
    Dim3,
    Dim3,
    int,
    bool,
    bytes,
    list[tuple[int, int]],
    list[StagedVariable],
    bool,
    bool,
    "Bounds | None",
]


@dataclass(frozen=True)
class Image:
    """Code to load. PTX ends in a NUL, and `suffix` is the "a" of a target such as compute_90a."""

    data: bytes
    description: str
    is_ptx: bool
    suffix: str = ""
    own_files: tuple[str, ...] = ()
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()  # of the arrays that those files declare


class Bounds(NamedTuple):
    """What the CPU needs in order to check a launch as no GPU can."""

    arrays: list[Extent]
    resident_blocks: int  # on the whole of a GPU of the target
    options: Options


class Timed(NamedTuple):
    """How to time a kernel."""

    cold: bool
    seconds: float  # to spend at most, unless three launches take longer
    restored: tuple[tuple[int, int], ...]  # offsets and sizes in the arena, of inputs that it may change


@dataclass(frozen=True)
class Device:
    """A GPU. Sizes are in bytes; `shared_per_block` is the most that a kernel can opt into."""

    index: int
    name: str
    capability: str
    memory: int
    pci_id: str
    multiprocessors: int
    threads_per_block: int
    threads_per_multiprocessor: int
    registers_per_block: int
    shared_per_block: int
    cooperative: bool
    l2_bytes: int

    @property
    def _sm(self) -> int:
        """The capability as in sm_XX."""
        return int(self.capability.replace(".", ""))


@dataclass(frozen=True)
class Attributes:
    """What the device reports of a loaded kernel."""

    max_threads: int
    registers: int
    shared_bytes: int


class CallError(Exception):
    """A CUDA call failed. The runtime and the driver use the same numbers for what we tell apart."""

    def __init__(self, call: str, code: int, name: str, meaning: str) -> None:
        super().__init__(f"{call} gave {name} ({meaning})")
        self.code = code


class Backend(Protocol):
    """One way to run kernels. Copies and launches are queued, in order, until `synchronize`."""

    def pin(self, address: int, size: int) -> None: ...

    def unpin(self, address: int) -> None: ...

    def allocate(self, size: int) -> int: ...

    def free(self, address: int) -> None: ...

    def free_memory(self) -> int: ...

    def copy(self, destination: int, source: int, size: int) -> None: ...

    def load(self, image: Image) -> Any: ...

    def unload(self, module: Any) -> None: ...

    def function(self, module: Any, symbol: str) -> tuple[Any, Attributes]: ...

    def variable(self, module: Any, symbol: str) -> int: ...

    def allow_shared(self, function: Any, size: int) -> None: ...

    def resident_blocks(self, function: Any, threads: int, shared: int) -> int:
        """How many such blocks one multiprocessor holds."""

    def launch(
        self, function: Any, grid: Dim3, block: Dim3, shared: int, arguments: int, cooperative: bool
    ) -> None:
        """`arguments` is the address of an array of pointers to the parameters."""

    def record(self) -> Any:
        """Queue a new timing event."""

    def elapsed_us(self, start: Any, end: Any) -> float:
        """The time between two finished events, which are then destroyed."""

    def synchronize(self) -> None: ...


class GpuBackend(Backend, Protocol):
    def launcher(
        self,
        function: Any,
        grid: Dim3,
        block: Dim3,
        shared: int,
        pointers: Any,
        cooperative: bool,
        stream: int,
    ) -> Callable[[], tuple[Any]]:
        """The cheapest call that launches on a stream. It gives CUDA's status, as the bindings do."""

    def check(self, status: Any) -> None:
        """Raise CallError for a launcher's failure."""
