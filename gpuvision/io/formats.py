"""Choose the reader for a path."""

import functools
import importlib
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path

from numpy.typing import DTypeLike

from gpuvision.io import folder, photron, sequences
from gpuvision.io.bayer import PATTERNS, as_grey
from gpuvision.io.clock import SPACINGS, Clock
from gpuvision.io.errors import CutOff, RecordingError
from gpuvision.io.file_names import NUMBERINGS
from gpuvision.io.grey import COLOURS
from gpuvision.io.recording import Options, Recording

# For each reader's module: the format's name, how its files start, and endings that stand for it too.
FORMATS: dict[str, tuple[str, bytes | None, str]] = {
    "photron": ("Photron .mraw", None, ".mraw .cih .cihx"),  # first, as pixels may start like anything
    "cine": ("Phantom .cine", rb"CI\x2c\0", ""),
    "norpix": ("Norpix .seq", rb"\xed\xfe\0\0", ""),
    "tiff": ("TIFF", rb"II[*+]\0|MM\0[*+]", ""),
    "npy": (".npy", rb"\x93NUMPY", ""),
    "npz": (".npz", None, ".npz"),
    "image": ("PNG, JPEG, BMP", rb"\x89PNG|\xff\xd8\xff|BM", ""),
    "pgm": ("binary PGM", rb"P5\s", ""),
    "hdf5": ("HDF5", rb"\x89HDF\r\n\x1a\n", ".h5 .hdf5"),
    "video": (
        "video",
        rb".{4}ftyp|.{8}AVI |\x1a\x45\xdf\xa3",
        ".mp4 .m4v .mov .avi .mkv .webm .mpg .mpeg .mts .m2ts .ts .wmv",
    ),
}
HEAD_BYTES = 16  # enough for every format's signature


def open(
    path: str | os.PathLike[str],
    *,
    partial: bool = False,
    raw: bool = False,
    fps: float | None = None,
    spacing: str | None = None,
    channel: int | str | None = None,
    bayer: str | None = None,
    dataset: str | None = None,
    sequence: Mapping[str, int | str] | None = None,
    numbering: str | None = None,
    shape: tuple[int, ...] | None = None,
    dtype: DTypeLike | None = None,
    offset: int = 0,
) -> Recording:
    """Open a camera's file, a stack, a video, or a folder or pattern of images as a lazy (n, h, w) recording.

    Pixels are the camera's own counts. A file that is cut off is an error, unless `partial=True` asks for
    its whole frames. `raw=True` leaves a `.cine` unflipped, and its 10-bit codes as stored. `fps` replaces
    the file's rate and times. Where the file leaves it open, `spacing` says that the frames are "even", with
    none missing, or "counted" by their numbers. `channel` takes "red", "green", "blue" (or 0, 1, 2) or "luma"
    from colour, and `bayer` a mosaic's pattern that the file does not state. `dataset` chooses within an HDF5
    or `.npz` file, and `sequence={"channel": 1}` among a TIFF's pages. `numbering` says how to read names
    that could be in either of two orders. `shape` and `dtype` read any file as bare pixels, from `offset` on.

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
    if spacing not in (None, *SPACINGS):
        raise ValueError(f"spacing is {' or '.join(SPACINGS)}, not {spacing!r}.")
    if not isinstance(sequence, Mapping | None):
        raise TypeError(f'sequence has a value for each axis, as in {{"channel": 1}}, not {sequence!r}.')
    if numbering not in (None, *NUMBERINGS):
        raise ValueError(f"numbering is one of {', '.join(NUMBERINGS)}, not {numbering!r}.")
    if bayer is not None and (bayer := str(bayer).upper()) not in PATTERNS:
        raise ValueError(f"bayer is one of {', '.join(PATTERNS)}, not {bayer!r}.")
    if str(channel).isdecimal():
        channel = int(str(channel))
    elif channel not in (None, "luma", *COLOURS):
        raise ValueError(f"channel is {', '.join(COLOURS)}, luma or a number from 0, not {channel!r}.")
    options = Options(
        partial,
        raw,
        fps,
        dataset,
        dict(sequence or {}),
        numbering,
        shape,
        dtype,
        offset,
        channel,
        spacing,
        bayer,
    )
    return _open(Path(path).expanduser(), options)


def _open(path: Path, options: Options) -> Recording:
    if path.is_dir() or (not path.exists() and any(sign in str(path) for sign in "*?[#")):
        files = list(named := folder.list_files(path, options.numbering))
        open_each = functools.partial(_open_file, options=Options(options.partial, channel=options.channel))
        recording = _if_whole(folder.FolderRecording(path, named, open_each, options), options)
    else:
        files, recording = [str(path)], _open_file(path, options)
    if recording.labels or options.sequence:
        sequences.keep_one(recording, options.sequence or {})
    timing = photron.timing_beside(recording, files) or recording.timing
    recording = as_grey(recording, options)
    recording.clock = Clock(path, len(recording), timing, options.fps and float(options.fps), options.spacing)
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
    module = "binary" if options.shape is not None else _format_of(path, head)
    reader = importlib.import_module(f"gpuvision.io.{module}")  # only now, as its library may be slow to load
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


def _format_of(path: Path, head: bytes) -> str:
    for module, (_, signature, endings) in FORMATS.items():
        if path.suffix.lower() in endings.split() or (signature and re.match(signature, head, re.DOTALL)):
            return module
    names = ", ".join(name for name, _, _ in FORMATS.values())
    raise RecordingError(
        f"{path} is not in a format that gv.open reads ({names}). Export it as a TIFF stack, or if it is "
        "bare pixels, describe them with gv.open(path, shape=..., dtype=...)."
    )
