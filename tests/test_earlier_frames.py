"""A CPU reads earlier frames where they lie, and takes many batches a call from memory."""

from itertools import accumulate

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import concatenate
from gpuvision.backends.cpu.runner import CpuRunner
from gpuvision.graph.buffers import ALWAYS_NEW, CACHE_LINE, HUGE_PAGE, aligned_bytes
from gpuvision.run.engines import open_engine
from tests import plain_numpy as plain


@gv.pipeline
def looking_back(frame):
    return {
        "moved": frame - gv.delay(frame),
        "turned": gv.delay(frame, 4).T,
        "greatest": gv.history(frame, 3).max(0),
        "total": gv.delay(frame, 2).sum(),
    }


def assert_looks_back(found, frames):
    past = plain.past(frames.astype(int), 5)
    np.testing.assert_array_equal(found["moved"], past[0] - past[1])
    np.testing.assert_array_equal(found["turned"], past[4].swapaxes(1, 2))
    np.testing.assert_array_equal(found["greatest"], past[:3].max(0))
    np.testing.assert_array_equal(found["total"], past[2].sum((1, 2)))


@pytest.mark.parametrize("shape", [(17, 21), (300, 290)])
@pytest.mark.parametrize("options", [{}, {"batch": 3}, {"threads": 3}, {"stage": "baseline"}])
def test_any_feeds_give_numpys_answer_though_their_memory_is_used_again(shape, options):
    frames = np.random.default_rng(0).integers(0, 256, (100, *shape), "uint8")
    program = looking_back.compile(shape, "uint8", backend="cpu", **{"threads": 1} | options)
    assert "earlier_frame" in program.source
    assert_looks_back(program.run(frames), frames)
    assert_looks_back(program.run(frames[::-3]), frames[::-3])
    parts = []
    with open_engine(program) as engine:
        for feed in np.split(frames.copy(), [1, 3, 4, 15, 17, 22, 98]):
            parts.append(engine.feed([Frames(feed)]))
            feed[:] = 0
    assert_looks_back(concatenate(parts), frames)


@pytest.mark.parametrize("shape", [(5, 64), (5, 70), (270, 256)])
@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 2}, {"stage": "vectorize", "batch": 4}])
def test_what_feeds_back_is_updated_once_for_each_pixel(shape, options):
    def means(frame):
        light = gv.running_mean(frame, 0.25)
        return {"now": light, "before": gv.delay(light), "window": gv.rolling_mean(frame, 6)}

    frames = np.random.default_rng(0).integers(0, 256, (14, *shape), "uint8")
    found = gv.pipeline(means).compile(shape, "uint8", backend="cpu", **options).run(frames)
    now = np.float32([*accumulate(np.float64(frames), lambda mean, frame: mean + 0.25 * (frame - mean))])
    np.testing.assert_array_equal(found["now"], now)
    np.testing.assert_array_equal(found["before"][1:], now[:-1])
    np.testing.assert_array_equal(found["window"], np.float32(plain.past(frames, 6).mean(0)))


def test_the_history_of_a_constant_needs_no_ring(compiled_backend):
    late = gv.pipeline(lambda frame: {"seven": gv.history(7, 3), "x": gv.delay(gv.select(frame >= 0)).x})
    found = late.run(np.zeros((3, 1, 2), "uint8"), backend=compiled_backend)
    assert (found["seven"].tolist(), found["x"].counts.tolist()) == ([[7] * 3] * 3, [0, 2, 2])


def test_a_table_that_overflows_in_mid_batch_loses_no_earlier_frame():
    frames = np.random.default_rng(0).integers(0, 256, (40, 30, 30), "uint8")
    frames[:20] = 0
    changed = gv.pipeline(lambda frame: {"x": gv.select(frame > gv.delay(frame, 3)).x})
    found = changed.compile((30, 30), "uint8", backend="cpu", threads=1, batch=32).run(frames)
    np.testing.assert_array_equal(found["x"].values, np.nonzero(frames > plain.past(frames, 4)[3])[2])


def test_only_frames_that_need_no_copy_go_many_batches_at_a_time(monkeypatch):
    counts, call = [], CpuRunner._call
    monkeypatch.setattr(CpuRunner, "_call", lambda *given: counts.append(given[3]) or call(*given))
    frames = np.random.default_rng(0).integers(0, 256, (20, 1000, 1000), "uint8")
    brightest = gv.pipeline(lambda frame: {"top": frame[0].max()})

    def longest_call(given, **options):
        counts.clear()
        found = brightest.compile((1000, 1000), "uint8", backend="cpu", threads=1, **options).run(given)
        np.testing.assert_array_equal(found["top"], np.asarray(given)[:, 0].max(1))
        return max(counts)

    assert longest_call(frames) == 20
    assert longest_call(frames[:, ::-1]) == longest_call(list(frames)) == 4
    assert longest_call(frames, batch=5) == 5
    assert longest_call(frames, stage="fuse") == 1


@pytest.mark.parametrize(
    ("count", "alignment"), [(1, CACHE_LINE), (999, CACHE_LINE), (ALWAYS_NEW, HUGE_PAGE)]
)
def test_memory_starts_on_a_line_or_a_huge_page(count, alignment):
    memory = aligned_bytes(count)
    assert (len(memory), memory.ctypes.data % alignment) == (count, 0)
