"""Photron recordings: bare pixels in a `.mraw` file, beside a `.cih` or `.cihx` header of the same name."""

from pathlib import Path

import numpy as np

from gpuvision.io.photron_header import read_header
from gpuvision.io.plain import PlainRecording
from gpuvision.io.recording import Options, Recording, RecordingError

NAME = "Photron .mraw"

PIXELS = (".mraw",)
HEADERS = (".cihx", ".cih")  # the newer kind first


class PackedRecording(PlainRecording):
    """Two 12-bit pixels in every three bytes."""

    def _decode(self, out: np.ndarray, rows: np.ndarray) -> None:
        from gpuvision.io import packed

        packed.compiled().unpack_12(rows, 0, out.reshape(len(out), -1))


def recognises(path: Path, head: bytes) -> bool:
    """By name, since a `.mraw` file starts with pixels, which may look like anything."""
    return path.suffix.lower() in PIXELS + HEADERS


def read(path: Path, options: Options) -> Recording:
    """Open the recording, given either of its files."""
    header_path = _companion(path, HEADERS)
    header = read_header(header_path)
    pixels = header.height * header.width
    if header.stored_bits not in (8, 12, 16) or pixels * header.stored_bits % 8:
        raise RecordingError(
            f"{header_path} describes {header.height}×{header.width} pixels of {header.stored_bits} bits. "
            "Save it from PFV as monochrome, with 8, 12 or 16 bits."
        )
    if header.is_colour and not options.raw:
        raise RecordingError(
            f"{header_path} is from a colour camera, and frames are grey. Save it from PFV as monochrome. "
            "For its Bayer mosaic as it is, use gv.open(path, raw=True)."
        )
    stride = pixels * header.stored_bits // 8
    kind = PackedRecording if header.stored_bits == 12 else PlainRecording
    recording = kind(
        _companion(path, PIXELS),
        (header.count, header.height, header.width),
        np.dtype("u1" if header.stored_bits == 8 else "<u2"),
        offset=0,
        stride=stride,
        fps=header.fps,
        bit_depth=header.bit_depth,
    )
    if (held := recording.file.size // stride) > header.count:
        recording.close()
        raise RecordingError(
            f"{recording.path} has room for {held} frames of {header.height}×{header.width}, but "
            f"{header_path.name} says {header.count}. Use the header that was saved with it, or describe "
            "its pixels with gv.open(path, shape=..., dtype=...)."
        )
    if fps := recording.fps:
        recording.clock = lambda numbers: (header.first_frame + numbers * float(header.step)) / fps
    return recording


def _companion(path: Path, suffixes: tuple[str, ...]) -> Path:
    if path.suffix.lower() in suffixes:
        return path
    for suffix in suffixes:
        for spelling in (suffix, suffix.upper(), suffix.title()):
            if path.with_suffix(spelling).is_file():
                return path.with_suffix(spelling)
    names = " or ".join(path.with_suffix(suffix).name for suffix in suffixes)
    raise FileNotFoundError(f"{path} needs its companion, {names}. Put the two in one folder.")
