"""`gv.link` and `gv.nearest`, against SciPy, trackpy and cases that can be checked by eye."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import gpuvision as gv
from gpuvision.apps import meltpool
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.cuda.source import whole_source
from gpuvision.jobs import pieces, run_to_file
from gpuvision.lower.lowering import lower
from gpuvision.run import engines, in_order
from tests.cameras import write_cine
from tests.support import assert_same, random_frames, tracked

ABSENT, ROOM = -7777, 300


def listed(frame):
    """A frame is a list of places: a row of x, and a row of y."""
    points = gv.select(frame[0] != ABSENT)
    return points.with_columns(x=frame[0, points.x], y=frame[1, points.x])


@gv.pipeline
def linked(frame, reach=5.0, memory: gv.Const = 2, predict=False):
    points = gv.link(listed(frame), reach, memory, predict)
    fields = {name: points[name] for name in ("x", "y", "track", "age", "dx", "dy")}
    return fields | {"nearest": gv.nearest(points, gv.delay(points), reach), "new": (points.age == 0).sum()}


def as_frames(places):
    frames = np.full((len(places), 2, ROOM), ABSENT, np.float32)
    for frame, points in zip(frames, places, strict=True):
        frame[:, : len(points)] = np.reshape(points, (-1, 2)).T
    return frames


def wandering(seed, frames=12, count=ROOM, side=150, step=1.5, missed=0.1):
    rng = np.random.default_rng(seed)
    places = rng.uniform(-side / 2, side / 2, (count, 2)) + rng.normal(0, step, (frames, count, 2)).cumsum(0)
    return as_frames([rng.permutation(points[rng.random(count) >= missed]) for points in places])


class Numbered:
    """A recording from which the camera dropped some frames."""

    def __init__(self, frames, numbers):
        self.frames, self.numbers, self.shape, self.dtype = frames, numbers, frames.shape, frames.dtype

    def __len__(self):
        return len(self.frames)

    def __getitem__(self, key):
        return self.frames[key]

    def frame_numbers(self, start, stop):
        return np.array(self.numbers[start:stop])


def on_a_line(*xs, numbers=None, **parameters):
    frames = as_frames([[(x, 0) for x in frame] for frame in xs])
    result = linked.run(Numbered(frames, numbers) if numbers else frames, backend="reference", **parameters)
    return {name: [rows.tolist() for rows in result[name]] for name in result}


@pytest.mark.parametrize(
    "frames",
    [
        wandering(0),
        wandering(1, frames=4, side=40, step=2),  # every particle competes with every other, through chains
        wandering(2, frames=3, count=80, side=2, step=0.3),
        np.round(wandering(3, frames=4, side=30)),  # full of ties
    ],
    ids=["sparse", "crowded", "all within reach", "whole pixels"],
)
def test_links_have_the_least_total(frames):
    result = linked.run(frames, backend="reference", memory=0)
    for t in range(1, len(frames)):
        before, now = (np.c_[result["x"][k], result["y"][k]] for k in (t - 1, t))
        squared = cdist(now, before, "sqeuclidean")
        gains = np.minimum(squared - 25, 0)
        is_linked, tracks = result["age"][t] > 0, result["track"][t]
        assert len(set(tracks)) == len(tracks)
        links = tracks[:, None] == result["track"][t - 1]
        assert (links.any(axis=1) == is_linked).all() and (squared[links] <= 25).all()
        assert gains[links].sum() == pytest.approx(gains[linear_sum_assignment(gains)].sum(), rel=1e-12)
        assert (result["nearest"][t] == np.where(squared.min(axis=1) <= 25, squared.argmin(axis=1), -1)).all()


@pytest.mark.parametrize("memory", [0, 2])
def test_tracks_are_trackpy_s_and_go_into_its_analysis(memory):
    import trackpy

    trackpy.quiet()
    numbers = [0, 1, 2, 3, 5, 6, 7, 8, 12, 13, 14, 15]
    frames = wandering(4, side=250, step=1)
    result = linked.run(Numbered(frames, numbers), backend="reference", memory=memory)
    ours = result.to_pandas(rows_of="track")
    theirs = trackpy.link(
        ours.assign(frame=np.take(numbers, ours.frame)), 5, memory=memory, link_strategy="recursive"
    )
    assert (pd.factorize(theirs.particle.sort_index())[0] == ours.track).all()

    table = linked.run(frames, backend="reference", memory=memory).to_pandas(rows_of="track")
    long = trackpy.filter_stubs(table.rename(columns={"track": "particle"}), 5)
    assert trackpy.compute_drift(long).abs().to_numpy().max() < 1
    assert trackpy.emsd(long, 1, 1, max_lagtime=3).to_numpy() == pytest.approx([2, 4, 6], rel=0.15)


def test_ties_and_the_edge_of_reach():
    assert on_a_line([10], [12, 8])["track"][1] == [0, 1]  # the earlier row keeps what it has
    assert on_a_line([12, 8], [10])["track"][1] == [0]  # the earlier track
    assert on_a_line([14], [6], [10])["track"][2] == [1]  # the one seen last
    assert on_a_line([0, 100], [5, 105.01])["track"][1] == [0, 2]
    assert on_a_line([0, 4], [3, 7])["track"][1] == [0, 1]  # nearest-first would take 4 to 3


def test_memory_and_dropped_frames_are_time_passed():
    missed = on_a_line([0], [], [], [3], [], [], [], [3])
    dropped = on_a_line([0], [3], [3], numbers=[10, 13, 17])
    for name, expected in {"track": [0, 0, 1], "age": [0, 3, 0], "dx": [np.nan, 1, np.nan]}.items():
        np.testing.assert_array_equal(np.concatenate(missed[name]), expected)
        np.testing.assert_array_equal(np.concatenate(dropped[name]), expected)


def test_prediction_follows_particles_that_cross_and_speed_up():
    xs = [[0, 21], [4, 17], [8, 13], [12, 9], [], [28, -7], [40, -19]]
    assert on_a_line(*xs, predict=True, reach=8.0)["track"] == [[0, 1] if x else [] for x in xs]
    assert on_a_line(*xs)["track"][3] == [1, 0]


def test_a_row_at_nan_has_no_track():
    found = on_a_line([np.nan, 1, 1e30], [1e30, np.inf, 2, np.nan])
    assert found["track"] == [[-1, 0, 1], [1, -1, 0, -1]]
    assert found["age"][1] == [1, -1, 1, -1] and found["new"] == [2, 0]


def test_every_back_end_batch_and_stream_agrees(backend):
    frames = np.concatenate([wandering(5, 4, 20), np.round(wandering(6, 3, side=60)), wandering(7, 5)])
    frames[2], frames[8, 0, 5] = ABSENT, np.nan
    numbers = [0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 20, 21]
    expected = linked.run(Numbered(frames, numbers), backend="reference", predict=True)
    program = linked.compile(frames.shape[1:], frames.dtype, backend=backend, threads=1, predict=True)
    for _ in range(2):  # a run starts afresh
        assert_same(program.with_knobs({"batch": 5}).run(Numbered(frames, numbers)), expected)
    with program.stream() as live:
        live.push(frames, numbers)
    rows = live.poll()
    assert_same(gv.Result({name: rows[name] for name in expected}, rows.frames, backend), expected)


BLOBS = random_frames(0, 150, (12, 16))


def test_threads_find_the_particles_and_only_the_links_go_in_order(monkeypatch):
    monkeypatch.setattr(in_order, "LAST_START", 500)  # many pieces
    program = tracked.compile((12, 16), "uint8", backend="cpu", threads=3, batch=7)
    first = program.first_half().plan
    assert (first.lanes, first.graph.lookback) == (3, 2)
    assert "Regions" not in {type(node).__name__ for node in program.plan.halves.second.nodes}
    recording = Numbered(BLOBS, np.cumsum(np.random.default_rng(0).choice([1, 1, 1, 2, 3], len(BLOBS))))
    result = program.run(recording, reach=2.5)
    assert_same(result, tracked.run(recording, backend="reference", reach=2.5))
    assert list(result.to_pandas(rows_of="track")) == ["frame", "track", "value", "steps"]
    assert_same(program.run(BLOBS[:0]), tracked.run(BLOBS[:0], backend="reference"))


def test_a_gpu_may_run_all_or_the_first_half_of_large_frames_whose_tables_outgrow_their_room(emulator):
    shares = np.reshape([0.001, 0.001, 0.006, 0.002], (4, 1, 1))
    frames = np.uint8(np.random.default_rng(0).random((4, 520, 520)) < shares) * 200
    expected = tracked.run(frames, backend="reference")
    program = tracked.compile((520, 520), "uint8", backend=emulator, batch=2)
    assert_same(program.run(frames), expected)
    in_halves = engines.opener_for(program, on_workers=engines.on_best_backend)
    assert_same(in_halves().feed([Frames(frames)]), expected)


@pytest.mark.parametrize("stage", ["batch", "persist"])
def test_nvrtc_compiles_it(compiler, stage):
    source = whole_source(lower(meltpool.spatter.plan((100, 100), "uint8", target="cuda", stage=stage)))
    assert "next_track" in source
    assert compiler.compile_cubin(source, 75).path.read_bytes().startswith(b"\x7fELF")


def test_an_image_that_is_read_after_linking_keeps_the_frames_in_order():
    @gv.pipeline
    def looks_back(frame):
        spots = gv.link(gv.regions(frame > 100))
        return {"behind": frame[spots.first_y, spots.first_x - spots.age]}

    plan = looks_back.plan((12, 16), "uint8", target="cpu", threads=2)
    assert plan.halves is None and plan.lanes == 1


def test_a_resumed_run_has_the_same_tracks(tmp_path, monkeypatch):
    def interrupt(done, total):
        if done >= 30:
            raise KeyboardInterrupt

    monkeypatch.setattr(pieces, "RESULT_BYTES", 4000)
    recording, path = gv.open(write_cine(tmp_path / "a.cine", BLOBS, 8)), tmp_path / "out.csv"
    program = tracked.compile((12, 16), "uint8", backend="cpu", threads=3, batch=7)
    with pytest.raises(KeyboardInterrupt):
        run_to_file(program, recording, output=path, frames=slice(5, None), progress=interrupt)
    reports = []
    run_to_file(program, recording, output=path, frames=slice(5, None), progress=lambda *n: reports.append(n))
    assert 30 <= reports[0][0] < reports[-1][0] == 145
    expected, rows = tracked.run(BLOBS[5:], backend="reference"), pd.read_csv(tmp_path / "out.track.csv")
    assert rows.track.tolist() == expected["track"].values.tolist()
    assert rows.frame.tolist() == (expected["track"].frame + 5).tolist()


@pytest.mark.parametrize("reach", [0, -1.5, np.nan, np.inf])
def test_a_bad_reach_is_refused(reach):
    fixed = gv.pipeline(lambda frame: {"track": gv.link(listed(frame), reach).track})
    with pytest.raises(gv.PipelineError, match="reach is a finite number of pixels above 0"):
        fixed.run(wandering(0), backend="reference")
    with pytest.raises(ValueError, match="reach is a finite number of pixels above 0"):
        linked.run(wandering(0), backend="reference", reach=reach)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda frame: gv.link(gv.select(frame[0] > 0)), r"`x` and `y`.*table of x.*with_columns"),
        (lambda frame: gv.link(frame), "takes a table"),
        (lambda frame: gv.link(listed(frame), (3, 5)), "one number"),
        (lambda frame: gv.link(listed(frame), memory=-1), "whole number from 0"),
        (lambda frame: gv.link(listed(frame), memory=10**5), "at most 1000 frames"),
    ],
)
def test_bad_arguments_are_refused(function, message):
    with pytest.raises(gv.PipelineError, match=message):
        gv.pipeline(lambda frame: {"track": function(frame).track}).run(wandering(0), backend="reference")
