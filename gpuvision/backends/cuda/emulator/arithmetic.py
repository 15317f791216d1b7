"""What each arithmetic instruction computes. Every value is the bits of a register, held as an int64."""

import numpy as np

from gpuvision.backends.cuda.emulator import native
from gpuvision.backends.cuda.emulator.decoding import SCRATCH
from gpuvision.backends.cuda.emulator.instructions import EQUAL, GREATER, LESS, UNORDERED, Mode, Op
from gpuvision.backends.cuda.emulator.native import Record, Row, compiled, inlined, row, widen

LOW_32, TOP_BIT = 2**32 - 1, -(2**63)


@inlined
def calculate(warp: Record, i: Record, lanes: int) -> None:
    """It is quickest to compute every lane up to the last that is active, and keep the results of those."""
    out, has_gaps = row(warp, i.targets[0]), lanes & (lanes + 1) != 0
    results = row(warp, SCRATCH) if has_gaps else out
    a, b, c = row(warp, i.sources[0]), row(warp, i.sources[1]), row(warp, i.sources[2])
    _common(i, results, a, b, c, 64 - native.leading_zeros(lanes))
    if has_gaps:
        for k in range(32):
            out[k] = results[k] if lanes >> k & 1 else out[k]


@inlined
def _common(i: Record, out: Row, a: Row, b: Row, c: Row, count: int) -> None:
    """Each instruction has a loop of its own, which LLVM turns into the CPU's vector instructions."""
    op, mode, mask, sign, last_mask, last_sign = i.op, i.mode, i.mask, i.sign, i.last_mask, i.last_sign
    flip = sign ^ TOP_BIT if i.bits == 64 else sign  # after this, any type compares as int64 does
    if op == Op.MOVE:
        for k in range(count):
            out[k] = widen(widen(a[k], last_mask, last_sign), mask, sign)
    elif op == Op.ADD:
        for k in range(count):
            out[k] = a[k] + b[k]
    elif op == Op.SUBTRACT:
        for k in range(count):
            out[k] = a[k] - b[k]
    elif op == Op.MULTIPLY:
        for k in range(count):
            out[k] = widen(a[k], mask, sign) * widen(b[k], mask, sign) + c[k]
    elif op <= Op.XOR:
        if_both, if_one = 0 if op == Op.XOR else -1, 0 if op == Op.AND else -1
        for k in range(count):
            out[k] = (a[k] & b[k] & if_both) | ((a[k] ^ b[k]) & if_one)
    elif op == Op.SHIFT_LEFT:
        for k in range(count):
            out[k] = a[k] << (b[k] & 63) if b[k] & LOW_32 < 64 else 0
    elif op == Op.SHIFT_RIGHT:
        for k in range(count):
            fill = -1 if a[k] & sign else 0
            shifted = np.int64(np.uint64((a[k] ^ fill) & mask) >> np.uint64(b[k] & 63))
            out[k] = fill ^ (shifted if b[k] & LOW_32 < 64 else 0)
    elif op == Op.EXTREME:
        for k in range(count):
            is_less = (a[k] & mask) ^ flip < (b[k] & mask) ^ flip
            out[k] = a[k] if is_less == (mode == Mode.MIN) else b[k]
    elif op == Op.COMPARE:
        for k in range(count):
            x, y = (a[k] & mask) ^ flip, (b[k] & mask) ^ flip
            out[k] = mode & (LESS if x < y else EQUAL if x == y else GREATER) != 0
    else:
        for k in range(count):
            out[k] = a[k] if c[k] & 1 else b[k]


@compiled
def calculate_by_lane(warp: Record, i: Record, lanes: int) -> None:
    out, a, b = row(warp, i.targets[0]), row(warp, i.sources[0]), row(warp, i.sources[1])
    c, d = row(warp, i.sources[2]), row(warp, i.sources[3])
    while lanes:
        k = native.lowest_one(lanes)
        lanes &= lanes - 1
        if i.op == Op.UNPACK:
            whole = a[k]
            for part in range(i.offset):
                row(warp, i.targets[part])[k] = whole >> (i.bits // i.offset * part)
        elif i.op < Op.UNPACK:
            out[k] = _integer(i, a[k], b[k], c[k], d[k])
        else:
            out[k] = _floating(i, a[k], b[k], c[k])


@inlined
def _ones(count: int) -> int:
    return -1 if count >= 64 else (1 << count) - 1


@inlined
def _upper_half(x: int, y: int, is_signed: bool) -> int:
    """Of the product of two 64-bit numbers."""
    carry = (x >> 32) * (y & LOW_32) + ((x & LOW_32) * (y & LOW_32) >> 32 & LOW_32)
    middle = (x & LOW_32) * (y >> 32) + (carry & LOW_32)
    signed = (x >> 32) * (y >> 32) + (carry >> 32) + (middle >> 32)
    return signed if is_signed else signed + (x >> 63 & y) + (y >> 63 & x)


@inlined
def _integer(i: Record, a: int, b: int, c: int, d: int) -> int:
    op, bits, is_signed = i.op, i.bits, i.sign != 0
    x, y = widen(a, i.mask, i.sign), widen(b, i.mask, i.sign)
    if op == Op.MULTIPLY_HIGH:
        return c + (_upper_half(x, y, is_signed) if bits == 64 else x * y >> bits)
    if op == Op.MULTIPLY_24:
        return widen(a, 0xFFFFFF, i.sign >> 8) * widen(b, 0xFFFFFF, i.sign >> 8)
    if op <= Op.REMAINDER:  # the quotient is rounded toward zero
        quotient = np.int64(np.uint64(abs(x) if is_signed else x) // np.uint64(abs(y) if is_signed else y))
        quotient = -quotient if is_signed and x ^ y < 0 else quotient
        return quotient if op == Op.DIVIDE else x - quotient * y
    if op == Op.ABSOLUTE:
        return abs(x)
    if op == Op.COUNT_ONES:
        return native.count_ones(x)
    if op <= Op.HIGHEST_ONE:
        zeros = native.leading_zeros(x) - (64 - bits)
        if op == Op.LEADING_ZEROS:
            return zeros
        return -1 if x == 0 else zeros if i.mode == Mode.SHIFTAMT else bits - 1 - zeros
    if op == Op.EXTRACT:
        start, length = b & 255, c & 255
        field = _ones(min(length, max(bits - start, 0)))
        is_negative = is_signed and length > 0 and x >> min(start + length - 1, bits - 1) & 1 != 0
        return (x >> (start & 63) & field) | (~field if is_negative else 0)
    if op == Op.INSERT:
        field = _ones(d & 255) << (c & 63) if c & 255 < bits else 0
        return (a << (c & 63) & field) | (b & ~field)
    pair = (a & LOW_32) | b << 32
    if op == Op.FUNNEL:
        distance = min(c & LOW_32, 32) if i.count == 32 else c & 31
        return pair << distance >> 32 if i.mode == Mode.L else pair >> distance
    if op == Op.PACK:
        width = bits // i.offset
        low = (a & _ones(width)) | (b & _ones(width)) << width
        return low if i.offset == 2 else low | ((c & _ones(width)) | d << width) << 2 * width
    total = c if op == Op.DOT else 0
    for n in range(bits if op == Op.REVERSE else 4):
        if op == Op.REVERSE:
            total |= (a >> n & 1) << (bits - 1 - n)
        elif op == Op.DOT:  # b's bytes times a's, or its low or high two times a's halves
            factor = widen(a >> 8 * n, 255, i.sign >> 24)
            if i.mode != Mode.NONE:
                factor = widen(a >> 16 * (n & 1), 65535, i.sign >> 16) * ((n > 1) == (i.mode == Mode.HI))
            total += factor * widen(b >> 8 * n, 255, i.last_sign >> 24)
        else:  # each hexadecimal digit of c picks a byte of the pair, or with 8 added, that byte's sign
            byte = pair >> 8 * (c >> 4 * n & 7) & 255
            total |= (255 * (byte >> 7) if c >> 4 * n & 8 else byte) << 8 * n
    return total


@inlined
def to_float(value: int, bits: int) -> float:
    """A float32 is computed as a float64. For + - * / and roots, rounding twice then changes nothing."""
    return np.float64(np.int32(value).view(np.float32)) if bits == 32 else np.int64(value).view(np.float64)


@inlined
def to_bits(value: float, bits: int) -> int:
    return np.int64(np.float32(value).view(np.int32)) if bits == 32 else np.float64(value).view(np.int64)


@inlined
def _floating(i: Record, a: int, b: int, c: int) -> int:
    op, bits, mode = i.op, i.bits, i.mode
    if op == Op.FROM_INTEGER:
        n = widen(a, i.last_mask, i.last_sign)
        if bits == 32:
            return to_bits(np.float64(np.float32(n) if i.last_sign else np.float32(np.uint64(n))), bits)
        return to_bits(np.float64(n) if i.last_sign else np.float64(np.uint64(n)), bits)
    if op == Op.SIGN:
        top = 1 << (bits - 1)
        return a ^ top if mode == Mode.NEG else a & ~top if mode == Mode.ABS else (a & top) | (b & ~top)
    x, y = to_float(a, i.last_bits), to_float(b, i.last_bits)
    if op == Op.FLOAT_COMPARE:
        return np.int64(mode & (LESS if x < y else EQUAL if x == y else GREATER if x > y else UNORDERED) != 0)
    if op == Op.FLOAT_EXTREME:  # a NaN loses, and -0 is less than +0
        is_less = x < y or (x == y and a >> (bits - 1) & 1 != 0)
        return a if y != y or (x == x and is_less == (mode == Mode.MIN)) else b
    if op == Op.FLOAT_ADD:
        x += y
    elif op == Op.FLOAT_SUBTRACT:
        x -= y
    elif op == Op.FLOAT_MULTIPLY:
        x *= y
    elif op == Op.FLOAT_DIVIDE:
        x /= y
    elif op == Op.ROOT:
        x = np.sqrt(x)
    elif op == Op.FUSED:
        z = to_float(c, bits)
        x = (
            np.float64(native.fused(np.float32(x), np.float32(y), np.float32(z)))
            if bits == 32
            else native.fused(x, y, z)
        )
    elif mode == Mode.RNI:
        x = np.rint(x)
    elif mode != Mode.NONE:
        x = np.floor(x) if mode == Mode.RMI or (mode == Mode.RZI and x >= 0) else np.ceil(x)
    return _saturated(i, x) if op == Op.TO_INTEGER else to_bits(x, bits)


@inlined
def _saturated(i: Record, whole: float) -> int:
    if whole != whole:
        return widen(1 << (i.bits - 1), i.mask, i.sign) if max(i.bits, i.last_bits) == 64 else 0
    half = np.float64(np.uint64(1 << (i.bits - 1)))
    if whole >= (half if i.sign else 2 * half):
        return (i.sign - 1) & i.mask
    return np.int64(max(whole, -half)) if i.sign else np.int64(np.uint64(max(whole, 0.0)))


@compiled
def rule_breakers(warp: Record, i: Record, lanes: int) -> int:
    """The lanes that fail a `check`: those for which the operation after it is undefined in C++."""
    a, b, count = row(warp, i.sources[0]), row(warp, i.sources[1]), 64 - native.leading_zeros(lanes)
    mode, mask, sign, failed = i.mode, i.mask, i.sign, 0
    if mode <= Mode.SUB:  # a - b overflows exactly where ~a + b does
        flip = -1 if mode == Mode.SUB else 0
        for k in range(count):
            total = (a[k] ^ flip) + b[k]
            failed |= np.int64((a[k] ^ flip ^ total) & (b[k] ^ total) & sign != 0) << k
        return failed & lanes
    for k in range(count):
        x, y = widen(a[k], mask, sign), widen(b[k], mask, sign)
        if mode == Mode.MUL:
            fits = widen(x * y, mask, sign) == x * y
            is_broken = not fits or (i.bits == 64 and _upper_half(x, y, True) != x * y >> 63)
        elif mode == Mode.DIV:
            is_broken = y == 0 or (sign != 0 and y == -1 and x == -sign)
        elif mode == Mode.SHIFT:
            is_broken = not 0 <= y < i.bits
        else:
            is_broken = x ^ TOP_BIT >= y ^ TOP_BIT
        failed |= np.int64(is_broken) << k
    return failed & lanes
