"""TIFF's LZW, over twice as quick as libtiff's, which spells out each string a byte at a time.

Each code past the 256 bytes and two commands stands for an earlier string and the byte that followed it. So
it is a stretch of what has been decoded already, and is copied from there.
"""

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, PREDICTOR, TiffPage

from gpuvision.io import compiled
from gpuvision.translator.intrinsics import Pointer, copy_bytes, on_stack
from gpuvision.translator.vectors import vector

CLEAR, END, CODES = 256, 257, 4096
AT_ONCE = 16  # bytes that are copied


def decode(model: TiffPage, parts: list[bytes], places: np.ndarray, out: np.ndarray) -> bool:
    """Fill an image from strips with these starts and lengths in the joined parts, or leave it to libtiff."""
    if model.compression != COMPRESSION.LZW or model.predictor > PREDICTOR.HORIZONTAL:
        return False
    size = min(model.rowsperstrip, model.imagelength) * out[0].nbytes
    if len(places) * size < out.nbytes or places.sum(axis=1, dtype=float).max() > sum(map(len, parts)):
        return False
    stored = np.frombuffer(b"".join([*parts, bytes(2)]), np.uint8)  # a code is cut from three bytes
    room = np.empty(CLEAR + size + 2 * CODES, np.uint8)
    places, target = np.ascontiguousarray(places, np.int64), out.view(np.uint8)
    if not compiled.run(_decode, stored, places, room, size, target, out.nbytes):
        return False
    if not out.dtype.newbyteorder(model.parent.byteorder).isnative:
        out.byteswap(inplace=True)
    if model.predictor == PREDICTOR.HORIZONTAL:
        differences = out.view(f"u{out.itemsize}")
        imagecodecs.delta_decode(differences, out=differences)
    return True


def _decode(stored: Pointer, places: Pointer, room: Pointer, size: int, out: Pointer, total: int) -> int:
    starts, lengths = on_stack(CODES + 1, np.int64), on_stack(CODES + 1, np.int64)
    for byte in range(CLEAR):
        room[byte], starts[byte], lengths[byte] = byte, byte, 1
    for strip in range((total + size - 1) // size):
        bit, wanted = 8 * places[2 * strip], min(size, total - strip * size)
        stop, at, codes, width = bit + 8 * places[2 * strip + 1], CLEAR, END + 1, 9
        if stop == bit or stored[bit >> 3] != CLEAR >> 1:  # as from writers before TIFF 6
            return 0
        while at < CLEAR + wanted:
            if bit + width > stop:
                return 0
            window = stored[bit >> 3] << 16 | stored[(bit >> 3) + 1] << 8 | stored[(bit >> 3) + 2]
            code = window >> (24 - width - (bit & 7)) & ((1 << width) - 1)
            bit += width
            if code == CLEAR:
                codes, width = END + 1, 9
                continue
            if code == END or code >= codes:
                return 0
            start, length = starts[code], lengths[code]
            for done in range(0, length, AT_ONCE):
                room[at + done] = vector(room, start + done, AT_ONCE)
            room[at + length - 1] = room[start + length - 1]  # it may have been the first that was written
            starts[codes], lengths[codes] = at, length + 1
            at, codes = at + length, min(codes + 1, CODES)
            if codes == 1 << width and codes < CODES:
                width += 1
        copy_bytes(out, strip * size, room, CLEAR, wanted)
    return 1
