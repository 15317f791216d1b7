"""Frames that lie uncompressed in a file, read through a memory map."""

import mmap
import os
import weakref
from pathlib import Path

import numpy as np

from gpuvision.io.recording import Recording, RecordingError, check_shape


class MappedFile:
    """A file's bytes as an array.

    Each read makes its own map and drops it. The pages of a lasting map would count as this process's
    memory, which would then grow to the size of the file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb")
        self.close = weakref.finalize(self, self._file.close)
        self.size = os.fstat(self._file.fileno()).st_size

    def map(self) -> np.ndarray:
        """The whole file. Only the pages that are touched are read."""
        # Touching a mapped page that has left the file would kill the process.
        if os.fstat(self._file.fileno()).st_size < self.size:
            raise RecordingError(f"{self.path} has been cut off since it was opened. Open it again.")
        return np.frombuffer(mmap.mmap(self._file.fileno(), self.size, access=mmap.ACCESS_READ), np.uint8)

    def records(self, starts: np.ndarray, length: int) -> np.ndarray:
        """A row of `length` bytes from each start. Evenly spaced rows are not copied."""
        everywhere = np.lib.stride_tricks.sliding_window_view(self.map(), length)
        steps = np.diff(starts)
        step = steps[0] if len(steps) else 1
        if step > 0 and (steps == step).all():
            return everywhere[starts[0] : starts[-1] + 1 : step]
        return everywhere[starts]


class MappedRecording(Recording):
    """An array of `shape` and type `stored` that starts `offset` bytes into a file.

    `stride` is the distance in bytes from one frame to the next, where they do not lie back to back.
    """

    def __init__(
        self,
        path: Path,
        shape: tuple[int, int, int],
        stored: np.dtype,
        offset: int,
        *,
        stride: int | None = None,
        fortran_order: bool = False,
        fps: float | None = None,
        bit_depth: int | None = None,
        complete: bool = True,
    ) -> None:
        check_shape(path, shape)
        promised, height, width = shape
        self.file = MappedFile(path)
        self._stored = stored
        self._offset = offset
        self._stride = stride or height * width * stored.itemsize
        self._fortran_order = fortran_order
        count = min(promised, max(0, self.file.size - offset) // self._stride)
        if fortran_order and count < promised:
            count = 0  # in Fortran order, every frame has pixels at the very end of the file
        complete = complete and count == promised
        super().__init__(
            path, (count, height, width), stored, fps=fps, bit_depth=bit_depth, complete=complete
        )

    def close(self) -> None:
        super().close()
        self.file.close()

    def starts(self, numbers: np.ndarray) -> np.ndarray:
        """Where these frames begin in the file."""
        return self._offset + numbers * self._stride

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        if not self._fortran_order:
            out[:] = (
                self.file.records(self.starts(numbers), out[0].nbytes).view(self._stored).reshape(out.shape)
            )
            return
        # One frame is spread over the whole file, so a map a column keeps few pages in memory at once.
        for column in range(self.shape[2]):
            frames = np.ndarray(self.shape, self._stored, self.file.map(), self._offset, order="F")
            out[:, :, column] = frames[numbers, :, column]
