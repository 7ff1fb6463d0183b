"""The records that Python and the machine code share."""

import enum
from typing import Any

import numpy as np

from cudabench.emulator.jit.ir import Record, Value


def layout(words: str, **others: Any) -> np.dtype[Any]:
    return np.dtype([*((name, "u8") for name in words.split()), *others.items()])


class Space(enum.IntFlag):
    GLOBAL = 1
    SHARED = 2
    LOCAL = 4
    CONST = 8
    PARAM = 16


class Fault(enum.IntEnum):
    ADDRESS = 1
    TRAP = 2
    STACK = 3
    CALL = 4  # through a pointer that is no function
    HOST = 5  # Python has the details
    DEADLOCK = 6


# A region is an array, a variable or a stack frame. Each lies alone in a wide window of addresses, so a
# stray index still tells which one was meant. Windows below 2**32 serve the spaces with 32-bit pointers.
SMALL_WINDOW, LARGE_WINDOW, SMALL_WINDOWS = 20, 44, 2**12
# Those up to 2**44 are for memory that a whole program's host code shares, at an address that it can have.
MEDIUM_WINDOW, FIRST_MEDIUM = 32, SMALL_WINDOWS + 2**20
WINDOWS = FIRST_MEDIUM + 2**12
# Its bytes are at host + (the block's memory & in_block) + thread * stride.
REGION = layout("start size host in_block stride space")

# Blocks start from `first` and wrap round, or are those `chosen`. `watch`, here and below, is an observer's.
LAUNCH = layout(
    "entry blocks counter threads warps grid_x grid_y failed callback depth_limit "
    "state_start state_words sleepers functions function_count first chosen watch on_start on_open"
)
BLOCK = layout(
    "launch warps running index ctaid_x ctaid_y ctaid_z live_warps pending activity matrices watch "
    "fault fault_step fault_warp fault_lane fault_address fault_size",
    **dict.fromkeys(["arrived", "waiting", "expected", "votes", "voters"], ("u8", 16)),  # for each barrier
)
WARP = layout(
    "block launch regions memory registers number lanes alive depth fuel activity hash starving slept "
    "deferred returns saved watch ready_count wait_count",
    # Groups of lanes that stand at the same step. The ready ones are sorted, with the next to run last.
    **dict.fromkeys(["ready_keys", "ready_masks", "wait_keys", "wait_masks", "wait_kinds"], ("u8", 33)),
    at_barrier=("u4", 16),
    members=("u4", 32),
    exchange32=("u4", 32),
    exchange64=("u8", 32),
    scratch=("u8", 4 * 32),
)

# A group's key orders deeper calls first, then earlier steps.
MAX_DEPTH, DEPTH_SHIFT = 1000, 52
STEP_MASK = 2**DEPTH_SHIFT - 1
# What a handler gives instead of the next step: its lanes are parked, the warp should pause, or it faulted.
PARKED, PAUSE, FAULTED = 2**60, 2**60 + 1, 2**60 + 2
# What a group waits for: a barrier's number, or one of these.
MEETING, DEFERRED, ARRIVING = 16, 17, 32
FINISH = 64  # added where the step that they stand at must run as they are released
# `activity` holds the Spaces that were written, and these.
CHANGED, PROGRESS = 32, 64
# A warp pauses when its loops have burnt this much. A turn of a loop that polls memory costs a 33rd.
FUEL = 2**21
POLL_COST = FUEL // 33
MATRIX_CELLS = 16 * 256  # the most that an operand of a tensor-core instruction has
FUNCTION_BASE = 2**19  # in the window of null, where there is no memory


def warp_at(address: Value) -> Any:
    return Record(WARP, address)


def block_at(address: Value) -> Any:
    return Record(BLOCK, address)


def launch_at(address: Value) -> Any:
    return Record(LAUNCH, address)
