"""Every kind of video gives the same pixels wherever reading starts, and the camera's rate if known."""

import multiprocessing
import os
import sys

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuvision as gv
from gpuvision.io import video
from tests.cameras import write_mraw, write_palette_avi

COUNT = 5 * video.NEAR
ROWS, COLUMNS = np.indices((32, 48))
# A moving ramp, so that frames are coded from their neighbours, and no two are alike.
SCENE = np.array([(3 * COLUMNS + n) % 200 + (n // 10 == ROWS) * 50 for n in range(COUNT)], np.uint8)


def grey_palette(levels):
    return np.stack([np.full(256, 255), levels, levels, levels], axis=1).astype(np.uint8)


def write(path, codec, pixel_format, palette_of=lambda number: np.arange(256)[::-1], **options):
    with av.open(path, "w") as container:
        stream = container.add_stream(
            codec, rate=25, width=48, height=32, pix_fmt=pixel_format, options=options
        )
        stream.codec_context.gop_size = 30
        if codec in ("mpeg4", "mpeg2video"):
            stream.codec_context.max_b_frames = 2
        if codec == "libx265":
            stream.options = {"x265-params": "log-level=none", "preset": "ultrafast"}
        for number, frame in enumerate(SCENE):
            if pixel_format == "pal8":
                picture = av.VideoFrame.from_ndarray((frame, grey_palette(palette_of(number))), "pal8")
            else:
                picture = av.VideoFrame.from_ndarray(frame, "gray").reformat(format=pixel_format)
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def assert_same_from_anywhere(path, frames):
    for number in (COUNT - 1, 209, 181, video.NEAR + 1):
        with gv.open(path) as recording:  # a new decoder, whose first act is to seek
            assert_array_equal(recording[number], frames[number], err_msg=f"frame {number}")
    with gv.open(path) as recording:
        for number in np.random.default_rng(0).integers(COUNT, size=25):
            assert_array_equal(recording[number], frames[number], err_msg=f"frame {number}")


@pytest.mark.parametrize(
    "kind",
    [
        *("avi rawvideo pal8", "avi rawvideo gray", "avi rawvideo bgr24", "avi rawvideo yuyv422"),
        *("avi msrle pal8", "avi png pal8", "avi msvideo1 rgb555le", "avi huffyuv yuv422p", "avi ffv1 gray"),
        *("avi utvideo yuv420p", "avi mjpeg yuvj420p", "avi mpeg4 yuv420p", "avi msmpeg4 yuv420p"),
        *("avi libx264 yuv420p", "mov rawvideo pal8", "mov smc pal8", "mov qtrle gray", "mov png gray"),
        *("mov prores yuv422p10le", "mp4 libx264 yuv420p", "mp4 libx265 yuv420p", "mp4 mpeg4 yuv420p"),
        *("mkv ffv1 gray16le", "mkv libx264 yuv420p", "webm libvpx yuv420p", "webm libvpx-vp9 yuv420p"),
        *("mpg mpeg1video yuv420p", "mpg mpeg2video yuv420p", "ts mpeg2video yuv420p", "ts libx264 yuv420p"),
        "wmv wmv2 yuv420p",
    ],
)
def test_a_seek_gives_what_decoding_from_the_start_does(tmp_path, kind):
    ending, codec, pixel_format = kind.split()
    path = write(tmp_path / f"a.{ending}", codec, pixel_format)
    with gv.open(path) as recording:
        frames = recording[:]
    expected = 255 - SCENE if pixel_format == "pal8" else SCENE
    scale = 2 ** (recording.bit_depth - 8)
    assert np.abs(frames / scale - expected).mean(axis=(1, 2)).max() < 8
    assert_same_from_anywhere(path, frames)


@pytest.mark.parametrize("palette", [range(256), range(255, -1, -1)], ids=["grey", "inverted"])
def test_a_cameras_palette_avi_is_right_from_anywhere(tmp_path, palette):
    path = write_palette_avi(tmp_path / "a.avi", SCENE, palette=palette)
    assert_same_from_anywhere(path, np.array(palette)[SCENE])


def test_a_palette_may_change_on_the_way(tmp_path):
    def palette_of(number):
        return np.arange(256) // (1 if number < 100 else 2)

    path = write(tmp_path / "a.avi", "rawvideo", "pal8", palette_of)
    assert_same_from_anywhere(path, [palette_of(number)[frame] for number, frame in enumerate(SCENE)])


@pytest.mark.parametrize("ending", [".cih", ".CIHX"])
def test_a_photron_avi_has_the_cameras_rate(tmp_path, ending):
    header = write_mraw(tmp_path / "shot 1.2.mraw", SCENE[:9], 8, header=ending)
    header.write_bytes(header.read_bytes().replace(b"MRaw", b"AVI").replace(b"Mraw", b"Avi"))
    path = write_palette_avi(tmp_path / "shot 1.2.avi", SCENE[:9])
    recording = gv.open(path)
    assert recording.fps == 20_000
    assert recording.frame_numbers(0, 3).tolist() == [-20, -18, -16]
    assert_allclose(recording.timestamps, np.arange(-20, -2, 2) / 20_000)
    assert gv.open(write_palette_avi(tmp_path / "shot 1.20.avi", SCENE[:9])).fps == 30

    os.truncate(path, path.stat().st_size // 2)
    assert gv.open(path, partial=True).fps == 20_000
    write_palette_avi(path, SCENE[:5])
    with pytest.raises(gv.RecordingError, match=r"has 5 frames, but .* says 9.*fps="):
        gv.open(path).times()
    assert (gv.open(path).fps, len(gv.open(path)[:])) == (None, 5)
    assert gv.open(path, fps=4).times(0, 3).tolist() == [0, 0.25, 0.5]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_reads_on_with_decoders_of_its_own(tmp_path):
    recording = gv.open(write(tmp_path / "a.mp4", "libx264", "yuv420p"))
    frames, _ = recording[:9], recording[0]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(recording[1:9], frames[1:]), daemon=True
    )
    child.start()
    child.join(120)  # only so that a hang fails
    assert child.exitcode == 0


@pytest.mark.parametrize(
    "kind", ["rawvideo yuv420p", "libx264 yuv444p", "rawvideo bgr24", "png rgb48be", "png pal8"]
)
def test_every_level_becomes_the_grey_that_is_documented(tmp_path, kind):
    codec, pixel_format = kind.split()
    random, path = np.random.default_rng(0), tmp_path / "a.avi"
    picture = av.VideoFrame(50, 32, pixel_format)
    for plane in picture.planes:
        plane.update(random.bytes(plane.buffer_size))
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=25, width=50, height=32, pix_fmt=pixel_format)
        container.mux([*stream.encode(picture), *stream.encode()])
    with av.open(path) as container:
        (frame,) = container.decode(video=0)
    if "yuv" in kind:
        expected = frame.reformat(format="gray", dst_color_range="JPEG").to_ndarray()
    else:
        expected = (
            frame.to_ndarray(format="rgb48le" if "48" in kind else "rgb24") @ [77, 150, 29] + 128
        ) >> 8
    assert_array_equal(gv.open(path)[0], expected)


def test_threads_read_their_own_stretches_of_a_video_of_key_frames(tmp_path):
    recording = gv.open(write(tmp_path / "a.avi", "mjpeg", "yuvj420p"))
    assert not recording.is_read_in_order
    assert gv.open(write(tmp_path / "b.avi", "mpeg4", "yuv420p")).is_read_in_order
    change = gv.pipeline(lambda frame: {"change": abs(frame - gv.delay(frame)).sum()})
    program = change.compile(SCENE.shape[1:], "uint8", backend="cpu", threads=3, batch=4)
    assert_array_equal(program.run(recording)["change"], program.run(recording[:])["change"])


@pytest.mark.parametrize("kind", ["mjpeg yuvj420p", "rawvideo gray"])
def test_an_avi_with_a_lost_frame_keeps_the_numbers_of_the_others(tmp_path, kind):
    path = write(tmp_path / "a.avi", *kind.split())
    whole, stored = gv.open(path)[:], bytearray(path.read_bytes())
    with av.open(path) as container:
        header = container.streams.video[0].index_entries[20].pos
    stored[header : header + 8] = bytes(8)
    path.write_bytes(stored)
    with pytest.raises(gv.RecordingError, match="is damaged"):
        gv.open(path)[:-1]
    assert_array_equal(gv.open(path)[21:], whole[21:])


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "libx264"), ("a.ts", "mpeg4")])
def test_stamps_that_are_guessed_and_seeks_that_miss_a_key_frame(tmp_path, name, codec):
    path = write(tmp_path / name, codec, "yuv420p", bf="0")
    with av.open(path) as container:
        decoded = [each.reformat(format="gray", dst_color_range="JPEG") for each in container.decode(video=0)]
    frames = np.stack([each.to_ndarray() for each in decoded])
    assert_array_equal(gv.open(path)[:], frames)
    assert_same_from_anywhere(path, frames)
