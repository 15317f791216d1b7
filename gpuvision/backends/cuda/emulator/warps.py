"""The interpreter's heart. Blocks run one after another, and a block's warps take turns in a shuffled order.

Each thread has its own place in the code, its `pc`. Of a warp's threads, those furthest behind run together,
one instruction for all. So threads that a branch has parted join again where their paths meet, as on a GPU.
"""

import functools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numba
import numpy as np

from gpuvision.backends.common import cache
from gpuvision.backends.cuda.emulator import accesses, arithmetic, meetings, native, shadow, tallies
from gpuvision.backends.cuda.emulator.decoding import BLOCK_INDEX, PC
from gpuvision.backends.cuda.emulator.instructions import ATOMIC, Op
from gpuvision.backends.cuda.emulator.machine import LAUNCH, PC_SHIFT, WARP, Fault, Status
from gpuvision.backends.cuda.emulator.meetings import WARP_BYTES, instruction_at, warp_at
from gpuvision.backends.cuda.emulator.native import Record, at, compiled, inlined, row

NEVER = 2**30  # a pc past any code
MOST_SUSPICION = 2**16  # then a loop is taken to be waiting, as for a lock


@functools.cache
def interpreter() -> Callable[[int], None]:
    """A function that runs the launch at an address until it has a status to give."""
    sources = cache.digest(*(path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))))

    def run(address: int) -> None:
        sources  # noqa: B018  Numba's cache sees this variable, but no change to another file
        launch = at(address, LAUNCH)
        while launch.status == Status.RUNNING:
            if launch.steps < 0:
                launch.status = Status.OUT_OF_STEPS
            elif launch.ready:
                if not launch.running:
                    turn = _random(launch) & 31
                    number = (native.lowest_one((launch.ready | launch.ready << 32) >> turn) + turn) & 31
                    launch.running = launch.warps + number * WARP_BYTES
                _run_warp(launch, at(launch.running, WARP))
            elif launch.fault:
                launch.status = Status.FAULTED
            elif not meetings.pass_barrier(launch):
                _start_block(launch)

    function = numba.njit(nogil=True, no_cfunc_wrapper=True, **native.OPTIONS)(run)
    with suppress(RuntimeError):  # there may be no folder that it can write to
        function.enable_caching()
    function.compile("(int64,)")
    return function


@inlined
def _random(launch: Record) -> int:
    launch.random = launch.random * 6364136223846793005 + 1
    return launch.random >> 48


@inlined
def _start_block(launch: Record) -> None:
    began = launch.block_depth
    launch.block_depth = warp_at(launch, 0).depth
    launch.longest_path = max(launch.longest_path, launch.block_depth - began)
    launch.busiest_block = max(launch.busiest_block, launch.block_accesses)
    launch.block_accesses = 0
    if launch.started == launch.blocks:
        launch.status = Status.FINISHED
        return
    launch.block = block = at(launch.order, np.int64)[launch.started]
    meetings.start_afresh(launch)
    launch.block_time = at(launch.block_times, np.int64)[launch.started] = launch.time
    launch.started += 1
    x, y, z = (
        block % launch.across,
        block // launch.across % launch.down,
        block // launch.across // launch.down,
    )
    for number in range((launch.threads + 31) >> 5):
        warp = warp_at(launch, number)
        warp.alive = (1 << min(32, launch.threads - 32 * number)) - 1
        for k in range(32):
            row(warp, PC)[k] = 0
            row(warp, BLOCK_INDEX)[k], row(warp, BLOCK_INDEX + 1)[k], row(warp, BLOCK_INDEX + 2)[k] = x, y, z


@inlined
def _run_warp(launch: Record, warp: Record) -> None:
    """Until its turn is over, or a pause."""
    pcs = row(warp, PC)
    while launch.running and launch.status == Status.RUNNING:
        if warp.waiting:
            meetings.meet_in_warp(launch, warp)
        free = warp.alive & ~warp.parked & ~warp.waiting
        if not free:
            launch.ready &= ~(1 << warp.number)
        if not free & ~warp.resting:
            warp.resting = launch.running = 0
            return
        free &= ~warp.resting
        pc = rejoin = NEVER
        for k in range(32):
            pc = min(pc, pcs[k] if free >> k & 1 else NEVER)
        active = 0
        for k in range(32):
            active |= np.int64(pcs[k] == pc) << k
            rejoin = min(rejoin, pcs[k] if free >> k & 1 and pcs[k] != pc else NEVER)
        _run_together(launch, warp, active & free, pc, rejoin)


@inlined
def _run_together(launch: Record, warp: Record, active: int, pc: int, rejoin: int) -> None:
    """Until these lanes part, wait, or catch up with others at `rejoin`."""
    elsewhere = there = 0  # some lanes may end up at another pc than the rest
    while pc < rejoin:
        i, lanes = instruction_at(launch, pc), active
        op, stamp = i.op, launch.time | pc << PC_SHIFT | 32 * warp.number
        launch.steps -= 1
        if i.guard:
            guard, lanes = row(warp, i.guard), 0
            for k in range(64 - native.leading_zeros(active)):
                lanes |= (guard[k] & 1) << k
            lanes = active & (~lanes if i.is_negated else lanes)

        in_global = in_shared = 0
        if not lanes:
            pass
        elif op <= Op.SELECT:
            arithmetic.calculate(warp, i, lanes)
        elif op < Op.LOAD:
            arithmetic.calculate_by_lane(warp, i, lanes)
        elif op <= Op.UPDATE:
            if launch.spare_end - launch.spare < shadow.MOST_FOR_A_WARP:
                launch.status = Status.NEEDS_SHADOW
                break
            in_global, in_shared = accesses.access(launch, warp, i, lanes, stamp)
            # Order matters only between these, since plain accesses that compete are a race in any order.
            if i.use & ATOMIC and _random(launch) & 1:
                launch.running = 0
        elif op >= Op.CHECK:
            _do_the_rest(launch, warp, pc, lanes, stamp)
        if launch.sites:
            tallies.count(launch, warp, i, pc, in_global, in_shared)
        warp.suspicion += i.suspicion

        pc += 1
        if not lanes or op < Op.LOAD:
            continue
        if op == Op.BRANCH:
            if i.offset < pc:
                _repeat(launch, warp, lanes, stamp)
            if lanes == active:
                pc = i.offset
            else:
                elsewhere, there = lanes, i.offset
        elif Op.SHUFFLE <= op <= Op.EXIT:
            elsewhere, there = lanes, pc - 1
            if op == Op.EXIT:
                warp.alive &= ~lanes
            elif op == Op.BARRIER:
                warp.parked |= lanes
            else:
                warp.waiting |= lanes
        if elsewhere or not launch.running or launch.status != Status.RUNNING:
            break

    pcs = row(warp, PC)
    for k in range(32):
        pcs[k] = there if elsewhere >> k & 1 else pc if active >> k & 1 else pcs[k]


@inlined
def _repeat(launch: Record, warp: Record, lanes: int, stamp: int) -> None:
    """At the end of a loop. No loop may keep the processor to itself."""
    launch.paused_at = stamp | native.lowest_one(lanes)
    warp.suspicion += 1
    if warp.suspicion >= MOST_SUSPICION:
        warp.resting, warp.suspicion, launch.running = warp.resting | lanes, 0, 0
        if launch.has_polled:
            launch.status = Status.IDLE
    if launch.steps < 0:
        launch.status = Status.OUT_OF_STEPS


@compiled
def _do_the_rest(launch: Record, warp: Record, pc: int, lanes: int, stamp: int) -> None:
    i = instruction_at(launch, pc)
    if i.op == Op.CHECK or i.op == Op.FAIL:
        failed = arithmetic.rule_breakers(warp, i, lanes) if i.op == Op.CHECK else lanes
        if failed:
            shadow.report(launch, Fault.BROKEN_RULE, stamp | native.lowest_one(failed), 0)
    elif i.op == Op.FENCE:
        native.fence()
    elif i.op == Op.IN_PYTHON:
        launch.status, launch.paused_at, launch.paused_lanes = Status.NEEDS_PYTHON, stamp, lanes
    else:
        if i.op == Op.CLOCK:  # Python sets it at each pause, so have one soon
            launch.has_polled, launch.steps = 1, min(launch.steps, 4096)
        for k in range(32):
            if lanes >> k & 1:
                row(warp, i.targets[0])[k] = launch.now_ns if i.op == Op.CLOCK else lanes
