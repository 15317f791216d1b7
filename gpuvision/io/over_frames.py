"""NumPy's statistics along axis 0, to the last bit, of frames that come a few at a time.

A median needs no sorting. Each pass counts how many of a pixel's values are below each of a few marks, and
the next sets its marks between the two that enclose the wanted rank:

    values 3 14 9 11 2, rank 2      marks    4  8  12         9  10  11
                                    below    2  2   4    ->   2   3   3    ->   9
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuvision.io import totals as loops

MOST_BITS = 4  # of a value, that one pass finds. It takes 2**4 - 1 marks
COUNTS_BYTES = 2**26  # for all the pixels' marks
RANKS_AT_ONCE = 4  # each has marks of its own


class Source(NamedTuple):
    """Here a frame is one row of `size` pixels."""

    pieces: Callable[[], Iterator[np.ndarray]]  # makes a pass over the frames, in order
    frames: int
    size: int
    dtype: np.dtype


def compute(statistic: Callable[..., np.ndarray], frames: Any, pieces: Any, **options: Any) -> np.ndarray:
    """One of the functions below, for frames that `pieces` makes a pass over."""
    count, height, width = frames.shape
    spare, dtype = -height * width % loops.LANES, frames.dtype.newbyteorder("=")

    def rows() -> Iterator[np.ndarray]:
        for piece in pieces():
            flat = (piece if frames.can_lend else np.require(piece, dtype, ["C", "A"])).reshape(
                len(piece), -1
            )
            yield np.concatenate([flat, np.zeros((len(flat), spare), flat.dtype)], axis=1) if spare else flat

    found = statistic(Source(rows, count, height * width + spare, frames.dtype), **options)
    return found[..., : height * width].reshape(*found.shape[:-1], height, width)


def total(source: Source, dtype: Any = None) -> np.ndarray:
    wanted = np.zeros(1, source.dtype).sum(dtype=dtype).dtype
    # Whole numbers add up alike in any type that holds their sum, and a narrow one is quicker.
    largest = source.frames * 256**source.dtype.itemsize
    is_exact = source.dtype.kind in "bu" and (wanted.kind in "iu" or wanted == np.float64) and largest < 2**32
    totals = np.zeros(source.size, np.uint32 if is_exact else wanted)
    for piece in source.pieces():
        _add(totals, piece)
    return totals.astype(wanted)


def mean(source: Source, dtype: Any = None) -> np.ndarray:
    wanted = np.zeros(1, source.dtype).mean(dtype=dtype).dtype
    added_as = np.promote_types(wanted, np.float32) if dtype is None else wanted
    return (total(source, added_as) / np.int64(source.frames)).astype(added_as).astype(wanted)


def variance(source: Source, dtype: Any = None, ddof: float = 0) -> np.ndarray:
    wanted = np.zeros(1, source.dtype).var(dtype=dtype).dtype
    means, totals = mean(source, wanted), np.zeros(source.size, wanted)
    for piece in source.pieces():
        _add(totals, piece, means)
    return (totals / np.float64(max(source.frames - ddof, 0))).astype(wanted)


def deviation(source: Source, dtype: Any = None, ddof: float = 0) -> np.ndarray:
    return np.sqrt(variance(source, dtype, ddof))


def _add(totals: np.ndarray, piece: np.ndarray, means: np.ndarray | None = None) -> None:
    """Add each frame in turn, or the square of its distance from `means`."""
    if totals.itemsize < 4 or not np.can_cast(piece.dtype, totals.dtype) or piece.dtype.char in "?eg":
        for frame in piece:
            term = frame if means is None else np.square(frame - means)
            np.add(totals, term.astype(totals.dtype), out=totals)
    elif means is None:
        loops.run(loops.add, piece, totals)
    else:
        loops.run(loops.add_squares, piece, totals, means)


def least(source: Source) -> np.ndarray:
    return _extremes(source, np.minimum)[0]


def greatest(source: Source) -> np.ndarray:
    return _extremes(source, np.maximum)[0]


def _extremes(source: Source, *choices: np.ufunc) -> list[np.ndarray]:
    found: list[np.ndarray] = []
    for piece in source.pieces():
        found = found or [piece[0].copy() for _ in choices]
        for choose, so_far in zip(choices, found, strict=True):
            choose(so_far, choose.reduce(piece), out=so_far)
    return found


def median(source: Source) -> np.ndarray:
    middle = _ranked(source, {(source.frames - 1) // 2, source.frames // 2})
    return np.median(list(middle.values()), axis=0)


def percentile(source: Source, q: Any, method: Any = "linear") -> np.ndarray:
    return _between_ranks(source, np.percentile(np.arange(source.frames), q, method=method), q)


def quantile(source: Source, q: Any, method: Any = "linear") -> np.ndarray:
    return _between_ranks(source, np.quantile(np.arange(source.frames), q, method=method), q)


def _between_ranks(source: Source, places: Any, q: Any) -> np.ndarray:
    """NumPy has said where in the sorted values each answer lies, and it interpolates too."""
    pairs = [(int(place), min(int(place) + 1, source.frames - 1)) for place in places.flat]
    ranked = _ranked(source, {rank for pair in pairs for rank in pair})
    found = []
    for place, (below, above) in zip(places.flat, pairs, strict=True):
        share = (
            float(place - below) if type(q) in (int, float) else place - below
        )  # the result's type follows q's
        is_one_value = places.dtype.kind != "f"  # as with method="nearest"
        found.append(
            ranked[below] if is_one_value else np.quantile([ranked[below], ranked[above]], share, axis=0)
        )
    return np.reshape(found, (*places.shape, source.size))


def _ranked(source: Source, ranks: set[int]) -> dict[int, np.ndarray]:
    """For each rank, that frame of `np.sort(frames, axis=0)`. A pixel that is ever NaN is NaN in all."""
    low, high = _extremes(source, np.minimum, np.maximum)
    is_nan, lowest = np.isnan(high), _keys(low)
    bits = int(np.where(is_nan, 0, _keys(high) - lowest).max()).bit_length()
    found, wanted = {}, sorted(ranks)
    for first in range(0, len(wanted), RANKS_AT_ONCE):
        some = wanted[first : first + RANKS_AT_ONCE]
        for rank, keys in zip(some, _search(source, some, lowest, bits), strict=True):
            found[rank] = np.where(is_nan, high, _values(keys, low.dtype))
    return found


def _search(source: Source, ranks: list[int], lowest: np.ndarray, bits: int) -> list[np.ndarray]:
    """The keys of these ranks. All of a pixel's keys are less than 2**bits above its lowest."""
    counter = np.min_scalar_type(source.frames)
    room = COUNTS_BYTES // (len(ranks) * source.size * counter.itemsize)
    found = np.zeros((len(ranks), source.size), lowest.dtype)  # the high bits, of how far above the lowest
    for passes_left in range(-(-bits // min(max(room.bit_length() - 1, 1), MOST_BITS)), 0, -1):
        gained = -(-bits // passes_left)
        bits, marks = bits - gained, 2**gained - 1
        counts = np.zeros((len(ranks), source.size // loops.LANES, marks, loops.LANES), counter)
        for keys in map(_keys, source.pieces()):
            for place in range(len(ranks)):
                loops.run(loops.count_below, keys, counts[place], lowest, found[place], 2**bits, marks)
        for place, rank in enumerate(ranks):
            found[place] += (counts[place] <= rank).sum(axis=1, dtype=found.dtype).ravel() << bits
        del counts  # before the next pass makes its own
    return list(lowest + found)


def _keys(values: np.ndarray) -> np.ndarray:
    """Unsigned numbers in the same order. A negative float's bits count down, so they are inverted."""
    if values.dtype.kind in "bu":
        return (
            values.view(f"u{values.itemsize}") if values.dtype.kind == "u" else (values != 0).astype(np.uint8)
        )
    signed, sign_at = values.view(f"i{values.itemsize}"), 8 * values.itemsize - 1
    inverted = (signed >> sign_at if values.dtype.kind == "f" else 0) | signed.dtype.type(-(2**sign_at))
    return (signed ^ inverted).view(f"u{values.itemsize}")


def _values(keys: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Undoes `_keys`."""
    if dtype.kind in "bu":
        return keys.view(dtype)
    signed, sign_at = keys.view(f"i{keys.itemsize}"), 8 * keys.itemsize - 1
    inverted = (~signed >> sign_at if dtype.kind == "f" else 0) | signed.dtype.type(-(2**sign_at))
    return (signed ^ inverted).view(dtype)
