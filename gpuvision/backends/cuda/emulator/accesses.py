"""A warp's load, store or atomic: for each lane, find the memory, check the access, and make it."""

import numpy as np

from gpuvision.backends.cuda.emulator import native, shadow
from gpuvision.backends.cuda.emulator.arithmetic import TOP_BIT, to_bits, to_float
from gpuvision.backends.cuda.emulator.decoding import SCRATCH
from gpuvision.backends.cuda.emulator.instructions import ATOMIC, READ, WRITE, Mode, Op
from gpuvision.backends.cuda.emulator.machine import REGION, USE_SHIFT, Fault, Space, slot_of
from gpuvision.backends.cuda.emulator.native import Record, at, compiled, inlined, row, widen

REGION_BYTES = REGION.itemsize
SMALLEST_NORMAL = 2.0**-126
inlined(slot_of)  # Python uses it too


@compiled
def access(launch: Record, warp: Record, i: Record, lanes: int, stamp: int) -> tuple[int, int]:
    """Returns the lanes that used global memory, and shared. Their addresses are left in the scratch row."""
    bases, addresses = row(warp, i.sources[0]), row(warp, SCRATCH)
    step, use, is_checked = i.bits >> 3, i.use, launch.is_checked
    size = step * i.count
    page, page_number, in_global, in_shared = 0, -1, 0, 0
    turn = launch.random >> 40 & 31 if use & ATOMIC else 0  # lanes that compete go in a shuffled order
    rest = (lanes | lanes << 32) >> turn & 0xFFFFFFFF
    if use & ATOMIC:
        native.fence()
    while rest:
        k = (native.lowest_one(rest) + turn) & 31
        rest &= rest - 1
        mine = stamp | use << USE_SHIFT | k
        addresses[k] = address = (bases[k] + i.offset) & i.address_mask
        region = at(launch.regions + slot_of(address) * REGION_BYTES, REGION)
        offset, space = address - region.begin, region.space
        is_outside = not 0 <= offset <= region.size - size
        if is_outside or address & (size - 1) or (space == Space.CONSTANT and use & WRITE):
            shadow.report(launch, Fault.BOUNDS if is_outside else Fault.MISALIGNED, mine, address)
            break

        if space == Space.LOCAL:
            offset += region.size * (32 * warp.number + k)
        elif space != Space.CONSTANT:
            in_shared |= np.int64(space == Space.SHARED) << k
            in_global |= np.int64(space != Space.SHARED) << k
            if is_checked:
                if address >> shadow.PAGE_BITS != page_number:
                    page_number = address >> shadow.PAGE_BITS
                    page = shadow.find_page(launch, address, native.lowest_one(size))
                shadow.check(launch, page, address, size, mine, space)
            if space == Space.HOST and use & ATOMIC and use & READ:
                launch.has_polled = 1

        for n in range(i.count):
            here = offset + n * step
            if region.written:
                if use & READ and is_checked and _load(region.written + here, step) != -1:
                    shadow.report(launch, Fault.UNWRITTEN, mine, address + n * step)
                if use & WRITE:
                    _store(region.written + here, step, -1)
            if i.op == Op.LOAD:
                row(warp, i.targets[n])[k] = widen(_load(region.data + here, step), i.mask, i.sign)
            elif i.op == Op.STORE:
                _store(region.data + here, step, row(warp, i.sources[n + 1])[k])
            else:
                b, c = row(warp, i.sources[1])[k], row(warp, i.sources[2])[k]
                row(warp, i.targets[0])[k] = _update(i, region.data + here, b, c, space)
    if use & ATOMIC:
        native.fence()
    return in_global, in_shared


@inlined
def _load(address: int, size: int) -> int:
    if size == 4:
        return np.int64(at(address, np.int32)[0])
    if size == 1:
        return np.int64(at(address, np.int8)[0])
    return np.int64(at(address, np.int16)[0]) if size == 2 else at(address, np.int64)[0]


@inlined
def _store(address: int, size: int, value: int) -> None:
    if size == 4:
        at(address, np.int32)[0] = value
    elif size == 1:
        at(address, np.int8)[0] = value
    elif size == 2:
        at(address, np.int16)[0] = value
    else:
        at(address, np.int64)[0] = value


@compiled
def _update(i: Record, address: int, b: int, c: int, space: int) -> int:
    """An atomic, which gives the old value. It is really atomic, since another stream may be running."""
    mode, b = i.mode, widen(b, i.mask, i.sign)
    flip = 0 if i.sign else TOP_BIT  # so that unsigned numbers compare rightly
    while True:
        old = widen(_load(address, i.bits >> 3), i.mask, i.sign)
        if mode == Mode.ADD:
            new = old + b
        elif mode == Mode.FLOAT_ADD:
            flushes = i.bits == 32 and space != Space.SHARED  # as the GPU's unit for global atomics does
            total = _flushed(to_float(old, i.bits), flushes) + _flushed(to_float(b, i.bits), flushes)
            new = to_bits(_flushed(total, flushes), i.bits)
        elif mode <= Mode.MAX:
            new = old if (old ^ flip < b ^ flip) == (mode == Mode.MIN) else b
        elif mode == Mode.INC:
            new = 0 if old >= b else old + 1
        elif mode == Mode.DEC:
            new = b if old == 0 or old > b else old - 1
        elif mode <= Mode.XOR:
            new = old & b if mode == Mode.AND else old | b if mode == Mode.OR else old ^ b
        else:
            new = b if mode == Mode.EXCH else c if old == b else old
        if i.bits == 32:
            if native.swap_if_unchanged(at(address, np.int32), old, new):
                return old
        elif native.swap_if_unchanged(at(address, np.int64), old, new):
            return old


@inlined
def _flushed(x: float, is_wanted: bool) -> float:
    return x * 0 if is_wanted and abs(x) < SMALLEST_NORMAL else x
