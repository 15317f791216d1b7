"""Every frame of a file or folder is read, in order, and none is mixed with another sequence's or misread."""

import struct

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import gpuvision as gv
from gpuvision.io import tiff_pages
from tests.cameras import write_ndtiff
from tests.test_open_folders import places, saved

FRAMES = np.random.default_rng(0).integers(0, 4096, (6, 8, 12), dtype=np.uint16)


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {}])
def test_a_folder_with_channels_in_each_file_is_not_interleaved(tmp_path, kind):
    for time, frame in zip([0, 1, 2, 3, 5, 6], FRAMES, strict=True):
        tifffile.imwrite(
            tmp_path / f"f{time}.tif", np.stack([frame, ~frame]), metadata={"axes": "CYX"}, **kind
        )
    with pytest.raises(gv.RecordingError, match=r"channel \[0 1\].*sequence="):
        gv.open(tmp_path)
    recording = gv.open(tmp_path, sequence={"channel": 1})
    assert_array_equal(recording[:], ~FRAMES)
    assert recording.frame_numbers().tolist() == [0, 1, 2, 3, 5, 6]
    assert len(gv.open(tmp_path, sequence={"channel": "all"})) == 12
    assert len(gv.open(tmp_path / "f0.tif")) == 2


def test_an_ndtiff_of_one_time_point_has_its_other_axis_as_frames(tmp_path):
    axes = [{"time": 0, "repeat": repeat, "level": level} for repeat in range(3) for level in range(2)]
    write_ndtiff(tmp_path / "a_NDTiffStack.tif", FRAMES, axes)
    assert_array_equal(gv.open(tmp_path, sequence={"level": 1})[:], FRAMES[1::2])


@pytest.mark.parametrize("names", ["t0,05 t0,1 t0,15", "t-0,1 t-0,05 t0 t0,05", "run1,9 run1,10 run1,11"])
def test_a_comma_is_read_like_a_dot(tmp_path, names):
    assert places(saved(tmp_path, names.split())) == list(range(len(names.split())))


@pytest.mark.parametrize(
    ("names", "numbering"),
    [
        ("frame-001 frame-002 frame-003 frame4", "counter"),
        ("frame0 frame-001 frame-002", "counter"),
        ("f-2 f-1 f1", "signed"),
        ("f998 f999 f1,000 f1,001", "thousands"),
    ],
)
def test_one_name_cannot_silently_turn_the_order(tmp_path, names, numbering):
    with pytest.raises(gv.RecordingError, match="two orders"):
        gv.open(saved(tmp_path, names.split()))
    assert places(tmp_path, numbering=numbering) == list(range(len(names.split())))


@pytest.mark.parametrize("later", ["run@{:04}", "run.{}", "run_X{}", "run-file{:03}", "run_part{}"])
def test_a_split_recording_starts_with_the_file_that_has_no_number(tmp_path, later):
    for part, name in enumerate(["run", later.format(1), later.format(2)]):
        tifffile.imwrite(tmp_path / f"{name}.tif", FRAMES[2 * part : 2 * part + 2])
    for path in (tmp_path, tmp_path / f"{later.partition('{')[0]}#.tif", tmp_path / "run*"):
        assert_array_equal(gv.open(path)[:], FRAMES)
        assert gv.open(path).frame_numbers().tolist() == list(range(6))


def test_a_pgm_gives_all_of_its_images(tmp_path):
    path = tmp_path / "a.pgm"
    images = [b"P5\n#%s\n12 8\n4095\n" % (b"." * n) + f.astype(">u2").tobytes() for n, f in enumerate(FRAMES)]
    path.write_bytes(b"".join(images) + b"\n")
    assert_array_equal(gv.open(path)[:], FRAMES, strict=True)
    path.write_bytes(b"".join(images)[:-9])
    with pytest.raises(gv.RecordingError, match="whole frames: 5"):
        gv.open(path)
    path.write_bytes(images[0] + images[1].replace(b"12 8", b"8 12"))
    with pytest.raises(gv.RecordingError, match="mixed sizes"):
        gv.open(path)


def test_arrays_saved_to_one_file_are_not_taken_for_the_first(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        for frame in FRAMES:
            np.save(file, frame)
    with pytest.raises(gv.RecordingError, match="several arrays"):
        gv.open(tmp_path / "a.npy")


def test_an_npz_finds_its_only_stack_or_asks(tmp_path):
    np.savez(tmp_path / "a.npz", FRAMES, dark=FRAMES[0], power=np.arange(6))
    assert_array_equal(gv.open(tmp_path / "a.npz")[:], FRAMES)
    assert_array_equal(gv.open(tmp_path / "a.npz", dataset="dark")[:], FRAMES[:1])
    np.savez(tmp_path / "a.npz", top=FRAMES, side=FRAMES)
    with pytest.raises(gv.RecordingError, match=r"dataset=.*'side' \(6, 8, 12\)"):
        gv.open(tmp_path / "a.npz")
    (tmp_path / "a.npz").write_bytes((tmp_path / "a.npz").read_bytes()[:900])
    with pytest.raises(gv.RecordingError, match=r"a\.npz is damaged"):
        gv.open(tmp_path / "a.npz")


@pytest.mark.parametrize("options", [{}, {"rowsperstrip": 2}, {"bigtiff": True, "byteorder": ">"}], ids=str)
@pytest.mark.parametrize("change", ["moved", "signed", "narrower", "missing", "unlinked"])
def test_any_one_page_of_a_long_tiff_may_be_unlike_the_rest(tmp_path, monkeypatch, options, change):
    monkeypatch.setattr(tiff_pages, "BLOCK", 100)
    path, frames, odd = tmp_path / "a.tif", np.resize(FRAMES, (600, 8, 12)).astype(np.float32), 301
    tifffile.imwrite(path, frames, **options)
    with tifffile.TiffFile(path, mode="r+") as file:
        page, form = file.pages[odd], file.tiff
        if change == "moved":
            page.tags["StripOffsets"].overwrite(file.pages[2].dataoffsets)
        elif change == "unlinked":
            following = file.pages[odd + 2].offset
            file.filehandle.seek(page.offset + form.tagnosize + len(page.tags) * form.tagsize)
            file.filehandle.write(struct.pack(form.offsetformat, following))
        else:
            tag = {"signed": "SampleFormat", "narrower": "ImageWidth", "missing": "StripOffsets"}[change]
            page.tags[tag].overwrite([0] * len(page.dataoffsets) if change == "missing" else 2)
    if change == "moved":
        frames[odd] = frames[2]
        assert_array_equal(gv.open(path)[:], frames)
    else:
        with pytest.raises(gv.RecordingError, match=rf"a\.tif .*({odd}|not where)|Frame {odd} of"):
            gv.open(path)[odd]


def test_pages_may_be_stored_in_different_ways(tmp_path):
    ways = [{}, {"compression": "zlib"}, {}, {"tile": (16, 16)}, {"rowsperstrip": 3}, {"compression": "lzw"}]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for frame, way in zip([*FRAMES, *FRAMES], ways * 2, strict=True):
            file.write(frame, **way)
    assert_array_equal(gv.open(tmp_path / "a.tif")[:], [*FRAMES, *FRAMES])
