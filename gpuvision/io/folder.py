"""A folder of images, or those that match a pattern, in natural order: f1, f2, f10."""

import glob
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gpuvision.io.ordering import in_natural_order, main_series
from gpuvision.io.recording import CutOff, Recording, RecordingError

# The kind of image that each ending stands for
KINDS = {
    ".tif": "tif",
    ".tiff": "tif",
    ".png": "png",
    ".bmp": "bmp",
    ".pgm": "pgm",
    ".jpg": "jpg",
    ".jpeg": "jpg",
    ".npy": "npy",
}


def in_folder(folder: Path) -> list[str]:
    """The frames' files: the main series of the commonest kind, and only numbered ones if several are."""
    images = [entry.name for entry in os.scandir(folder) if _kind(entry.name) and entry.is_file()]
    if not images:
        raise RecordingError(f"{folder} is a folder with no images ({', '.join(KINDS)}). Name a file in it.")
    numbered = [name for name in images if re.search("[0-9]", name)]
    candidates = numbered if len(numbered) > 1 else images
    (kind, count), *others = Counter(map(_kind, candidates)).most_common()
    if others and others[0][1] == count:
        raise RecordingError(
            f"{folder} has as many {kind} as {others[0][0]} images. Choose with a pattern: {folder}/*.{kind}"
        )
    chosen = main_series([name for name in candidates if _kind(name) == kind])
    if strays := sorted(set(images).difference(chosen)):
        warnings.warn(
            f"Images in {folder} that are unlike the rest are left out: {', '.join(strays[:3])} "
            f"({len(strays)} in all). To choose for yourself, open a pattern such as {folder}/*.{kind}",
            stacklevel=4,
        )
    return [os.path.join(folder.absolute(), name) for name in in_natural_order(chosen)]


def matching(pattern: Path) -> list[str]:
    """The images that match. Brackets in the name of a folder that exists are not part of the pattern."""
    pattern = pattern.absolute()
    root = next(parent for parent in pattern.parents if parent.is_dir())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)
    files = [os.path.join(root, name) for name in in_natural_order(names)]
    images = [file for file in files if _kind(os.path.basename(file)) and os.path.isfile(file)]
    if not images:
        raise FileNotFoundError(f"No image ({', '.join(KINDS)}) matches {pattern}. Check the pattern.")
    return images


def _kind(name: str) -> str | None:
    """None for a hidden file too, such as the `._f1.png` that macOS leaves beside `f1.png`."""
    return None if name.startswith(".") else KINDS.get(os.path.splitext(name)[1].lower())


class FolderRecording(Recording):
    """One file for each frame. If the first file is a stack, all may be, and they are joined end to end."""

    def __init__(self, path: Path, files: list[str], open_file: Callable[[Path], Recording]) -> None:
        self._files = files
        self._open_file = open_file
        with open_file(Path(files[0])) as first:
            super().__init__(path, first.shape, first.dtype, fps=first.fps, bit_depth=first.bit_depth)
        try:
            self._open_file(Path(files[-1])).close()
        except CutOff:  # as when the camera stopped in mid-write
            files, self.complete = files[:-1], False
        lengths = [1] * len(files) if len(first) == 1 else list(map(self._length_of, files))
        self._firsts = np.cumsum([0, *lengths])
        self.shape = (int(self._firsts[-1]), first.shape[1], first.shape[2])
        if len(self):
            self._read(np.array([len(self) - 1]))  # the last file is the likeliest to be a stray

    def sources(self) -> list[Path]:
        return list(map(Path, self._files))

    def _length_of(self, file: str) -> int:
        with self._open_like_first(file) as recording:
            return len(recording)

    def _open_like_first(self, file: str) -> Recording:
        recording = self._open_file(Path(file))
        if (recording.shape[1:], recording.dtype) != (self.shape[1:], self.dtype):
            recording.close()
            raise RecordingError(
                f"Frames are of mixed sizes or types: {self._files[0]} is {self.shape[1:]} {self.dtype}, and "
                f"{file} is {recording.shape[1:]} {recording.dtype}. Move it away, or open a pattern."
            )
        return recording

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        owners = np.searchsorted(self._firsts, numbers, side="right") - 1
        for owner in np.unique(owners):
            first, stop = self._firsts[owner : owner + 2]
            with self._open_like_first(self._files[owner]) as recording:
                if len(recording) != stop - first:
                    raise RecordingError(
                        f"{recording.path} holds {len(recording)} frames, not {stop - first}. "
                        "Move it away, or open a pattern."
                    )
                out[owners == owner] = recording[numbers[owners == owner] - first]
