"""Frames that lie uncompressed and evenly spaced in a file."""

from pathlib import Path

import numpy as np

from gpuvision.io.byte_file import ByteFile
from gpuvision.io.recording import Recording, RecordingError, check_shape


class PlainRecording(Recording):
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
        self.file = ByteFile(path)
        self._source = path.absolute()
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

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        starts = self._offset + numbers * self._stride
        if self._fortran_order:
            self._read_columns(out, numbers)
        elif self._is_as_in_memory() and (np.diff(numbers) == 1).all():
            self.file.read_into(out.reshape(-1).view(np.uint8), int(starts[0]))
        else:
            for which, rows in self.file.blocks(starts, self._stride):
                self._decode(out[which], rows)

    def _is_as_in_memory(self) -> bool:
        return self._stored.isnative and self._stride == self.shape[1] * self.shape[2] * self.dtype.itemsize

    def _decode(self, out: np.ndarray, rows: np.ndarray) -> None:
        """Fill each frame from the row that begins with its bytes."""
        out[:] = rows[:, : out[0].nbytes].view(self._stored).reshape(out.shape)

    def _read_columns(self, out: np.ndarray, numbers: np.ndarray) -> None:
        """One frame is spread over the whole file. A map a column keeps few pages in memory at once."""
        for column in range(self.shape[2]):
            try:
                frames = np.memmap(self._source, self._stored, "r", self._offset, self.shape, order="F")
            except ValueError:
                raise RecordingError(
                    f"{self.path} has been cut off since it was opened. Open it again."
                ) from None
            out[:, :, column] = frames[numbers, :, column]
