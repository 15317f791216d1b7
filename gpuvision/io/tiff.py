"""TIFF stacks: find out how many frames a file holds, and whether they lie back to back.

A TIFF is a chain of headers, one a page, and each points to its pixels and to the next header. Every
page is a frame here, whatever series its writer put it in. tifffile parses the headers and decodes.
"""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np

from gpuvision.io.plain import PlainRecording
from gpuvision.io.recording import Options, Recording, RecordingError, parsing
from gpuvision.io.tiff_chain import find_headers
from gpuvision.io.tiff_pages import PagedRecording, Pages, is_plain_grey

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

NAME = "TIFF"

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # both byte orders, classic and BigTIFF
# Parsing a header takes longer than reading a small frame, so opening checks only this many, evenly spread.
PAGES_CHECKED_ON_OPENING = 256
SECONDS_IN = {
    "sec": 1,
    "s": 1,
    "ms": 1e-3,
    "msec": 1e-3,
    "us": 1e-6,
    "usec": 1e-6,
    "\\u00B5s": 1e-6,
    "µs": 1e-6,
    "min": 60,
}


def recognises(path: Path, head: bytes) -> bool:
    """Whether the file starts as a TIFF does."""
    return head.startswith(SIGNATURES)


def read(path: Path, options: Options) -> Recording:
    """Open the stack: as one array if its pixels lie back to back, otherwise page by page."""
    with parsing(path):
        pages = Pages(path)
        try:
            recording = _open_stack(pages)
        except BaseException:
            pages.close()
            raise
    if isinstance(recording, PlainRecording):
        pages.close()
    return recording


def _open_stack(pages: Pages) -> Recording:
    first = pages.first
    headers, next_header = find_headers(pages.file)
    description = _description(pages.file)
    fps = _fps(description)
    promised = _promised_frames(pages, description)
    complete = next_header == 0

    # ImageJ and tifffile put all the pixels after the first header, and the other headers last or nowhere.
    if len(headers) < promised and first.is_final and is_plain_grey(first):
        second_header = headers[1] if len(headers) > 1 else next_header
        if second_header == 0 or second_header >= first.dataoffsets[0] + promised * first.nbytes:
            if complete and len(headers) > 1:
                raise RecordingError(
                    f"{pages.path} joins stacks that have one header each. Save each in a file of its own."
                )
            return _plain(pages, promised, fps, complete)

    count = len(headers)
    while count and not pages.is_whole(headers[count - 1]):
        count -= 1
    complete = complete and count == len(headers) >= promised
    numbers = np.linspace(0, count - 1, min(count, PAGES_CHECKED_ON_OPENING)).round()
    checked = {number: pages.checked(number, headers[number]) for number in map(int, numbers)}
    if checked and all(_lies_in_line(page, number, first) for number, page in checked.items()):
        return _plain(pages, count, fps, complete)
    return PagedRecording(pages, headers, count, fps=fps, complete=complete)


def _description(file: TiffFile) -> dict[str, Any]:
    """What ImageJ, OME or tifffile noted about the whole stack in its first header."""
    if file.is_ome:
        return _as_imagej(file)
    if file.imagej_metadata:
        return file.imagej_metadata
    try:
        return json.loads(file.pages.first.shaped_description or "{}")
    except json.JSONDecodeError:
        return {}


def _as_imagej(file: TiffFile) -> dict[str, Any]:
    """OME's axes and interval under ImageJ's names. Its planes may be in other files, so none is promised."""
    pixels = ElementTree.fromstring(file.ome_metadata or "").find(".//{*}Pixels")
    noted = {} if pixels is None else pixels.attrib
    return {
        "ImageJ": "",
        "frames": int(noted.get("SizeT", 1)),
        "slices": int(noted.get("SizeZ", 1)),
        "channels": int(noted.get("SizeC", 1)) // file.pages.first.samplesperpixel,
        "finterval": float(noted.get("TimeIncrement", 0)),
        "tunit": noted.get("TimeIncrementUnit", "s"),
    }


def _promised_frames(pages: Pages, description: dict[str, Any]) -> int:
    """How many frames the first header says that there are, at least."""
    if pages.first.is_stk:  # MetaMorph has one header too, with an entry for each frame in this tag
        return pages.first.tags["UIC2tag"].count
    if "ImageJ" in description:
        axes = [description.get(name, 1) for name in ("frames", "slices", "channels")]
        count = description.get("images", 1)
    else:
        axes = [length for length in description.get("shape", []) if length != 1]
        count = max(1, math.prod(axes) // pages.first.size)
        axes = axes[: -pages.first.ndim]
    if sum(length > 1 for length in axes) > 1:
        raise RecordingError(
            f"{pages.path} has channels or slices as well as frames. "
            "Choose one sequence from it, such as tifffile.imread(path)[:, 0]."
        )
    return count


def _fps(description: dict[str, Any]) -> float | None:
    # The interval comes first: it is ImageJ's calibration, while its "fps" may be just a playback rate.
    interval = description.get("finterval")
    unit = SECONDS_IN.get(description.get("tunit", "sec"))
    if isinstance(interval, int | float) and interval > 0 and unit is not None:
        return 1 / (interval * unit)
    fps = description.get("fps")
    return float(fps) if isinstance(fps, int | float) and fps > 0 else None


def _lies_in_line(page: TiffPage, number: int, first: TiffPage) -> bool:
    expected_offset = first.dataoffsets[0] + number * first.nbytes
    return page.is_final and is_plain_grey(page) and page.dataoffsets[0] == expected_offset


def _plain(pages: Pages, count: int, fps: float | None, complete: bool) -> Recording:
    first = pages.first
    shape = (count, first.imagelength, first.imagewidth)
    stored = np.dtype(first.dtype).newbyteorder(pages.file.byteorder)
    return PlainRecording(pages.path, shape, stored, first.dataoffsets[0], fps=fps, complete=complete)
