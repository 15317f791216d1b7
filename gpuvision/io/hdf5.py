"""A dataset in an HDF5 file, through h5py."""

from pathlib import Path
from typing import Any

import numpy as np

from gpuvision.io.extras import require
from gpuvision.io.recording import Options, Recording, RecordingError

NAME = "HDF5"


class Hdf5Recording(Recording):
    """h5py has its own lock, so threads may share it."""

    def __init__(self, path: Path, dataset: Any) -> None:
        count = len(dataset) if dataset.ndim == 3 else 1
        fps = dataset.attrs.get("fps", dataset.file.attrs.get("fps"))
        fps = float(fps) if isinstance(fps, np.integer | np.floating) else None
        super().__init__(path, (count, dataset.shape[-2], dataset.shape[-1]), dataset.dtype, fps=fps)
        self._dataset = dataset
        self._file = dataset.file

    def close(self) -> None:
        super().close()
        self._file.close()

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        try:
            if self._dataset.ndim == 2:
                out[:] = self._dataset[...]
            elif (np.diff(numbers) == 1).all():
                self._dataset.read_direct(out, np.s_[numbers[0] : numbers[-1] + 1])
            else:
                out[:] = [self._dataset[number] for number in numbers]
        except OSError as error:
            raise RecordingError(
                f"Frames {numbers[0]} to {numbers[-1]} of {self.path} cannot be read ({error}). "
                "If a plug-in compressed them, import hdf5plugin first. Otherwise copy the file again."
            ) from error


def recognises(path: Path, head: bytes) -> bool:
    """By its signature, or by its name, since the signature may follow a block of the user's own."""
    return head.startswith(b"\x89HDF\r\n\x1a\n") or path.suffix.lower() in (".h5", ".hdf5")


def read(path: Path, options: Options) -> Recording:
    """Open `options.dataset`, or else the file's only stack of frames."""
    h5py = require("h5py", f"Reading {path}")
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise RecordingError(
            f"{path} is cut off, damaged or being written ({error}). Copy it again."
        ) from error
    try:
        return Hdf5Recording(path, _choose(path, file, options.dataset))
    except BaseException:
        file.close()
        raise


def _choose(path: Path, file: Any, name: str | None) -> Any:
    if name is not None and _holds_frames(file.get(name)):
        return file[name]
    names: list[str] = []
    file.visititems(lambda name, item: names.append(name) if _holds_frames(item) else None)
    stacks = [name for name in names if file[name].ndim == 3] or names
    if name is None and len(stacks) == 1:
        return file[stacks[0]]
    if not names:
        raise RecordingError(f"{path} has no (n, h, w) or (h, w) dataset of numbers. Save the frames as one.")
    cause = "has several datasets" if name is None else f"has no frames named {name!r}"
    listed = ", ".join(f"{name!r} {file[name].shape}" for name in stacks[:8])
    raise RecordingError(f"{path} {cause}. Choose with gv.open(path, dataset=...) from {listed}.")


def _holds_frames(item: Any) -> bool:
    return getattr(item, "ndim", 0) in (2, 3) and item.dtype.kind in "buif"
