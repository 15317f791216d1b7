"""`channel=`: one channel, or the luma, of a colour file or folder."""

import pickle

import av
import cv2
import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
from typer.testing import CliRunner

import gpuvision as gv
from gpuvision.cli import app
from tests.cameras import write_cine, write_mraw, write_seq

RGB = np.random.default_rng(0).integers(0, 256, (3, 16, 20, 3), np.uint8)


def folder_of_pngs(path):
    path.mkdir()
    for number, image in enumerate(RGB):
        cv2.imwrite(str(path / f"f{number}.png"), image[..., ::-1])


def hdf5(path):
    with h5py.File(path, "w") as file:
        file["frames"] = RGB


def video(path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 25, width=20, height=16, pix_fmt="bgr0")
        for image in RGB:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())


WRITERS = {
    "shots": folder_of_pngs,
    "a.npy": lambda path: np.save(path, RGB),
    "a.tif": lambda path: tifffile.imwrite(path, RGB, photometric="rgb"),
    "planes.tif": lambda path: tifffile.imwrite(
        path, np.moveaxis(RGB, 3, 1), photometric="rgb", planarconfig=2
    ),
    "a.h5": hdf5,
    "a.mkv": video,
    "a.cine": lambda path: write_cine(path, RGB[..., ::-1], 24),
    "a.seq": lambda path: write_seq(path, RGB[..., ::-1]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_channel_and_the_luma(tmp_path, name):
    WRITERS[name](tmp_path / name)
    for number, colour in enumerate(["red", "green", "blue"]):
        for channel in (number, colour):
            with gv.open(tmp_path / name, channel=channel) as frames:
                np.testing.assert_array_equal(frames[:], RGB[..., number], strict=True)
    with gv.open(tmp_path / name, channel="luma") as frames, pickle.loads(pickle.dumps(frames)) as again:
        np.testing.assert_allclose(again[:] * 1.0, [cv2.cvtColor(f, cv2.COLOR_RGB2GRAY) for f in RGB], 0, 1)
    with pytest.raises(gv.RecordingError, match="0 to 2"):
        gv.open(tmp_path / name, channel=3)[0]


def test_grey_stays_itself_and_unnamed_channels_need_a_number(tmp_path):
    grey = np.arange(65536, dtype="uint16").reshape(1, 256, 256)
    for stored in (grey, np.stack([grey] * 3, -1)):
        np.save(tmp_path / "grey.npy", stored)
        for channel in ("luma", "blue", 1):
            np.testing.assert_array_equal(gv.open(tmp_path / "grey.npy", channel=channel)[:], grey)
    tifffile.imwrite(tmp_path / "inks.tif", RGB[..., [0, 1, 2, 0]], photometric="separated")
    np.testing.assert_array_equal(gv.open(tmp_path / "inks.tif", channel=2)[:], RGB[..., 2])
    with pytest.raises(gv.RecordingError, match="Give a number"):
        gv.open(tmp_path / "inks.tif", channel="red")
    for wrong in ("grean", -1, 0.5, True):
        with pytest.raises(ValueError, match="red, green, blue, luma"):
            gv.open(tmp_path / "inks.tif", channel=wrong)


def test_the_command_line_takes_a_channel(tmp_path):
    folder_of_pngs(tmp_path / "shots")
    (tmp_path / "job.py").write_text(
        "import gpuvision as gv\ntotal = gv.pipeline(lambda f: {'sum': f.sum()})"
    )
    command = ["run", f"{tmp_path}/job.py:total", f"{tmp_path}/shots", "-o", f"{tmp_path}/out.csv"]
    assert "--channel" in CliRunner().invoke(app, command).output
    assert CliRunner().invoke(app, [*command, "--channel", "2", "--backend", "reference"]).exit_code == 0
    assert pd.read_csv(tmp_path / "out.csv")["sum"].tolist() == RGB[..., 2].sum((1, 2)).tolist()


SITES = np.random.default_rng(1).integers(0, 4096, (4, 3, 8, 10), np.uint16)  # R, G, B, and blue's G


def mosaic(pattern):
    frames = np.empty((3, 16, 20), np.uint16)
    for place, colour in enumerate(pattern):
        is_by_blue = colour == "G" and pattern[place ^ 1] == "B"
        frames[:, place // 2 :: 2, place % 2 :: 2] = SITES[3 if is_by_blue else "RGB".index(colour)]
    return frames


@pytest.mark.parametrize("flips", [(), (1,), (2,), (1, 2)])
@pytest.mark.parametrize(("cfa", "pattern", "bits"), [(3, "GBRG", 16), (4, "RGGB", 12)])
def test_a_bayer_cine_gives_each_colours_own_sites(tmp_path, cfa, pattern, bits, flips):
    path = write_cine(
        tmp_path / "a.cine", mosaic(pattern), bits, cfa=cfa, flip_v=1 in flips, flip_h=2 in flips
    )
    for channel, sites in zip(["red", "green", "blue", 3], SITES, strict=True):
        recording = pickle.loads(pickle.dumps(gv.open(path, channel=channel)))
        np.testing.assert_array_equal(recording[:], np.flip(sites, flips), strict=True)
        np.testing.assert_array_equal(gv.open(path, channel=channel, raw=True)[:], sites)
        assert (recording.fps, recording.bit_depth, recording.frame_numbers()[0]) == (20_000, 12, -20)


@pytest.mark.parametrize("pattern", ["RGGB", "GRBG", "GBRG", "BGGR"])
def test_a_bayer_mraw_is_told_its_pattern(tmp_path, pattern):
    header = write_mraw(tmp_path / "a.mraw", mosaic(pattern), 12)
    header.write_bytes(header.read_bytes().replace(b"Mono", b"RawBayer"))
    with pytest.raises(gv.RecordingError, match=r"which colour.*bayer="):
        gv.open(header, channel="red")
    for channel in range(4):
        np.testing.assert_array_equal(gv.open(header, channel=channel, bayer=pattern)[:], SITES[channel])
    luma = [cv2.cvtColor(np.dstack(rgb), cv2.COLOR_RGB2GRAY) for rgb in SITES[:3].swapaxes(0, 1)]
    np.testing.assert_allclose(gv.open(header, channel="luma", bayer=pattern)[:] * 1.0, luma, atol=1)


def test_a_real_bayer_cines_colours_are_ffmpegs(recordings):
    path = recordings / "cine" / "invalid_color.cine"
    with av.open(path) as container:
        rgb = next(container.decode(video=0)).to_ndarray(format="rgb24")
    for channel in range(3):
        assert gv.open(path, channel=channel)[0].mean() == pytest.approx(rgb[..., channel].mean(), abs=1.5)
