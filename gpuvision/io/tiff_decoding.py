"""Compressed grey pages, by `lzw.py` or libtiff. They are quicker than tifffile, and let other threads run.

libtiff would walk the whole chain to find a page. So it is given a small TIFF of only the wanted strips.
"""

import operator
import struct

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, TiffPage, TiffTag

from gpuvision.io import lzw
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
    if height % min(model.rowsperstrip, height) and count > 1:  # otherwise the pages are one tall image
        for place in range(count):
            decode(file, model, strips[place : place + 1], out[place : place + 1])
        return
    starts, lengths = np.concatenate(strips).T
    is_first = np.append(True, starts[1:] != (starts + lengths)[:-1])  # of strips that lie back to back
    spans = zip(
        starts[is_first].tolist(), np.add.reduceat(lengths, is_first.nonzero()[0]).tolist(), strict=True
    )
    parts = [file.read(start, length, is_promised=True) for start, length in spans]
    places, tall = np.stack([lengths.cumsum() - lengths, lengths], 1), out.reshape(count * height, width)
    if not lzw.decode(model, parts, places, tall):
        imagecodecs.tiff_decode(b"".join([_header(model, places, len(tall)), *parts]), out=tall)


def _header(model: TiffPage, places: np.ndarray, height: int) -> bytes:
    """Of a BigTIFF with one page, up to its first strip."""
    order, rows = model.parent.byteorder, min(model.rowsperstrip, model.imagelength)
    lengths = places[:, 1].astype(f"{order}u8")
    entries = {256: model.imagewidth, 257: height, 258: model.bitspersample, 259: model.compression, 262: 1}
    entries |= {273: 0, 278: rows, 279: 0, 317: model.predictor, 339: model.sampleformat}
    lists_at = 32 + 20 * len(entries)  # after the entries come the strips' starts, and then their lengths
    starts = (lists_at + 2 * lengths.nbytes + places[:, 0]).astype(lengths.dtype)
    # A list of one number is kept in its entry.
    entries[273], entries[279] = (
        (lists_at, lists_at + starts.nbytes) if len(starts) > 1 else (starts[0], lengths[0])
    )
    parts = [struct.pack(f"{order}2sHHHQQ", b"II" if order == "<" else b"MM", 43, 8, 0, 16, len(entries))]
    for tag, value in entries.items():
        parts.append(struct.pack(f"{order}HHQQ", tag, LONG8, len(starts) if tag in (273, 279) else 1, value))
    return b"".join([*parts, bytes(8), starts.tobytes(), lengths.tobytes()])


def twin_reader(file: ByteFile, model: TiffPage) -> TwinReader:
    """A twin has one page, whose header is like the model's, wherever it lies."""
    form = model.parent.tiff
    link_at = form.tagnosize + file.unpack(form.tagnoformat, model.offset)[0] * form.tagsize
    telling = operator.itemgetter(*telling_bytes(model), *range(link_at, link_at + form.offsetsize))
    signature, expected = (
        file.read(0, form.offsetsize),
        telling(file.read(model.offset, link_at + form.offsetsize)),
    )

    def values(tag: TiffTag, stored: bytes, header: int) -> np.ndarray:
        at = header + tag.offset - model.offset + form.tagsize - form.offsetsize
        at = (
            struct.unpack_from(form.offsetformat, stored, at)[0]
            if tag.valuebytecount > form.offsetsize
            else at
        )
        return np.frombuffer(stored, f"{form.byteorder}u{tag.valuebytecount // tag.count}", tag.count, at)

    def read(path: str, out: np.ndarray) -> bool:
        with open(path, "rb", buffering=0) as twin:
            stored = twin.read()
        try:
            (header,) = struct.unpack_from(form.offsetformat, stored, form.offsetsize)
            if not stored.startswith(signature) or telling(memoryview(stored)[header:]) != expected:
                return False
            places = np.stack([values(model.tags[code], stored, header) for code in (273, 279)], 1)
            return (
                lzw.decode(model, [stored], places, out)
                or imagecodecs.tiff_decode(stored, out=out) is not None
            )
        except (struct.error, LookupError, ValueError, OverflowError, imagecodecs.TiffError):
            return False  # the slow way says what is wrong

    return read
