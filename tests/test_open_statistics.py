"""A recording as a unit: NumPy's answers to the last bit, with the frames never all in memory."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuvision as gv
from gpuvision.io import Window, over_frames, statistics

DTYPES = ["uint8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64", "bool"]


class Made(gv.Recording):
    """It notes where each read starts."""

    def __init__(self, frames):
        super().__init__(None, frames.shape, frames.dtype)
        self.frames, self.reads = frames, []

    def _read_into(self, out, numbers):
        self.reads.append(numbers)
        out[:] = self.frames[numbers]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(statistics, "FEW_BYTES", 0)
    monkeypatch.setattr(statistics, "PIECE_BYTES", 2000)


def random_frames(dtype, count=70):
    rng, shape = np.random.default_rng(count), (count, 9, 11)
    if np.dtype(dtype).kind != "f":
        frames = rng.integers(-(2**62), 2**62, shape) >> rng.integers(0, 62, shape[1:])
        return frames % 2 == 1 if dtype == "bool" else frames.astype(dtype)
    frames = (rng.normal(size=shape) * 10.0 ** rng.integers(-3, 2, shape[1:])).astype(dtype)
    frames[-1, 0, :3] = np.nan, np.inf, -np.inf
    frames[: count // 2, 1, 0] = np.inf
    return frames


def assert_as_numpy(frames, function, *arguments, **options):
    recording = Made(frames)
    with np.errstate(all="ignore"):
        expected = function(frames, *arguments, **options)
        assert_array_equal(function(recording, *arguments, **options), expected, strict=True)
    return max(map(len, recording.reads)) < len(frames)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_statistic_over_frames_is_numpys(dtype):
    for count in (70, 301):
        frames = random_frames(dtype, count)
        for function in (np.sum, np.mean, np.var, np.std, np.min, np.max, np.median):
            assert assert_as_numpy(frames, function, axis=0)
        for q in (0, 100, 50, 12.3, np.float64(99.9), [1, 25.5, 50, 75, 99]) if dtype != "bool" else ():
            assert assert_as_numpy(frames, np.percentile, q, axis=0)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_numpys_options_and_other_axes(dtype):
    frames = random_frames(dtype)
    assert assert_as_numpy(frames, np.std, 0, ddof=1, keepdims=True)
    assert assert_as_numpy(frames, np.quantile, [[0.1], [0.7]], -3, keepdims=True)
    for method in ("nearest", "lower", "midpoint", "hazen", "inverted_cdf"):
        assert assert_as_numpy(frames, np.percentile, 33, axis=0, method=method)
    for function in (np.sum, np.mean, np.std):
        for added_as in ("float32", "float64"):
            assert assert_as_numpy(frames, function, axis=0, dtype=added_as)
    for function in (np.sum, np.mean, np.std, np.max, np.median):
        assert assert_as_numpy(frames, function, axis=(1, 2))
        for axis in (None, (0, 2)):
            is_bounded = function is np.max or (dtype == "uint16" and function in (np.sum, np.mean))
            assert assert_as_numpy(frames, function, axis=axis) == is_bounded
    assert assert_as_numpy(frames, np.percentile, [5, 95], axis=1)
    assert_as_numpy(frames, np.sum, axis=0, where=frames > 0)
    assert_as_numpy(frames, np.diff, axis=0)
    assert_as_numpy(frames, lambda frames: np.concatenate([frames, frames]))


def test_a_window_has_them_and_few_marks_only_take_more_passes(monkeypatch):
    monkeypatch.setattr(over_frames, "COUNTS_BYTES", 1)
    monkeypatch.setattr(statistics, "QUIET_S", -1)
    frames = random_frames("uint16")
    for source in (frames, Made(frames)):
        window = Window(source, 5, 61)
        for name in ("sum", "mean", "std", "min", "max"):
            assert_array_equal(
                getattr(window, name)(axis=0), getattr(frames[5:61], name)(axis=0), strict=True
            )
        assert_array_equal(np.median(window, axis=0), np.median(frames[5:61], axis=0), strict=True)


def test_a_long_pass_shows_its_progress_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(statistics, "QUIET_S", -1)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    Made(random_frames("uint8")).max(axis=0)
    assert "Reading the frames" in capsys.readouterr().err


def test_memory_does_not_grow_with_the_length(monkeypatch):
    monkeypatch.setattr(statistics, "PIECE_BYTES", 2**18)
    monkeypatch.setattr(over_frames, "COUNTS_BYTES", 2**18)
    frames = np.random.default_rng(0).integers(0, 4096, (8000, 32, 32), np.uint16)
    np.median(Made(frames), axis=0)  # compiles
    tracemalloc.start()
    found = np.median(Made(frames), axis=0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < frames.nbytes / 8
    assert_array_equal(found, np.median(frames, axis=0))
