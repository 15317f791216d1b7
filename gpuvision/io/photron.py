"""Photron recordings: bare pixels in a `.mraw` file, beside a `.cih` or `.cihx` header of the same name."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuvision.io import packed
from gpuvision.io.byte_file import ByteFile
from gpuvision.io.clock import Timing
from gpuvision.io.errors import RecordingError
from gpuvision.io.photron_header import PhotronHeader
from gpuvision.io.plain import PlainRecording
from gpuvision.io.recording import Options, Recording

PIXELS = (".mraw",)
HEADERS = (".cihx", ".cih")  # the newer kind first
EXPORTS = (".avi", ".mov", ".mp4", ".wmv", ".tif", ".tiff")  # PFV saves a header beside these too
MOST_DIGITS = 9  # that PFV adds to the header's name, to number a series of images


class PackedRecording(PlainRecording):
    """Two 12-bit pixels in every three bytes."""

    needs_decoding, packed_bits = True, 12

    def _decode(self, out: np.ndarray, rows: np.ndarray, wanted: slice) -> None:
        packed.unpack(rows, self.packed_bits, False, out, wanted)


def read(path: Path, options: Options) -> Recording:
    """Open the recording, given either of its files."""
    header = PhotronHeader(_companion(path, HEADERS))
    if header.saved_as.lower() != "mraw":
        raise RecordingError(
            f"{header.path} describes {header.saved_as:.40} files, not a .mraw. Open those, or their folder."
        )
    pixels = header.height * header.width
    if header.stored_bits not in (8, 12, 16) or pixels * header.stored_bits % 8:
        raise RecordingError(
            f"{header.path} describes {header.height}×{header.width} pixels of {header.stored_bits} bits. "
            "Save it from PFV as monochrome, with 8, 12 or 16 bits."
        )
    stride = pixels * header.stored_bits // 8
    kind = PackedRecording if header.stored_bits == 12 else PlainRecording
    recording = kind(
        ByteFile(_companion(path, PIXELS)),
        (header.count, header.height, header.width),
        np.dtype("u1" if header.stored_bits == 8 else "<u2"),
        offset=0,
        bit_depth=header.bit_depth,
    )
    if (held := recording.file.size // stride) > header.count:
        recording.close()
        raise RecordingError(
            f"{recording.path} has room for {held} frames of {header.height}×{header.width}, but "
            f"{header.path.name} says {header.count}. Use the header that was saved with it, or describe "
            "its pixels with gv.open(path, shape=..., dtype=...)."
        )
    recording.timing, recording.bayer = header.timing(), "" if header.is_colour else None
    return recording


def timing_beside(recording: Recording, files: list[str]) -> Timing | None:
    """A video's own rate is only for playback, and images have none. The camera's is in the header."""
    first = Path(files[0])
    if len(files) == 1 and first.suffix.lower() not in EXPORTS:
        return None
    stems = [first.stem[: -digits or None] for digits in range(MOST_DIGITS + 1 if len(files) > 1 else 1)]
    if not (header_path := _find(first.parent, stems, HEADERS)):
        return None
    try:
        header = PhotronHeader(header_path)
    except RecordingError as error:
        doubt = f"the header beside it cannot be read ({error})"
    else:
        if len(recording) == header.count or (len(recording) < header.count and not recording.complete):
            return header.timing()
        doubt = f"it has {len(recording)} frames, but {header.path.name} says {header.count}"
    return replace(recording.timing, fps=None, seconds=None, rate_doubt=doubt)


def _companion(path: Path, endings: tuple[str, ...]) -> Path:
    if found := path if path.suffix.lower() in endings else _find(path.parent, [path.stem], endings):
        return found
    names = " or ".join(path.stem + ending for ending in endings)
    raise FileNotFoundError(f"{path} needs its companion, {names}. Put the two in one folder.")


def _find(folder: Path, stems: list[str], endings: tuple[str, ...]) -> Path | None:
    spellings = [spelling for ending in endings for spelling in (ending, ending.upper(), ending.title())]
    inside = os.path.join(folder, "")
    found = filter(os.path.isfile, (inside + stem + end for stem in stems for end in spellings))
    return next(map(Path, found), None)
