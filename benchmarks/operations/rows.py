"""What a row of the table is, and the frames that it runs on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from benchmarks.harness import melt_pools

GREY = ("uint8", "uint16", "float32")
WHOLE = ("uint8", "uint16")
MASK = ("bool",)
SIDES = (100, 1024)
POOL_LEVEL = 80  # of 255

Ways = Callable | tuple[Callable, ...] | None  # of several, the quickest counts


@dataclass
class Row:
    """A peer takes `(frame, out)`, and may fill `out` or leave it. Each in `batched` takes all the frames."""

    ops: str  # the names that it stands for, with a dot before a method's. The first heads its line
    case: str
    ours: Callable
    opencv: Ways = None
    numpy: Ways = None
    batched: Ways = None
    types: tuple[str, ...] = field(default=GREY, kw_only=True)
    tolerance: float = field(default=1e-4, kw_only=True)  # as a share of the largest result
    levels: int = field(default=0, kw_only=True)  # by which whole numbers may differ in any case
    history: int = field(default=0, kw_only=True)  # how many frames a result depends on, if several
    prepare: Callable | None = field(default=None, kw_only=True)  # makes both sides' input, untimed
    check: Callable | None = field(default=None, kw_only=True)  # takes (ours, theirs, frame), if they differ


def scale(dtype):
    """What one grey level of 255 is in this type. Deeper frames have 12 bits."""
    return {"uint16": 16, "float32": 1 / 255}.get(dtype, 1)


@cache
def frames_of(dtype, side, count):
    """Melt pools, or mosaics of them. Deeper types get noise in their extra bits."""
    across = -(-side // 100)
    pools = melt_pools(count * across**2).reshape(count, across, across, 100, 100)
    frames = np.ascontiguousarray(pools.swapaxes(2, 3).reshape(count, across * 100, -1)[:, :side, :side])
    if dtype in ("uint8", "bool"):
        return frames if dtype == "uint8" else frames > POOL_LEVEL
    return ((frames + np.random.default_rng(0).random(frames.shape, "float32")) * scale(dtype)).astype(dtype)


def as_bytes(image):
    """OpenCV takes a mask as uint8."""
    return image.view("uint8") if image is not None and image.dtype == bool else image
