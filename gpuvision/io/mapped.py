"""Frames that lie uncompressed and back to back in a file, read through a memory map."""

import mmap
import os
import weakref
from pathlib import Path

import numpy as np

from gpuvision.io.recording import Recording, RecordingError


class MappedRecording(Recording):
    """An array of `shape` and type `stored` that starts `offset` bytes into a file.

    Each read makes its own map and drops it. The pages of a lasting map would count as this process's
    memory, which would then grow to the size of the file.
    """

    def __init__(
        self,
        path: Path,
        shape: tuple[int, int, int],
        stored: np.dtype,
        offset: int,
        *,
        fortran_order: bool = False,
        fps: float | None = None,
        complete: bool = True,
    ) -> None:
        promised, height, width = shape
        if promised < 0 or height < 1 or width < 1:
            raise RecordingError(f"{path} claims the impossible shape {shape}. Export it again.")
        frame_bytes = height * width * stored.itemsize
        count = min(promised, max(0, path.stat().st_size - offset) // frame_bytes)
        if fortran_order and count < promised:
            count = 0  # in Fortran order, every frame has pixels at the very end of the file
        super().__init__(
            path, (count, height, width), stored, fps=fps, complete=complete and count == promised
        )
        self._stored = stored
        self._offset = offset
        self._end = offset + count * frame_bytes
        self._fortran_order = fortran_order
        self._file = path.open("rb")
        self._close_file = weakref.finalize(self, self._file.close)

    def close(self) -> None:
        super().close()
        self._close_file()

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        # A slice is copied once; a list of numbers is gathered first, then copied.
        consecutive = (np.diff(numbers) == 1).all()
        which = slice(numbers[0], numbers[-1] + 1) if consecutive else numbers
        if not self._fortran_order:
            out[:] = self._map()[which]
            return
        # One frame is spread over the whole file, so a map a column keeps few pages in memory at once.
        for column in range(self.shape[2]):
            out[:, :, column] = self._map()[which, :, column]

    def _map(self) -> np.ndarray:
        # Touching a mapped page that has left the file would kill the process.
        if os.fstat(self._file.fileno()).st_size < self._end:
            raise RecordingError(f"{self.path} has been cut off since it was opened. Open it again.")
        pages = mmap.mmap(self._file.fileno(), self._end, access=mmap.ACCESS_READ)
        return np.ndarray(
            self.shape, self._stored, pages, self._offset, order="F" if self._fortran_order else "C"
        )
