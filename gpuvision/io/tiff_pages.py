"""TIFF pages one at a time: check that each is whole and like the first, and decode it to grey."""

from __future__ import annotations

import threading
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpuvision.io.grey import only_grey
from gpuvision.io.recording import CutOff, Recording, RecordingError, parsing
from gpuvision.io.tiff_chain import Headers

if TYPE_CHECKING:
    from PIL.Image import Image
    from tifffile import TiffPage

# Values of the PhotometricInterpretation tag
WHITE_IS_ZERO = 0
PALETTE = 3
COLOUR_WAY_OUT = (
    "Take one channel of tifffile.imread(path). "
    "If it is meant as 3 or 4 grey frames, write it with photometric='minisblack'."
)


def is_plain_grey(page: TiffPage) -> bool:
    """Whether the stored values are the pixels. To ImageJ, a palette is only a way to display them."""
    return page.ndim == 2 and (page.photometric != PALETTE or page.parent.is_imagej)


class Pages:
    """An open TIFF file, whose pages are found by where their headers start. For one thread at a time."""

    def __init__(self, path: Path) -> None:
        import tifffile

        self.path = path
        self._pillow: Image | None = None
        handle = path.open("rb")
        self._handle = handle
        self.close = weakref.finalize(self, handle.close)
        try:
            self.file = tifffile.TiffFile(handle)
            self.first = self.file.pages.first
        except Exception as error:  # a damaged header can fail anywhere in the parser
            self.close()
            raise CutOff(f"{path} has a cut-off or damaged header. Copy or export it again.") from error
        if self.first.dtype is None or self.first.dtype.kind not in "buif" or self.first.size == 0:
            self.close()
            raise CutOff(f"{path} is cut off or holds no usable pixels. Export it again as grey frames.")

    def is_whole(self, header: int) -> bool:
        """Whether the file has all of the page's pixels."""
        return self._whole_page(header) is not None

    def checked(self, number: int, header: int) -> TiffPage:
        """Parse a page's header, and refuse a page that cannot be a frame of this recording."""
        page = self._whole_page(header)
        if page is None:
            raise RecordingError(f"Frame {number} of {self.path} is cut off or damaged. Export it again.")
        if page.shape != self.first.shape or page.dtype != self.first.dtype:
            raise RecordingError(
                f"{self.path} has pages of different sizes or types: page 0 is {self.first.shape} "
                f"{self.first.dtype} and page {number} is {page.shape} {page.dtype}. "
                "Read pages that match with tifffile.imread(path, key=range(start, stop))."
            )
        if page.imagedepth > 1 or '"truncated": true' in page.description:
            raise RecordingError(
                f"Page {number} of {self.path} holds a stack of its own. Save it with a page for each frame."
            )
        return page

    def grey(self, number: int, header: int) -> np.ndarray:
        """Decode a page to (h, w)."""
        page = self.checked(number, header)
        try:
            pixels = self._decode(page, number)
        except Exception as error:  # each codec has its own kinds of error
            way_out = "Run: pip install imagecodecs" if "imagecodecs" in str(error) else "Export it again."
            raise RecordingError(
                f"Frame {number} of {self.path} cannot be decoded ({error}). {way_out}"
            ) from error
        if is_plain_grey(page):
            return pixels
        if page.colormap is not None and page.ndim == 2:
            channels = _palette(page.colormap)[pixels.astype(np.intp)]
        else:
            channels = np.moveaxis(pixels, page.axes.index("S"), -1)
        return only_grey(channels, f"Frame {number} of {self.path}", COLOUR_WAY_OUT)

    def _whole_page(self, header: int) -> TiffPage | None:
        import tifffile

        self.file.filehandle.seek(header)
        try:
            page = tifffile.TiffPage(self.file, index=0)
        except Exception:  # a damaged header can fail anywhere in the parser
            return None
        # tifffile fills a missing strip with zeros, which would pass for a dark frame.
        strips = list(zip(page.dataoffsets, page.databytecounts, strict=False))
        size = self.file.filehandle.size
        present = [0 < start < start + length <= size for start, length in strips]
        return page if all(present) and len(present) >= np.prod(page.chunked) else None

    def _decode(self, page: TiffPage, number: int) -> np.ndarray:
        import tifffile

        if page.compression in tifffile.TIFF.DECOMPRESSORS or not _pillow_keeps_counts(page):
            return page.asarray(maxworkers=1)
        # LZW is OpenCV's default, and tifffile needs the large imagecodecs for it. Pillow comes with imageio.
        if self._pillow is None:
            import PIL.Image

            self._pillow = PIL.Image.open(self._handle)
        self._pillow.seek(number)
        return np.asarray(self._pillow)


def _pillow_keeps_counts(page: TiffPage) -> bool:
    """Pillow inverts, turns or narrows the pages that fail this test."""
    is_upright = page.tags.valueof("Orientation", 1) == 1
    is_bytes = page.bitspersample == 8 and page.dtype == np.uint8 and page.axes in ("YX", "YXS")
    is_deep_grey = page.bitspersample == 16 and page.dtype == np.uint16 and page.axes == "YX"
    return is_upright and page.photometric != WHITE_IS_ZERO and (is_bytes or is_deep_grey)


def _palette(colormap: np.ndarray) -> np.ndarray:
    """A row of 8-bit RGB for each index. TIFF stores 16 bits, though some writers fill only the low byte."""
    return (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8).T


class PagedRecording(Recording):
    """A TIFF whose pages are compressed, stored as colour, or set apart by their headers."""

    def __init__(
        self, pages: Pages, headers: Headers, count: int, *, fps: float | None, complete: bool
    ) -> None:
        first = pages.first
        shape = (count, first.imagelength, first.imagewidth)
        super().__init__(pages.path, shape, np.dtype(first.dtype), fps=fps, complete=complete)
        self._pages = pages
        self._headers = headers
        self._lock = threading.Lock()  # the threads share one position in the file
        if count and not is_plain_grey(first):
            pages.grey(0, headers[0])  # refuses colour now, rather than in the middle of a run

    def close(self) -> None:
        super().close()
        with self._lock:
            self._pages.close()

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        for position, number in enumerate(numbers.tolist()):
            with self._lock, parsing(self.path):
                out[position] = self._pages.grey(number, self._headers[number])
