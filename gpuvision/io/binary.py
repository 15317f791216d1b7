"""Bare pixels with no header that we know. The user says what shape they have."""

from pathlib import Path

import numpy as np

from gpuvision.io.byte_file import ByteFile
from gpuvision.io.errors import RecordingError
from gpuvision.io.plain import PlainRecording
from gpuvision.io.recording import Options, Recording, check_shape


def read(path: Path, options: Options) -> Recording:
    """Open frames of `options.shape`, which is (h, w) for as many as the file holds, or (n, h, w)."""
    shape = options.shape if isinstance(options.shape, tuple | list) else ()
    if len(shape) not in (2, 3) or not all(isinstance(length, int | np.integer) for length in shape):
        raise ValueError(f"shape is (height, width) or (n, height, width), not {options.shape!r}.")
    if not isinstance(options.offset, int | np.integer) or options.offset < 0:
        raise ValueError(f"offset is the number of bytes before the first frame, not {options.offset!r}.")
    stored = _pixel_type(options.dtype)
    height, width = map(int, shape[-2:])
    check_shape(path, (0, height, width))
    held, spare = divmod(max(path.stat().st_size - options.offset, 1), height * width * stored.itemsize)
    count = int(shape[0] if len(shape) == 3 else held + (spare > 0))
    if count < held:
        raise RecordingError(
            f"{path} holds {held} frames of {height}×{width} {stored}, not {count}. Check shape and dtype."
        )
    return PlainRecording(ByteFile(path), (count, height, width), stored, int(options.offset))


def _pixel_type(dtype: str | None) -> np.dtype:
    advice = 'With shape, give the pixels\' dtype, such as "uint8", "uint16", or ">u2" for big-endian'
    if dtype is None:
        raise ValueError(f"{advice}.")
    try:
        stored = np.dtype(dtype)
    except (TypeError, SyntaxError):
        stored = np.dtype(object)
    if stored.kind not in "uif":
        raise ValueError(f"{advice}, not {dtype!r}.")
    return stored
