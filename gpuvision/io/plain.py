"""Frames that lie uncompressed in a file."""

from concurrent.futures import Executor

import numpy as np

from gpuvision.io.byte_file import ByteFile
from gpuvision.io.clock import PerFrame
from gpuvision.io.grey import only_grey
from gpuvision.io.recording import THREAD_BYTES, Channel, Recording, check_shape


class PlainRecording(Recording):
    """An array of `shape` and type `stored` that starts `offset` bytes into a file.

    `stride` is the distance in bytes from one frame to the next, where they do not lie back to back. Where
    they are not evenly spaced, `offset` is a function that finds each.
    Of several `channels`, `channel` is read.
    """

    def __init__(
        self,
        file: ByteFile,
        shape: tuple[int, int, int],
        stored: np.dtype,
        offset: int | PerFrame,
        *,
        stride: int | None = None,
        channels: int = 1,
        channel: Channel = None,
        is_bgr: bool = False,
        fortran_order: bool = False,
        bit_depth: int | None = None,
        complete: bool = True,
    ) -> None:
        check_shape(file.path, shape)
        promised, height, width = shape
        self.file = file
        self._source = file.path.absolute()
        self._stored = stored
        self._channel, self._channel_step = channel, -1 if is_bgr else 1
        self._offset = offset
        self._frame_bytes = height * width * channels * stored.itemsize
        self._stride = stride or self._frame_bytes
        self._fortran_order = fortran_order
        count = promised if callable(offset) else min(promised, max(0, file.size - offset) // self._stride)
        if fortran_order and count < promised:
            count = 0  # in Fortran order, every frame has pixels at the very end of the file
        complete = complete and count == promised
        super().__init__(file.path, (count, height, width), stored, bit_depth=bit_depth, complete=complete)
        self.release = self.file.close
        if channels > 1:
            _ = self[:1]  # refuses colour now, and not in mid-run

    def _starts(self, numbers: np.ndarray) -> np.ndarray:
        return self._offset(numbers) if callable(self._offset) else self._offset + numbers * self._stride

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        self._read_at(out, numbers, self._starts(numbers))

    def _read_at(self, out: np.ndarray, numbers: np.ndarray, starts: np.ndarray) -> None:
        if self._fortran_order:
            self._read_columns(out, numbers)
        elif self._lies_as(out, starts):
            self.file.read_into(out.reshape(-1).view(np.uint8), int(starts[0]))
        else:
            for which, rows in self.file.blocks(starts, self._stride):
                self._decode(out[which], rows)

    def _read_on_threads(self, out: np.ndarray, numbers: np.ndarray, threads: Executor) -> None:
        """Where the bytes need no decoding, threads can share even one large frame."""
        starts = self._starts(numbers)
        if self._fortran_order or not self._lies_as(out, starts):
            return super()._read_on_threads(out, numbers, threads)
        flat, start = out.reshape(-1).view(np.uint8), int(starts[0])

        def read(at: int) -> None:
            self.file.read_into(flat[at : at + THREAD_BYTES], start + at)

        list(threads.map(read, range(0, flat.size, THREAD_BYTES)))

    def _lies_as(self, out: np.ndarray, starts: np.ndarray) -> bool:
        is_as_stored = self._stored.isnative and self._stride == out[0].nbytes and starts[0] >= 0
        return is_as_stored and bool((np.diff(starts) == self._stride).all())

    def _decode(self, out: np.ndarray, rows: np.ndarray) -> None:
        """Fill each frame from the row that begins with its bytes."""
        pixels = rows[:, : self._frame_bytes].view(self._stored).reshape(*out.shape, -1)
        out[:] = only_grey(pixels[..., :: self._channel_step], str(self.path), self._channel)

    def _read_columns(self, out: np.ndarray, numbers: np.ndarray) -> None:
        """A frame is spread over the whole file. Mapping it anew for each column keeps memory use low."""
        offset = int(self._starts(numbers[:1] * 0)[0])
        for column in range(self.shape[2]):
            try:
                frames = np.memmap(self._source, self._stored, "r", offset, self.shape, order="F")
            except ValueError:
                raise self.file.shrunk() from None
            out[:, :, column] = frames[numbers, :, column]
