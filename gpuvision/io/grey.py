"""Recover grey pixels that a file stores as colour."""

import numpy as np

from gpuvision.io.recording import RecordingError


def only_grey(pixels: np.ndarray, source: str, way_out: str) -> np.ndarray:
    """Drop the last axis, of grey or RGB channels and perhaps alpha. Real colour is refused.

    Any mix of channels would be a guess, and no longer the camera's counts.
    """
    channels = pixels.shape[-1]
    has_alpha = channels in (2, 4)
    grey = pixels[..., 0]
    for channel in range(1, channels - has_alpha):
        if not np.array_equal(pixels[..., channel], grey, equal_nan=True):
            raise RecordingError(f"{source} is in colour, and frames are grey. {way_out}")
    return grey
