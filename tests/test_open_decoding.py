"""Our own loops for PNGs and cameras' pixels give what other readers do, at awkward sizes."""

import io
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import gpuvision as gv
from gpuvision.io import compiled, lzw, packed, png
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


@pytest.mark.parametrize("channels", [(), (3,)])
def test_no_changed_bit_of_a_png_changes_a_pixel(tmp_path, channels):
    image = np.random.default_rng(0).integers(0, 4, (9, 30, *channels), "uint8")
    whole = imagecodecs.png_encode(image)
    for at in range(len(whole)):
        (tmp_path / "a.png").write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        with (
            suppress(gv.RecordingError),
            gv.open(tmp_path / "a.png", channel=0 if channels else None) as read,
        ):
            assert_array_equal(read[0], np.atleast_3d(image)[..., 0])


@pytest.mark.parametrize("shape", [(2, 2), (4, 9), (6, 22), (9, 36), (7, 64), (40, 132)])
@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize(("down", "along"), [(1, 1), (1, -1), (-1, 1), (-1, -1)])
def test_a_cines_wanted_rows_are_right(tmp_path, monkeypatch, shape, bits, down, along):
    monkeypatch.setattr(packed, "FEW_BYTES", 0)
    stored = RANDOM.integers(2**bits, size=(5, *shape), dtype="uint8" if bits == 8 else "uint16")
    recording = gv.open(write_cine(tmp_path / "a.cine", stored, bits, flip_v=down < 0, flip_h=along < 0))
    frames = (LINEAR_LEVELS[stored] if bits == 10 else stored)[:, ::down, ::along]
    assert_array_equal(recording[:], frames)
    for rows in (slice(0, 1), slice(1, shape[0])):
        lent = [piece[:, rows].copy() for piece in recording.lend(1, 5, 3, rows)]
        assert_array_equal(np.concatenate(lent), frames[1:, rows])


def test_a_band_of_a_packed_mraw_is_right(tmp_path):
    frames = RANDOM.integers(4096, size=(5, 200, 130), dtype="uint16")
    recording = gv.open(write_mraw(tmp_path / "a.mraw", frames, 12))
    assert_array_equal(next(recording.lend(1, 5, 4, slice(71, 80)))[:, 71:80], frames[1:, 71:80])


PICTURES = {
    "noise": RANDOM.integers(256, size=(3, 150, 201)),  # which fills the table of codes many times
    "flat": np.full((3, 150, 201), 7),  # in which each code stands for the one before, and a byte more
    "stripes": np.resize(RANDOM.integers(3, size=997), (3, 150, 201)),
}


@pytest.mark.parametrize("picture", PICTURES)
@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", ">i4", "<f4"])
@pytest.mark.parametrize("rows", [1, 50, 64, 150])
def test_lzw_is_decoded_without_libtiff(tmp_path, monkeypatch, picture, dtype, rows):
    frames = (PICTURES[picture] * (1 if dtype == "u1" else 201)).astype(dtype)
    options = {"predictor": rows > 50 and "f" not in dtype, "rowsperstrip": rows, "photometric": "minisblack"}
    tifffile.imwrite(tmp_path / "a.tif", frames, compression="lzw", **options)
    (folder := tmp_path / "shots").mkdir()
    for number, frame in enumerate(frames):
        tifffile.imwrite(folder / f"f{number}.tif", frame, compression="lzw", **options)
    monkeypatch.delattr(imagecodecs, "tiff_decode")
    assert_array_equal(gv.open(tmp_path / "a.tif")[:], frames)
    assert_array_equal(gv.open(folder)[:], frames)


def test_damaged_lzw_is_left_to_libtiff_or_read_as_it_reads_it():
    whole = cv2.imencode(".tif", PICTURES["stripes"][0].astype("uint8"))[1].tobytes()
    page, taken = tifffile.TiffFile(io.BytesIO(whole)).pages.first, 0
    places, out = np.stack([page.dataoffsets, page.databytecounts], 1), np.empty(page.shape, page.dtype)
    for at in RANDOM.integers(places[0, 0], places[-1].sum(), 300):
        stored = whole[:at] + RANDOM.bytes(1) + whole[at + 1 :]
        if lzw.decode(page, [stored], places, out):
            assert_array_equal(out, imagecodecs.tiff_decode(stored))
            taken += 1
    assert 0 < taken < 300


def test_threads_that_want_one_loop_at_once_compile_it_once(monkeypatch):
    def loop(number):
        return number

    def compile_slowly(module, **signatures):
        compiles.append(signatures)
        time.sleep(0.02)
        return SimpleNamespace(loop=loop)

    compiles = []
    monkeypatch.setattr(compiled, "compile_module", compile_slowly)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(compiled.run, [loop] * 4, range(4))) == [0, 1, 2, 3]
    assert len(compiles) == 1
