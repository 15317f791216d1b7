"""Where a TIFF's headers are. Each points to the next, so in general the whole chain has to be followed."""

import struct

import numpy as np
from tifffile import TiffFormat, TiffPage

from gpuvision.io.byte_file import ByteFile

USUAL_HEADER = 512  # bytes, which hold 42 entries


def find_headers(file: ByteFile, first: TiffPage, promised: int) -> tuple[np.ndarray, int]:
    """Return where each whole header starts, and where the chain broke: 0 if it ended properly.

    tifffile's own walk only logs a break, and then presents the pages before it as the whole file.
    """
    headers: dict[int, None] = {}  # an ordered set, since a damaged chain may loop
    header, form = first.offset, first.parent.tiff
    while header and header not in headers and (following := _link(file, form, header)) is not None:
        if len(headers) == 1 and first.is_final and following > header:
            rest = range(header, file.size, following - header)[: promised - 1 if promised > 2 else None]
            if _is_the_chain(file, form, rest, promised):
                return np.append(first.offset, np.arange(rest.start, rest.stop, rest.step)), 0
        headers[header] = None
        header = following
    return np.array(list(headers), np.int64), header


def _is_the_chain(file: ByteFile, form: TiffFormat, rest: range, promised: int) -> bool:
    """In an uncompressed stack, the headers after the first are usually evenly spaced."""
    if [_link(file, form, at) for at in rest[-2:]] != [rest[-1], 0]:
        return False
    if promised > 2:  # its writer laid them out together, and `Pages` checks each in its turn
        return len(rest) == promised - 1
    headers = np.arange(rest.start, rest.stop, rest.step)
    link_at = form.tagnosize + file.unpack(form.tagnoformat, rest.start)[0] * form.tagsize
    return bool((file.values(headers[:-1] + link_at, form.offsetformat) == headers[1:]).all())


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
