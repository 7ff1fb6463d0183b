"""The checker's records, and how its machine code notes a finding.

An access is remembered as a stamp. From the top it holds the time, the block, the thread, the line and the
order. The clock is one for the whole launch, and ticks whenever threads synchronise.
"""

import enum
from typing import Any

from cudabench.emulator.hash_table import entry
from cudabench.emulator.jit import ir
from cudabench.emulator.jit.ir import Native, Record, Value, give, when
from cudabench.emulator.jit.state import block_at, launch_at, record_type, warp_at
from cudabench.emulator.observations import LINE_BITS
from cudabench.emulator.observer import line_of

# The orders of an access. With BLOCK_SCOPE, an atomic one is atomic only within its block.
PLAIN, VOLATILE, ATOMIC, READ_MODIFY_WRITE, BLOCK_SCOPE = range(5)
LINE_SHIFT = 3
LANE_SHIFT = LINE_SHIFT + LINE_BITS
WARP_SHIFT = LANE_SHIFT + 5
LINE_MASK = 2**LINE_BITS - 1
# The data of a `checked` step, after its address register. LIVE has a bit for each byte that is used,
# GRAIN is the largest cell that keeps those apart, and REACH is where the last used element starts. OUTS
# are the bits of each result.
OFFSET, SPACES, SIZE, LINE, ORDER, LIVE, GRAIN, REACH, ACQUIRES, OUTS = range(1, 11)


class FindingKind(enum.IntEnum):
    ADDRESS = 1
    RACE = 2
    UNINITIALISED = 3
    DIVERGENT_BARRIER = 4  # threads wait at different ones
    ABSENT_LANE = 5  # a lane that a mask names never comes
    NOT_IN_MASK = 6  # a lane's mask leaves the lane out
    ASSERT = 7


class Use(enum.IntEnum):
    """What an unwritten value reached."""

    ADDRESS = 0
    BRANCH = 1
    ATOMIC = 2
    WARP = 3
    CALL = 4
    OUTPUT = 5


class Stop(enum.IntEnum):
    NEEDS_TAINT = 1  # something unwritten was read, and this run cannot follow it
    STRAY = 2  # a warp keeps running out of bounds
    CLOCK = 3
    FAILURE = 4  # in Python


class Request(enum.IntEnum):
    """For Python."""

    SHADOW = 0
    ASSERTION = 1


NODES = 2**22
ORIGINS = 2**22
SEARCH_STEPS = 512
DEFERRED_READS = 2**13
# `now` is the time as a stamp. `threads` and `blocks` mask those parts of one.
CHECK = record_type(
    "now tick threads blocks block_shift findings shadows callback tracks_taint stop muted nodes "
    "node_count query known_root known_block known_node deep_root deep_time origins origin_count",
    last_origins=("u4", 2**LINE_BITS),
    stack=("u4", 2 * SEARCH_STEPS + 2),
)
# A stamp below `barrier` or `synced` is ordered before the present of the block or the warp.
BLOCK_STATE = record_type("barrier linked shadows first_shadow waits_at waiter", published=("u4", 16))
WARP_STATE = record_type(
    "line check block who synced met worked publishing expected strayed awaited faults unstored changed",
    **dict.fromkeys(["known", "fenced", "shadow_bits", "origins"], ("u4", 32)),
    addresses=("u8", 32),
    pairs=("u8", 32 * 32),  # for each lane, like `synced`, of each other lane
)
# A region's history. It has a cell for each 2**shift bytes, with three stamps and a link to a node. For each
# byte it has the bits that are unwritten, as `shadow_bits`, and the origin of those.
SHADOW = record_type(
    "number next shift writers readers others links was_read written shadow_bits origins bytes skipped "
    "deferred deferred_count deferred_since"
)
DEFERRED = record_type("step lanes stamp", addresses=("u8", 32))
NODE = record_type(
    "time barrier synced who", **dict.fromkeys(["lanes", "block_scope", "seen", "first", "second"], "u4")
)
# An unwritten read, or with a `size` of zero a shuffle from the absent lane at `place`.
ORIGIN = record_type("stamp location size region")
FINDING = record_type("key count stamp other location size step")


def warp_state(warp: Any) -> Any:
    return Record(WARP_STATE, warp.observer_state)


def block_state(warp: Any) -> Any:
    return Record(BLOCK_STATE, warp_state(warp).block)


def check_of(warp: Any) -> Any:
    return Record(CHECK, warp_state(warp).check)


def stamp_of(warp: Any, line: Value, lane: Value | int = 0) -> Value:
    stamp: Value = check_of(warp).now | warp_state(warp).who | line_of(warp, line) << LINE_SHIFT
    return stamp | lane << LANE_SHIFT


def line_in(stamp: Any) -> Any:
    return stamp >> LINE_SHIFT & LINE_MASK


def order_in(stamp: Any) -> Any:
    """A stamp's memory order, without its scope."""
    return stamp & 3


def stop(warp: Any, reason: Stop) -> None:
    check_of(warp).stop = reason.value
    launch_at(warp.launch).failed = 1


def tick(check: Any, block: Value) -> Value:
    """The new time."""
    check.now += check.tick
    with when(check.now >= 2**63):
        check.stop = Stop.CLOCK.value
        launch_at(block_at(block).launch).failed = 1
    now: Value = check.now
    return now


@Native
def _record(warp: Value, key: Value, stamp: Value, other: Value, address: Value, size: Value) -> None:
    check = check_of(warp_at(warp))
    kind = key & 7
    # The threads that an assert has ended are missed by the others, which is no news.
    with when((check.muted != 0) & (kind != FindingKind.RACE.value) & (kind != FindingKind.ASSERT.value)):
        give()
    found: Any = Record(FINDING, entry(check.findings, key))
    found.count += 1
    # The example is the lowest thread's, which is the easiest to think about.
    with when((found.count != 1) & (stamp & check.threads >= found.stamp & check.threads)):
        give()
    found.stamp = stamp
    found.other = other
    found.location = address
    found.size = size
    give(found.address)


def record_finding(
    warp: Any,
    kind: FindingKind,
    stamp: Value,
    other: Value | int = 0,
    variant: Value | int = 0,
    region: Value | int = 0,
    address: Value | int = 0,
    size: Value | int = 0,
) -> Value:
    """Count a finding. Gives the record of its kind, lines, variant and region, if it is their example."""
    other, variant, region = (ir.alike(each)[0] for each in (other, variant, region))
    lines = line_in(stamp) | line_in(other) << LINE_BITS
    return _record(
        warp.address, kind.value | variant << 8 | lines << 16 | region << 40, stamp, other, address, size
    )
