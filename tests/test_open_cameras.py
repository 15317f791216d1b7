"""The readers that we wrote: Phantom, Photron and Norpix, against pims, pyMRAW and FFmpeg."""

import contextlib
import os
import struct
import tracemalloc

import av
import numpy as np
import pims
import pyMRAW
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuvision as gv
from gpuvision.io.cine_levels import LINEAR_LEVELS
from tests.cameras import write_cine, write_mraw, write_seq

FRAMES = np.random.default_rng(0).integers(0, 4096, (5, 6, 8), dtype=np.uint16)
BY_BITS = {8: FRAMES.astype(np.uint8), 10: FRAMES >> 2, 12: FRAMES, 16: FRAMES}


def as_rgb(frames):
    return np.stack([frames] * 3, axis=-1)


@pytest.mark.parametrize("bits", BY_BITS)
@pytest.mark.parametrize(("flip_h", "flip_v"), [(False, False), (True, False), (False, True), (True, True)])
def test_a_cine_is_flipped_and_linear_unless_raw(tmp_path, bits, flip_h, flip_v):
    frames = BY_BITS[bits]
    path = write_cine(tmp_path / "Größe 1.CINE", frames, bits, flip_h=flip_h, flip_v=flip_v, notes=(8, 13, 8))
    assert_array_equal(gv.open(path, raw=True)[:], frames, strict=True)
    assert_array_equal(list(pims.Cine(str(path))), frames)

    expected = LINEAR_LEVELS[frames] if bits == 10 else frames
    expected = expected[:, :: -1 if flip_v else 1, :: -1 if flip_h else 1]
    recording = gv.open(path)
    assert_array_equal(recording[:], expected, strict=True)
    assert_array_equal(recording[[4, 0, 0]], expected[[4, 0, 0]])
    assert (recording.fps, recording.bit_depth) == (20_000, 8 if bits == 8 else 12)
    assert_allclose(recording.timestamps, np.arange(5) / 20_000 - 0.001, atol=1e-9)


def test_the_ten_bit_table_is_the_formats():
    assert (len(LINEAR_LEVELS), LINEAR_LEVELS.sum()) == (1024, 1_398_175)
    assert LINEAR_LEVELS[[0, 1, 64, 1014, 1023]].tolist() == [2, 5, 64, 4064, 4095]
    assert (np.diff(LINEAR_LEVELS.astype(int)) >= 0).all()


@pytest.mark.parametrize("setup_length", [144, 804, 888, 1560])
def test_an_old_cine_has_a_short_setup_and_a_narrow_table(tmp_path, setup_length):
    recording = gv.open(write_cine(tmp_path / "a.cine", FRAMES, version=0, setup_length=setup_length))
    assert_array_equal(recording[:], FRAMES)
    assert (recording.fps, recording.bit_depth) == (20_000, 12 if setup_length > 896 else 16)
    assert_allclose(recording.times(1, 2), -0.00095, atol=1e-9)


@pytest.mark.parametrize("bits", [8, 16, 24, 48])
def test_cine_rows_may_be_padded_and_grey_may_be_stored_as_colour(tmp_path, bits):
    frames = BY_BITS[8 if bits in (8, 24) else 16][:, :, :7].copy()
    path = write_cine(tmp_path / "a.cine", as_rgb(frames) if bits > 16 else frames, bits)
    assert_array_equal(gv.open(path)[:], frames, strict=True)


@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize("header", [".cih", ".cihx"])
def test_an_mraw_opens_by_either_name_and_equals_pymraw(tmp_path, bits, header):
    header_path = write_mraw(tmp_path / "Größe 1.mraw", BY_BITS[bits], bits, header=header)
    assert_array_equal(pyMRAW.load_video(str(header_path))[0], BY_BITS[bits])
    for path in (header_path, tmp_path / "Größe 1.mraw"):
        recording = gv.open(path)
        assert_array_equal(recording[:], BY_BITS[bits], strict=True)
        assert_array_equal(recording[::-2], BY_BITS[bits][::-2])
        assert (recording.fps, recording.bit_depth) == (20_000, min(bits, 12))
        assert_allclose(recording.timestamps, np.arange(-20, -10, 2) / 20_000)


def test_photron_packs_two_pixels_in_three_bytes(tmp_path):
    write_mraw(tmp_path / "A.MRAW", FRAMES[:1, :1, :2], 12, header=".CIHX")
    (tmp_path / "A.MRAW").write_bytes(bytes.fromhex("ABCDEF"))
    assert gv.open(tmp_path / "A.MRAW")[:].tolist() == [[[2748, 3567]]]


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_header_may_have_other_line_ends_and_decimal_commas(tmp_path, line_end):
    header = write_mraw(tmp_path / "a.mraw", FRAMES)
    text = header.read_text("utf-8").replace("20000", "59,94").replace("\n", line_end)
    header.write_bytes(text.encode("cp1252"))
    assert (gv.open(header).fps, gv.open(header).shape) == (59.94, FRAMES.shape)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Frame : 5", "Frame : 5,000", "'5,000'. Write it in plain digits"),
        ("Image Width : 8", "", "gives no Image Width"),
        ("Width : 8", "Width : 8.5", "Write a whole number"),
        ("Bit : 16", "Bit : 48", "of 48 bits"),
        ("MRaw", "Tiff", "describes Tiff files"),
    ],
)
def test_a_header_that_cannot_be_trusted_is_named(tmp_path, old, new, cause):
    header = write_mraw(tmp_path / "a.mraw", FRAMES)
    header.write_bytes(header.read_bytes().replace(old.encode(), new.encode()))
    with pytest.raises(gv.RecordingError, match=rf"a\.cih .*{cause}"):
        gv.open(tmp_path / "a.mraw")


def test_a_missing_companion_is_named(tmp_path):
    write_mraw(tmp_path / "a.mraw", FRAMES).rename(tmp_path / "b.cih")
    with pytest.raises(FileNotFoundError, match=r"companion, a\.cihx or a\.cih"):
        gv.open(tmp_path / "a.mraw")
    with pytest.raises(FileNotFoundError, match=r"companion, b\.mraw"):
        gv.open(tmp_path / "b.cih")


@pytest.mark.parametrize("version", [3, 5])
@pytest.mark.parametrize("bits", [8, 16])
def test_a_seq_equals_pims(tmp_path, version, bits):
    path = write_seq(tmp_path / "a.SEQ", BY_BITS[bits], version=version)
    recording, peer = gv.open(path), pims.NorpixSeq(str(path))
    assert_array_equal(recording[:], BY_BITS[bits], strict=True)
    assert_array_equal(recording[:], list(peer))
    assert_allclose(recording.timestamps, peer.dump_times_float() - peer.get_time_float(0), atol=1e-6)
    assert (recording.fps, recording.bit_depth) == (50, min(bits, 12))


@pytest.mark.parametrize("write", [write_seq, lambda path, frames: write_cine(path, frames, 24)])
def test_real_colour_is_refused(tmp_path, write):
    assert_array_equal(gv.open(write(tmp_path / "grey", as_rgb(BY_BITS[8])))[:], BY_BITS[8])
    with pytest.raises(gv.RecordingError, match="is in colour"):
        gv.open(write(tmp_path / "colour", as_rgb(BY_BITS[8]) + np.uint8([0, 1, 2])))[:]


# Each writes FRAMES, and returns the file that is then damaged.
WRITERS = {
    "cine": lambda folder: write_cine(folder / "a.cine", FRAMES, setup_length=904),
    "old packed cine": lambda folder: write_cine(folder / "a.cine", FRAMES, 12, version=0, setup_length=904),
    "seq": lambda folder: write_seq(folder / "a.seq", FRAMES, version=3),
    "mraw": lambda folder: write_mraw(folder / "a.mraw", FRAMES, 12).with_suffix(".mraw"),
    "cih": lambda folder: write_mraw(folder / "a.mraw", FRAMES, 12),
    "cihx": lambda folder: write_mraw(folder / "a.mraw", FRAMES, 12, header=".cihx"),
}


@pytest.mark.parametrize("kind", ["cine", "old packed cine", "seq", "mraw"])
def test_a_cut_off_file_says_how_to_read_its_whole_frames(tmp_path, kind):
    path = WRITERS[kind](tmp_path)
    os.truncate(path, path.stat().st_size - 130)
    with pytest.raises(gv.RecordingError, match=r"whole frames: 3\..*partial=True"):
        gv.open(path)
    recording = gv.open(path, partial=True)
    assert_array_equal(recording[:], FRAMES[:3])
    assert len(recording.timestamps) == 3


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_cut_anywhere_is_refused_or_right(tmp_path, kind):
    path = WRITERS[kind](tmp_path)
    for length in range(path.stat().st_size, -1, -3):
        os.truncate(path, length)
        with contextlib.suppress(gv.RecordingError), gv.open(path, partial=True) as recording:
            assert_array_equal(recording[:], FRAMES[: len(recording)], err_msg=f"cut at {length}")


@pytest.mark.parametrize("kind", [kind for kind in WRITERS if kind != "mraw"])
def test_a_fuzzed_header_is_refused_or_read_within_the_file(tmp_path, kind):
    """A changed width can describe another valid file, so what is read is held to the file's size."""
    path = WRITERS[kind](tmp_path)
    whole = path.read_bytes()
    rng = np.random.default_rng(1)
    words = [
        b"\0\0\0\0",
        b"\xff\xff\xff\xff",
        b"\xff\xff\xff\x7f",
        b"\0\0\0\x80",
        b"\1\0\0\0",
        b"9999",
        b"-1e9",
    ]
    meaningful = np.flatnonzero(np.convolve(np.frombuffer(whole, np.uint8) > 0, np.ones(7), "same"))
    refused = 0
    for _ in range(1000):
        damaged = bytearray(whole)
        for place in rng.choice(meaningful, rng.integers(1, 4)):
            word = words[rng.integers(len(words))] if rng.random() < 0.5 else rng.bytes(1)
            damaged[place : place + len(word)] = word
        path.write_bytes(damaged)
        try:
            with gv.open(path, partial=True) as recording:
                assert recording[:].shape == recording.shape
                assert recording[:].size <= len(whole)
                assert len(recording.times()) == len(recording)
        except gv.RecordingError as error:
            assert str(tmp_path) in str(error)
            refused += 1
    assert 0 < refused < 1000


@pytest.mark.parametrize(
    ("kind", "place"), [("cine", 20), ("cine", 48), ("cine", 52), ("seq", 548), ("cih", None)]
)
def test_absurd_sizes_are_refused_without_allocating(tmp_path, kind, place):
    path = WRITERS[kind](tmp_path)
    damaged = bytearray(path.read_bytes().replace(b"Width : 8", b"Width : 8000000000000"))
    if place:
        struct.pack_into("<I", damaged, place, 2**31 - 1)
    path.write_bytes(damaged)
    tracemalloc.start()
    with pytest.raises(gv.RecordingError, match=r"impossible shape|cut off|damaged"):
        gv.open(path, partial=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**21


@pytest.mark.parametrize("name", ["cine_781", "packed_12bpp", "phantom_v12_raw_16bpp", "phantom_v1610"])
def test_real_cines_equal_pims_when_raw_and_ffmpeg_otherwise(recordings, name):
    path = recordings / "cine" / f"{name}.cine"
    recording, peer = gv.open(path), pims.Cine(str(path))
    assert_array_equal(gv.open(path, raw=True)[:], np.array(list(peer)), strict=True)
    assert recording.fps == peer.frame_rate
    assert_allclose(recording.timestamps, [peer.get_time_to_trigger(n) for n in range(len(peer))], atol=1e-6)
    if name == "packed_12bpp":  # FFmpeg does not know the table
        assert_array_equal(recording[:], LINEAR_LEVELS[np.array(list(peer))])
        return
    with av.open(path) as container:
        decoded = np.array([frame.to_ndarray() for frame in container.decode(video=0)])
    assert_array_equal(recording[:], decoded >> (8 * decoded.itemsize - recording.bit_depth))


def test_a_real_bayer_cine_is_refused_unless_raw(recordings):
    path = recordings / "cine" / "invalid_color.cine"
    with pytest.raises(gv.RecordingError, match=r"colour camera.*raw=True"):
        gv.open(path)
    assert gv.open(path, raw=True)[:].shape == (6, 128, 256)


@pytest.mark.filterwarnings("ignore:Not 12bit")
@pytest.mark.parametrize(
    ("name", "fps", "bit_depth", "times"),
    [("ball_12bit.cihx", 30_000, 12, [52, 53]), ("data_showcase.cih", 15_000, 8, [0, 100])],
)
def test_real_mraws_equal_pymraw(recordings, name, fps, bit_depth, times):
    header = recordings / "mraw" / name
    recording = gv.open(header.with_suffix(".mraw"))
    assert_array_equal(recording[:], pyMRAW.load_video(str(header))[0], strict=True)
    assert (recording.fps, recording.bit_depth) == (fps, bit_depth)
    assert_allclose(recording.timestamps[:2] * fps, times)


def test_a_real_seq_equals_pims(recordings):
    path = recordings / "other" / "sample_norpix6.seq"
    recording, peer = gv.open(path), pims.NorpixSeq(str(path))
    assert_array_equal(recording[:], list(peer))
    assert_allclose(recording.timestamps, peer.dump_times_float() - peer.get_time_float(0), atol=1e-6)


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [("Width : 8", "Width : 4", "room for 6 frames"), ("Type : Mono", "Type : RawBayer", "colour camera")],
)
def test_a_photron_header_that_does_not_fit_grey_pixels_is_refused(tmp_path, right, wrong, cause):
    header = write_mraw(tmp_path / "a.mraw", np.ones((3, 4, 8), np.uint16))
    header.write_bytes(header.read_bytes().replace(right.encode(), wrong.encode()))
    with pytest.raises(gv.RecordingError, match=cause):
        gv.open(header)
