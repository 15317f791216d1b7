"""Ways in which a CPU saves work on whole vectors, each at the values where it could go wrong."""

import numpy as np
import pytest

import gpuvision as gv
from tests import plain_numpy as plain
from tests.support import assert_same

ODD = np.float32(
    [0, -0.0, np.nan, np.inf, -np.inf, 1e-45, 1e-38, 3e38, -7, 7, 0.1, 2**24, 7 * 2**24, 1 - 2**24]
)


def on_cpu(function, *frames, **options):
    program = gv.pipeline(function).compile(frames[0].shape[1:], frames[0].dtype, backend="cpu", **options)
    return program, program.run(*frames)


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[found == found]), np.signbit(expected[found == found]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of infinities and zeros
def test_float_remainders_are_numpys_whether_or_not_a_lane_needs_the_c_library():
    random = np.random.default_rng(0)
    b = np.float32(random.normal(size=(30, 50, 64)) * 10.0 ** random.integers(-20, 20, (30, 1, 1)))
    wholes = random.integers(-(2**23), 2**23, b.shape) >> random.integers(0, 23, b.shape)
    a = np.float32(wholes * np.float64(b))  # as near to a whole multiple as float32 comes
    a[:10] *= np.float32(random.random(a[:10].shape))
    a[0], b[1], a[2], b[2] = (random.choice(ODD, a[0].shape) for _ in range(4))
    a[3, :14], b[3, :14], a[4], b[4, :14] = ODD[:, None], 7, 7, ODD[:, None]
    _, found = on_cpu(lambda a, b: {"rest": a % b, "wholes": a // b}, a, b)
    assert_same_bits(found["rest"], a % b)
    assert_same_bits(found["wholes"], a // b)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_long_formula_of_a_pixel_is_looked_up_and_is_the_same_at_every_level(dtype):
    def curve(frame):
        return {"light": gv.exp(gv.sin(frame / 7)) * gv.log(frame - 3)}

    frames = np.arange(2**16).astype(dtype).reshape(1, 256, 256)
    program, found = on_cpu(curve, frames)
    assert "table[" in program.source
    assert_same(found, gv.pipeline(curve).run(frames, backend="reference"))


def test_a_formula_that_also_depends_on_the_place_or_a_parameter_is_not():
    def curves(frame, gain=2.0):
        return {"scaled": gv.sin(gv.log(frame * gain))}

    def waves(frame):
        return {"wave": gv.map(lambda y, x: gv.sin(gv.log(frame[y, x] + x)), frame.shape)}

    frames = np.random.default_rng(0).integers(0, 256, (2, 30, 40), "uint8")
    for function in (curves, waves):
        assert_same(on_cpu(function, frames)[1], gv.pipeline(function).run(frames, backend="reference"))


@pytest.mark.parametrize("rows", [3, 6, 40])
def test_float_extremes_skip_nan_and_give_the_first_zero(rows):
    def extremes(frame):
        along = {"top": frame.max(1), "low": frame.min(1), "at": frame.argmax()[1], "sums": frame.sum(1)}
        return {"least": frame.min(0), "greatest": frame.max(0), **along}

    random = np.random.default_rng(0)
    kinds = ODD, ODD[:3], ODD[2:3], ODD[2:4], ODD[[2, 4]]
    frames = np.stack([random.choice(kind, (rows, 70)) for kind in kinds])
    found, expected = on_cpu(extremes, frames)[1], gv.pipeline(extremes).run(frames, backend="reference")
    for name in found:
        assert_same_bits(found[name], expected[name])
    np.testing.assert_array_equal(found["least"], np.fmin.reduce(frames, 1))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_history_of_large_frames_goes_part_by_part(threads):
    frames = np.random.default_rng(0).random((30, 270, 260), "float32")
    program, found = on_cpu(lambda frame: {"mean": gv.rolling_mean(frame, 25)}, frames, threads=threads)
    assert "parts" in program.source
    np.testing.assert_allclose(found["mean"][:, ::9], plain.past(frames[:, ::9], 25).mean(0, "float64"), 1e-7)


def test_large_whole_numbers_become_the_nearest_floats():
    frames = np.random.default_rng(0).choice(np.uint16([0, 1, 65535, 65534, 12345]), (2, 9, 40))
    powers = 33, 35, 36, 45
    _, found = on_cpu(lambda frame: {f"{k}": gv.float64((frame - 9) * (1 - 2**k)) for k in powers}, frames)
    for k in powers:
        assert_same_bits(found[f"{k}"], np.float64((np.int64(frames) - 9) * (1 - 2**k)))


@pytest.mark.parametrize("window", [3, 32, 33])
def test_a_variance_of_bytes_is_rounded_once(window):
    frames = np.random.default_rng(0).choice(np.uint8([0, 255, 255, 0, 254, 77]), (120, 9, 40))
    past = plain.past(frames.astype(int), window)
    exact = (window * (past**2).sum(0) - past.sum(0) ** 2) / window**2
    _, found = on_cpu(lambda frame: {"variance": gv.rolling_variance(frame, window)}, frames)
    np.testing.assert_array_equal(found["variance"], np.float32(exact))
