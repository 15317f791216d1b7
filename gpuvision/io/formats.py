"""Choose the reader for a path."""

import functools
import math
import os
from pathlib import Path
from typing import Protocol

from numpy.typing import DTypeLike

from gpuvision.io import binary, cine, folder, hdf5, image, norpix, npy, pgm, photron, tiff, video
from gpuvision.io.recording import CutOff, Options, Recording, RecordingError


class Format(Protocol):
    """What a reader's module provides. A new format is one such module, listed in `FORMATS`."""

    NAME: str

    def recognises(self, path: Path, head: bytes) -> bool:
        """Whether a file with this name and these first bytes is in the format."""

    def read(self, path: Path, options: Options) -> Recording:
        """Open the file."""


FORMATS: tuple[Format, ...] = (photron, cine, norpix, tiff, npy, image, pgm, hdf5, video)
HEAD_BYTES = 16  # enough for every format's signature


def open(
    path: str | os.PathLike[str],
    *,
    partial: bool = False,
    raw: bool = False,
    fps: float | None = None,
    dataset: str | None = None,
    shape: tuple[int, ...] | None = None,
    dtype: DTypeLike | None = None,
    offset: int = 0,
) -> Recording:
    """Open a camera's file, a stack, a video, or a folder or pattern of images as a lazy (n, h, w) recording.

    Pixels are the camera's own counts. A file that is cut off is an error, unless `partial=True` asks for
    its whole frames. `raw=True` leaves a `.cine` unflipped, and its 10-bit codes as stored. `fps` replaces
    the file's rate and times. `dataset` chooses within an HDF5 file. `shape` and `dtype` read any file as
    bare pixels, from byte `offset` on.

    Example::

        with gv.open("run7.cine") as frames:
            first_hundred = frames[:100]
        frames = gv.open("dump.bin", shape=(128, 256), dtype="uint16")
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"open takes a file's path, not {type(path).__name__}. Give arrays straight to run.")
    if shape is None and (dtype is not None or offset):
        raise ValueError("dtype and offset describe bare pixels. Give their shape too, or leave both out.")
    if fps is not None and (isinstance(fps, str) or not 0 < fps < math.inf):
        raise ValueError(f"fps is a positive number, not {fps!r}.")
    return _open(Path(path).expanduser(), Options(partial, raw, fps, dataset, shape, dtype, offset))


def _open(path: Path, options: Options) -> Recording:
    is_pattern = not path.exists() and any(sign in str(path) for sign in "*?[")
    if is_pattern or path.is_dir():
        files = folder.matching(path) if is_pattern else folder.in_folder(path)
        open_each = functools.partial(_open_file, options=Options(partial=options.partial))
        recording = _if_whole(folder.FolderRecording(path, files, open_each), options)
    else:
        recording = _open_file(path, options)
    if options.fps is not None:
        recording.fps = float(options.fps)
        recording.clock = None
    recording.reopen = functools.partial(_reopen, path.absolute(), options, recording.shape)
    return recording


def _reopen(path: Path, options: Options, shape: tuple[int, int, int]) -> Recording:
    """What unpickling does, usually on another machine."""
    recording = _open(path, options)
    if recording.shape != shape:
        raise RecordingError(f"{path} had shape {shape}, but now has {recording.shape}. Open it again.")
    return recording


def _open_file(path: Path, options: Options) -> Recording:
    head = _head(path)
    reader = binary if options.shape is not None else _format_of(path, head)
    return _if_whole(reader.read(path, options), options)


def _if_whole(recording: Recording, options: Options) -> Recording:
    if recording.complete or (options.partial and len(recording) > 0):
        return recording
    recording.close()
    remedy = "Copy or export it again" if options.shape is None else "Check its shape, dtype and offset"
    if len(recording) == 0:
        raise CutOff(f"{recording.path} is cut off before its first whole frame. {remedy}.")
    raise CutOff(
        f"{recording.path} is cut off; whole frames: {len(recording)}. "
        f"{remedy}, or read just those with gv.open(path, partial=True)."
    )


def _head(path: Path) -> bytes:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Check the name; it was sought at {path.absolute()}.")
    if not path.is_file():
        raise RecordingError(f"{path} is a pipe or a device. Save its frames to a file first.")
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if not head:
        raise CutOff(f"{path} is empty (0 bytes). Copy or export it again.")
    return head


def _format_of(path: Path, head: bytes) -> Format:
    for candidate in FORMATS:
        if candidate.recognises(path, head):
            return candidate
    names = ", ".join(candidate.NAME for candidate in FORMATS)
    raise RecordingError(
        f"{path} is not in a format that gv.open reads ({names}). Export it as a TIFF stack, or if it is "
        "bare pixels, describe them with gv.open(path, shape=..., dtype=...)."
    )
