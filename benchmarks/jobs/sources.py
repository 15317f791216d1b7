"""The jobs' files, and the fastest way that we know to read each without gpuvision.

Every picture is a real one. The real recordings are short, so the long files repeat them.
"""

import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from itertools import islice
from pathlib import Path

import av
import cv2
import h5py
import imagecodecs
import numpy as np
import pyMRAW
import tifffile

import gpuvision as gv
from benchmarks.harness import RECORDINGS
from tests.cameras import write_cine, write_mraw, write_seq

DROPS = RECORDINGS / "cine" / "cine_781.cine"  # two drops that merge
TOOL = RECORDINGS / "cine" / "phantom_v1610.cine"  # a falling screwdriver
BALL = RECORDINGS / "mraw" / "ball_12bit.cihx"
BEAM = RECORDINGS / "mraw" / "data_showcase.cih"
BEADS = RECORDINGS / "other" / "bulk-water.mov"
SPATTER = RECORDINGS / "meltpool-cmu" / "*.png"
PARTICLES = Path(str(files("openpiv"))) / "data" / "test1" / "*.bmp"


@dataclass
class Source:
    """`read` gives an array where the frames can be mapped or come all at once, or else an iterator."""

    kind: str
    read: Callable
    original: Path
    write: Callable | None = None  # takes (folder, frames) and gives the path; None for the original itself
    count: int | None = None
    shift: int = 0  # how many of the original's low bits to drop
    dtype: str | None = None

    def made_in(self, folder):
        if not self.write:
            return self.original
        frames = gv.open(self.original)[:] >> self.shift
        frames = np.resize(frames.astype(self.dtype or frames.dtype), (self.count, *frames.shape[1:]))
        path = self.write(folder, frames)
        if hasattr(os, "posix_fadvise") and path != folder:
            for file in folder.iterdir():
                read_from_disk(file)
        return path


def read_from_disk(path):
    """How the system caches a file, and so how fast it maps, otherwise depends on how it was written."""
    with path.open("rb", buffering=0) as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        while file.read(2**22):
            pass


def read_cine(path):
    """Mapped by hand, which is many times as fast as pims. Rows are stored from the bottom up."""
    file = np.asarray(np.memmap(path, mode="r"))
    count, bitmap_at, setup_at, table_at = struct.unpack_from("<4I", file, 20)
    width, height, _, bits = struct.unpack_from("<iiHH", file, bitmap_at + 4)
    (is_flipped,) = struct.unpack_from("<I", file, setup_at + 760)
    first, second = struct.unpack_from("<2q", file, table_at)
    (note,), size = struct.unpack_from("<I", file, first), bits // 8
    stored = np.ndarray(
        (count, height, width), f"u{size}", file, first + note, (second - first, width * size, size)
    )
    return stored if is_flipped else stored[:, ::-1]


def read_seq(path):
    file = np.asarray(np.memmap(path, mode="r"))
    width, height, _, _, _, _, count, _, step = struct.unpack_from("<9I", file, 548)
    return np.ndarray((count, height, width), "uint8", file, 8192, (step, width, 1))


def read_mraw(path):
    return np.asarray(pyMRAW.load_video(str(path))[0])


def read_npy(path):
    return np.asarray(np.load(path, mmap_mode="r"))


def read_stack(path):
    return np.asarray(tifffile.memmap(path, mode="r"))


def read_pages(path):
    """imagecodecs beats tifffile and OpenCV, here and on a folder."""
    return imagecodecs.tiff_decode(path.read_bytes(), index=None)


def read_folder(path):
    return (imagecodecs.tiff_decode(file.read_bytes()) for file in sorted(path.iterdir()))


def read_images(path):
    return (cv2.imread(str(file), cv2.IMREAD_ANYDEPTH) for file in sorted(path.parent.glob(path.name)))


def read_hdf5(path):
    with h5py.File(path) as file:
        frames = file["frames"]
        for start in range(0, len(frames), 64):
            yield from frames[start : start + 64]


def read_video(path, count):
    with av.open(path) as file:
        for frame in islice(file.decode(video=0), count):
            yield frame.to_ndarray(format="gray")


def as_cine(folder, frames):
    return write_cine(folder / "shot.cine", frames, 8 * frames.itemsize)


def as_mraw(folder, frames):
    """Deep pixels are packed in 12 bits."""
    return write_mraw(folder / "shot.mraw", frames, 8 if frames.itemsize == 1 else 12)


def as_seq(folder, frames):
    return write_seq(folder / "shot.seq", frames)


def as_npy(folder, frames):
    np.save(folder / "shot.npy", frames)
    return folder / "shot.npy"


def as_stack(folder, frames):
    tifffile.imwrite(folder / "shot.tif", frames)
    return folder / "shot.tif"


def as_pages(folder, frames):
    with tifffile.TiffWriter(folder / "shot.tif") as file:
        for frame in frames:
            file.write(frame, metadata=None)
    return folder / "shot.tif"


def as_folder(folder, frames):
    for k, frame in enumerate(frames):
        tifffile.imwrite(folder / f"shot{k:06}.tif", frame, metadata=None)
    return folder


def as_hdf5(folder, frames):
    with h5py.File(folder / "shot.h5", "w") as file:
        file["frames"] = frames
    return folder / "shot.h5"
