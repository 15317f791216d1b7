"""The state of a launch, as records that both Python and the compiled interpreter read and write."""

from enum import IntEnum
from typing import Any

import numpy as np


def numbered(kind: str, names: str) -> Any:
    return IntEnum(kind, names, start=0)


def _record(*names: str) -> np.dtype:
    return np.dtype([(name, "i8") for name in names])


# Why the interpreter has handed back to Python.
Status = numbered("Status", "RUNNING FINISHED FAULTED OUT_OF_STEPS IDLE NEEDS_SHADOW NEEDS_PYTHON")
Fault = numbered("Fault", "NONE RACE LOST_UPDATE UNWRITTEN BOUNDS MISALIGNED BAD_MASK STUCK BROKEN_RULE")
Space = numbered("Space", "NOWHERE GLOBAL HOST SHARED LOCAL CONSTANT")

# Addresses are made up, so that each array lies far from any other, in a slot that its address gives away.
# A slot is 1 TiB wide. For shared memory it is 128 KiB, since there an address may have only 32 bits.
SLOTS, SLOT_BITS, SHARED_SLOT_BITS = 2**15, 40, 17
REGION = _record(
    *("begin", "size", "space"),  # the size is -1 once it is freed
    "data",  # where its bytes really are. Local memory has each thread's copy in turn
    "written",  # for global memory, a byte for each of them that is 255 if it has a value
)

# A set of lanes, or of warps, is a mask with a bit for each.
WARP = _record(
    *("number", "registers"),
    "alive",  # the lanes that have not returned
    "parked",  # at __syncthreads()
    "waiting",  # in a warp function, for the rest of its mask
    "resting",  # from a loop that seems to wait for others, so that they get a turn
    "suspicion",  # of such a loop
    *("depths", "earliest", "stored", "depth"),  # see `tallies._lengthen_path`
)
LAUNCH = _record(
    *("status", "code", "warps", "threads", "regions", "is_checked", "seed", "random"),
    *("blocks", "across", "down", "order", "started", "block"),  # `order` lists the blocks, shuffled
    *("ready", "running"),  # the warps that can run, and the one whose turn it is
    *("steps", "now_ns", "has_polled"),  # `steps` is how many more instructions to run before a pause
    *("paused_at", "paused_lanes"),  # a stamp, and the lanes that want Python's help
    # The checker's clock ticks at each barrier. A stamp with no thread or place stands for a time.
    *("time", "barrier_time", "block_time", "block_times", "synced"),
    *("pages", "spare", "spare_end"),  # of shadow memory
    *("fault", "stamp", "other_stamp", "address"),
    *("sites", "latencies", "cached"),  # 0 if there is no meter
    *("block_accesses", "busiest_block", "block_depth", "longest_path"),
)

# A stamp says who did something, when, where and how: time | pc | use | thread.
USE_SHIFT, PC_SHIFT, TIME_SHIFT = 10, 13, 32
THREAD_MASK, PC_MASK, TICK = 2**USE_SHIFT - 1, 2 ** (TIME_SHIFT - PC_SHIFT) - 1, 2**TIME_SHIFT
BUCKETS = 2**16  # of the table that finds a page of shadow memory


def slot_of(address: int) -> int:
    return (address >> SLOT_BITS or address >> SHARED_SLOT_BITS) % SLOTS
