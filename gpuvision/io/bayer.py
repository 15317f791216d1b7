"""One colour of a Bayer mosaic, from its own sites alone: the camera's counts, at half the size.

G B G B        red   R R      blue   B B      green   the G in red's rows
R G R G              R R             B B
G B G B
R G R G
"""

from pathlib import Path

import numpy as np

from gpuvision.io.errors import RecordingError
from gpuvision.io.grey import COLOURS, only_grey
from gpuvision.io.recording import Channel, Options, Recording

PATTERNS = ("RGGB", "GRBG", "GBRG", "BGGR")


def as_grey(recording: Recording, options: Options) -> Recording:
    """The recording itself if it is no mosaic, or if `raw` asks for the mosaic."""
    pattern = options.bayer or recording.bayer
    if pattern is None or (options.raw and options.channel is None):
        return recording
    if options.channel is None:
        raise RecordingError(
            f"{recording.path} is from a colour camera, and frames are grey. Take one colour's sites with "
            "gv.open(path, channel=...), or its Bayer mosaic as it is with gv.open(path, raw=True)."
        )
    if not pattern:
        raise RecordingError(
            f"{recording.path} does not say which of its sites have which colour. Give the first two of its "
            f"first two rows with gv.open(path, bayer=...): {', '.join(PATTERNS)}."
        )
    return ColourSites(recording, pattern, options.channel)


class ColourSites(Recording):
    """Channel 3 is the green in blue's rows."""

    def __init__(self, mosaic: Recording, pattern: str, channel: Channel) -> None:
        count, height, width = mosaic.shape
        shape = count, height // 2, width // 2
        super().__init__(
            mosaic.path, shape, mosaic.dtype, bit_depth=mosaic.bit_depth, complete=mosaic.complete
        )
        self.release = mosaic.close
        self.is_read_in_order = mosaic.is_read_in_order
        self._mosaic, self._channel = mosaic, channel
        row, column = divmod(pattern.index("R"), 2)
        self._sites = [(row, column), (row, 1 - column), (1 - row, 1 - column), (1 - row, column)]
        if isinstance(channel, int) and channel >= len(self._sites):
            raise RecordingError(f"{mosaic.path} has channels 0 to 3, and no channel {channel}.")

    def sources(self) -> list[Path]:
        return self._mosaic.sources()

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        mosaic = self._mosaic[numbers][:, : 2 * self.shape[1], : 2 * self.shape[2]]
        colours = [mosaic[:, row::2, column::2] for row, column in self._sites]
        if self._channel == "luma":
            out[:] = only_grey(np.stack(colours, axis=-1), str(self.path), "luma")
        else:
            out[:] = colours[
                self._channel if isinstance(self._channel, int) else COLOURS.index(str(self._channel))
            ]
