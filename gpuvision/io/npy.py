"""NumPy's `.npy` files. Only the header is parsed, so nothing is ever unpickled."""

import math
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from gpuvision.io.byte_file import ByteFile, Run
from gpuvision.io.errors import CutOff, RecordingError
from gpuvision.io.grey import has_channels
from gpuvision.io.plain import PlainRecording
from gpuvision.io.recording import Channel, Options, Recording

ONE_CHANNEL = "Take one channel: np.load(path, mmap_mode='r')[..., 1]."


def read(path: Path, options: Options) -> Recording:
    """Open an (n, h, w) array, or an (h, w) array as one frame."""
    return read_array(ByteFile(path), 0, options.channel)


def header(path: Path, file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The array's shape, whether it is in Fortran order, and its type."""
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            return np.lib.format.read_array_header_1_0(file)
        return np.lib.format.read_array_header_2_0(file)
    except (ValueError, SyntaxError, TokenError) as error:
        raise CutOff(f"{path} has a cut-off or damaged header. Save it again.") from error


def read_array(file: ByteFile, start: int, channel: Channel, stacks: int = 1) -> Recording:
    """The array whose header starts there. Several `stacks`, along its first axis, are joined."""
    path = file.path
    with path.open("rb") as handle:
        handle.seek(start)
        shape, fortran_order, stored = header(path, handle)
        offset = handle.tell()
    if stored.kind not in "buif":
        raise RecordingError(
            f"{path} holds {stored} values, not pixels. Save an array of integers or floats."
        )
    if file.read(offset + abs(math.prod(shape)) * stored.itemsize, 6) == np.lib.format.MAGIC_PREFIX:
        raise RecordingError(f"{path} holds several arrays, end to end. Save them as one, with np.stack.")
    if stacks > 1 and not fortran_order:
        shape = (stacks * shape[1], *shape[2:])
    if has_channels(shape) and not fortran_order:
        count, height, width, channels = (1, *shape)[-4:]
        return PlainRecording(
            file, (count, height, width), stored, offset, channels=channels, channel=channel
        )
    if len(shape) not in (2, 3) or has_channels(shape):
        raise RecordingError(f"{path} has shape {shape}, and frames are (n, h, w) or (h, w). {ONE_CHANNEL}")
    kind = FortranRecording if fortran_order else PlainRecording
    return kind(file, (shape[0] if len(shape) == 3 else 1, shape[-2], shape[-1]), stored, offset)


class FortranRecording(Recording):
    """Each pixel's values lie together, so every frame is spread over the whole file."""

    def __init__(self, file: ByteFile, shape: tuple[int, int, int], stored: np.dtype, offset: int) -> None:
        complete = offset + math.prod(shape) * stored.itemsize <= file.size
        super().__init__(file.path, (shape[0] * complete, *shape[1:]), stored, complete=complete)
        self._file, self._stored, self._offset, self._step = file, stored, offset, shape[0] * stored.itemsize
        self.release = file.close

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        (_, height, width), size = self.shape, self._stored.itemsize
        low, high = int(numbers.min()), int(numbers.max())
        first, length = self._offset + low * size, (high + 1 - low) * size
        pixels, done = np.empty((width * height, len(numbers)), self.dtype), 0
        for rows in self._file.stretches(Run(first, self._step, len(pixels)), length, len(pixels)):
            pixels[done : done + len(rows)] = rows.view(self._stored)[:, numbers - low]
            done += len(rows)
        out[:] = pixels.reshape(width, height, -1).T
