"""Which files of a folder are its frames, in what order, and at what times."""

import re

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import gpuvision as gv
from gpuvision.io import Window
from tests.cameras import write_mraw


def saved(folder, names):
    """Each file's pixels are its place in `names`."""
    for place, name in enumerate(names):
        tifffile.imwrite(folder / f"{name}.tif", np.full((2, 4), place, np.uint8))
    return folder


def places(path, **options):
    return gv.open(path, **options)[:, 0, 0].tolist()


@pytest.mark.parametrize(
    "names",
    [
        "img_-2 img_-1 img_0 img_1",
        "Img-000002 Img-000001 Img000000 Img000001",
        "img_-10 img_-9 img_-8",
        "-3 -2 -1",
        "shot-1 shot-2 shot-10",
        "run3-000 run3-001 run3-002",
        "t-0.1 t-0.05 t0 t0.05 t0.1 t0.15 t0.2 t1",
        "t0.50 t0.75 t1.00",
        "t0.05 t0.1 t0.15",
        "t0.5 t1 t1.5",
        " ".join(f"run1.{number}" for number in range(3, 16)),
        "layer1.1 layer1.9 layer1.10 layer1.11 layer2.1",
        "f(1) f(2) f(10)",
        "2026-12-30_cam2_9_raw 2026-12-30_cam2_10_raw",
        "a_MMStack.ome a_MMStack_1.ome a_MMStack_2.ome a_MMStack_10.ome",
        "a_1_NDTiffStack a_1_NDTiffStack_1",
        "f f1 f2",
    ],
)
def test_a_series_is_in_order(tmp_path, names):
    saved(tmp_path, names.split())
    for path in (tmp_path, tmp_path / "*.tif"):
        assert places(path) == list(range(len(names.split())))


@pytest.mark.parametrize("names", [["f", "f (2)", "f (3)"], ["f", "f 2", "f 3"]])
def test_the_first_of_a_series_that_windows_or_macos_named(tmp_path, names):
    saved(tmp_path, names)
    assert places(tmp_path) == [0, 1, 2]


@pytest.mark.parametrize(
    "names",
    [
        "2026-12-30-9 2026-12-30-10 2026-12-31-1",
        "faint_1 none_1 none_2 normal_1",
        "f1_t100 f2_t150 f3_t200",
        "cam1_1 cam1_2 cam2_1 cam2_2",
        "a b c",
        "f01 f1 f02 f2",
    ],
)
def test_other_names_need_a_pattern_which_takes_them_all(tmp_path, names):
    with pytest.raises(gv.RecordingError, match=r"not one series.*\* \(every image\)"):
        gv.open(saved(tmp_path, names.split()))
    assert places(tmp_path / "*") == list(range(len(names.split())))


@pytest.mark.parametrize(
    ("one", "other"),
    [("f{}", "f{}_mask"), ("left{}", "right{}"), ("Img{}", "Img_dark{}"), ("a[1] #_{}", "a[1] #_{}_b")],
)
def test_two_series_are_refused_with_a_pattern_for_each(tmp_path, one, other):
    saved(tmp_path, [*map(one.format, range(9)), *map(other.format, range(3))])
    with pytest.raises(gv.RecordingError, match="not one series") as caught:
        gv.open(tmp_path)
    patterns = re.findall(r"(?:: |, )(.*?) \(\d+ files\)", str(caught.value))
    assert [places(pattern) for pattern in patterns] == [list(range(9)), [9, 10, 11]]


@pytest.mark.parametrize("stray", ["shot3_background", "shot2 (copy)", "shot2 (1)", "shot", "dark1"])
def test_a_stray_is_left_out(tmp_path, stray):
    saved(tmp_path, [*(f"shot3_{number}" for number in range(4)), stray])
    with pytest.warns(UserWarning, match=f"left out: {re.escape(stray)}") as caught:
        assert places(tmp_path) == [0, 1, 2, 3]
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("names", "numbering", "other_order"),
    [
        ("run1.3 run1.6 run1.9 run1.12 run1.15", "decimal", [3, 4, 0, 1, 2]),
        ("t0.5 t0.25 t0.75", "decimal", [1, 0, 2]),
        ("Img-000101 Img-000102 Img-000103", "signed", [2, 1, 0]),
        ("shot3-000101_a shot3-000102_a", "signed", [1, 0]),
    ],
)
def test_names_with_two_orders_show_both(tmp_path, names, numbering, other_order):
    saved(tmp_path, names.split())
    for path in (tmp_path, tmp_path / "*.tif"):
        with pytest.raises(gv.RecordingError, match=rf"'counter'.*\.tif; or as '{numbering}'.*numbering="):
            gv.open(path)
        assert places(path, numbering="counter") == sorted(other_order)
        assert places(path, numbering=numbering) == other_order
    with pytest.raises(ValueError, match="numbering is one of counter, decimal, signed"):
        gv.open(tmp_path, numbering="minus")


@pytest.mark.parametrize(
    ("name", "numbers", "counts"),
    [
        ("f{}", [0, 1, 2, 3, 7, 8], None),
        ("cam2_{:04}_raw", [98, 99, 100, 104], None),
        ("shot3-{}", [1, 2, 5], None),
        ("img_{}", [-4, -3, -1, 0, 1], None),
        ("img_{}", [-14, -13, -11], None),
        ("run1.{}", [8, 9, 10, 14], None),
        ("f{}", [7], [0]),
    ],
)
def test_missing_files_leave_gaps_in_time(tmp_path, name, numbers, counts):
    counts = np.array(counts or numbers)
    recording = gv.open(saved(tmp_path, map(name.format, numbers)), fps=2)
    assert_array_equal(recording.frame_numbers(), counts, strict=True)
    assert_array_equal(recording.times(), (counts - counts[0]) / 2)
    assert_array_equal(recording.times(2, 9), (counts[2:] - counts[0]) / 2)
    assert_array_equal(Window(recording, 1, 9).frame_numbers(1, 3), counts[2:4], strict=True)


def test_stacks_and_arrays_count_their_frames_from_0(tmp_path):
    for number in (1, 2, 3):
        np.save(tmp_path / f"part{number}.npy", np.zeros((2, 3, 5), np.uint8))
    assert gv.open(tmp_path).frame_numbers(1).tolist() == [1, 2, 3, 4, 5]
    assert Window(np.zeros((9, 3, 5)), 4, 8).frame_numbers(1, 3).tolist() == [5, 6]


@pytest.mark.parametrize("ending", [".cih", ".cihx"])
def test_photrons_images_take_their_times_from_its_header(tmp_path, ending):
    write_mraw(tmp_path / "C001S0001.mraw", np.zeros((3, 2, 4), np.uint16), header=ending)
    recording = gv.open(saved(tmp_path, [f"C001S0001{number:06}" for number in (1, 2, 3)]))
    assert recording.fps == 20_000
    assert_allclose(recording.timestamps, [-0.001, -0.0009, -0.0008])
    assert gv.open(tmp_path / "*[23].tif").fps is None  # the header does not describe these two
