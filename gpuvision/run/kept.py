"""Frames and rows that a stream has finished with, for saving an event or showing the stream on screen.

No frame is copied as it is pushed. It just stays in its slot until the ring comes round again.
"""

from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np

from gpuvision.backends.common.results import Ragged, Result, concatenate, without_first
from gpuvision.kernels.ring import FRAME_ID, PUBLISHED, ROOM, TAKEN, Ring


class Latest(NamedTuple):
    frames: tuple[np.ndarray, ...]  # the newest finished frame, for each of the pipeline's frame arguments
    row: dict[str, Any]  # its results, `frame_id` and `time_s`. A table's column is an array
    recent: Result  # the last rows, ending with that one, less the results that are images


class RecentRows:
    def __init__(self) -> None:
        self.wanted = 0  # until somebody looks
        self.last: Result | None = None
        self.parts: OrderedDict[int, Result] = OrderedDict()  # by the frame that each one stops before

    def add(self, stop: int, rows: Result) -> None:
        self.last = rows
        if self.wanted:
            while self.parts and next(reversed(self.parts)) > stop - rows.frames:  # these are taken again
                self.parts.popitem()
            small = {name: f for name, f in rows.items() if isinstance(f, Ragged) or f.ndim < 3}
            self.parts[stop] = Result(small, rows.frames, rows.backend)
            while next(iter(self.parts)) <= stop - self.wanted:
                self.parts.popitem(last=False)

    def want(self, count: int, stop: int) -> None:
        self.wanted = max(self.wanted, count)
        if self.last is not None and not self.parts:
            self.add(stop, self.last)

    def latest(self, frames: tuple[np.ndarray, ...], count: int) -> Latest:
        assert self.last is not None
        stop, rows = next(reversed(self.parts)), concatenate(list(self.parts.values()))
        # Keeping them joined saves joining thousands of one-frame parts again at the next look.
        self.parts = OrderedDict({stop: without_first(rows, max(rows.frames - self.wanted, 0))})
        row = {name: field[-1].copy() for name, field in self.last.items()}
        return Latest(frames, row, without_first(rows, max(rows.frames - count, 0)))


def copy_kept(ring: Ring, inputs: int, keep: int, first_id: float, stop_id: float) -> dict[str, Any]:
    """Of the last `keep` frames, those with these ids. The camera goes on pushing meanwhile."""
    published = ring.words.item(PUBLISHED)
    numbers = np.arange(max(published - keep, 0), published)
    ids = ring.per_slot[numbers % ring.slots, FRAME_ID]
    is_wanted = (first_id <= ids) & (ids < stop_id)
    numbers, ids = numbers[is_wanted], ids[is_wanted]
    times, *frames = (array[numbers % ring.slots] for array in (ring.times, *ring.frames[:inputs]))
    # The camera never writes past `taken + room`. Whatever it can have reached by now may be torn.
    whole = slice(np.searchsorted(numbers, ring.words[TAKEN] + ring.words[ROOM] - ring.slots), None)
    pictures = tuple(each[whole] for each in frames)
    return {
        "frames": pictures[0] if inputs == 1 else pictures,
        "frame_id": ids[whole],
        "time_s": times[whole],
    }
