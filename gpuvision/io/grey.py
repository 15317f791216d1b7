"""Grey frames from a file that stores channels."""

import numpy as np

from gpuvision.backends.common.frames import SMALLEST_PICTURE
from gpuvision.io.errors import RecordingError
from gpuvision.io.recording import Channel

COLOURS = ("red", "green", "blue")
LUMA = np.array([0.299, 0.587, 0.114])  # BT.601
CHOOSE = "Take one channel, or their mix, with gv.open(path, channel=...): red, green, blue or luma."


def has_channels(shape: tuple[int, ...]) -> bool:
    """Whether an array is (n, h, w, channels), or one such image. Very thin frames would look the same."""
    if len(shape) == 3:
        return shape[2] in (3, 4) and min(shape[:2]) >= SMALLEST_PICTURE
    return len(shape) == 4 and shape[3] in (1, 3, 4)


def only_grey(pixels: np.ndarray, source: str, channel: Channel, advice: str = "") -> np.ndarray:
    """Drop the last axis, of grey or RGB channels and perhaps alpha.

    Real colour needs a `channel`: any choice of ours would be a guess, and a mix is not the camera's counts.
    """
    count = pixels.shape[-1]
    colours = pixels[..., : count - (count in (2, 4))]
    if isinstance(channel, int) and count > 1:
        if channel >= count:
            raise RecordingError(f"{source} has channels 0 to {count - 1}, and no channel {channel}.")
        return pixels[..., channel]
    if channel is not None and colours.shape[-1] == len(COLOURS):
        return _luma(colours) if channel == "luma" else colours[..., COLOURS.index(str(channel))]
    for other in range(1, colours.shape[-1]):
        if not np.array_equal(colours[..., other], colours[..., 0], equal_nan=True):
            way_out = CHOOSE if channel is None else f"Its {count} channels have no names. Give a number."
            raise RecordingError(f"{source} is in colour, and frames are grey. {way_out} {advice}".strip())
    return colours[..., 0]


def _luma(rgb: np.ndarray) -> np.ndarray:
    mixed = sum(rgb[..., k] * LUMA[k] for k in range(3))  # not `@`, whose last bit differs between machines
    return np.asarray(mixed if rgb.dtype.kind == "f" else np.rint(mixed), rgb.dtype)
