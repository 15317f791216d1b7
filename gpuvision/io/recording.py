"""What every reader shares: NumPy's indexing, over frames that are read only when asked for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuvision.io import recycling
from gpuvision.io.clock import Clock, Timing
from gpuvision.io.errors import RecordingError
from gpuvision.io.statistics import Statistics

# Frames are read this many bytes at a time: enough to hide a read's fixed cost, too few to matter in memory.
PIECE_BYTES = 8 * 2**20
THREAD_BYTES = 4 * 2**20  # one thread's share of a read that several do
# No camera comes near these, so a header that claims more is damaged.
MOST_PIXELS = 2**30
MOST_FRAMES = 2**40

Channel = int | str | None
TwinReader = Callable[[str, np.ndarray], bool]  # fills a frame from a file, and says whether it could


@dataclass(frozen=True)
class Options:
    """What was passed to `gv.open` beside the path."""

    partial: bool = False
    raw: bool = False
    fps: float | None = None
    dataset: str | None = None
    sequence: dict[str, int | str] | None = None
    numbering: str | None = None
    shape: tuple[int, ...] | None = None
    dtype: Any = None
    offset: int = 0
    channel: Channel = None
    spacing: str | None = None
    bayer: str | None = None


def check_shape(path: Path, shape: tuple[int, int, int]) -> None:
    """Refuse an absurd size, before anything is allocated for it."""
    count, height, width = shape
    if not (0 <= count <= MOST_FRAMES and height > 0 and width > 0 and height * width <= MOST_PIXELS):
        raise RecordingError(
            f"{path} claims the impossible shape {shape}: a frame has 1 to {MOST_PIXELS:,} pixels, and a "
            f"recording up to {MOST_FRAMES:,} frames. Copy or export it again."
        )


class Recording(Statistics, ABC):
    """The frames in a file, indexed like an (n, h, w) NumPy array, from any number of threads.

    It has `shape`, `dtype` (in native byte order), `bit_depth` (pixels are below 2**bit_depth), `path`,
    `complete` (False for a cut-off file), and a clock: `fps`, `frame_numbers` and `times`. Every index
    returns a new array, which outlives the recording. Pickling keeps the path, not the pixels.

    Example::

        frames = gv.open("run7.tif")
        frames[7]                  # one frame, (h, w)
        frames[::10, 20:80, 20:80] # a crop of every tenth frame
    """

    shape: tuple[int, int, int]
    is_thread_safe = True
    is_read_once = False  # True where no frame can be read a second time
    is_read_in_order = False  # True where a jump costs far more than reading on

    def __init__(
        self,
        path: Path,
        shape: tuple[int, int, int],
        dtype: DTypeLike,
        *,
        bit_depth: int | None = None,
        complete: bool = True,
    ) -> None:
        check_shape(path, shape)
        self.path = path
        self.shape = shape
        self.dtype = np.dtype(dtype).newbyteorder("=")
        self.can_read_into = self.dtype.kind != "b"  # a file's true may be any byte, and a GPU's must be 1
        stored_bits = 8 * self.dtype.itemsize
        self.bit_depth = bit_depth if bit_depth and 0 < bit_depth < stored_bits else stored_bits
        self.complete = complete
        # A reader replaces these if its file knows better.
        self.timing = Timing()
        self.bayer: str | None = None  # for a mosaic, its first two rows' colours, or "" if unknown
        self.labels: dict[str, np.ndarray] = {}  # each stored frame's channel, position and so on
        self.release: Callable[[], object] = lambda: None  # lets go of the file
        self._kept: np.ndarray | None = None
        self.reopen: Callable[[], Recording] | None = None  # set by `gv.open`
        self._closed = False

    @abstractmethod
    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        """Fill `out[i]` with frame `numbers[i]`. The numbers are in range, and there is at least one."""

    def twin_reader(self) -> TwinReader | None:
        """For a file of one frame: a quick way to read another of its folder, if that is stored alike."""
        return None

    def keep_only(self, stored: np.ndarray) -> None:
        """From now on, be just these of the stored frames."""
        self._kept, self.shape = stored, (len(stored), *self.shape[1:])
        self.timing = self.timing.of(stored)

    @cached_property
    def clock(self) -> Any:
        """What answers about time: a `Clock`, or a `Window` on the frames that these are made from."""
        return Clock(self.path, len(self), self.timing)

    @property
    def fps(self) -> float | None:
        """The camera's rate, or None. A movement for each of its frames, times this, is pixels a second."""
        return self.clock.fps

    @property
    def frame_step(self) -> int:
        """The regular step between saved frames' numbers: 10 if every tenth was saved. It is no gap."""
        return self.clock.frame_step

    @property
    def has_frame_numbers(self) -> bool:
        """False if the file leaves it open whether frames are missing. `frame_numbers` then raises."""
        return self.clock.has_frame_numbers

    @property
    def has_times(self) -> bool:
        """Whether `times` gives seconds. If not, it gives NaN for a file that has no rate, or it raises."""
        return self.clock.has_times

    @property
    def timestamps(self) -> np.ndarray | None:
        """Each frame's time in seconds, as the file records it, or None if it records none.

        Zero is the trigger, or in a format with no trigger the first frame.
        Example: `np.diff(frames.timestamps).max()`
        """
        return self.clock.timestamps

    def times(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Seconds for a range of frames: their timestamps, or else by `frame_numbers` and `fps`, or else NaN.

        Example: `frames.times(100, 200)`
        """
        return self.clock.times(start, stop)

    def frame_numbers(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """The camera's count for each of a range of frames, as int64. It jumps where frames are missing.

        Example: files numbered 0, 1, 2, 3, 7, 8 give `frames.frame_numbers(2, 5)` as 2, 3, 7.
        """
        return self.clock.frame_numbers(start, stop)

    def sources(self) -> list[Path]:
        """The files that hold the pixels."""
        return [self.path]

    def __reduce__(self) -> tuple[Any, ...]:
        if self.reopen is None:
            raise TypeError("Only a recording from gv.open can be sent to another process.")
        return self.reopen, ()

    def close(self) -> None:
        """Let go of the file. A `with` block does this at its end."""
        if self.reopen and not self._closed:
            with suppress(RecordingError, OSError):
                _ = self.fps  # it may have to be measured, and is often wanted after the block
        self._closed = True
        self.release()

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        count, height, width = self.shape
        rate = "" if self.fps is None else f", {self.fps:,.10g} fps"
        return f"<Recording {self.path.name!r}: {count}×{height}×{width} {self.dtype}{rate}>"

    def __iter__(self) -> Iterator[np.ndarray]:
        for piece in self._pieces(len(self)):
            # Copies, so that keeping one frame does not keep its whole piece in memory.
            yield from map(np.copy, self[piece])

    def __getitem__(self, key: Any) -> np.ndarray:
        which, *within = _frame_index_first(key)
        if isinstance(which, slice):
            numbers = np.arange(*which.indices(len(self)))
            key = slice(None), *within
            if within and all(map(_is_basic, within)):
                return self._read_cropped(numbers, key)
            return self._read(numbers)[key]
        numbers = self._indices_of(which)
        # Index what was read with an array of the same shape, so that NumPy places the axes as it would have.
        key = np.arange(numbers.size).reshape(numbers.shape) if numbers.ndim else 0, *within
        return self._read(numbers.ravel())[key]

    def _indices_of(self, which: Any) -> np.ndarray:
        """Turn an integer, a list of them or a mask into frame numbers from 0."""
        numbers = np.asarray(which)
        if numbers.dtype == bool and numbers.shape == (len(self),):
            return np.flatnonzero(numbers)
        if numbers.size > 0 and numbers.dtype.kind not in "iu":
            raise IndexError(
                f"Choose frames with an integer, a slice, a list of integers or a mask of length {len(self)}."
            )
        outside = numbers[(numbers < -len(self)) | (numbers >= len(self))]
        if outside.size > 0:
            raise IndexError(f"Frame {outside[0]} is out of range: {self.path} has {len(self)} frames.")
        numbers = numbers.astype(np.int64)
        return np.where(numbers < 0, numbers + len(self), numbers)

    def _pieces(self, count: int) -> Iterator[slice]:
        _, height, width = self.shape
        step = max(1, PIECE_BYTES // (height * width * self.dtype.itemsize))
        for start in range(0, count, step):
            yield slice(start, start + step)

    def read_into(self, out: np.ndarray, first: int, threads: Executor) -> None:
        """Fill a C-ordered array of this recording's type with the frames from `first` on."""
        numbers = self._stored_as(np.arange(first, first + len(out)))
        parts = 1 if self.is_read_in_order else min(-(-out.nbytes // THREAD_BYTES), len(out))
        list(threads.map(self._read_into, np.array_split(out, parts), np.array_split(numbers, parts)))

    def _stored_as(self, numbers: np.ndarray) -> np.ndarray:
        if self._closed:
            raise ValueError(f"{self.path} is closed. Read it inside the `with` block, or open it again.")
        return numbers if self._kept is None else self._kept[numbers]

    def _read(self, numbers: np.ndarray) -> np.ndarray:
        stored = self._stored_as(numbers)
        out = recycling.empty((len(numbers), *self.shape[1:]), self.dtype)
        for piece in self._pieces(len(numbers)):
            self._read_into(out[piece], stored[piece])
        return out

    def _read_cropped(self, numbers: np.ndarray, crop: tuple[Any, ...]) -> np.ndarray:
        """Crop piece by piece, so that one pixel of every frame does not take the file's size in memory."""
        cropped_shape = self._read(numbers[:0])[crop].shape[1:]
        out = np.empty((len(numbers), *cropped_shape), self.dtype)
        for piece in self._pieces(len(numbers)):
            out[piece] = self._read(numbers[piece])[crop]
        return out


def times_or_nan(frames: Any, start: int, stop: int) -> np.ndarray:
    """For a table's column of times, which must not stop a run that needs none."""
    return frames.times(start, stop) if getattr(frames, "has_times", False) else np.full(stop - start, np.nan)


def _is_basic(index: Any) -> bool:
    """Whether NumPy leaves the frame axis first when it applies this index to a later axis."""
    return index is None or index is Ellipsis or type(index) in (int, slice) or isinstance(index, np.integer)


def _frame_index_first(key: Any) -> tuple[Any, ...]:
    """Spell out a key so that its first entry chooses the frames."""
    indices = key if isinstance(key, tuple) else (key,)
    if indices and indices[0] is not Ellipsis:
        return indices
    if sum(map(_axes_taken, indices[1:])) >= Recording.ndim:
        return indices[1:]
    return (slice(None), *indices)


def _axes_taken(index: Any) -> int:
    if index is None:
        return 0
    array = np.asarray(index)
    return array.ndim if array.dtype == bool else 1
