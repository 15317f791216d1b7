"""Single PNG, JPEG and BMP images. They are small, so they are decoded on opening."""

import io
import struct
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from gpuvision.io import png
from gpuvision.io.errors import CutOff, RecordingError
from gpuvision.io.grey import only_grey
from gpuvision.io.recording import Channel, Options, Recording, TwinReader

JPEG_END = b"\xff\xd9"
BMP_PALETTE_AT, GREY_PALETTE = 54, bytes(byte for level in range(256) for byte in (level, level, level, 0))


class DecodedRecording(Recording):
    """Frames that are already in memory."""

    def __init__(self, path: Path, frames: np.ndarray, is_plain: bool) -> None:
        count, height, width = frames.shape
        super().__init__(path, (count, height, width), frames.dtype)
        self._frames, self._is_plain = frames, is_plain

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        out[:] = self._frames[numbers]

    def twin_reader(self) -> TwinReader | None:
        return _read_grey if self._is_plain else None


def read(path: Path, options: Options) -> Recording:
    """Open the image as one frame. An animated PNG gives all of its frames."""
    if path.suffix.lower() in (".mjpeg", ".mjpg"):  # it starts like one JPEG, so the rest would be lost
        raise RecordingError(
            f"{path} is a bare stream of JPEGs, with no index or rate. Put it in a video, which changes no "
            "pixel: ffmpeg -framerate 1000 -i in.mjpeg -c copy out.avi, with your camera's rate."
        )
    encoded = path.read_bytes()
    grey = _grey(encoded)
    frames = _any_kind(path, encoded, options.channel) if grey is None else grey[np.newaxis]
    return DecodedRecording(path, frames, is_plain=grey is not None)


def _read_grey(path: str, out: np.ndarray) -> bool:
    with open(path, "rb", buffering=0) as file:
        grey = _grey(file.read())
    if grey is None or (grey.shape, grey.dtype) != (out.shape, out.dtype):
        return False
    out[:] = grey
    return True


def _grey(encoded: bytes) -> np.ndarray | None:
    """A whole image of plain grey, as cameras save them, straight from its codec. None for any other."""
    try:
        if encoded.startswith(png.SIGNATURE):
            pixels = png.decode(encoded)
        elif encoded.startswith(b"BM"):
            pixels = (
                imagecodecs.bmp_decode(encoded) if encoded.startswith(GREY_PALETTE, BMP_PALETTE_AT) else None
            )
        else:
            pixels = imagecodecs.jpeg8_decode(encoded) if encoded.endswith(JPEG_END) else None
    except (RuntimeError, ValueError, struct.error):
        return None
    return pixels if pixels is not None and pixels.ndim == 2 else None


def _any_kind(path: Path, encoded: bytes, channel: Channel) -> np.ndarray:
    import imageio.v3 as iio
    from PIL import Image

    # imageio is given bytes, since it reads some file names as addresses or as members of an archive.
    try:
        Image.open(io.BytesIO(encoded)).verify()  # decoding alone skips a PNG's checksums
        with iio.imopen(encoded, "r", plugin="pillow") as file:
            convert: dict[str, Any] = {"mode": "RGB"} if file.metadata()["mode"] == "CMYK" else {}
            pixels = file.read(**convert)
            is_animated = file.properties().is_batch
    except Exception as error:  # each decoder has its own kinds of error
        raise CutOff(f"{path} is cut off or damaged. Copy or export it again.") from error
    if encoded.startswith(png.SIGNATURE):
        _refuse_rescaled_png(path, *png.HEADER.unpack_from(encoded)[2:4])
    frames = pixels if is_animated else pixels[np.newaxis]
    return only_grey(frames, str(path), channel) if frames.ndim == 4 else frames


def _refuse_rescaled_png(path: Path, depth: int, colour: int) -> None:
    """Pillow keeps only the high byte of 16-bit colour, and stretches 2- and 4-bit grey to 8 bits."""
    if depth == 16 and colour != png.GREY:
        raise RecordingError(
            f"{path} has several 16-bit channels, which imageio would cut to 8 bits. Export it as grey "
            "or as TIFF, or take one channel: cv2.imread(path, cv2.IMREAD_UNCHANGED)[None, :, :, 1]."
        )
    if depth in (2, 4) and colour == png.GREY:
        raise RecordingError(f"{path} has {depth}-bit pixels, which imageio would rescale. Export 8 bits.")
