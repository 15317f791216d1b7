"""The simulator's truth against scikit-image's measurements, and its frames against real ones."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from skimage import measure

from gpuvision.apps.meltpool.simulation import simulate

RECORDINGS = Path(os.environ.get("GPUVISION_RECORDINGS", Path(__file__).parents[2] / "shared" / "recordings"))


@pytest.fixture(scope="module")
def simulation():
    return simulate(6000)


@pytest.fixture(scope="module")
def lit(simulation):
    """The numbers of a sample of the frames that have a pool."""
    return np.flatnonzero(simulation.truth["laser_on"])[::15]


def blobs(frame, level):
    return [blob for blob in measure.regionprops(measure.label(frame > level)) if blob.area >= 3]


def pool_of(frame):
    return max(blobs(frame, 80), key=lambda blob: blob.area)


def test_the_pool_is_where_and_what_the_truth_says(simulation, lit):
    pools = [pool_of(frame) for frame in simulation[lit]]
    measured = {
        "x": ([pool.centroid[1] for pool in pools], 0.25),
        "y": ([pool.centroid[0] for pool in pools], 0.25),
        "area": ([pool.area for pool in pools], 10),
        "length": ([pool.axis_major_length for pool in pools], 0.6),
        "width": ([pool.axis_minor_length for pool in pools], 0.6),
    }
    for name, (values, tolerance) in measured.items():
        # Not every frame: a particle that is leaving the pool joins its region for a moment.
        assert np.percentile(abs(values - simulation.truth[name][lit]), 90) < tolerance, name

    angle = simulation.truth["angle"][lit]
    from_x_axis = np.pi / 2 - np.array([pool.orientation for pool in pools])
    assert np.percentile(abs(np.sin(from_x_axis - angle)), 90) < 0.06
    assert ((angle > -np.pi / 2) & (angle <= np.pi / 2)).all()


def test_the_pool_travels_along_its_heading_and_trails_a_tail(simulation, lit):
    truth = simulation.truth
    position = truth["x"] + 1j * truth["y"]
    forwards = np.exp(1j * truth["heading"])
    same_track = truth["heading"][50:] == truth["heading"][:-50]
    advance = ((position[50:] - position[:-50]) * forwards[50:].conj()).real[same_track]
    assert np.percentile(advance, 5) > 1

    def brightness(lengths_ahead):
        point = (position + lengths_ahead * truth["length"] * forwards)[lit]
        return simulation[lit, point.imag.round().astype(int), point.real.round().astype(int)]

    assert np.mean(brightness(-1) > brightness(1)) > 0.95


def test_laser_gaps_have_no_pool(simulation):
    off = ~simulation.truth["laser_on"]
    assert 0.03 < off.mean() < 0.15
    assert (simulation.truth["area"][off] == 0).all()
    for name in ("x", "y", "length", "width", "angle", "heading"):
        assert_array_equal(np.isnan(simulation.truth[name]), off)
    assert simulation[off & (simulation.truth["spatter_count"] == 0)].max() < 80


def test_spatter_is_counted_and_flies_as_the_truth_says(simulation):
    truth = simulation.truth
    numbers = np.flatnonzero(truth["laser_on"])[::6]
    counted = np.array([len(blobs(frame, 30)) - 1 for frame in simulation[numbers]])
    agrees = counted == truth["spatter_count"][numbers]
    assert agrees.mean() > 0.95
    assert agrees[counted > 0].mean() > 0.85

    speed = truth["spatter_speed"]
    assert_array_equal(np.isnan(speed), truth["spatter_count"] == 0)
    assert 0.2 - 1e-9 <= np.nanmin(speed) < np.nanmax(speed) <= 3.9 + 1e-9
    errors = []
    alone = truth["spatter_count"] == 1
    for number in np.flatnonzero(alone[:-1] & (speed[:-1] == speed[1:]))[::4]:
        before, after = (
            min(blobs(simulation[n], 30), key=lambda blob: blob.area) for n in (number, number + 1)
        )
        errors.append(np.linalg.norm(np.subtract(after.centroid, before.centroid)) - speed[number])
    assert len(errors) > 50
    assert np.percentile(np.abs(errors), 75) < 0.3


def test_fluctuation_reveals_instability_and_the_mean_area_hardly_does():
    truth = simulate(40_000, shape=(8, 8)).truth
    assert_array_equal(truth["pore_density"] > 0, truth["unstable"])
    assert truth["unstable"].mean() == pytest.approx(0.35, abs=0.02)
    unstable = truth["unstable"].reshape(-1, 100).mean(axis=1) > 0.5
    area = (truth["length"] * truth["width"]).reshape(-1, 100)

    def area_under_roc(score):
        pairs = unstable.sum() * (~unstable).sum()
        return stats.mannwhitneyu(score[unstable], score[~unstable]).statistic / pairs

    assert abs(area_under_roc(np.nanmean(area, axis=1)) - 0.5) < 0.15
    assert 0.8 < area_under_roc(np.nanstd(area, axis=1) / np.nanmean(area, axis=1)) < 0.98


@pytest.mark.skipif(not RECORDINGS.is_dir(), reason="no recordings: set GPUVISION_RECORDINGS")
def test_the_frames_resemble_the_nist_frames(simulation, lit):
    real = tifffile.imread(RECORDINGS / "meltpool-nist" / "frames.tif")
    simulated = simulation[lit]

    def quartiles(frames):
        pools = [pool_of(frame) for frame in frames]
        columns = [[pool.area, pool.axis_major_length, pool.axis_minor_length] for pool in pools]
        dim_areas = [(frames > level).sum(axis=(1, 2)) for level in (20, 30)]
        return np.percentile(np.column_stack([columns, *dim_areas]), [25, 50, 75], axis=0)

    def share_with_spatter(frames, level):
        return np.mean([len(blobs(frame, level)) > 1 for frame in frames])

    assert_allclose(quartiles(simulated), quartiles(real), rtol=0.15)
    assert np.mean(simulated.max(axis=(1, 2)) == 255) > 0.95
    corner = np.s_[:, 12:24, 12:30]  # clear of the pool, and of the black that rotating the real frames left
    assert np.median(simulated[corner]) == pytest.approx(np.median(real[corner]), abs=1)
    for level, tolerance in [(20, 0.12), (30, 0.08), (80, 0.03)]:
        expected = share_with_spatter(real, level)
        assert share_with_spatter(simulated, level) == pytest.approx(expected, abs=tolerance)


def test_the_seed_decides_everything_and_length_nothing(simulation):
    short = simulate(400)
    assert_array_equal(short.frames, simulation[:400])
    for name, values in short.truth.items():
        assert_array_equal(values, simulation.truth[name][:400], err_msg=name)
    assert not np.array_equal(simulate(5, seed=1).frames, short[:5])


def test_it_stands_in_for_a_recording(simulation):
    assert (simulation.shape, simulation.dtype, len(simulation)) == ((6000, 100, 100), np.uint8, 6000)
    assert (simulation.fps, simulation.simulated) == (20_000, True)
    assert np.asarray(simulation) is simulation.frames
    assert_array_equal(next(iter(simulation)), simulation[0])
    assert "simulated" in repr(simulation)


@pytest.mark.parametrize("count", [0, 1, 30])
@pytest.mark.parametrize("shape", [(1, 1), (33, 70), (300, 257)])
def test_any_length_and_shape(count, shape):
    simulation = simulate(count, shape=shape)
    assert simulation.shape == (count, *shape)
    assert all(values.shape == (count,) for values in simulation.truth.values())
    assert (
        np.median(abs((simulation.frames > 80).sum(axis=(1, 2)) - simulation.truth["area"]).tolist() or 0) < 8
    )


def test_instability_spatter_and_noise_can_be_turned_off():
    quiet = simulate(1500, shape=(20, 20), unstable_share=0, spatter_rate=0, noise=0)
    assert not quiet.truth["unstable"].any()
    assert not quiet.truth["spatter_count"].any()
    assert np.ptp(quiet[~quiet.truth["laser_on"]], axis=0).max() == 0


def test_memory_is_little_more_than_the_frames():
    tracemalloc.start()
    frames = simulate(2000).frames
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < frames.nbytes + 16 * 2**20


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("frames", -1, ValueError),
        ("frames", 2.5, TypeError),
        ("seed", None, TypeError),
        ("shape", 100, TypeError),
        ("shape", (100, 0), ValueError),
        ("unstable_share", 1.5, ValueError),
        ("spatter_rate", "high", TypeError),
        ("noise", float("nan"), ValueError),
    ],
)
def test_bad_arguments_are_named(name, value, error):
    with pytest.raises(error, match=f"^{name}"):
        simulate(**{name: value})
