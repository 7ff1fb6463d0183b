"""Running a grid: its blocks are spread over threads, which hold no GIL."""

import contextlib
import ctypes
import os
import sys
import threading
from math import prod

import numpy as np

from cudabench.emulator.block_slots import Context, Shape
from cudabench.emulator.host import Caller, HostError, Library
from cudabench.emulator.jit import engine, scheduler
from cudabench.emulator.jit.state import LAUNCH, WARP, Fault
from cudabench.emulator.jit.step import HEADER
from cudabench.emulator.layout import HOST_FUNCTIONS
from cudabench.emulator.memory import AddressSpace, view
from cudabench.emulator.observer import Observer
from cudabench.emulator.options import Options
from cudabench.emulator.translate import Plan
from cudabench.ptx.indices import Dim3

_Callback = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_uint64)


def _spread(number: int) -> None:
    """Move this thread to a core of its own. Linux may start it on its parent's and leave it there."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            allowed = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [allowed[(os.getpid() + number) % len(allowed)]])
            os.sched_setaffinity(0, allowed)


class Grid:
    """`counter` is where to count started blocks."""

    def __init__(
        self,
        plan: Plan,
        shape: Shape,
        grid: Dim3,
        space: AddressSpace,
        library: Library,
        options: Options,
        resident_blocks: int,
        counter: int,
        observer: Observer | None,
    ) -> None:
        self._plan, self._shape, self._space, self._library = plan, shape, space, library
        self._observer, self._chosen = observer, np.array(options.blocks, np.uint64)
        self.blocks = len(options.blocks) or prod(grid)
        self.resident = min(resident_blocks, self.blocks)
        self.contexts: dict[int, Context] = {}
        self.host_errors: dict[int, HostError] = {}
        self.frozen = False
        self._lock = threading.Lock()
        self._frozen_turns: dict[int, int] = {}
        self._crash: BaseException | None = None
        self._callback = _Callback(self._answer)
        (self._run,) = engine.functions(scheduler.run_blocks)
        self._counter = view("u8", counter)
        self._counter[0] = 0
        self._launch = np.zeros(1, LAUNCH)
        fields = {
            "entry": plan.entry,
            "blocks": self.blocks,
            "counter": counter,
            "warps": shape.warps,
            "grid_x": grid[0],
            "grid_y": grid[1],
            "callback": ctypes.cast(self._callback, ctypes.c_void_p).value,
            "depth_limit": plan.layout.depth_limit,
            "state_start": plan.file.state.start,
            "state_words": len(plan.file.state) // 8,
            "sleepers": self.resident * shape.warps,
            "functions": plan.functions.ctypes.data,
            "function_count": len(plan.functions),
            "first": options.first_block,
            "chosen": self._chosen.ctypes.data if options.blocks else 0,
            **(observer.fields if observer else {}),
        }
        for name, value in fields.items():
            self._launch[name] = value

    @property
    def all_started(self) -> bool:
        return bool(self._counter[0] >= self.blocks)

    def run(self, cooperative: bool, cores: int) -> None:
        count = self._threads = min(cores, self.resident)
        self._launch["threads"] = count
        # Blocks that wait for each other need contexts of their own. Otherwise they come as they are missed.
        shares = [len(range(n, self.resident, count)) if cooperative else 1 for n in range(count)]
        groups = [self._admit(share) for share in shares]
        self._frozen_turns = dict.fromkeys(range(count), 0)
        threads = [threading.Thread(target=self._work, args=(n, groups[n])) for n in range(1, count)]
        for thread in threads:
            thread.start()
        self._work(0, groups[0])
        for thread in threads:
            thread.join()
        if self._crash:
            raise self._crash

    def _admit(self, count: int) -> list[int]:
        fresh = [Context(self._shape, self._launch.ctypes.data, self._space.address) for _ in range(count)]
        self.contexts |= {context.address: context for context in fresh}
        if self._observer:
            for context in fresh:
                self._observer.admit(context)
        return [context.address for context in fresh]

    def _work(self, number: int, contexts: list[int]) -> None:
        try:
            if self._threads > 1:
                _spread(number)
            claim = (ctypes.c_uint64 * 16)()  # a cache line to itself
            while True:
                listed = (ctypes.c_uint64 * len(contexts))(*contexts)
                status = self._run(ctypes.addressof(listed), len(contexts), ctypes.addressof(claim))
                with self._lock:
                    # A block that this thread has claimed can start nowhere else.
                    room = 0 if self.all_started else self.resident - len(self.contexts)
                    room = max(room, claim[1] - claim[0], 0)
                    if status != scheduler.FROZEN or room:
                        self._frozen_turns = dict.fromkeys(self._frozen_turns, 0)
                    if status in (scheduler.DONE, scheduler.FAILED):
                        del self._frozen_turns[number]
                        return
                    contexts += self._admit(min(room, len(contexts)))
                    self._frozen_turns[number] += status == scheduler.FROZEN and not room
                    # Twice, because a thread's first report may be older than another's last write.
                    if min(self._frozen_turns.values()) >= 2:
                        self.frozen, self._launch["failed"] = True, 1
        except BaseException as error:
            self._crash, self._launch["failed"] = error, 1

    def _answer(self, address: int, step: int, mask: int) -> int:
        warp = view(WARP, address)[0]
        context, number = self.contexts[int(warp["block"])], int(warp["number"])
        name, block = HOST_FUNCTIONS[view("u8", step + 8 * HEADER)[0]], context.block
        caller = Caller(self._space, context, self._plan.layout, 32 * number, self._observer)
        for lane in (lane for lane in range(32) if mask >> lane & 1):
            caller.thread = 32 * number + lane
            try:
                self._library.call(name, caller)
            except Exception as error:  # ctypes would swallow it
                self.host_errors[context.address] = (
                    error
                    if isinstance(error, HostError)
                    else HostError("other", f"called {name}, which failed: {error!r}")
                )
                block["fault"], block["fault_step"] = Fault.HOST, step
                block["fault_warp"], block["fault_lane"], self._launch["failed"] = number, lane, 1
                return 1
        return 0
