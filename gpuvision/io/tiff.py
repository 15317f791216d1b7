"""TIFF stacks: find out how many frames a file holds, and whether they lie back to back.

A TIFF is a chain of headers, one a page, and each points to its pixels and to the next header.
tifffile parses the headers and decodes.
"""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile

from gpuvision.io import tiff_decoding, tiff_metadata
from gpuvision.io.byte_file import ByteFile
from gpuvision.io.errors import CutOff, RecordingError, parsing
from gpuvision.io.grey import only_grey
from gpuvision.io.plain import PlainRecording
from gpuvision.io.recording import Channel, Options, Recording, TwinReader
from gpuvision.io.tiff_chain import find_headers
from gpuvision.io.tiff_pages import LAYOUT_TAGS, LENGTHS, OFFSETS, Pages, is_plain_grey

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
    if count > promised:  # a stack of unknown make: refuse mixed pages now, and not in mid-run
        pages.block(0)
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
        self._pages, self.can_lend = pages, first.is_final and is_plain_grey(first)
        if len(self) and not (is_plain_grey(first) and (first.is_final or tiff_decoding.can_decode(first))):
            _ = self[0]  # refuses colour or an unknown codec now, and not in mid-run

    def twin_reader(self, notes: Iterable[slice] = ()) -> TwinReader | None:
        page = self._pages.tiff.pages.first
        if tiff_decoding.can_decode(page):
            return tiff_decoding.twin_reader(self.file, page)
        tags = [tag for tag in page.tags.values() if tag.code not in (*LAYOUT_TAGS, *OFFSETS, *LENGTHS)]
        return super().twin_reader(
            slice(tag.valueoffset, tag.valueoffset + tag.valuebytecount) for tag in tags
        )

    def _read_at(self, out: np.ndarray, numbers: np.ndarray, starts: np.ndarray) -> None:
        if starts.min() >= 0:
            return super()._read_at(out, numbers, starts)
        encoded = [self._pages.encoded(number) for number in numbers.tolist()]
        for _, group in groupby(range(len(out)), lambda place: id(encoded[place][0])):
            places = list(group)
            model, which = encoded[places[0]][0], slice(places[0], places[-1] + 1)
            with parsing(self.path):
                if model is None:
                    super()._read_at(out[which], numbers[which], starts[which])
                elif tiff_decoding.can_decode(model):
                    tiff_decoding.decode(
                        self.file, model, [strips for _, strips in encoded[which]], out[which]
                    )
                else:
                    out[which] = [self._grey(number) for number in numbers[which]]

    def _grey(self, number: int) -> np.ndarray:
        page = self._pages.checked(number)
        pixels = page.asarray(maxworkers=1)
        if is_plain_grey(page):
            return pixels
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
