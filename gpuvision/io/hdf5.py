"""A dataset in an HDF5 file, through h5py."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from gpuvision.io.byte_file import ByteFile
from gpuvision.io.clock import Timing
from gpuvision.io.errors import RecordingError, parsing
from gpuvision.io.extras import require
from gpuvision.io.grey import has_channels, only_grey
from gpuvision.io.plain import PlainRecording
from gpuvision.io.recording import Channel, Options, Recording


class Hdf5Recording(Recording):
    """h5py has its own lock, so threads may share it."""

    def __init__(self, path: Path, dataset: Any, channel: Channel) -> None:
        self._channel = channel
        self._has_channels = has_channels(dataset.shape)
        shape = dataset.shape[:-1] if self._has_channels else dataset.shape
        self._is_one_image = len(shape) == 2
        count, height, width = (1, *shape)[-3:]
        super().__init__(path, (count, height, width), dataset.dtype)
        self._dataset = dataset
        self.release = dataset.file.close
        if self._has_channels:
            _ = self[:1]  # refuses colour now, and not in mid-run

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        try:
            if not (self._is_one_image or self._has_channels) and (np.diff(numbers) == 1).all():
                self._dataset.read_direct(out, np.s_[numbers[0] : numbers[-1] + 1])
                return
            for place, number in enumerate(numbers):
                pixels = self._dataset[... if self._is_one_image else number]
                out[place] = (
                    only_grey(pixels, str(self.path), self._channel) if self._has_channels else pixels
                )
        except (OSError, RuntimeError, KeyError) as error:
            raise RecordingError(
                f"Frames {numbers[0]} to {numbers[-1]} of {self.path} cannot be read ({error}). "
                "If a plug-in compressed them, import hdf5plugin first. Otherwise copy the file again."
            ) from error


def read(path: Path, options: Options) -> Recording:
    """Open `options.dataset`, or else the file's only stack of frames."""
    h5py = require("h5py", f"Reading {path}")
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise RecordingError(
            f"{path} is cut off, damaged or being written ({error}). Copy it again."
        ) from error
    try:
        with parsing(path):
            dataset = _choose(path, file, options.dataset)
            recording = _as_plain(path, dataset) or Hdf5Recording(path, dataset, options.channel)
            recording.timing = Timing(_fps(dataset) or _fps(file))
        if isinstance(recording, PlainRecording):
            recording.file.closing.enter_context(file)  # HDF5's lock on it keeps writers out
        return recording
    except BaseException:
        file.close()
        raise


def _as_plain(path: Path, dataset: Any) -> Recording | None:
    """Where whole frames lie in the file as they are, h5py's copies and its lock are not needed."""
    import h5py

    layout, shape, chunks = dataset.id.get_create_plist(), dataset.shape, dataset.chunks
    is_usual = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype) and not dataset.file.userblock_size
    is_usual &= dataset.file.filename == str(path)  # or else a link leads to another file
    if not is_usual or layout.get_nfilters() or len(shape) != 3 or has_channels(shape):
        return None
    if not chunks:
        offset = dataset.id.get_offset()  # None if it is virtual, in other files, or was never written
        return PlainRecording(ByteFile(path), shape, dataset.dtype, offset) if offset else None
    starts, frame_bytes = (
        np.zeros(-(-shape[0] // chunks[0]), np.int64),
        math.prod(shape[1:]) * dataset.dtype.itemsize,
    )
    if chunks[1:] == shape[1:] and hasattr(dataset.id, "chunk_iter"):
        dataset.id.chunk_iter(lambda chunk: starts.put(chunk.chunk_offset[0] // chunks[0], chunk.byte_offset))

    def find(numbers: np.ndarray) -> np.ndarray:
        return starts[numbers // chunks[0]] + numbers % chunks[0] * frame_bytes

    return PlainRecording(ByteFile(path), shape, dataset.dtype, find) if starts.all() else None


def _choose(path: Path, file: Any, name: str | None) -> Any:
    if name is not None and _holds_frames(file.get(name)):
        return file[name]
    names: list[str] = []
    file.visititems(lambda name, item: names.append(name) if _holds_frames(item) else None)
    stacks = [name for name in names if file[name].ndim >= 3] or names
    if name is None and len(stacks) == 1:
        return file[stacks[0]]
    if not names:
        raise RecordingError(f"{path} has no (n, h, w) or (h, w) dataset of numbers. Save the frames as one.")
    cause = "has several datasets" if name is None else f"has no frames named {name!r}"
    listed = ", ".join(f"{name!r} {file[name].shape}" for name in stacks[:8])
    raise RecordingError(f"{path} {cause}. Choose with gv.open(path, dataset=...) from {listed}.")


def _holds_frames(item: Any) -> bool:
    shape = getattr(item, "shape", None) or ()
    return (len(shape) in (2, 3) or has_channels(shape)) and item.dtype.kind in "buif"


def _fps(item: Any) -> float | None:
    """Only a number is read. Damaged text can crash the HDF5 library."""
    if "fps" not in item.attrs or item.attrs.get_id("fps").dtype.kind not in "uif":
        return None
    fps = np.ravel(item.attrs["fps"])
    return float(fps[0]) if len(fps) == 1 else None
