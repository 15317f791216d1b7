"""What a user passes as frames, checked once and then read a batch at a time."""

import threading
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np

from gpuvision.backends.common import events
from gpuvision.errors import refuse_masked
from gpuvision.kernels.ring import MOST_PASSED

FRAME_TYPES = tuple(map(np.dtype, ("uint8", "uint16", "float32", "bool")))
SMALLEST_PICTURE = 16  # (h, w, 3) with both sides at least this long is a colour picture, not thin frames


class _Booleans(np.ndarray):
    """Not a plain array, so that no back end copies its bytes without `Frames.read`."""


class Frames:
    """An (n, h, w) array, a lazy recording, a list of images, or an array on a GPU."""

    def __init__(self, given: Any, is_on_gpu: bool = False, is_checked: bool = False) -> None:
        self.is_on_gpu = is_on_gpu
        self._numbers: np.ndarray | None = None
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
        return self._numbers is not None or callable(getattr(self.data, "frame_numbers", None))

    def numbers(self, start: int, stop: int) -> np.ndarray:
        """The camera's count for each frame. Only a recording can say that some are missing."""
        if self._numbers is not None:
            return self._numbers[start:stop]
        return self.data.frame_numbers(start, stop) if self.is_numbered else np.arange(start, stop)

    def clip(self, start: int, stop: int, step: int = 1) -> "Frames":
        """Some of the frames, in memory, with their numbers."""
        stop = min(stop, self.count)
        clip = Frames(self.read(start, stop)[::step] if stop else np.empty((0, *self.shape), self.dtype))
        clip._numbers = self.numbers(start, stop)[::step]
        return clip

    def joined(self, spans: list[tuple[int, int]]) -> "Frames":
        """Several clips end to end, each from its start to its stop."""
        joined = Frames(np.concatenate([self.read(*span) for span in spans]))
        joined._numbers = np.concatenate([self.numbers(*span) for span in spans])
        return joined

    def refuse_colour(self) -> None:
        """A colour image has three axes too, and would pass as many very thin frames."""
        if self.shape[1] in (3, 4) and min(self.count, self.shape[0]) >= SMALLEST_PICTURE:
            raise ValueError(
                f"Shape {(self.count, *self.shape)} looks like one colour image. Take a channel, and add a "
                f"frame axis: image[None, :, :, 0]. If these are frames {self.shape[1]} pixels wide, write "
                f"pipeline.compile({self.shape}, {self.dtype.name!r}).run(frames)."
            )

    def read(self, start: int, stop: int, true_is_one: bool = True) -> np.ndarray:
        """Frames in host memory, in C order. They are copied only if they have to be."""
        batch = self._read(start, stop)
        # Pillow's true is the byte 255, and C++ takes it for granted that true is 1.
        return batch.view(np.uint8, np.ndarray) != 0 if true_is_one and batch.dtype.kind == "b" else batch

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


class FramesPassed(Frames):
    """`gv.frames_passed()` for each frame of a recording, as the 1×1 images that back ends take."""

    def __init__(self, recording: Frames) -> None:
        self.recording, self.count, self.is_on_gpu = recording, recording.count, False
        self.data, self.shape, self.dtype = None, (1, 1), np.dtype(np.int32)

    def read(self, start: int, stop: int, true_is_one: bool = True) -> np.ndarray:
        passed = np.ones((stop - start, 1, 1), self.dtype)
        if self.recording.is_numbered:
            steps = np.diff(
                self.recording.numbers(max(start - 1, 0), stop)
            )  # frame 0 has none, and keeps its 1
            if (steps < 1).any():
                raise ValueError(
                    f"A recording's frame_numbers rise, but those of {start} to {stop - 1} do not."
                )
            passed[len(passed) - len(steps) :, 0, 0] = np.minimum(steps, MOST_PASSED)
        return passed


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
