"""Finds races. Each piece of memory that a launch touches has a cell: the stamps of a write and two reads.

An access races with a remembered one if no barrier lies between them, and either is a write. Cells come in
pages, made when first touched. A page's cells are as wide as its narrowest access so far, from 1 to 16 bytes.
"""

import numpy as np

from gpuvision.backends.cuda.emulator import machine
from gpuvision.backends.cuda.emulator.instructions import ATOMIC, READ, WRITE
from gpuvision.backends.cuda.emulator.machine import THREAD_MASK, USE_SHIFT, Fault, Space
from gpuvision.backends.cuda.emulator.native import Record, Row, at, compiled, inlined

PAGE_BITS, CELL_BYTES, HEADER_BYTES = 10, 24, 24
NUMBER, NEXT, WIDTH = range(3)  # a page's header. `WIDTH` is log2 of the bytes that one cell stands for
MOST_FOR_A_WARP = 32 * (HEADER_BYTES + (CELL_BYTES << PAGE_BITS))
READS, WRITES, IS_ATOMIC = READ << USE_SHIFT, WRITE << USE_SHIFT, ATOMIC << USE_SHIFT


@compiled
def find_page(launch: Record, address: int, width: int) -> int:
    """A hash table, whose buckets are chains. A finer copy of a page goes before it in the chain."""
    number = address >> PAGE_BITS
    bucket = at(
        launch.pages + 8 * ((number + 7919 * (address >> machine.SLOT_BITS)) % machine.BUCKETS), np.int64
    )
    old = bucket[0]
    while old and at(old, np.int64)[NUMBER] != number:
        old = at(old, np.int64)[NEXT]
    if old and at(old, np.int64)[WIDTH] <= width:
        return old

    page, count = launch.spare, 1 << (PAGE_BITS - width)
    launch.spare += HEADER_BYTES + count * CELL_BYTES
    header, cells = at(page, np.int64), at(page + HEADER_BYTES, np.int64)
    header[NUMBER], header[NEXT], header[WIDTH], bucket[0] = number, bucket[0], width, page
    if old:
        coarse, ratio = at(old + HEADER_BYTES, np.int64), at(old, np.int64)[WIDTH] - width
        for n in range(3 * count):
            cells[n] = coarse[3 * (n // 3 >> ratio) + n % 3]
    else:
        for n in range(3 * count):
            cells[n] = 0
    return page


@inlined
def check(launch: Record, page: int, address: int, size: int, stamp: int, space: int) -> None:
    width = at(page, np.int64)[WIDTH]
    first = page + HEADER_BYTES + ((address & ((1 << PAGE_BITS) - 1)) >> width) * CELL_BYTES
    for n in range(size >> width):
        cell, here = at(first + n * CELL_BYTES, np.int64), address + (n << width)
        if _races(launch, cell[0], stamp, space):
            _report_race(launch, cell, cell[0], stamp, here)
        if stamp & READS and space == Space.SHARED and cell[0] < launch.block_time:
            report(launch, Fault.UNWRITTEN, stamp, here)
        if stamp & WRITES:
            for read in (cell[1], cell[2]):
                if _races(launch, read, stamp, space):
                    _report_race(launch, cell, read, stamp, here)
            if not _outranks(launch, cell[0], stamp, space):
                cell[0] = stamp
        else:
            cell[2 if _outranks(launch, cell[1], stamp, space) else 1] = stamp


@inlined
def _is_concurrent(launch: Record, old: int, new: int, space: int) -> bool:
    if old < launch.barrier_time:
        # Each block has new shared memory, and the host may order blocks' use of its own memory.
        return space == Space.GLOBAL and 0 < old < launch.block_time
    other, thread = old & THREAD_MASK, new & THREAD_MASK
    if other >> 5 != thread >> 5:
        return True
    return other != thread and old >= at(launch.synced, np.int64)[32 * thread + (other & 31)]


@inlined
def _races(launch: Record, old: int, new: int, space: int) -> bool:
    if not _is_concurrent(launch, old, new, space):
        return False
    if not old & new & IS_ATOMIC:
        return True
    # Old reductions count on a warp running in step through volatile shared memory. Since Volta it need not.
    is_hand_over = (old ^ new) & (READS | WRITES) == READS | WRITES
    return space == Space.SHARED and is_hand_over and (old ^ new) & THREAD_MASK < 32


@inlined
def _outranks(launch: Record, old: int, new: int, space: int) -> bool:
    """Of two stamps, keep the one that more accesses could race with."""
    if old & IS_ATOMIC and not new & IS_ATOMIC:
        return False
    if new & IS_ATOMIC and not old & IS_ATOMIC and old >= launch.barrier_time:
        return True
    return _is_concurrent(launch, old, new, space)


@compiled
def report(launch: Record, fault: int, stamp: int, address: int) -> None:
    """The first fault stands, since others may follow from it.

    An unwritten read may be a race that the reader has won, so the block goes on, and a race replaces it.
    """
    if launch.fault == Fault.NONE:
        launch.fault, launch.stamp, launch.address = fault, stamp, address
    if fault != Fault.UNWRITTEN:
        launch.status = machine.Status.FAULTED


@compiled
def _report_race(launch: Record, cell: Row, old: int, new: int, address: int) -> None:
    """A racing read may be the first half of an update, such as `total += x`, whose fix is another."""
    if launch.fault == Fault.NONE or launch.fault == Fault.UNWRITTEN:
        launch.fault, launch.stamp, launch.other_stamp, launch.address = Fault.RACE, new, old, address
        own = cell[1] if cell[1] & THREAD_MASK == new & THREAD_MASK else cell[2]
        has_read_alike = (own ^ new) & THREAD_MASK == 0 and (
            own ^ old
        ) >> machine.PC_SHIFT & machine.PC_MASK == 0
        if new & WRITES and has_read_alike and own >= launch.barrier_time and not old & WRITES:
            launch.fault = Fault.LOST_UPDATE
    elif address == launch.address and (new ^ launch.stamp) & (WRITES | THREAD_MASK) == WRITES:
        launch.fault, launch.stamp = Fault.LOST_UPDATE, new
    if new & WRITES:
        launch.status = machine.Status.FAULTED
