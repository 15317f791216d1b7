"""PIV against known shifts and OpenPIV, and locating particles against trackpy."""

from importlib.resources import files

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

import gpuvision as gv
from benchmarks import motion
from gpuvision.apps import particles, piv, tracking
from tests.support import assert_same

REFERENCE = {"backend": "reference"}


def seeded(shifts, shape=(80, 112), count=450, sigma=1.0, dtype="uint8", seed=0):
    """Frames of particles that have all moved by each (dx, dy), with a little noise."""
    random = np.random.default_rng(seed)
    places, heights = random.uniform(-10, np.add(shape, 10), (count, 2)), random.uniform(50, 120, count)

    def frame(dx, dy):
        down, along = (
            np.exp(-((np.arange(length)[:, None] - at) ** 2) / (2 * sigma**2))
            for length, at in zip(shape, (places + np.array([dy, dx])).T, strict=True)
        )
        return np.clip(down * heights @ along.T + random.normal(10, 1.5, shape), 0, 255)

    scale = {"uint8": 1, "uint16": 256, "float32": 1 / 255}[dtype]
    return (np.array([frame(*shift) for shift in shifts]) * scale).astype(dtype)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_flow_finds_known_shifts(dtype):
    moves = np.array([(0, 0), (0.3, -0.5), (-4.75, 2.1), (9.9, -8.4)])
    result = piv.flow.run(seeded(moves.cumsum(axis=0), (96, 112), dtype=dtype), **REFERENCE)
    errors = np.hypot(result["dx"] - moves[:, 0, None, None], result["dy"] - moves[:, 1, None, None])
    assert np.isnan(errors[0]).all() and result["is_outlier"][0].all()
    inner = np.s_[1:, 1:-1, 1:-1]
    assert np.mean(errors[1:] < 0.1) > 0.9 and errors[inner].max() < 0.1
    assert not result["is_outlier"][inner].any() and result["signal_to_noise"][inner].min() > 1.5
    assert result["x"][1, 0].tolist() == [15.5 + 16 * k for k in range(6)] and result["y"][1, 1, 0] == 31.5


def test_a_dropped_frame_counts_as_time_passed(tmp_path, monkeypatch):
    numbers = np.array([0, 1, 4, 5])
    np.save(tmp_path / "in.npy", seeded(np.outer(numbers, [1.2, -0.7]), (48, 48), 150))
    recording = gv.open(tmp_path / "in.npy")
    monkeypatch.setattr(type(recording), "frame_numbers", lambda _, start=0, stop=None: numbers[start:stop])
    result = piv.flow.run(recording, **REFERENCE)
    for name, speed in (("dx", 1.2), ("dy", -0.7)):
        np.testing.assert_allclose(np.median(result[name][1:], axis=(1, 2)), speed, atol=0.05)


def test_the_median_test_marks_a_stray_window_and_a_blank_one():
    frames = seeded([(0, 0), (1, 0), (-3, 2)], count=900)
    frames[1, 32:52, 45:66], frames[0, :16, :16] = frames[2, 32:52, 45:66], 7
    result = piv.flow.run(frames[:2], window=16, step=16, **REFERENCE)
    assert result["is_outlier"][1, 2, 3] and np.isnan(result["dx"][1, 0, 0])

    def residual(window):
        others = np.delete(window, 4)
        middle = np.nanmedian(others)
        return (window[4] - middle) / (np.nanmedian(abs(others - middle)) + 0.1)

    shifts = result["dx"][1], result["dy"][1]
    residuals = [ndimage.generic_filter(each, residual, 3, mode="constant", cval=np.nan) for each in shifts]
    np.testing.assert_array_equal(result["is_outlier"][1], ~(np.hypot(*residuals) <= 2))


def test_flow_agrees_with_openpiv_on_its_own_pair():
    pyprocess = pytest.importorskip("openpiv.pyprocess")
    pair = [gv.open(files("openpiv") / f"data/test1/exp1_001_{name}.bmp")[0] for name in "ab"]
    pair = np.array(pair)[:, 100:228, 200:360]
    result = piv.flow.run(pair, **REFERENCE)
    dx, dy, _ = pyprocess.extended_search_area_piv(*pair, window_size=32, overlap=16)
    assert np.median(np.hypot(result["dx"][1] - dx, result["dy"][1] - dy)) < 0.1


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint8", {"diameter": 7}),
        ("uint8", {"diameter": 11, "invert": True, "minmass": 150}),
        ("uint16", {"diameter": 5, "separation": 9, "noise_size": 0.7, "percentile": 90, "threshold": 600}),
        ("float32", {"diameter": 9, "minmass": 1}),
    ],
)
def test_locate_agrees_with_trackpy(dtype, options):
    import trackpy

    frames = seeded([(0, 0)], (120, 150), 120, 1.5, dtype)
    frames = ~frames if options.get("invert") else frames
    ours = particles.locate.run(frames, **options, **REFERENCE).to_pandas(rows_of="x")
    frame = ~frames[0] if options.get("invert") else frames[0]
    theirs = trackpy.locate(frame, **{**options, "invert": False})
    distances, nearest = KDTree(ours[["x", "y"]]).query(theirs[["x", "y"]])
    tolerance = 0.02 if dtype == "float32" else 1e-3  # trackpy keeps only 8 bits of floats
    assert len(ours) == len(theirs) > 20 and distances.max() < tolerance
    np.testing.assert_allclose(ours[["mass", "size"]].iloc[nearest], theirs[["mass", "size"]], tolerance)
    np.testing.assert_allclose(ours["ecc"].iloc[nearest], theirs["ecc"], atol=tolerance)


def test_real_beads_diffuse_as_trackpy_finds(recordings):
    frames = gv.open(recordings / "other" / motion.BEADS.name)[:60]
    ours, theirs = motion.our_tracks(frames), motion.trackpy_tracks(frames)
    np.testing.assert_allclose(motion.diffusion(ours), motion.diffusion(theirs), rtol=0.01)


def test_a_flat_top_is_one_particle_and_a_blank_frame_has_none():
    frames = np.zeros((2, 40, 50), np.uint8)
    frames[0, 18:22, 20:24] = 255
    result = particles.locate.run(frames, **REFERENCE)
    assert result["x"].counts.tolist() == [1, 0]
    np.testing.assert_allclose([result["x"][0][0], result["y"][0][0]], [21.5, 19.5], atol=0.05)


@pytest.mark.parametrize("pipeline", [particles.locate, piv.flow])
def test_a_crop_leaves_positions_in_the_full_frame(pipeline):
    frames = seeded([(0, 0), (1, 2)], (64, 80), 60)
    cropped = pipeline.cropped(left=20, top=9, right=75, bottom=60).run(frames, **REFERENCE)
    alone = pipeline.run(frames[:, 9:60, 20:75], **REFERENCE)
    assert alone["x"][1].size
    np.testing.assert_allclose([cropped["x"][1] - 20, cropped["y"][1] - 9], [alone["x"][1], alone["y"][1]])


@pytest.mark.parametrize(
    ("pipeline", "options", "message"),
    [
        (particles.locate, {"diameter": 8}, "odd whole number from 3 to 40"),
        (particles.locate, {"separation": 0}, "separation is from 1"),
        (piv.flow, {"window": 64}, "from 4 to 40"),
        (piv.flow, {"step": 0}, "step and reach are from 1"),
    ],
)
def test_mistakes(pipeline, options, message):
    with pytest.raises(ValueError, match=message):
        pipeline.run(np.zeros((1, 40, 50), np.uint8), **options)


def test_a_loop_between_two_positions_reads_a_crop_where_they_are():
    def between(frame, scale=1):
        crop = gv.crop(frame, left=3)
        x = crop.argmax()[1]
        return {"sum": gv.sum(lambda at: crop[0, at], gv.Between(x - 1, x + 2 * scale))}

    frames = np.array([[[0, 0, 0, 1, 2, 9, 4, 8, 0, 0, 0, 0]]], np.uint8)
    assert gv.pipeline(between).run(frames, **REFERENCE)["sum"].tolist() == [15]
    assert gv.pipeline(between).run(frames, scale=-1, **REFERENCE)["sum"].tolist() == [0]
    with pytest.raises(gv.PipelineError, match="one whole number"):
        gv.pipeline(between).run(frames, scale=0.5, **REFERENCE)


def test_the_same_on_every_back_end(compiled_backend):
    @gv.pipeline
    def everything(frame, *, templates, near):
        spots, tracked = (
            particles.locate(frame, 5),
            tracking.track(frame, template=templates, near=near, reach=3),
        )
        results = {f"spot_{name}": spots[name] for name in spots.column_names}
        return results | {f"patch_{name}": tracked[name] for name in tracked} | piv.flow(frame, window=12)

    frames = seeded([(0, 0), (1.3, -0.6), (2, 1)], (36, 44), 90)
    given = {"templates": np.stack([frames[0, 5:16, 9:20], frames[0, 20:31, 30:41]])}
    given["near"] = np.array([(14.0, 10), (35, 25)])
    expected = everything.run(frames, **given, **REFERENCE)
    assert_same(everything.run(frames, **given, backend=compiled_backend), expected)
