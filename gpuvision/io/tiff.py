"""TIFF stacks: find out how many frames a file holds, and whether they lie back to back.

A TIFF is a chain of headers, one a page, and each points to its pixels and to the next header.
tifffile parses the headers and decodes.
"""

import math
from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile

from gpuvision.io import tiff_metadata
from gpuvision.io.byte_file import ByteFile
from gpuvision.io.errors import CutOff, RecordingError, parsing
from gpuvision.io.grey import only_grey
from gpuvision.io.plain import PlainRecording
from gpuvision.io.recording import Channel, Options, Recording
from gpuvision.io.tiff_chain import find_headers
from gpuvision.io.tiff_pages import BLOCK, Pages, is_plain_grey

NOT_COLOUR = "If it is meant as 3 or 4 grey frames, write it with photometric='minisblack'."


def read(path: Path, options: Options) -> Recording:
    """Open the stack, with what its writer noted of its axes and times."""
    file = ByteFile(path)
    try:
        tiff = TiffFile(path)
        file.closing.enter_context(tiff)
        first = tiff.pages.first
    except Exception as error:  # a damaged header can fail anywhere in the parser
        raise CutOff(f"{path} has a cut-off or damaged header. Copy or export it again.") from error
    with parsing(path):
        if first.dtype is None or first.dtype.kind not in "buif" or first.size == 0:
            raise CutOff(f"{path} is cut off or holds no usable pixels. Export it again as grey frames.")
        noted = tiff_metadata.description(tiff)
        promised = noted.get("images", 1)
        headers, next_header = find_headers(file, first, promised)
        pages = Pages(file, tiff, headers)
        recording = _open_stack(pages, next_header, promised, options.channel)
        labels, recording.timing = tiff_metadata.labels_and_timing(pages, noted, len(recording))
    listed = min(map(len, labels.values()), default=len(recording))
    if listed < len(recording):  # the camera stopped before it had indexed its last pages
        recording.shape, recording.complete = (listed, *recording.shape[1:]), False
    recording.labels = {axis: values[: len(recording)] for axis, values in labels.items()}
    return recording


def _open_stack(pages: Pages, next_header: int, promised: int, channel: Channel) -> Recording:
    first, headers, complete = pages.tiff.pages.first, pages.headers, next_header == 0
    size = first.imagelength, first.imagewidth
    stored = np.dtype(first.dtype).newbyteorder(pages.tiff.byteorder)

    # ImageJ and tifffile put all the pixels after the first header, and the other headers last or nowhere.
    if len(headers) < promised and first.is_final and is_plain_grey(first):
        second_header = headers[1] if len(headers) > 1 else next_header
        if second_header == 0 or second_header >= first.dataoffsets[0] + promised * first.nbytes:
            if complete and len(headers) > 1:
                raise RecordingError(
                    f"{pages.file.path} joins stacks that have one header each. Save each on its own."
                )
            return PlainRecording(
                pages.file, (promised, *size), stored, first.dataoffsets[0], complete=complete
            )

    count = len(headers)
    while count and pages.whole(count - 1) is None:
        count -= 1
    pages.headers = headers[:count]
    return PagedRecording(
        pages, (count, *size), stored, channel, complete and count == len(headers) >= promised
    )


class PagedRecording(PlainRecording):
    """A TIFF with a header for each frame. A page that is compressed, packed or in colour is decoded."""

    def __init__(
        self, pages: Pages, shape: tuple[int, int, int], stored: np.dtype, channel: Channel, complete: bool
    ) -> None:
        first = pages.tiff.pages.first
        super().__init__(
            pages.file,
            shape,
            stored,
            pages.starts,
            channel=channel,
            bit_depth=first.bitspersample,
            complete=complete,
        )
        self._pages = pages
        if len(self) and pages.block(0).starts[0] < 0:
            _ = self[0]  # refuses colour or an unknown codec now, and not in mid-run

    def _read_at(self, out: np.ndarray, numbers: np.ndarray, starts: np.ndarray) -> None:
        if starts.min() >= 0:
            return super()._read_at(out, numbers, starts)
        with parsing(self.path):
            for place, number in enumerate(numbers.tolist()):
                if starts[place] >= 0:
                    super()._read_at(*(each[place : place + 1] for each in (out, numbers, starts)))
                else:
                    self._decode_page(out[place], number)

    def _decode_page(self, out: np.ndarray, number: int) -> None:
        model, strips = self._pages.block(number // BLOCK).encoded[number % BLOCK]
        if not is_plain_grey(model):
            out[:] = self._grey(number)
            return
        for index, (start, length) in enumerate(strips[: math.prod(model.chunked)].tolist()):
            stored = self.file.read(start, length, is_promised=True)
            pixels, (*_, top, left, _), _ = model.decode(stored, index, jpegtables=model.jpegtables)
            assert pixels is not None
            part = out[top : top + pixels.shape[1], left : left + pixels.shape[2]]
            part[:] = pixels[0, : part.shape[0], : part.shape[1], 0]  # a tile may reach past the frame

    def _grey(self, number: int) -> np.ndarray:
        page = self._pages.checked(number)
        pixels = page.asarray(maxworkers=1)
        if page.colormap is not None and page.ndim == 2:
            # TIFF stores a palette in 16 bits, though some writers fill only the low byte.
            palette = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
            channels = palette.T[pixels.astype(np.intp)]
        else:
            channels = np.moveaxis(pixels, page.axes.index("S"), -1)
        is_rgb = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE) or (
            page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
        )
        if isinstance(self._channel, str) and channels.shape[-1] > 2 and not is_rgb:
            raise RecordingError(f"The channels of {self.path} are not red, green and blue. Give a number.")
        return only_grey(channels, f"Frame {number} of {self.path}", self._channel, NOT_COLOUR)
