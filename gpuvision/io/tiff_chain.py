"""Where a TIFF's headers are. Each points to the next, so in general the whole chain has to be followed."""

from __future__ import annotations

import struct
from array import array
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from tifffile import TiffFile

LINKS_CHECKED = 256  # of a chain that seems evenly spaced
PLACES_FROM_THE_END = 3  # what follows the last header may be as long as a page or two


class Headers(Protocol):
    """Where each page's header starts."""

    def __len__(self) -> int: ...

    def __getitem__(self, number: int, /) -> int: ...


@dataclass(frozen=True)
class EvenHeaders:
    """Uncompressed pages are all of one length. Only the first differs, since it describes the stack."""

    first: int
    others: range

    def __len__(self) -> int:
        return 1 + len(self.others)

    def __getitem__(self, number: int) -> int:
        return self.others[number - 1] if number else self.first


def find_headers(file: TiffFile) -> tuple[Headers, int]:
    """Return where each whole header starts, and where the chain broke: 0 if it ended properly.

    tifffile's own walk only logs a break, and then presents the pages before it as the whole file.
    """
    even = _evenly_spaced(file)
    return _follow_chain(file) if even is None else (even, 0)


def _evenly_spaced(file: TiffFile) -> EvenHeaders | None:
    """Predict a long chain from its first links, and test the prediction at its end and along its length."""
    first = file.pages.first.offset
    second = _link(file, first)
    third = second and _link(file, second)
    if not second or not third or third <= second:
        return None
    others = range(second, file.filehandle.size, third - second)
    if len(others) <= LINKS_CHECKED:
        return None
    for header in others[-PLACES_FROM_THE_END:]:
        if _link(file, header - others.step) == header and _link(file, header) == 0:
            others = range(second, header + 1, others.step)
            sample = others[: -1 : max(len(others) // LINKS_CHECKED, 1)]
            is_even = all(_link(file, header) == header + others.step for header in sample)
            return EvenHeaders(first, others) if is_even else None
    return None


def _follow_chain(file: TiffFile) -> tuple[Headers, int]:
    headers = array("Q")
    header = file.pages.first.offset
    while header and (following := _link(file, header)) is not None:
        # A chain that loops sooner or later meets the header that is half as far along.
        if headers and header == headers[len(headers) // 2]:
            return array("Q", dict.fromkeys(headers)), header
        headers.append(header)
        header = following
    return headers, header


def _link(file: TiffFile, header: int) -> int | None:
    """Where the next header starts: 0 after the last, and None if this one is not all in the file."""
    layout = file.tiff
    handle = file.filehandle
    try:
        handle.seek(min(header, handle.size))
        (tag_count,) = struct.unpack(layout.tagnoformat, handle.read(layout.tagnosize))
        handle.seek(min(header + layout.tagnosize + tag_count * layout.tagsize, handle.size))
        (following,) = struct.unpack(layout.offsetformat, handle.read(layout.offsetsize))
    except struct.error:
        return None
    return following
