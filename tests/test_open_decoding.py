"""Our own loops for PNGs and cameras' pixels give what other readers do, at awkward sizes."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuvision as gv
from gpuvision.io import packed, png
from gpuvision.io.cine_levels import LINEAR_LEVELS
from tests.cameras import write_cine, write_mraw

RANDOM = np.random.default_rng(0)


def as_png(lines, width, depth):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header, stored = struct.pack(">IIB4x", width, len(lines), depth), zlib.compress(lines.tobytes())
    chunks = [(b"IHDR", header), (b"IDAT", stored[:9]), (b"IDAT", stored[9:]), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*each) for each in chunks)


def any_lines(width, depth, first_filter=0):
    """Small differences half the time, so that Paeth's three guesses often tie."""
    lines = RANDOM.integers(
        RANDOM.choice([3, 256], (60, 1)), size=(60, 1 + width * depth // 8), dtype="uint8"
    )
    lines[:, 0] = [first_filter, *RANDOM.integers(5, size=59)]
    return lines


@pytest.mark.parametrize("depth", [8, 16])
@pytest.mark.parametrize("width", [1, 2, 67, 300])
def test_every_filter_of_a_png_is_undone_as_libpng_does(depth, width):
    for first_filter in range(5):
        encoded = as_png(any_lines(width, depth, first_filter), width, depth)
        expected = cv2.imdecode(np.frombuffer(encoded, "uint8"), cv2.IMREAD_UNCHANGED)
        assert_array_equal(png.decode(encoded), expected, strict=True)


DAMAGE = {
    "an unknown filter": lambda lines: as_png(np.where(np.arange(60)[:, None] == 7, 5, lines), 40, 8),
    "too few pixels": lambda lines: as_png(lines[:, :-1], 40, 8),
    "a changed byte": lambda lines: (
        (whole := as_png(lines, 40, 8))[:900] + bytes([whole[900] ^ 1]) + whole[901:]
    ),
    "a vast width": lambda lines: as_png(lines, 2**31 - 1, 8),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_png_is_refused(tmp_path, damage):
    (tmp_path / "a.png").write_bytes(DAMAGE[damage](any_lines(40, 8)))
    with pytest.raises(gv.RecordingError, match=r"a\.png"):
        gv.open(tmp_path / "a.png")


@pytest.mark.parametrize("shape", [(2, 2), (4, 9), (6, 22), (9, 36), (40, 132)])
@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("is_flipped", [False, True])
def test_a_cines_wanted_rows_are_right(tmp_path, monkeypatch, shape, bits, is_flipped):
    monkeypatch.setattr(packed, "FEW_BYTES", 0)
    stored = RANDOM.integers(2**bits, size=(5, *shape), dtype="uint8" if bits == 8 else "uint16")
    recording = gv.open(write_cine(tmp_path / "a.cine", stored, bits, flip_v=is_flipped))
    frames = (LINEAR_LEVELS[stored] if bits == 10 else stored)[:, :: -1 if is_flipped else 1]
    assert_array_equal(recording[:], frames)
    for rows in (slice(0, 1), slice(1, shape[0])):
        lent = [piece[:, rows].copy() for piece in recording.lend(1, 5, 3, rows)]
        assert_array_equal(np.concatenate(lent), frames[1:, rows])


def test_a_band_of_a_packed_mraw_is_right(tmp_path):
    frames = RANDOM.integers(4096, size=(5, 200, 130), dtype="uint16")
    recording = gv.open(write_mraw(tmp_path / "a.mraw", frames, 12))
    assert_array_equal(next(recording.lend(1, 5, 4, slice(71, 80)))[:, 71:80], frames[1:, 71:80])
