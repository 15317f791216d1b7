"""Where each TIFF page's pixels are, and whether it is like the first.

Parsing a header takes longer than reading a frame. So tifffile parses one, and every header whose bytes
match it, in all that describes the pixels, is known to be alike. No page is read without that check.
"""

import math
import threading
from typing import NamedTuple

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile, TiffPage, TiffTag

from gpuvision.io.byte_file import ByteFile
from gpuvision.io.errors import RecordingError, parsing

BLOCK = 1024  # headers that are checked together
BLOCKS_KEPT = 16  # each thread of a run reads its own stretch
# Size, bits, compression, colour, bit order, samples, strips, planes, predictor, palette, tiles, type, JPEG
LAYOUT_TAGS = {256, 257, 258, 259, 262, 266, 277, 278, 284, 317, 320, 322, 323, 338, 339, 347, 32997}
OFFSETS, LENGTHS = (273, 324), (279, 325)  # of strips, or of tiles
DESCRIPTION = 270


def is_plain_grey(page: TiffPage) -> bool:
    """Whether the stored values are the pixels. To ImageJ, a palette is only a way to display them."""
    return page.ndim == 2 and (page.photometric != PHOTOMETRIC.PALETTE or page.parent.is_imagej)


class Block(NamedTuple):
    starts: np.ndarray  # of each page's pixels, or -1 if they need decoding
    # For each of those: a parsed page that is like it, and the start and length of each strip or tile
    encoded: dict[int, tuple[TiffPage, np.ndarray]]


class Pages:
    def __init__(self, file: ByteFile, tiff: TiffFile, headers: np.ndarray) -> None:
        self.file, self.tiff, self.headers = file, tiff, headers
        self._first = tiff.pages.first
        self._blocks: dict[int, Block] = {}
        self._lock = threading.Lock()
        tiff.filehandle.set_lock(True)  # the threads share its position

    def whole(self, number: int) -> TiffPage | None:
        """The page, parsed, if the file has all of its pixels."""
        try:
            with self.tiff.filehandle.lock:
                self.tiff.filehandle.seek(int(self.headers[number]))
                page = TiffPage(self.tiff, index=0) if number else self._first
        except Exception:  # a damaged header can fail anywhere in the parser
            return None
        # tifffile fills a missing strip with zeros, which would pass for a dark frame.
        strips = zip(page.dataoffsets, page.databytecounts, strict=False)
        present = [0 < start < start + length <= self.file.size for start, length in strips]
        return page if all(present) and len(present) >= math.prod(page.chunked) else None

    def checked(self, number: int) -> TiffPage:
        """The page, parsed. One that cannot be a frame of this recording is refused."""
        page, first, path = self.whole(number), self._first, self.file.path
        if page is None:
            raise RecordingError(f"Frame {number} of {path} is cut off or damaged. Export it again.")
        if (
            page.shape != first.shape
            or page.dtype != first.dtype
            or page.bitspersample != first.bitspersample
        ):
            raise RecordingError(
                f"{path} has pages of different sizes or types: page 0 is {first.shape} "
                f"{first.dtype} and page {number} is {page.shape} {page.dtype}. "
                "Read pages that match with tifffile.imread(path, key=range(start, stop))."
            )
        if page.imagedepth > 1 or '"truncated": true' in page.description:
            raise RecordingError(
                f"Page {number} of {path} holds a stack of its own. Save it with a page for each frame."
            )
        return page

    def encoded(self, number: int) -> tuple[TiffPage | None, np.ndarray]:
        return self.block(number // BLOCK).encoded.get(number % BLOCK, (None, self.headers[:0]))

    def starts(self, numbers: np.ndarray) -> np.ndarray:
        """Where each page's pixels start, or -1 if they need decoding."""
        blocks, within = np.divmod(numbers, BLOCK)
        if len(touched := set(blocks.tolist())) == 1:
            return self.block(touched.pop()).starts[within]
        starts = np.empty_like(within)
        for block in touched:
            starts[blocks == block] = self.block(block).starts[within[blocks == block]]
        return starts

    def block(self, index: int) -> Block:
        with self._lock:
            if index not in self._blocks:
                if len(self._blocks) == BLOCKS_KEPT:
                    del self._blocks[next(iter(self._blocks))]
                with parsing(self.file.path):
                    self._blocks[index] = self._check(index * BLOCK)
            return self._blocks[index]

    def _check(self, first: int) -> Block:
        headers, form = self.headers[first : first + BLOCK], self.tiff.tiff
        count = len(headers)
        block = Block(np.full(count, -1), {})
        is_left, stored = np.ones(count, bool), np.empty((count, 0), np.uint8)
        while len(left := np.flatnonzero(is_left)):
            model = self.checked(first + left[0])
            link_at = form.tagnosize + self.file.unpack(form.tagnoformat, model.offset)[0] * form.tagsize
            if stored.shape[1] < link_at + form.offsetsize:
                stored = self.file.gather(headers, link_at + form.offsetsize)
            telling = stored[left][:, telling_bytes(model)]
            alike = left[(telling == telling[0]).all(axis=1)]
            alike, strips = self._strips(model, alike, stored[alike])

            linked = alike[first + alike + 1 < len(self.headers)]
            links = stored[linked, link_at : link_at + form.offsetsize].view(form.offsetformat)[:, 0]
            if (links != self.headers[first + linked + 1]).any():
                raise RecordingError(f"The pages of {self.file.path} are not where it says. Export it again.")
            if model.is_final and is_plain_grey(model):
                from_start = strips - strips[:, :1] * [1, 0]
                is_in_line = (from_start == from_start[0]).all(axis=(1, 2))
                block.starts[alike[is_in_line]] = strips[is_in_line, 0, 0]
            for place in np.flatnonzero(block.starts[alike] < 0).tolist():
                block.encoded[alike.item(place)] = model, strips[place, : math.prod(model.chunked)]
            is_left[alike] = False
        return block

    def _strips(
        self, model: TiffPage, alike: np.ndarray, stored: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of pages with these headers, the first being `model`: those that are whole, and their strips."""
        parsed = np.array(list(zip(model.dataoffsets, model.databytecounts, strict=False)), np.int64)
        tags = [model.tags.get(codes[model.is_tiled]) for codes in (OFFSETS, LENGTHS)]
        if len(alike) > 1 and all(tags):
            strips = np.stack(
                [self._values(tag, tag.offset - model.offset, stored) for tag in tags if tag], -1
            )
            if np.array_equal(strips[0], parsed):  # or else tifffile had to mend the header
                is_whole = (strips > 0).all(axis=(1, 2)) & (strips.sum(axis=2) <= self.file.size).all(axis=1)
                return alike[is_whole], strips[is_whole]
        return alike[:1], parsed[np.newaxis]

    def _values(self, tag: TiffTag, entry_at: int, stored: np.ndarray) -> np.ndarray:
        """A tag's numbers, for each header. They are in its entry if they fit, and else it points to them."""
        form, length = self.tiff.tiff, tag.valuebytecount
        values = stored[:, entry_at + form.tagsize - form.offsetsize : entry_at + form.tagsize]
        if length > form.offsetsize:
            values = self.file.gather(values.view(form.offsetformat)[:, 0].astype(np.int64), length)
        return values[:, :length].view(f"{form.byteorder}u{length // tag.count}").astype(np.int64)


def telling_bytes(page: TiffPage) -> list[int]:
    """Which bytes of the page's header say how its pixels are stored, counting from the header's start."""
    form = page.parent.tiff
    places = [*range(form.tagnosize)]
    for tag in page.tags.values():  # an entry is a code, a type, a count, and then values or where they are
        has_count = tag.code in (*OFFSETS, *LENGTHS, DESCRIPTION)
        length = form.tagsize if tag.code in LAYOUT_TAGS else 4 + form.offsetsize * has_count
        places += range(tag.offset - page.offset, tag.offset - page.offset + length)
    return places
