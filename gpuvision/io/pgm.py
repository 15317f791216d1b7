"""Binary PGM images. They are read here because Pillow stretches a 10- or 12-bit one to 16 bits."""

import re
from pathlib import Path

import numpy as np

from gpuvision.io.byte_file import ByteFile
from gpuvision.io.errors import CutOff, RecordingError
from gpuvision.io.plain import PlainRecording
from gpuvision.io.recording import Options, Recording

# "P5", then the width, the height and the largest value, each after white space or comments.
HEADER = re.compile(rb"\s*P5" + rb"(?:\s|#[^\r\n]*[\r\n])+(\d{1,9})" * 3 + rb"\s")
USUAL_HEADER, LONGEST_HEADER = 2**7, 2**16


def read(path: Path, options: Options) -> Recording:
    """Open the file's images, which follow each other with a header each."""
    file = ByteFile(path)
    if (first := _header(file, 0)) is None:
        raise CutOff(f"{path} has a cut-off or damaged header. Copy or export it again.")
    width, height, largest = numbers = list(map(int, first.groups()))
    stored = np.dtype("u1" if largest < 256 else ">u2")
    starts, end, image_bytes = [], 0, height * width * stored.itemsize
    while (header := _header(file, end)) and end + header.end() + image_bytes <= file.size:
        if list(map(int, header.groups())) != numbers:
            raise RecordingError(f"{path} has images of mixed sizes or depths. Save each kind on its own.")
        starts.append(end + header.end())
        end = starts[-1] + image_bytes
    is_complete = not file.read(end, USUAL_HEADER).lstrip().startswith(b"P")
    shape, offsets = (len(starts), height, width), np.array(starts, np.int64)
    return PlainRecording(
        file, shape, stored, offsets.take, bit_depth=largest.bit_length(), complete=is_complete
    )


def _header(file: ByteFile, start: int) -> re.Match[bytes] | None:
    return HEADER.match(file.read(start, USUAL_HEADER)) or HEADER.match(file.read(start, LONGEST_HEADER))
