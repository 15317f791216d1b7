"""Single PNG, JPEG and BMP images, through imageio. They are small, so they are decoded on opening."""

from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np

from gpuvision.io.errors import CutOff, RecordingError
from gpuvision.io.grey import only_grey
from gpuvision.io.recording import Options, Recording

PNG_SIGNATURE = b"\x89PNG"
PNG_DEPTH_AND_COLOUR = slice(24, 26)
PNG_GREY = 0


class DecodedRecording(Recording):
    """Frames that are already in memory."""

    def __init__(self, path: Path, frames: np.ndarray) -> None:
        count, height, width = frames.shape
        super().__init__(path, (count, height, width), frames.dtype)
        self._frames = frames

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        out[:] = self._frames[numbers]


def read(path: Path, options: Options) -> Recording:
    """Open the image as one frame. An animated PNG gives all of its frames."""
    # imageio is given bytes, since it reads some file names as addresses or as members of an archive.
    encoded = path.read_bytes()
    try:
        with iio.imopen(encoded, "r", plugin="pillow") as file:
            convert: dict[str, Any] = {"mode": "RGB"} if file.metadata()["mode"] == "CMYK" else {}
            pixels = file.read(**convert)
            is_animated = file.properties().is_batch
    except Exception as error:  # each decoder has its own kinds of error
        raise CutOff(f"{path} is cut off or damaged. Copy or export it again.") from error
    if encoded.startswith(PNG_SIGNATURE):
        _refuse_rescaled_png(path, *encoded[PNG_DEPTH_AND_COLOUR])
    frames = pixels if is_animated else pixels[np.newaxis]
    if frames.ndim == 4:
        frames = only_grey(frames, str(path), options.channel)
    return DecodedRecording(path, frames)


def _refuse_rescaled_png(path: Path, depth: int, colour: int) -> None:
    """Pillow keeps only the high byte of 16-bit colour, and stretches 2- and 4-bit grey to 8 bits."""
    if depth == 16 and colour != PNG_GREY:
        raise RecordingError(
            f"{path} has several 16-bit channels, which imageio would cut to 8 bits. Export it as grey "
            "or as TIFF, or take one channel: cv2.imread(path, cv2.IMREAD_UNCHANGED)[None, :, :, 1]."
        )
    if depth in (2, 4) and colour == PNG_GREY:
        raise RecordingError(f"{path} has {depth}-bit pixels, which imageio would rescale. Export 8 bits.")
