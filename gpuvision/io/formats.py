"""Choose the reader for a file."""

import os
from pathlib import Path
from typing import Protocol

from gpuvision.io import image, npy, pgm, tiff
from gpuvision.io.recording import Recording, RecordingError


class Format(Protocol):
    """What a reader's module provides. A new format is one such module, listed in `FORMATS`."""

    NAME: str

    def recognises(self, path: Path, head: bytes) -> bool:
        """Whether a file with this name and these first bytes is in the format."""

    def read(self, path: Path) -> Recording:
        """Open the file."""


FORMATS: tuple[Format, ...] = (tiff, npy, image, pgm)
HEAD_BYTES = 16  # enough for every format's signature


def open(path: str | os.PathLike[str], *, partial: bool = False) -> Recording:
    """Open a TIFF stack, a `.npy` file or a single image as a lazy (n, h, w) recording.

    Pixels are the camera's own counts. A file that is cut off is an error, unless `partial=True`
    asks for its whole frames.

    Example::

        with gv.open("run7.tif") as frames:
            first_hundred = frames[:100]
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"open takes a file's path, not {type(path).__name__}. Give arrays straight to run.")
    path = Path(path).expanduser()
    recording = _format_of(path).read(path)
    if recording.complete or (partial and len(recording) > 0):
        return recording
    recording.close()
    if len(recording) == 0:
        raise RecordingError(f"{path} is cut off before its first whole frame. Copy or export it again.")
    raise RecordingError(
        f"{path} is cut off; whole frames: {len(recording)}. "
        "Copy or export it again, or read just those with gv.open(path, partial=True)."
    )


def _format_of(path: Path) -> Format:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Check the name; it was sought at {path.absolute()}.")
    if path.is_dir():
        raise IsADirectoryError(
            f"{path} is a folder. Name one file in it, or join its images: "
            "np.concatenate([gv.open(file)[:] for file in files])."
        )
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if not head:
        raise RecordingError(f"{path} is empty (0 bytes). Copy or export it again.")
    for candidate in FORMATS:
        if candidate.recognises(path, head):
            return candidate
    names = ", ".join(candidate.NAME for candidate in FORMATS)
    raise RecordingError(
        f"{path} is not in a format that gv.open reads ({names}). Export it as a TIFF stack."
    )
