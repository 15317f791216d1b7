"""gv.open, on files written here by several libraries and on real recordings."""

import contextlib
import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from gpuvision import io
from gpuvision.io import RecordingError
from gpuvision.io.plain import PlainRecording

ROOT = Path(__file__).parents[1]
RECORDINGS = Path(os.environ.get("GPUVISION_RECORDINGS", ROOT.parent / "shared" / "recordings"))
real = pytest.mark.skipif(not RECORDINGS.is_dir(), reason="no recordings: set GPUVISION_RECORDINGS")

FRAMES = np.random.default_rng(0).integers(1, 4096, (5, 6, 7), dtype=np.uint16)
BYTES = FRAMES.astype(np.uint8)


def tiff(**options):
    return lambda path, frames: tifffile.imwrite(path, frames, **options)


def npy(arrange):
    return lambda path, frames: np.save(path, arrange(frames))


def appended(path, frames):
    for frame in frames:
        tifffile.imwrite(path, frame, append=True)


def two_series(path, frames):
    tifffile.imwrite(path, frames[:2])
    tifffile.imwrite(path, frames[2:], append=True, photometric="minisblack")


def as_rgb(frames):
    return np.stack([frames] * 3, axis=-1)


WRITERS = {
    "plain.tif": tiff(),
    "no metadata.tif": tiff(metadata=None),
    "big-endian.tif": tiff(byteorder=">"),
    "bigtiff.tif": tiff(bigtiff=True),
    "imagej.tif": tiff(imagej=True),
    "imagej one header.tif": tiff(imagej=True, truncate=True, byteorder=">"),
    "tifffile one header.tif": tiff(truncate=True),
    "ome.tif": tiff(ome=True),
    "deflate.tif": tiff(compression="zlib", predictor=True, rowsperstrip=2),
    "tiled.tif": tiff(tile=(16, 16)),
    "appended.tif": appended,
    "two series.tif": two_series,
    "grey as rgb.tif": lambda path, frames: tifffile.imwrite(path, as_rgb(frames)),
    "opencv lzw.tif": lambda path, frames: cv2.imwritemulti(str(path), list(frames)),
    "Größe 1.TIFF": tiff(),
    "plain.npy": npy(np.asarray),
    "fortran.npy": npy(np.asfortranarray),
    "big-endian.npy": npy(lambda frames: frames.astype(frames.dtype.newbyteorder(">"))),
}


def written(folder, name, frames=FRAMES):
    WRITERS[name](folder / name, frames)
    return folder / name


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("frames", [FRAMES, BYTES], ids=["uint16", "uint8"])
def test_every_kind_of_stack_gives_its_frames(tmp_path, name, frames):
    with io.open(written(tmp_path, name, frames)) as recording:
        assert (recording.shape, recording.dtype, recording.fps) == (frames.shape, frames.dtype, None)
        assert_array_equal(recording[:], frames, strict=True)
        assert_array_equal(recording[[3, 0]], frames[[3, 0]])
        assert_array_equal(list(recording), frames)
        assert_array_equal(np.asarray(recording), frames)


@pytest.mark.parametrize("name", ["plain.tif", "no metadata.tif", "imagej.tif", "big-endian.tif"])
def test_contiguous_stacks_need_no_decoding(tmp_path, name):
    frames = FRAMES.astype(np.float32)
    recording = io.open(written(tmp_path, name, frames))
    assert isinstance(recording, PlainRecording)
    assert_array_equal(recording[:], frames, strict=True)


@pytest.mark.parametrize("name", ["plain.npy", "fortran.npy", "deflate.tif"])
def test_keys_work_as_in_numpy(tmp_path, name, monkeypatch):
    monkeypatch.setattr(io.recording, "PIECE_BYTES", 2 * FRAMES[0].nbytes)
    recording = io.open(written(tmp_path, name))
    s = np.s_
    keys = [0, -1, np.uint8(2), s[1:4], s[::-2], s[9:], [], [4, 4, -5], [[0, 1], [2, 3]], range(2), (), ...]
    keys += [s[1, 2, 3], s[:, 2], s[::2, 1:3, ::-1], s[..., 2], s[..., 1, 2, 3], s[1, ..., None], s[3:3, 1]]
    keys += [s[[0, 1], [2, 3]], s[1, :, [2, 3]], s[:, [1, 2], None, [3, 4]], FRAMES[:, 0, 0] > 2000]
    for key in keys:
        assert_array_equal(recording[key], FRAMES[key], strict=True, err_msg=str(key))
    for key in [5, -6, [0, 5], 1.5, "area", [True, False], s[0, 0, 0, 0], s[:, 6]]:
        with pytest.raises(IndexError):
            recording[key]


@pytest.mark.parametrize("name", ["plain.npy", "deflate.tif", "opencv lzw.tif"])
def test_threads_share_a_recording(tmp_path, name):
    recording = io.open(written(tmp_path, name))
    numbers = np.arange(300) % len(FRAMES)
    with ThreadPoolExecutor(8) as threads:
        assert_array_equal(list(threads.map(recording.__getitem__, numbers)), FRAMES[numbers])


@pytest.mark.parametrize("name", ["plain.npy", "deflate.tif"])
def test_frames_are_copies_that_outlive_the_recording(tmp_path, name):
    with io.open(str(written(tmp_path, name))) as recording:
        recording[0][:] = 0
        frame = recording[0]
    assert_array_equal(frame, FRAMES[0])
    assert repr(recording) == f"<Recording '{name}': 5×6×7 uint16>"
    with pytest.raises(ValueError, match="closed"):
        recording[0]


@pytest.mark.parametrize("metadata", [{"finterval": 5e-5}, {"finterval": 0.05, "tunit": "ms"}, {"fps": 2e4}])
def test_the_frame_rate_comes_from_the_file(tmp_path, metadata):
    tifffile.imwrite(tmp_path / "a.tif", FRAMES, imagej=True, metadata=metadata)
    assert io.open(tmp_path / "a.tif").fps == pytest.approx(20_000)


@pytest.mark.parametrize(
    ("suffix", "stored"),
    [(suffix, FRAMES[0]) for suffix in ("png", "pgm", "tif")]
    + [(suffix, BYTES[0]) for suffix in ("png", "pgm", "bmp")]
    + [(suffix, as_rgb(BYTES[0])) for suffix in ("png", "bmp", "tif")]
    + [("png", np.dstack([as_rgb(BYTES[0]), BYTES[1]])), ("jpg", np.full((8, 8), 90, np.uint8))],
)
def test_one_image_is_one_grey_frame(tmp_path, suffix, stored):
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), stored)
    assert_array_equal(io.open(tmp_path / f"a.{suffix}")[:], np.atleast_3d(stored)[None, ..., 0], strict=True)


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif"])
def test_a_grey_palette_is_looked_up(tmp_path, suffix):
    image = Image.fromarray(BYTES[0])
    image.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
    image.save(tmp_path / f"a.{suffix}")
    assert_array_equal(io.open(tmp_path / f"a.{suffix}")[0], 255 - BYTES[0], strict=True)


def test_a_metamorph_stack_gives_every_plane(tmp_path):
    planes = len(FRAMES)
    tags = [(33628, 4, 2, (0, 0)), (33629, 5, planes, (1, 1) * planes)]
    tifffile.imwrite(tmp_path / "a.stk", FRAMES[0], extratags=tags, metadata=None)
    with (tmp_path / "a.stk").open("ab") as file:
        file.write(FRAMES[1:].tobytes())
    assert_array_equal(io.open(tmp_path / "a.stk")[:], FRAMES)


def test_an_animated_png_gives_every_frame(tmp_path):
    first, *rest = map(Image.fromarray, BYTES)
    first.save(tmp_path / "a.png", save_all=True, append_images=rest)
    assert_array_equal(io.open(tmp_path / "a.png")[:], BYTES)


def test_deep_pixels_are_never_rescaled(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5\n# 12 bits\n7 6\n4095\n" + FRAMES[0].astype(">u2").tobytes())
    assert_array_equal(io.open(tmp_path / "a.pgm")[0], FRAMES[0], strict=True)
    cv2.imwrite(str(tmp_path / "a.png"), as_rgb(FRAMES[0]))
    with pytest.raises(RecordingError, match="cut to 8 bits"):
        io.open(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_colour_is_refused(tmp_path, suffix):
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), np.dstack(BYTES[:3]))
    with pytest.raises(RecordingError, match=rf"a\.{suffix} is in colour.*Take one channel"):
        io.open(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_anywhere_is_refused_or_right(tmp_path, name):
    whole = written(tmp_path, name).read_bytes()
    cut = tmp_path / "cut"
    for length in range(0, len(whole), 7):
        cut.write_bytes(whole[:length])
        with contextlib.suppress(RecordingError), io.open(cut) as recording:
            assert_array_equal(recording[:], FRAMES, err_msg=f"cut at {length}")
        with contextlib.suppress(RecordingError), io.open(cut, partial=True) as recording:
            assert_array_equal(recording[:], FRAMES[: len(recording)], err_msg=f"cut at {length}")


@pytest.mark.parametrize("name", ["plain.npy", "plain.tif", "imagej one header.tif", "appended.tif"])
def test_a_cut_off_stack_says_how_to_read_its_whole_frames(tmp_path, name):
    path = written(tmp_path, name)
    pixels = FRAMES[3].byteswap() if "imagej" in name else FRAMES[3]
    os.truncate(path, path.read_bytes().index(pixels.tobytes()) + 10)
    with pytest.raises(RecordingError, match=f"{name} is cut off; whole frames: 3.*partial=True"):
        io.open(path)
    assert_array_equal(io.open(path, partial=True)[:], FRAMES[:3])


@pytest.mark.parametrize("name", ["plain.npy", "appended.tif"])
def test_a_file_cut_after_opening_is_an_error(tmp_path, name):
    path = written(tmp_path, name, FRAMES.repeat(50, axis=2).repeat(50, axis=1))
    recording = io.open(path)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(RecordingError, match=name):
        recording[:]


def test_a_chain_of_headers_that_loops_is_an_error(tmp_path):
    path = written(tmp_path, "appended.tif")
    with tifffile.TiffFile(path) as file:
        last_link = file.pages.next_page_offset
    damaged = bytearray(path.read_bytes())
    struct.pack_into("<I", damaged, last_link, 8)
    path.write_bytes(damaged)
    with pytest.raises(RecordingError, match="whole frames: 5"):
        io.open(path)


def test_pages_of_different_sizes_are_named(tmp_path):
    appended(tmp_path / "a.tif", [FRAMES[0], FRAMES[1].T, FRAMES[2]])
    with pytest.raises(RecordingError, match=r"a\.tif has pages of different sizes.*page 1 is \(7, 6\)"):
        io.open(tmp_path / "a.tif")


def test_an_ome_stack_has_its_rate(tmp_path):
    metadata = {"axes": "TYX", "TimeIncrement": 50.0, "TimeIncrementUnit": "µs"}
    tifffile.imwrite(tmp_path / "a.ome.tif", FRAMES, metadata=metadata)
    assert io.open(tmp_path / "a.ome.tif").fps == pytest.approx(20_000)


@pytest.mark.parametrize("name", ["imagej.tif", "tiled.tif", "ome.tif"])
def test_a_damaged_tiff_header_is_a_recording_error(tmp_path, name):
    path = written(tmp_path, name)
    whole, refused = path.read_bytes(), 0
    for place in range(8, 200):
        path.write_bytes(whole[:place] + b"\0" + whole[place + 1 :])
        try:
            with io.open(path) as recording:
                recording[:]
        except RecordingError as error:
            refused += name in str(error)
    assert refused


@pytest.mark.parametrize("kind", [{}, {"imagej": True}, {"ome": True}])
def test_channels_are_not_mistaken_for_frames(tmp_path, kind):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([FRAMES, FRAMES], axis=1), **kind)
    with pytest.raises(RecordingError, match="channels or slices"):
        io.open(tmp_path / "a.tif")


def test_what_is_not_a_recording_is_named(tmp_path):
    (tmp_path / "empty.tif").touch()
    (tmp_path / "notes.tif").write_text("not a picture")
    (tmp_path / "folder").mkdir()
    np.save(tmp_path / "objects.npy", np.full((2, 2, 2), None))
    np.save(tmp_path / "channels.npy", np.stack([FRAMES, FRAMES]))
    (tmp_path / "cut.png").write_bytes(cv2.imencode(".png", FRAMES[0])[1][:80].tobytes())
    for name, error, cause in [
        ("missing.tif", FileNotFoundError, "does not exist"),
        ("folder", RecordingError, "is a folder with no images"),
        ("empty.tif", RecordingError, "is empty"),
        ("notes.tif", RecordingError, "is not in a format"),
        ("objects.npy", RecordingError, "holds object values"),
        ("channels.npy", RecordingError, "has shape"),
        ("cut.png", RecordingError, "is cut off"),
    ]:
        with pytest.raises(error, match=f"{name} {cause}"):
            io.open(tmp_path / name)
    with pytest.raises(TypeError, match="path"):
        io.open(FRAMES)


def test_arrays_of_no_frames_and_of_one_image(tmp_path):
    assert io.open(written(tmp_path, "plain.npy", FRAMES[:0]))[:].shape == (0, 6, 7)
    assert_array_equal(io.open(written(tmp_path, "fortran.npy", FRAMES[0]))[:], FRAMES[:1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_memory_stays_flat_and_decoders_load_late(tmp_path):
    np.lib.format.open_memmap(tmp_path / "long.npy", "w+", np.uint8, (1500, 512, 512))  # 375 MiB of holes
    script = """
import re, sys, pathlib
from gpuvision import io
def peak_mib():
    return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) // 1024
before = peak_mib()
recording = io.open(sys.argv[1])
assert sum(1 for frame in recording) == len(recording[:, 5, 5]) == 1500
assert not {"tifffile", "imageio"} & set(sys.modules)
print(peak_mib() - before)
"""
    growth = subprocess.check_output([sys.executable, "-c", script, tmp_path / "long.npy"], cwd=ROOT)
    assert int(growth) < 64


@real
@pytest.mark.parametrize("name", ["meltpool-nist/frames.tif", "other/tiff_stack.tif"])
def test_real_stacks_equal_tifffile(name):
    assert_array_equal(io.open(RECORDINGS / name)[:], tifffile.imread(RECORDINGS / name), strict=True)


@real
def test_real_images_equal_opencv():
    paths = [*RECORDINGS.glob("meltpool-cmu/*.png"), *RECORDINGS.glob("boat/*.pgm")]
    assert len(paths) == 11
    for path in paths:
        assert_array_equal(io.open(path)[:], cv2.imread(str(path), cv2.IMREAD_UNCHANGED)[None], strict=True)
