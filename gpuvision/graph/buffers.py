"""Buffers: the arrays that nodes write and expressions read."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuvision.errors import PipelineError

BOOL, UINT8, INT32, INT64, FLOAT32, FLOAT64 = map(np.dtype, ("?", "u1", "i4", "i8", "f4", "f8"))
INTEGERS = [np.dtype(code) for code in ("u1", "i1", "u2", "i2", "i4", "i8")]
LIMITS = {dtype: (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) for dtype in INTEGERS} | {BOOL: (0, 1)}

MAX_ELEMENTS = 2**31 - 2**26  # offsets inside a buffer are 32-bit, with room for a loop's last stride
CACHE_LINE = 64
HUGE_PAGE = 2**21
ALWAYS_NEW = 2**25  # bytes, from which the C library asks the system for new pages every time


def limits(dtype: np.dtype) -> tuple[int, int]:
    """The range of an integer or boolean type. Floats carry no range."""
    return LIMITS.get(dtype, (0, 0))


def narrowest(low: int, high: int) -> np.dtype:
    for dtype in INTEGERS:
        if LIMITS[dtype][0] <= low and high <= LIMITS[dtype][1]:
            return dtype
    raise PipelineError(
        f"This integer could reach {max(low, high, key=abs):.1e}, past int64, and integers never wrap. "
        "Convert an operand first with gv.float64(value), or bound it with gv.clip(value, low, high). "
        "A whole-number parameter counts as up to a million: make it a float, or annotate it gv.Const."
    )


@dataclass(frozen=True)
class Rows:
    """A table's rows, as an axis. Their number differs from frame to frame."""

    count: Buffer

    def __repr__(self) -> str:
        return f"rows of {self.count.name.removesuffix('_count')}"


Axis = int | Rows
Box = tuple[int, int, int, int]  # of pixels: left, top, right and bottom


def capacity(axis: Axis) -> int:
    """The greatest length that an axis can have."""
    return axis.count.high if isinstance(axis, Rows) else int(axis)


@dataclass(eq=False)
class Buffer:
    name: str
    dtype: np.dtype
    axes: tuple[Axis, ...] = ()
    low: int = 0  # every integer in the buffer lies in [low, high]
    high: int = 0
    values: np.ndarray | None = None  # the contents, where they are known at compile time
    counts_rows: bool = False  # a table's axis refers to it, so no stage may replace it
    total: int | None = None  # the sizes of its integers add up to at most this, as areas do to the frame's
    is_distinct: bool = False  # no two elements are equal

    def __post_init__(self) -> None:
        self.axes = tuple(axis if isinstance(axis, Rows) else int(axis) for axis in self.axes)
        if self.size > MAX_ELEMENTS:
            raise PipelineError(
                f"A value of shape {self.axes} could hold {self.size:,} elements, and the limit is "
                f"{MAX_ELEMENTS:,}. Crop the frame, or replace an axis by an inner gv.sum or gv.min."
            )

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The worst case: every table full."""
        return tuple(map(capacity, self.axes))

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @cached_property
    def rows(self) -> Rows | None:
        """The table that this buffer is a column of, if any."""
        return self.axes[0] if self.axes and isinstance(self.axes[0], Rows) else None

    @cached_property
    def row_size(self) -> int:
        return math.prod(self.shape[1:])


def integer_buffer(name: str, axes: tuple[Axis, ...], low: int, high: int) -> Buffer:
    """A buffer of at least 32 bits, which is what a GPU's atomic operations need."""
    return Buffer(name, np.promote_types(narrowest(low, high), INT32), axes, low, high)


def count_buffer(name: str, most: int) -> Buffer:
    return Buffer(name, INT32, (), 0, most, counts_rows=True)


class Layout:
    """Places buffers one after another in a single block of memory."""

    def __init__(self, buffers: Iterable[Buffer] = ()) -> None:
        self.offsets: dict[Buffer, int] = {}
        self.nbytes = 0
        for buffer in buffers:
            self.add(buffer, buffer.nbytes)

    def add(self, buffer: Buffer, nbytes: int) -> None:
        alignment = CACHE_LINE if nbytes >= CACHE_LINE else 8
        self.offsets[buffer] = round_up(self.nbytes, alignment)
        self.nbytes = round_up(self.offsets[buffer] + nbytes, 8)

    @property
    def stride(self) -> int:
        """The distance between copies of the block, so that each starts on a cache line."""
        return round_up(max(self.nbytes, 1), CACHE_LINE)


def aligned_bytes(count: int, allocate: Any = np.empty) -> np.ndarray:
    """They start on a cache line, so that no vector lies across two. New pages are quickest huge."""
    alignment = HUGE_PAGE if count >= ALWAYS_NEW else CACHE_LINE
    try:
        memory = allocate(round_up(count, alignment) + alignment, UINT8)
    except MemoryError:
        raise MemoryError(
            f"This pipeline's values need {count / 1e9:.1f} GB at once, more than this machine has free. "
            "Shorten its histories, crop the frames, or run fewer at a time."
        ) from None
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % alignment  # `.ctypes` is slower
    return memory[start : start + count]


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
