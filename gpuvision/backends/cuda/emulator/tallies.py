"""The meter's counting: what one request by a warp costs, and how long a chain of instructions has grown."""

import numpy as np

from gpuvision.backends.cuda.emulator import native
from gpuvision.backends.cuda.emulator.counts import CACHED_SECTORS, SITE
from gpuvision.backends.cuda.emulator.decoding import BANKS, SCRATCH, SORTED
from gpuvision.backends.cuda.emulator.instructions import ATOMIC, READ, WRITE, Op
from gpuvision.backends.cuda.emulator.native import Record, at, compiled, inlined, row

SECTOR_BITS, BANK_BITS, BANKS_BYTES = 5, 2, 128  # a sector has 32 bytes, and a bank's word 4
SITE_BYTES = SITE.itemsize


@inlined
def site_at(launch: Record, pc: int) -> Record:
    return at(launch.sites + pc * SITE_BYTES, SITE)


@compiled
def count(launch: Record, warp: Record, i: Record, pc: int, in_global: int, in_shared: int) -> None:
    """One instruction. A pointer may lead some lanes to shared memory and others to global."""
    if not i.is_counted or (i.op == Op.BRANCH and not i.guard):  # plain jumps depend on flow.py's order
        return
    site = site_at(launch, pc)
    site.instructions += 1
    if i.op == Op.FENCE:  # it empties the cache, and waits for the warp's stores to arrive
        for place in range(CACHED_SECTORS):
            at(launch.cached, np.int64)[place] = 0
        warp.earliest = max(warp.earliest, warp.stored) + at(launch.latencies, np.int64)[2]
    latencies, is_near = (
        at(launch.latencies, np.int64),
        _is_cached(launch, warp, in_global) and not i.use & ATOMIC,
    )
    _lengthen_path(warp, i, latencies[2 + is_near if in_global else 1 if in_shared else 0])
    accesses = native.count_ones(in_global | in_shared)
    site.accesses += accesses
    launch.block_accesses += accesses
    if i.op == Op.UPDATE:
        site.atomics += accesses
    elif accesses:
        site.lanes += accesses
        for lanes, is_shared in ((in_global, 0), (in_shared, 1)):
            if lanes:
                _count_request(launch, warp, site, lanes, i.count * i.bits >> 3, is_shared)


@inlined
def _is_cached(launch: Record, warp: Record, lanes: int) -> bool:
    """Whether this block has lately used all these lanes' sectors. A sector has one place in the cache."""
    cached, is_near = at(launch.cached, np.int64), True
    while lanes:
        sector = row(warp, SCRATCH)[native.lowest_one(lanes)] >> SECTOR_BITS
        place = (sector ^ sector >> 10 ^ sector >> 30) % CACHED_SECTORS  # so that arrays seldom clash
        tag = sector ^ launch.started << 52
        is_near &= cached[place] == tag
        cached[place], lanes = tag, lanes & lanes - 1
    return is_near


@inlined
def _lengthen_path(warp: Record, i: Record, latency: int) -> None:
    """An instruction waits for its operands and for the last branch, and a load for the warp's stores."""
    depths = at(warp.depths, np.int64)  # for each row, the length of the chain that gave its value
    start = max(warp.earliest, depths[i.guard], warp.stored if i.use & READ else 0)
    for n in range(5):
        start = max(start, depths[i.sources[n]])
    end = start + (1 if i.op == Op.STORE else latency)  # nothing waits for a store to arrive
    for n in range(4):
        depths[i.targets[n]] = end
    if i.op == Op.BRANCH:
        warp.earliest = end
    if i.use & WRITE:
        warp.stored = max(warp.stored, start + 1)
    warp.depth = max(warp.depth, end)


@inlined
def _count_request(launch: Record, warp: Record, site: Record, lanes: int, size: int, is_shared: int) -> None:
    # The banks are 128 bytes wide in all, so 8-byte accesses go by half-warps and 16-byte ones by quarters.
    part = min(32, BANKS_BYTES // size) if is_shared else 32
    ordered, in_bank, waste = row(warp, SORTED), row(warp, BANKS), 0
    for first in range(0, 32, part):
        distinct = _sort(warp, lanes & ((1 << part) - 1) << first, BANK_BITS if is_shared else 0)
        if is_shared:  # in one pass, each bank serves one word
            for n in range(32):
                in_bank[n] = 0
            passes = 1
            for n in range(distinct):
                in_bank[ordered[n] & 31] += 1
                passes = max(passes, in_bank[ordered[n] & 31])
            waste += passes - 1
        else:
            sectors, ideal = 1, (distinct * size + 31) >> SECTOR_BITS
            for n in range(1, distinct):
                sectors += ordered[n] >> SECTOR_BITS != ordered[n - 1] >> SECTOR_BITS
            site.sectors += sectors
            site.ideal_sectors += ideal
            waste = sectors - ideal
    site.requests += 1 - is_shared
    site.shared_requests += is_shared
    site.bank_conflicts += waste * is_shared

    # Of equally wasteful requests, the fullest and then the first is kept, to be drawn.
    rank = (waste << 56 | native.count_ones(lanes) << 48) - (launch.block << 5 | warp.number)
    if rank > site.rank:
        site.rank, site.waste, site.is_shared, site.size = rank, waste, is_shared, size
        site.block, site.warp, site.mask = launch.block, warp.number, lanes
        for k in range(32):
            site.addresses[k] = row(warp, SCRATCH)[k]


@inlined
def _sort(warp: Record, lanes: int, shift: int) -> int:
    """Put the lanes' addresses in order, each once, and say how many there are. Most come in order."""
    addresses, ordered, distinct = row(warp, SCRATCH), row(warp, SORTED), 0
    while lanes:
        value, place = addresses[native.lowest_one(lanes)] >> shift, distinct
        lanes &= lanes - 1
        while place and ordered[place - 1] > value:
            place -= 1
        if not place or ordered[place - 1] != value:
            for n in range(distinct, place, -1):
                ordered[n] = ordered[n - 1]
            ordered[place] = value
            distinct += 1
    return distinct
