"""Where threads wait for each other: warp functions and barriers. Barriers also put accesses in order."""

import numpy as np

from gpuvision.backends.cuda.emulator import native, shadow, tallies
from gpuvision.backends.cuda.emulator.decoding import PC, SCRATCH, SORTED
from gpuvision.backends.cuda.emulator.instructions import INSTRUCTION, Mode, Op
from gpuvision.backends.cuda.emulator.machine import PC_SHIFT, TICK, WARP, Fault
from gpuvision.backends.cuda.emulator.native import Record, at, compiled, inlined, row

INSTRUCTION_BYTES, WARP_BYTES, ALL_LANES = INSTRUCTION.itemsize, WARP.itemsize, 2**32 - 1
UNDEFINED = 0xCDCDCDCD  # from a shuffle whose source takes no part


@inlined
def instruction_at(launch: Record, pc: int) -> Record:
    return at(launch.code + pc * INSTRUCTION_BYTES, INSTRUCTION)


@inlined
def warp_at(launch: Record, number: int) -> Record:
    return at(launch.warps + number * WARP_BYTES, WARP)


@inlined
def _mask_of(warp: Record, i: Record, lane: int) -> int:
    """It is the last operand."""
    position = 3 if i.op == Op.SHUFFLE else 0 if i.op == Op.WARP_BARRIER else 1
    return row(warp, i.sources[position])[lane] & ALL_LANES


@compiled
def meet_in_warp(launch: Record, warp: Record) -> None:
    """Carry out each warp function whose threads have all come. It does not wait for those that returned."""
    pcs, unseen = row(warp, PC), warp.waiting
    while unseen:
        pc = pcs[native.lowest_one(unseen)]
        i = instruction_at(launch, pc)
        mask, present = _mask_of(warp, i, native.lowest_one(unseen)), 0
        for k in range(32):
            if unseen >> k & 1:
                other = instruction_at(launch, pcs[k])  # threads may meet at two calls of __syncwarp()
                is_same_call = pcs[k] == pc or (i.op == Op.WARP_BARRIER and other.op == Op.WARP_BARRIER)
                present |= np.int64(is_same_call and _mask_of(warp, other, k) == mask) << k
        unseen &= ~present
        if present & ~mask:
            thread = 32 * warp.number + native.lowest_one(present & ~mask)
            shadow.report(launch, Fault.BAD_MASK, pc << PC_SHIFT | thread, mask)
        elif present == mask & warp.alive:
            if i.op == Op.WARP_BARRIER:
                _put_in_order(launch, warp, present)
            else:
                _exchange(warp, i, present)
            warp.waiting &= ~present
            for k in range(32):
                pcs[k] += present >> k & 1


@inlined
def _exchange(warp: Record, i: Record, present: int) -> None:
    offered, out, votes = row(warp, SCRATCH), row(warp, i.targets[0]), 0
    for k in range(32):
        offered[k] = row(warp, i.sources[0])[k] & i.mask
        votes |= (offered[k] & 1) << k
    votes &= present
    for k in range(32):
        if not present >> k & 1:
            continue
        if i.op == Op.VOTE:
            is_true = votes == present if i.mode == Mode.ALL else votes != 0
            out[k] = votes if i.mode == Mode.BALLOT else np.int64(is_true)
        elif i.op == Op.MATCH:
            same = 0
            for other in range(32):
                same |= np.int64(offered[other] == offered[k]) << other
            out[k] = same & present
        else:
            n, shape = row(warp, i.sources[1])[k] & 31, row(warp, i.sources[2])[k]
            group = shape >> 8 & 31  # the bits of a lane's number that say which group it is in
            first, end = k & group, (k & group) | (shape & 31 & ~group)
            if i.mode == Mode.UP:
                source, is_inside = k - n, k - n >= end
            else:
                source = (
                    k + n if i.mode == Mode.DOWN else k ^ n if i.mode == Mode.BFLY else first | n & ~group
                )
                is_inside = source <= end
            source = source if is_inside else k
            out[k] = offered[source] if present >> source & 1 else UNDEFINED
            row(warp, i.targets[1])[k] = is_inside


@inlined
def _put_in_order(launch: Record, warp: Record, present: int) -> None:
    """After __syncwarp(), each of its threads is behind all that any of them did or was behind.

    For each thread and each lane of its warp, `synced` has the time before which that lane's work is done.
    """
    synced, merged = at(launch.synced + 8 * 32 * 32 * warp.number, np.int64), row(warp, SORTED)
    launch.time += TICK
    for other in range(32):
        merged[other] = launch.time if present >> other & 1 else 0
    for n in range(32 * 32 if present != ALL_LANES else 0):
        if present >> (n >> 5) & 1:
            merged[n & 31] = max(merged[n & 31], synced[n])
    for k in range(32):
        for other in range(32 if present >> k & 1 else 0):
            synced[32 * k + other] = merged[other]


@inlined
def start_afresh(launch: Record) -> None:
    """After a barrier, or at a block's start. The shuffle forgets how long any thread polled before it."""
    launch.ready = (1 << ((launch.threads + 31) >> 5)) - 1
    launch.barrier_time = launch.time = launch.time + TICK
    launch.random = launch.seed + launch.time


@compiled
def pass_barrier(launch: Record) -> bool:
    """For when no thread can run. All must be at one barrier, or all have returned, which gives False."""
    warps, pc = (launch.threads + 31) >> 5, row(warp_at(launch, 0), PC)[0]
    i = instruction_at(launch, pc)
    alive = parked = votes = depth = 0
    for thread in range(launch.threads):
        warp, k = warp_at(launch, thread >> 5), thread & 31
        alive += warp.alive >> k & 1
        parked += warp.parked >> k & 1 if row(warp, PC)[k] == pc else 0
        votes += row(warp, i.sources[1])[k] & 1
        depth = max(depth, warp.depth)
    if alive and parked < launch.threads:
        shadow.report(launch, Fault.STUCK, 0, 0)  # faults.py works out who waits for whom
        return True

    for number in range(warps):
        warp = warp_at(launch, number)
        warp.parked = warp.suspicion = 0
        warp.earliest = warp.depth = depth
    if not alive:
        return False
    is_true = votes == launch.threads if i.mode == Mode.AND else votes > 0
    for number in range(warps):
        pcs, out = row(warp_at(launch, number), PC), row(warp_at(launch, number), i.targets[0])
        for k in range(32):
            pcs[k], out[k] = pc + 1, votes if i.mode == Mode.POPC else np.int64(is_true)
    start_afresh(launch)
    if launch.sites:
        tallies.site_at(launch, pc).barriers += 1
    return True
