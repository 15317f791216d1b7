"""Where a TIFF's headers are. Each points to the next, so in general the whole chain has to be followed."""

import struct

import numpy as np
from tifffile import TiffFormat, TiffPage

from gpuvision.io.byte_file import ByteFile

USUAL_HEADER = 512  # bytes, which hold 42 entries
EVEN_STEPS = 12  # after so many, the notes in a stack's headers are taken to be of one length


def find_headers(file: ByteFile, first: TiffPage, promised: int) -> tuple[np.ndarray, int]:
    """Return where each whole header starts, and where the chain broke: 0 if it ended properly.

    tifffile's own walk only logs a break, and then presents the pages before it as the whole file.
    """
    headers: dict[int, None] = {}  # an ordered set, since a damaged chain may loop
    header, form = first.offset, first.parent.tiff
    while header and header not in headers and (following := _link(file, form, header)) is not None:
        # An uncompressed stack's headers are evenly spaced after the first. `Pages` checks each in its turn.
        if len(headers) == (1 if promised > 2 else EVEN_STEPS + 1) and first.is_final and following > header:
            steps = np.diff([*headers, header, following])[1:]
            rest = range(header, file.size, following - header)[: promised - 1 if promised > 2 else None]
            is_likely = len(rest) == promised - 1 or (promised <= 2 and (steps == rest.step).all())
            if is_likely and [_link(file, form, at) for at in rest[-2:]] == [rest[-1], 0]:
                return np.append(list(headers), np.arange(rest.start, rest.stop, rest.step)), 0
        headers[header] = None
        header = following
    return np.array(list(headers), np.int64), header


def _link(file: ByteFile, form: TiffFormat, header: int) -> int | None:
    """Where the next header starts: 0 after the last, and None if this one is not all in the file."""
    stored = file.read(header, USUAL_HEADER)
    try:
        link_at = form.tagnosize + struct.unpack_from(form.tagnoformat, stored)[0] * form.tagsize
        if link_at + form.offsetsize > USUAL_HEADER:
            stored, link_at = file.read(header + link_at, form.offsetsize), 0
        return struct.unpack_from(form.offsetformat, stored, link_at)[0]
    except struct.error:
        return None
