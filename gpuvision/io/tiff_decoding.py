"""Compressed grey pages, by libtiff, which is twice as quick as tifffile and lets other threads run.

libtiff would walk the whole chain to find a page. So it is given a small TIFF of only the wanted strips.
"""

import operator
import struct

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, TiffPage

from gpuvision.io.byte_file import ByteFile
from gpuvision.io.recording import TwinReader
from gpuvision.io.tiff_pages import is_plain_grey, telling_bytes

CODECS = COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.PACKBITS
LONG8 = 16  # a type of entry, in a BigTIFF


def can_decode(page: TiffPage) -> bool:
    is_usual = page.bitspersample in (8, 16, 32) and page.fillorder == 1 and not page.is_tiled
    return is_usual and page.compression in CODECS and is_plain_grey(page)


def decode(file: ByteFile, model: TiffPage, strips: list[np.ndarray], out: np.ndarray) -> None:
    """Fill `out` from pages that are like `model`. Each has its strips' starts and lengths."""
    count, height, width = out.shape
    rows = min(model.rowsperstrip, height)
    if height % rows and count > 1:  # otherwise the pages are one tall image
        for place in range(count):
            decode(file, model, strips[place : place + 1], out[place : place + 1])
        return
    places, order = np.concatenate(strips), model.parent.byteorder
    lengths = places[:, 1].astype(f"{order}u8")
    entries = {256: width, 257: count * height, 258: model.bitspersample, 259: model.compression, 262: 1}
    entries |= {273: 0, 278: rows, 279: 0, 317: model.predictor, 339: model.sampleformat}
    lists_at = 32 + 20 * len(
        entries
    )  # the header, the entries, the strips' starts, their lengths, the strips
    starts = (lists_at + 2 * lengths.nbytes + lengths.cumsum() - lengths).astype(lengths.dtype)
    # A list of one number is kept in its entry.
    entries[273], entries[279] = (
        (lists_at, lists_at + starts.nbytes) if len(starts) > 1 else (starts[0], lengths[0])
    )
    parts = [struct.pack(f"{order}2sHHHQQ", b"II" if order == "<" else b"MM", 43, 8, 0, 16, len(entries))]
    for tag, value in entries.items():
        parts.append(struct.pack(f"{order}HHQQ", tag, LONG8, len(starts) if tag in (273, 279) else 1, value))
    parts += [bytes(8), starts.tobytes(), lengths.tobytes()]
    parts += [file.read(start, length, is_promised=True) for start, length in places.tolist()]
    imagecodecs.tiff_decode(b"".join(parts), out=out.reshape(count * height, width))


def twin_reader(file: ByteFile, model: TiffPage) -> TwinReader:
    """A twin has one page, whose header is like the model's, wherever it lies."""
    form = model.parent.tiff
    link_at = form.tagnosize + file.unpack(form.tagnoformat, model.offset)[0] * form.tagsize
    telling = operator.itemgetter(*telling_bytes(model), *range(link_at, link_at + form.offsetsize))
    signature, expected = (
        file.read(0, form.offsetsize),
        telling(file.read(model.offset, link_at + form.offsetsize)),
    )

    def read(path: str, out: np.ndarray) -> bool:
        with open(path, "rb", buffering=0) as twin:
            stored = twin.read()
        try:
            (header,) = struct.unpack_from(form.offsetformat, stored, form.offsetsize)
            is_twin = stored.startswith(signature) and telling(memoryview(stored)[header:]) == expected
            return is_twin and imagecodecs.tiff_decode(stored, out=out) is not None
        except (struct.error, IndexError, imagecodecs.TiffError):  # the slow way says what is wrong
            return False

    return read
