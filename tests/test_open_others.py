"""Folders, HDF5, bare pixels, video and long TIFFs, and what all recordings share."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import av
import cv2
import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import gpuvision as gv
from gpuvision.io import Window, tiff_chain
from tests.cameras import write_cine

FRAMES = np.random.default_rng(0).integers(0, 4096, (12, 6, 8), dtype=np.uint16)


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "Prüfung [1] a"
    path.mkdir()
    for number, frame in enumerate(FRAMES):
        (path / f"f{number}.{'PNG' if number == 3 else 'png'}").write_bytes(cv2.imencode(".png", frame)[1])
    return path


def test_a_folder_is_in_natural_order_without_its_strays(folder):
    for name in ("Thumbs.db", "notes.txt", "._f1.png", ".DS_Store"):
        (folder / name).write_text("stray")
    (folder / "older.png").mkdir()
    assert_array_equal(gv.open(folder)[:], FRAMES, strict=True)
    assert_array_equal(gv.open(folder)[[10, 2, 10]], FRAMES[[10, 2, 10]])
    for name in ("background.png", "preview1.jpg"):
        (folder / name).write_text("stray")
    with pytest.warns(UserWarning, match=r"left out: background\.png, preview1\.jpg"):
        assert_array_equal(gv.open(folder)[:], FRAMES)


def test_numbered_strays_and_copies_are_left_out(folder):
    for name in ("dark1.png", "f2 (1).png", "f4 - Copy.png"):
        (folder / name).write_bytes((folder / "f2.png").read_bytes())
    with pytest.warns(UserWarning, match=r"dark1\.png.*3 in all"):
        assert_array_equal(gv.open(folder)[:], FRAMES)


@pytest.mark.parametrize("size", [0, 60])
def test_a_folder_whose_last_file_is_cut_off_gives_the_rest(folder, size):
    os.truncate(folder / "f11.png", size)
    with pytest.raises(gv.RecordingError, match=r"whole frames: 11.*partial=True"):
        gv.open(folder)
    assert_array_equal(gv.open(folder, partial=True)[:], FRAMES[:11])


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
@pytest.mark.parametrize("which", [np.s_[:], 0], ids=["stack", "image"])
def test_an_array_of_rgb_is_grey_or_refused(tmp_path, suffix, which):
    def saved(name, array):
        if suffix == ".npy":
            np.save(tmp_path / f"{name}.npy", array)
        else:
            with h5py.File(tmp_path / f"{name}.h5", "w") as file:
                file["frames"] = array
        return tmp_path / f"{name}{suffix}"

    grey = np.tile(FRAMES, (1, 3, 3))[which]
    assert_array_equal(gv.open(saved("grey", np.stack([grey] * 3, -1)))[:], grey.reshape(-1, 18, 24))
    with pytest.raises(gv.RecordingError, match="is in colour"):
        gv.open(saved("colour", np.stack([grey, grey, grey + 1], -1)))


def test_a_pattern_chooses_images(folder):
    assert_array_equal(gv.open(folder / "f1*")[:], FRAMES[[1, 10, 11]])
    assert_array_equal(gv.open(folder.parent / "*" / "f[24].png")[:], FRAMES[[2, 4]])
    with pytest.raises(FileNotFoundError, match=r"No image .* matches"):
        gv.open(folder / "*.tif")


def test_stacks_in_a_folder_are_joined(tmp_path):
    for name, frames in [("a_2.tif", FRAMES[:5]), ("a_10.tiff", FRAMES[5:11]), ("a_11.tif", FRAMES[11])]:
        tifffile.imwrite(tmp_path / name, frames)
    assert_array_equal(gv.open(tmp_path)[:], FRAMES)
    assert_array_equal(gv.open(tmp_path)[::-5], FRAMES[::-5])


def test_mixed_sizes_and_kinds_are_named(folder):
    (folder / "f5.png").write_bytes(cv2.imencode(".png", FRAMES[5].T)[1])
    with pytest.raises(gv.RecordingError, match=r"mixed sizes.*f0\.png is \(6, 8\).*f5\.png is \(8, 6\)"):
        gv.open(folder)[:]
    for number in range(len(FRAMES)):
        (folder / f"f{number}.bmp").touch()
    with pytest.raises(gv.RecordingError, match=r"Open a pattern: .*f#\.bmp \(12 files\), .*f#\.png"):
        gv.open(folder)


def test_hdf5_finds_its_only_stack_or_asks(tmp_path):
    path = tmp_path / "Größe 1.H5"
    with h5py.File(path, "w") as file:
        file.create_dataset("camera/frames", data=FRAMES.astype(">u2"), compression="gzip").attrs["fps"] = 500
        file["dark"] = FRAMES[0]
        file["power"] = np.arange(12)
    with gv.open(path) as recording:
        assert_array_equal(recording[:], FRAMES, strict=True)
        assert_array_equal(recording[[7, 2, 7]], FRAMES[[7, 2, 7]])
        assert recording.fps == 500
    with gv.open(path, dataset="dark") as recording:
        assert_array_equal(recording[:], FRAMES[:1])
    with pytest.raises(gv.RecordingError, match=r"no frames named 'camera'.*'camera/frames'"):
        gv.open(path, dataset="camera")
    with h5py.File(path, "a") as file:
        file["side"] = FRAMES
    with pytest.raises(gv.RecordingError, match=r"several datasets.*dataset=.*'side' \(12, 6, 8\)"):
        gv.open(path)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(gv.RecordingError, match="cut off"):
        gv.open(path)


def test_bare_pixels_need_a_shape_that_fits(tmp_path):
    path = tmp_path / "dump.bin"
    path.write_bytes(b"hello" + FRAMES.astype(">u2").tobytes())
    for shape in [(6, 8), (12, 6, 8)]:
        assert_array_equal(gv.open(path, shape=shape, dtype=">u2", offset=5)[:], FRAMES, strict=True)
    for options, cause in [
        ({}, "shape=..., dtype=..."),
        ({"dtype": "uint16"}, "Give their shape too"),
        ({"shape": (6, 8)}, "give the pixels' dtype"),
        ({"shape": (6, 8), "dtype": "uint12"}, "not 'uint12'"),
        ({"shape": 48, "dtype": "uint16"}, "shape is"),
        ({"shape": (0, 8), "dtype": "uint16"}, "impossible shape"),
        ({"shape": (6, 8), "dtype": "uint16"}, "whole frames: 12. Check its shape"),
        ({"shape": (12, 6, 8), "dtype": "uint8"}, "holds 24 frames"),
        ({"shape": (6, 8), "dtype": "uint8", "offset": 10**6}, "before its first whole frame"),
    ]:
        with pytest.raises(ValueError, match=cause):
            gv.open(path, **options)


# Each frame is one level with a brighter square, so a frame out of place cannot pass for the right one.
SCENE = np.repeat(np.arange(30, 180, dtype=np.uint8), 32 * 48).reshape(-1, 32, 48)
SCENE[:, 8:24, 16:32] += 50


def write_video(path, codec, pixel_format, frames=SCENE, **container_options):
    with av.open(path, "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate=25, width=48, height=32, pix_fmt=pixel_format)
        stream.codec_context.gop_size = 20
        for frame in frames:
            picture = av.VideoFrame.from_ndarray(frame, "gray" if frame.itemsize == 1 else "gray16le")
            picture.color_range = 2  # full
            range_stored = "MPEG" if pixel_format.startswith("yuv4") else "JPEG"
            container.mux(stream.encode(picture.reformat(format=pixel_format, dst_color_range=range_stored)))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "error"),
    [
        ("Größe: 1.AVI", "rawvideo", "gray", 0),
        ("a.avi", "rawvideo", "bgr24", 0),
        ("a.mkv", "ffv1", "gray", 0),
        ("a.avi", "mjpeg", "yuvj420p", 3),
        ("a.mp4", "libx264", "yuv420p", 3),
        ("a.mkv", "libx264", "yuv420p", 3),
        ("a.avi", "libx264", "yuv420p", 3),
        ("a.ts", "libx264", "yuv420p", 3),
    ],
)
def test_video_is_grey_and_the_same_in_any_order(tmp_path, name, codec, pixel_format, error):
    path = write_video(tmp_path / name, codec, pixel_format)
    recording = gv.open(path)
    assert (recording.shape, recording.dtype, recording.fps) == (SCENE.shape, np.uint8, 25)
    frames = recording[:]
    assert np.abs(frames - SCENE.astype(float)).mean(axis=(1, 2)).max() <= error
    assert_allclose(recording.timestamps, np.arange(len(SCENE)) / 25)
    numbers = np.random.default_rng(0).permutation(len(SCENE))[:40]
    with gv.open(path) as recording, ThreadPoolExecutor(3) as threads:
        assert_array_equal(list(threads.map(recording.__getitem__, numbers)), frames[numbers])


def test_a_title_need_not_be_utf_8(tmp_path):
    path = write_video(tmp_path / "a.avi", "rawvideo", "gray", SCENE[:3])
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Größ".encode("latin-1")))
    assert_array_equal(gv.open(path)[:], SCENE[:3])


def test_deep_video_keeps_its_counts(tmp_path):
    frames = SCENE[:5].astype(np.uint16) * 17
    recording = gv.open(write_video(tmp_path / "a.mkv", "ffv1", "gray16le", frames))
    assert_array_equal(recording[:], frames, strict=True)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "options"),
    [
        ("a.avi", "rawvideo", "gray", {}),
        ("a.mkv", "ffv1", "gray", {}),
        ("a.mkv", "libx264", "yuv420p", {}),
        ("a.wmv", "wmv2", "yuv420p", {}),
        ("a.mp4", "libx264", "yuv420p", {"movflags": "faststart"}),
    ],
)
def test_a_cut_off_video_gives_its_whole_frames(tmp_path, name, codec, pixel_format, options):
    path = write_video(tmp_path / name, codec, pixel_format, **options)
    with gv.open(path) as recording:
        frames = recording[:]
    with av.open(path) as container:
        *stored, cut = list(container.demux(video=0))[:101]
    whole = sum(packet.pos < cut.pos for packet in stored)  # in WMV, many frames share a block
    os.truncate(path, cut.pos + cut.size // 2)
    with pytest.raises(gv.RecordingError, match=r"whole frames: \d+.*partial=True"):
        gv.open(path)
    recording = gv.open(path, partial=True)
    assert whole - 5 <= len(recording) <= len(stored)  # the last few may be stored out of order
    assert_array_equal(recording[:], frames[: len(recording)])


def test_a_bare_stream_of_jpegs_is_not_taken_for_its_first(tmp_path):
    (tmp_path / "a.mjpeg").write_bytes(3 * imagecodecs.jpeg8_encode(np.zeros((16, 16), np.uint8)))
    with pytest.raises(gv.RecordingError, match=r"bare stream of JPEGs.*ffmpeg"):
        gv.open(tmp_path / "a.mjpeg")


def test_a_playlist_named_as_a_video_is_not_followed(tmp_path):
    write_video(tmp_path / "other.avi", "rawvideo", "gray")
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.avi\n")
    with pytest.raises(gv.RecordingError, match=r"a\.mp4 is cut off or damaged"):
        gv.open(tmp_path / "a.mp4")


def test_a_real_video_equals_pyav(recordings):
    path = recordings / "other" / "bulk-water.mov"
    recording = gv.open(path)
    assert recording.shape == (480, 424, 640)
    with av.open(path) as container:
        expected = [
            frame.to_ndarray(format="gray")
            for n, frame in enumerate(container.decode(video=0))
            if n % 95 == 4
        ]
    assert_array_equal([recording[n] for n in range(479, 0, -95)], expected[::-1])


@pytest.mark.parametrize("kind", ["contiguous", "imagej"])
def test_opening_a_long_tiff_does_not_follow_its_whole_chain(tmp_path, monkeypatch, kind):
    frames = np.resize(FRAMES[:11], (3000, 6, 8))
    tifffile.imwrite(tmp_path / "a.tif", frames, imagej=kind == "imagej")
    links = []
    follow = tiff_chain._link
    monkeypatch.setattr(tiff_chain, "_link", lambda *place: links.append(place) or follow(*place))
    recording = gv.open(tmp_path / "a.tif")
    assert len(links) < 10
    assert recording.shape == frames.shape
    assert_array_equal(recording[::-37], frames[::-37])
    tifffile.imwrite(tmp_path / "a.tif", FRAMES[11], append="force")
    assert_array_equal(gv.open(tmp_path / "a.tif")[:], [*frames, FRAMES[11]])


@pytest.mark.parametrize(("name", "module"), [("a.h5", "h5py"), ("a.mp4", "av")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, name, module):
    (tmp_path / name).write_text("frames")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'needs {module}\. Run: pip install "gpuvision\[io\]"'):
        gv.open(tmp_path / name)


def test_optional_libraries_load_late():
    late = "{'av', 'h5py', 'pyarrow', 'dask', 'distributed', 'numba', 'pandas'}"
    script = f"import sys, gpuvision.cli; print({late} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_times_come_from_the_file_or_the_rate(tmp_path):
    np.save(tmp_path / "a.npy", FRAMES)
    assert gv.open(tmp_path / "a.npy").timestamps is None
    assert np.isnan(gv.open(tmp_path / "a.npy").times()).all()
    for path in (tmp_path / "a.npy", write_cine(tmp_path / "a.cine", FRAMES)):
        assert gv.open(path, fps=4).times(2, 4).tolist() == [0.5, 0.75]
    with pytest.raises(ValueError, match="fps is a positive number"):
        gv.open(tmp_path / "a.npy", fps=0)


def test_a_recording_pickles_as_its_path_and_options(tmp_path, monkeypatch):
    write_cine(tmp_path / "a.cine", FRAMES, flip_v=True, count=1200)
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(gv.open("a.cine", raw=True))
    monkeypatch.chdir(tmp_path.parent)
    assert len(pickled) < 1000
    assert_array_equal(pickle.loads(pickled)[:12], FRAMES)
    write_cine(tmp_path / "a.cine", FRAMES)
    with pytest.raises(gv.RecordingError, match="had shape"):
        pickle.loads(pickled)


def test_a_window_reads_the_next_frames_before_they_are_asked_for():
    class Logged:
        shape, dtype = FRAMES.shape, FRAMES.dtype

        def __len__(self):
            return len(FRAMES)

        def __getitem__(self, key):
            reads.append((key.start, key.stop))
            return FRAMES[key]

    reads = []
    with ThreadPoolExecutor(1) as reader:
        window = Window(Logged(), 2, 10, reader)
        assert_array_equal(window[0:3], FRAMES[2:5])
        reader.submit(int).result()
        assert reads == [(2, 5), (5, 8)]
        assert_array_equal(window[3:6], FRAMES[5:8])
        assert_array_equal(window[6:9], FRAMES[8:10])
    assert reads == [(2, 5), (5, 8), (8, 10)]
    assert_array_equal(list(Window(FRAMES, 2, 10)), FRAMES[2:10])
    assert_array_equal(Window(FRAMES, 0, 10)[::-3], FRAMES[9::-3])


def test_memory_is_used_again_only_when_no_view_of_it_is_left(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (9, 512, 512), dtype=np.uint8)
    np.save(tmp_path / "a.npy", frames)
    recording = gv.open(tmp_path / "a.npy")
    corners = [recording[number].T[:2, :2] for number in range(9)]
    assert_array_equal(corners, frames.transpose(0, 2, 1)[:, :2, :2])
    assert len({recording[number].ctypes.data for number in range(9)}) == 1
