"""Rolling figures over long windows: exact, the same for any cut, and at a cost that hardly follows them."""

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.graph import expressions as ex
from tests import plain_numpy as plain
from tests.support import assert_same


@gv.pipeline
def rolled(frame, *, window: gv.Const):
    found = {}
    for name, value in {
        "image": 100 - frame,
        "number": frame.sum(),
        "wide": frame[0, 0] * 2**30,
    }.items():
        found[f"{name} mean"] = gv.rolling_mean(value, window)
        found[f"{name} variance"] = gv.rolling_variance(value, window)
    return found


def noise(dtype, count):
    frames = (
        np.random.default_rng(0).integers(0, 256 if dtype == "uint8" else 65536, (count, 5, 19)).astype(dtype)
    )
    frames[40:90] = frames.max()  # so sums reach their bounds, and variances 0
    if dtype == "float32":
        frames[::7, ::2, 1:], frames[20:120, 1, 1], frames[30, 2, 1] = np.nan, np.nan, 1e15
    return frames


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, where a window is all NaN
@pytest.mark.parametrize(("dtype", "window"), [("uint8", 25), ("uint16", 70), ("float32", 67)])
def test_they_are_numpys_and_the_same_on_any_threads(dtype, window):
    frames = noise(dtype, 3000)
    alone, shared = (
        rolled.compile((5, 19), dtype, backend="cpu", window=window, threads=threads, batch=7)
        for threads in (1, 3)
    )
    found, found_later = shared.run(frames), alone.run(frames[1000:])
    assert_same(found, alone.run(frames))
    for name in found:  # they follow from the window alone
        np.testing.assert_array_equal(found[name][1000 + window :], found_later[name][window:])
    past = plain.past(plain.wide(100 - frames[:200].astype("float32")), window)
    np.testing.assert_array_equal(found["image mean"][:200], np.nanmean(past, 0).astype("float32"))
    np.testing.assert_allclose(found["image variance"][:200], np.nanvar(past, 0), 1e-7)


@pytest.mark.parametrize(("dtype", "window"), [("uint16", 70), ("float32", 27)])
def test_every_back_end_agrees(compiled_backend, dtype, window):
    frames = noise(dtype, 130)
    found = rolled.compile((5, 19), dtype, backend=compiled_backend, window=window, batch=16).run(frames)
    assert_same(found, rolled.run(frames, window=window, backend="reference"))
    past = plain.past(plain.wide(frames[:, 0, 0]) * 2.0**30, window)
    np.testing.assert_allclose(found["wide variance"], past.var(0), 1e-6)


@pytest.mark.parametrize(("dtype", "growth"), [("uint8", 1), ("uint16", 1), ("float32", 4)])
def test_the_reads_hardly_grow_with_the_window(dtype, growth):
    def reads(window):
        both = gv.pipeline(lambda f: {"it": gv.rolling_mean(f, window) + gv.rolling_variance(f, window)})
        graph = both.plan((40, 50), dtype, target="cpu", stage="baseline").graph
        assert window - 1 <= graph.lookback < 1.3 * window
        assert all(e.op != "fold" for node in graph.nodes for e in ex.walk(node.values))
        return sum(len(node.loads) for node in graph.nodes)

    assert reads(3125) <= growth * reads(25)
