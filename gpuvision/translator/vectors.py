"""Vectors: elements side by side, which an operator works on at once. `array[first] = ...` stores one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import binding

from gpuvision.translator.instructions import UINT64, Instructions, Operand, Type
from gpuvision.translator.intrinsics import bitcast, intrinsic

# Without AVX-512 it is AVX2's. ARM has twice as many of half the size, which comes to the same.
REGISTERS, REGISTER_BYTES = (32, 64) if binding.get_host_cpu_features().get("avx512bw") else (16, 32)


@intrinsic
def vector(code: Instructions, array: Operand, first: Any, steps: int | Sequence[int]) -> Operand:
    """So many elements from `first` on, or the elements at these steps from it."""
    if isinstance(steps, int):
        return code.load(Type(array.type.dtype, steps), code.address(array, first))
    if (span := max(steps) + 1) == 1:
        return repeated.write(code, vector.write(code, array, first, 1), len(steps))
    # Two loads, each a power of two long, cover them. They overlap, so as to read nothing beyond.
    size = 2 ** (span.bit_length() - 1)
    kind, ends = Type(array.type.dtype, size), [code.binary("Add", first, k) for k in (0, span - size)]
    # Unless they are volatile, LLVM cuts them out of a wider load nearby, a byte at a time.
    low, high = (
        code.emit(kind, f"load volatile {kind}, {code.address(array, end)}, align 1") for end in ends
    )
    return code.shuffle(low, high, [step if step < size else step + 2 * size - span for step in steps])


@intrinsic
def gather(code: Instructions, array: Operand, first: Any, steps: Any) -> Operand:
    """As `vector`, for steps that are far apart or known only as it runs. It fetches them one by one."""
    if isinstance(steps, Operand):
        steps = [lane_of.write(code, steps, lane) for lane in range(steps.type.lanes)]
    found, start = Operand(Type(array.type.dtype, len(steps)), "poison"), code.address(array, first)
    for lane, step in enumerate(steps):
        element = code.load(Type(array.type.dtype), code.address(start, step))
        found = code.emit(found.type, f"insertelement {found}, {element}, i32 {lane}")
    return found


@intrinsic
def look_up(code: Instructions, array: Operand, places: Operand, first: Any, lanes: int, *moves: Any) -> Any:
    """For each move (step, count), a vector of `count` elements from that far past each place in turn."""
    kinds = [Type(np.dtype(f"u{count * array.type.dtype.itemsize}")) for _, count in moves]
    found, kind = [Operand(Type(each.dtype, lanes), "poison") for each in kinds], Type(places.type.dtype)
    for lane in range(lanes):  # volatile, or LLVM loads the places as a vector, and is slow to take it apart
        address = code.address(places, code.binary("Add", first, lane))
        place = code.emit(kind, f"load volatile {kind}, {address}")
        for k, (step, _) in enumerate(moves):
            element = code.load(kinds[k], code.address(array, code.binary("Add", place, step)))
            found[k] = code.emit(found[k].type, f"insertelement {found[k]}, {element}, i32 {lane}")
    return tuple(bitcast.write(code, each, array.type.dtype) for each in found)


@intrinsic
def repeated(code: Instructions, number: Operand, lanes: int) -> Operand:
    return code.convert(number, Type(number.type.dtype, lanes))


@intrinsic
def lane_numbers(code: Instructions, lanes: int) -> Operand:
    return Operand(Type(np.dtype("uint8"), lanes), f"<{', '.join(f'i8 {lane}' for lane in range(lanes))}>")


@intrinsic
def lane_of(code: Instructions, lanes: Operand, place: Any) -> Operand:
    return code.emit(Type(lanes.type.dtype), f"extractelement {lanes}, {code.convert(place, Type(UINT64))}")


@intrinsic
def pick(code: Instructions, lanes: Operand, order: Sequence[int]) -> Operand:
    """A vector of these lanes of another."""
    dtype, count = lanes.type.dtype, lanes.type.lanes
    if dtype.kind in "iu" and dtype.itemsize <= 2 and order in (range(0, count, 2), range(1, count, 2)):
        # Halves of lanes twice as wide, which is mostly what they are widened to next.
        pairs = bitcast.write(code, lanes, np.dtype(f"u{2 * dtype.itemsize}"))
        return code.convert(
            code.binary("RShift", pairs, 8 * dtype.itemsize * order[0]), Type(dtype, count // 2)
        )
    return code.shuffle(lanes, lanes, list(order))


@intrinsic
def interleave(code: Instructions, a: Operand, b: Operand) -> Operand:
    """a[0], b[0], a[1], b[1], ..."""
    lanes = a.type.lanes
    return code.shuffle(a, b, [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)])


@intrinsic
def interleave_groups(code: Instructions, a: Operand, b: Operand, group: int) -> tuple[Operand, ...]:
    """The same within each group of lanes: one vector from their first halves, and one from their second."""
    lanes = a.type.lanes
    order = [lane - lane % group + lane % group // 2 + lane % 2 * lanes for lane in range(lanes)]
    return tuple(code.shuffle(a, b, [lane + half for lane in order]) for half in (0, group // 2))


@intrinsic
def add_pairs(code: Instructions, a: Operand) -> Operand:
    """a[0] + a[1], a[2] + a[3], ..."""
    return code.binary("Add", *(pick.write(code, a, range(first, a.type.lanes, 2)) for first in (0, 1)))


@intrinsic
def running_sums(code: Instructions, a: Operand) -> Operand:
    """a[0], a[0] + a[1], ... Each round adds the lanes from twice as far back."""
    lanes, zeros = a.type.lanes, code.convert(0, a.type)
    for back in (2**k for k in range(lanes.bit_length() - 1)):
        a = code.binary("Add", a, code.shuffle(zeros, a, [lanes + lane - back for lane in range(lanes)]))
    return a


@intrinsic
def bits_of(code: Instructions, masks: Operand) -> Operand:
    """One bit for each of up to 64 lanes."""
    packed = code.emit(masks.type, f"bitcast {masks} to i{masks.type.lanes}").text
    instruction = "bitcast" if masks.type.lanes == 64 else "zext"
    return code.emit(Type(UINT64), f"{instruction} i{masks.type.lanes} {packed} to i64")


@intrinsic
def sum_of(code: Instructions, lanes: Operand) -> Operand:
    return code.built_in("vector.reduce.add", lanes)


@intrinsic
def min_of(code: Instructions, lanes: Operand) -> Operand:
    """NaN only if every lane is."""
    return code.built_in(f"vector.reduce.{lanes.type.choose('f', 's', 'u')}min", lanes)


@intrinsic
def max_of(code: Instructions, lanes: Operand) -> Operand:
    return code.built_in(f"vector.reduce.{lanes.type.choose('f', 's', 'u')}max", lanes)
