"""Scenes as the frames of an MP4 file."""

from collections.abc import Iterable
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib import font_manager, path, transforms
from matplotlib.backends.backend_agg import RendererAgg
from PIL import Image, ImageDraw, ImageFont

from gpuvision.io.extras import require
from gpuvision.lab.canvas import Scene

SHORTEST, LONGEST, NARROWEST = 480, 2048, 400  # pixels: of the picture's long side, and of its footer
ENCODING = {"preset": "ultrafast", "crf": "18"}  # of libx264: fast, and hard to tell from lossless
ANCHORS = {"left": "lm", "right": "rm"}


def size_for(height: int, width: int) -> tuple[int, int]:
    """Width and height. A frame grows or shrinks by a whole factor, so that its pixels stay alike."""
    side = max(height, width)
    scale = -(-SHORTEST // side) / -(-side // LONGEST)
    return max(int(np.ceil(width * scale)), NARROWEST), int(np.ceil(height * scale))


@cache
def _font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 14)


def painted(scene: Scene) -> np.ndarray:
    """RGBA, with the even sides that H.264 needs. A matplotlib figure would take twenty times as long."""
    assert scene.image
    width, height = (side + side % 2 for side in scene.size)
    picture = Image.new("RGBA", (width, height), scene.background)
    (left, top), (right, bottom) = np.round(scene.corners).astype(int).tolist()
    picture.paste(scene.image.resize((right - left, bottom - top), Image.Resampling.NEAREST), (left, top))

    renderer = RendererAgg(width, height, dpi=72)  # so that a point is a pixel. Pillow's lines are jagged
    pixels, pen = np.asarray(renderer.buffer_rgba()), renderer.new_gc()
    pixels[:] = picture
    pen.set_capstyle("round")
    pen.set_snap(False)
    upwards = transforms.Affine2D().scale(1, -1).translate(0, height)
    for colour, thickness, points in scene.strokes:
        pen.set_foreground(colour)
        pen.set_linewidth(thickness)
        renderer.draw_path(pen, path.Path(np.column_stack([points.real, points.imag])), upwards)

    picture = Image.fromarray(pixels).copy()
    for text, x, y, side, _ in scene.labels:
        ImageDraw.Draw(picture).text((x, y), text, scene.ink, _font(), ANCHORS[side])
    return np.asarray(picture)


def write_clip(target: Path, scenes: Iterable[Scene], fps: float) -> None:
    """An earlier file of that name stays until this one is whole."""
    av = require("av", "Saving a clip")
    if target.suffix.lower() != ".mp4":
        raise ValueError(f"A clip is an MP4 file, so end its name in .mp4, not {target.name!r}.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent}. Make it first.")
    unfinished = target.with_name(f"{target.name}.unfinished")
    try:
        with unfinished.open("wb") as file, av.open(file, "w", format="mp4") as clip:
            rate = Fraction(fps).limit_denominator(1001)
            video = clip.add_stream("h264", rate, ENCODING, pix_fmt="yuv420p")  # what every player takes
            for number, pixels in enumerate(map(painted, scenes)):
                if not number:
                    video.height, video.width = pixels.shape[:2]
                clip.mux(video.encode(av.VideoFrame.from_numpy_buffer(pixels, "rgba")))
            clip.mux(video.encode())
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)
