"""What a user passes as frames, checked once and then read a batch at a time."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np

from gpuvision.backends.common import events
from gpuvision.errors import refuse_masked
from gpuvision.kernels.ring import MOST_PASSED

FRAME_TYPES = tuple(map(np.dtype, ("uint8", "uint16", "float32", "bool")))
CLIP_BYTES = 2**22
SMALLEST_PICTURE = 16  # (h, w, 3) with both sides at least this long is a colour picture, not thin frames


class _Booleans(np.ndarray):
    """Not a plain array, so that no back end copies its bytes without `Frames.read`."""


class Frames:
    """An (n, h, w) array, a lazy recording, a list of images, or an array on a GPU."""

    def __init__(self, given: Any, is_on_gpu: bool = False, is_checked: bool = False) -> None:
        self.is_on_gpu = is_on_gpu
        self._taken_from: tuple[Frames, np.ndarray, int] | None = None  # a clip's source, indices and step
        if type(given) is np.ndarray:  # the usual case, and this runs on every call
            shape, dtype = given.shape, given.dtype
        else:
            refuse_masked(given)
            if not isinstance(given, np.ndarray):
                given = given if is_on_gpu else _sliceable(given)
                # Other people's readers are seldom safe to share between threads.
                self._lock = nullcontext() if getattr(given, "is_thread_safe", False) else threading.Lock()
            shape, dtype = (given.shape, given.dtype) if hasattr(given, "shape") else _describe(given)
        if len(shape) != 3 or not shape[1] or not shape[2]:
            advice = {
                2: " For one image, write image[None].",
                4: " For colour, take a channel: frames[..., 0].",
            }
            raise ValueError(
                f"Frames have shape (n, height, width), not {tuple(shape)}.{advice.get(len(shape), '')}"
            )
        self.data, self.count, self.shape = given, shape[0], (shape[1], shape[2])
        self.dtype = dtype if is_checked else frame_type(dtype)
        if self.dtype.kind == "b" and type(given) is np.ndarray:
            self.data = given.view(_Booleans)

    @property
    def is_numbered(self) -> bool:
        return self._taken_from is not None or callable(getattr(self.data, "frame_numbers", None))

    def numbers(self, start: int, stop: int) -> np.ndarray:
        """The camera's count for each frame. Only a recording can say that some are missing."""
        if self._taken_from is None:
            return self.data.frame_numbers(start, stop) if self.is_numbered else np.arange(start, stop)
        source, indices, _ = self._taken_from
        wanted = indices[start:stop]
        return source.numbers(wanted[0], wanted[-1] + 1)[wanted - wanted[0]] if len(wanted) else wanted

    @property
    def step(self) -> int:
        """The usual difference between one frame's number and the next's."""
        if self._taken_from is None:
            return getattr(self.data, "frame_step", 1)
        source, _, every = self._taken_from
        return source.step * every

    def clip(self, start: int, stop: int, step: int = 1) -> "Frames":
        """Some of the frames, in memory, with their numbers."""
        stop = min(stop, self.count)
        pixels = self.read(start, stop)[::step] if stop else np.empty((0, *self.shape), self.dtype)
        clip = Frames(pixels, is_checked=True)
        clip._taken_from = self, np.arange(start, stop, step), step
        return clip

    def joined(self, spans: list[tuple[int, int]]) -> "Frames":
        """Several clips end to end, each from its start to its stop."""
        joined = Frames(np.concatenate([self.read(*span) for span in spans]))
        joined._taken_from = self, np.concatenate([np.arange(*span) for span in spans]), 1
        return joined

    def refuse_colour(self) -> None:
        """A colour image has three axes too, and would pass as many very thin frames."""
        if self.shape[1] in (3, 4) and min(self.count, self.shape[0]) >= SMALLEST_PICTURE:
            raise ValueError(
                f"Shape {(self.count, *self.shape)} looks like one colour image. Take a channel, and add a "
                f"frame axis: image[None, :, :, 0]. If these are frames {self.shape[1]} pixels wide, write "
                f"pipeline.compile({self.shape}, {self.dtype.name!r}).run(frames)."
            )

    def read(self, start: int, stop: int) -> np.ndarray:
        """Frames in host memory, in C order. They are copied only if they have to be."""
        batch = self._read(start, stop)
        # Pillow's true is the byte 255, and C++ takes it for granted that true is 1.
        return batch.view(np.uint8, np.ndarray) != 0 if batch.dtype.kind == "b" else batch

    def _read(self, start: int, stop: int) -> np.ndarray:
        if not isinstance(self.data, np.ndarray):
            with events.during("wait", events.READING):
                return self._fetch(start, stop)
        batch = self.data[start:stop]
        flags = batch.flags
        if flags.c_contiguous and flags.aligned and batch.dtype.isnative:
            return batch
        with events.during("copy", "frames, into C order"):
            return np.array(batch, self.dtype, order="C")

    def _fetch(self, start: int, stop: int) -> np.ndarray:
        with self._lock:
            batch = self.data[start:stop]
            images = [batch.get()] if self.is_on_gpu else [batch] if hasattr(batch, "shape") else batch
            refuse_masked(images)
            images = [np.asarray(image) for image in images]
        for image in images:
            if image.shape[-2:] != self.shape or image.dtype.newbyteorder("=") != self.dtype:
                raise ValueError(
                    f"One of frames {start} to {stop - 1} is {image.dtype} {image.shape[-2:]}, but the first "
                    f"is {self.dtype} {self.shape}. Run each size and type on its own."
                )
        batch = images[0] if len(images) == 1 else np.stack(images)
        if batch.size != (stop - start) * self.shape[0] * self.shape[1]:
            raise ValueError(f"The recording gave shape {batch.shape} for frames {start} to {stop - 1}.")
        return np.require(batch.reshape(stop - start, *self.shape), self.dtype, ["C", "A"])


class Loan:
    """A range of frames for compiled code, which reads only these `rows`. Close it after use.

    They may be the file itself, they may have gaps between them, and true may be any byte but 0.
    Without `rows`, they are for a user's function, and so are as `Frames.read` gives them.
    """

    _pieces: Generator[np.ndarray, None, None] | None = None

    def __init__(self, frames: Frames, wanted: range, batch: int, rows: slice | None) -> None:
        data, start, stop = frames.data, wanted.start, wanted.stop
        self._first, self._is_lent = start, rows and getattr(data, "can_lend", False)
        self._held: Any = ()
        if rows and isinstance(data, np.ndarray) and _has_whole_frames(data):
            self._held = data[start:stop]
        elif self._is_lent:
            self._pieces = data.lend(start, stop, batch, rows)
        else:
            self._pieces = (frames.read(first, min(first + batch, stop)) for first in wanted[::batch])

    def starting_at(self, start: int) -> np.ndarray:
        """One or more frames, which last until later ones are asked for."""
        if self._pieces and start == self._first + len(self._held):
            self._first, self._held = start, ()  # so that their memory can be used again
            is_noted = events.log and self._is_lent
            self._held = (events.noting("wait", events.READING, next) if is_noted else next)(self._pieces)
        return self._held if start == self._first else self._held[start - self._first :]

    def close(self) -> None:
        if self._pieces:
            self._pieces.close()


def _has_whole_frames(array: np.ndarray) -> bool:
    flags = array.flags
    return (flags.c_contiguous or array[0].flags.c_contiguous) and flags.aligned and array.dtype.isnative


def in_clips(inputs: Sequence[Frames], start: int = 0) -> Iterator[list[Frames]]:
    """The frames from `start` on, read a few at a time."""
    frame_bytes = sum(each.shape[0] * each.shape[1] * each.dtype.itemsize for each in inputs)
    length = max(CLIP_BYTES // frame_bytes, 1)
    for first in range(start, inputs[0].count, length):
        yield [each.clip(first, first + length) for each in inputs]


def frames_passed(frames: Frames, last_number: int | None) -> tuple[Frames, int | None]:
    """How far each frame is from the one before, as a 1×2 image: in the camera's frames, and in saved ones.

    It takes the camera's count for the frame before these, if there is one, and gives it for their last.
    """
    passed = np.ones((frames.count, 1, 2), np.int32)
    if frames.is_numbered:
        numbers, step = frames.numbers(0, frames.count), frames.step
        gaps = np.diff(numbers, prepend=numbers[0] - 1 if last_number is None else last_number)
        if (gaps < 1).any():
            raise ValueError(f"A recording's frame_numbers rise, but frame {np.argmax(gaps < 1)}'s does not.")
        passed[:, 0, 0] = np.minimum(gaps, MOST_PASSED)
        passed[:, 0, 1] = np.clip(np.rint(gaps / step), 1, MOST_PASSED)
        last_number = int(numbers[-1])
    return Frames(passed, is_checked=True), last_number


@cache
def frame_type(dtype: Any) -> np.dtype:
    dtype = np.dtype(dtype).newbyteorder("=")
    if dtype not in FRAME_TYPES:
        better = "float32" if dtype.kind in "fi" or dtype.itemsize > 2 else "uint16"
        raise TypeError(
            f"Frames are uint8, uint16, float32 or bool, not {dtype}. Write frames.astype({better!r})."
        )
    return dtype


def _sliceable(given: Any) -> Any:
    if hasattr(given, "__dlpack__"):
        return np.from_dlpack(given)
    if isinstance(given, str | bytes) or hasattr(given, "__fspath__"):
        raise TypeError(f"Expected frames, not a file's name. Write gv.open({str(given)!r}).")
    if isinstance(given, dict) or not (hasattr(given, "__getitem__") and hasattr(given, "__len__")):
        raise TypeError(
            f"Frames are an (n, h, w) array, a list of images or gv.open(path), not a {type(given).__name__}."
        )
    return given


def _describe(images: Any) -> tuple[tuple[int, ...], np.dtype]:
    if not len(images):
        raise ValueError("An empty list has no frame size. For no frames, pass np.empty((0, h, w), 'uint8').")
    first = np.asarray(images[0])
    return (len(images), *first.shape), first.dtype
