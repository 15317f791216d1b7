"""A `gv.call` whose function decides how many rows there are."""

import cv2
import numba
import numpy as np
import pytest
from skimage.feature import blob_log

import gpuvision as gv


def drawn(count, shift):
    frame = np.zeros((64, 160), "u1")
    for place in range(count):
        cv2.circle(frame, (25 + 50 * place + shift, 32), 12 + 2 * place, 255, -1)
    return cv2.GaussianBlur(frame, (5, 5), 0)


FRAMES = np.stack([drawn(count, shift) for shift, count in enumerate([0, 1, 3, 3, 0, 2])])
COUNTS = [0, 3, 1, 70_000, 0, 5]
ASKING = np.int32(COUNTS).view("u1").reshape(-1, 1, 4)  # a frame of four pixels says how many rows it has


def hough(frame):
    return cv2.HoughCircles(frame, cv2.HOUGH_GRADIENT, 1, 30, param2=12, minRadius=8, maxRadius=20)


def asked(frame):
    return np.arange(2 * frame.view("i4").item()).reshape(-1, 2)


@gv.pipeline
def circles(frame):
    found = gv.call(hough, frame, shape=(None, 3))
    table = gv.link(gv.call(hough, frame, columns=("x", "y", "radius")), reach=6)
    return {
        "circles": found,
        "radius": found[:, 2],
        "largest": found[:, 2].max(),
        "light": frame[gv.int32(found[:, 1]), gv.int32(found[:, 0])],
        "track": table.track,
        "large": table[table.radius > 13].count(),
    }


def check_circles(result):
    wanted = [np.empty((0, 3)) if found is None else found[0] for found in map(hough, FRAMES)]
    assert result["circles"].counts.tolist() == [0, 1, 3, 3, 0, 2]
    np.testing.assert_array_equal(result["circles"].values, np.concatenate(wanted))
    np.testing.assert_array_equal(result["largest"], [max(rows[:, 2], default=np.nan) for rows in wanted])
    assert result["large"].tolist() == [(rows[:, 2] > 13).sum() for rows in wanted]
    assert (result["light"].values == 255).all()
    tracks = [result["track"][n][np.argsort(wanted[n][:, 0])].tolist() for n in range(4)]
    assert tracks[2] == tracks[3] and tracks[2][0] == 0 and sorted(tracks[2]) == [0, 1, 2]
    table = result.to_pandas(rows_of="radius")
    assert table["frame"].tolist() == [1, 2, 2, 2, 3, 3, 3, 5, 5]
    np.testing.assert_array_equal(table["radius"], np.concatenate(wanted)[:, 2])


def test_hough_circles(backend):
    check_circles(circles.run(FRAMES, backend=backend, threads=2))


def test_hough_circles_in_a_stream():
    with circles.compile(FRAMES.shape[1:], "uint8", backend="cpu").stream() as live:
        live.push(FRAMES)
    check_circles(live.poll())


@gv.pipeline
def many(frame):
    rows = gv.call(asked, frame, shape=(None, 2), dtype="int32")
    return {"rows": rows, "sum": rows[:, 1].sum(), "before": gv.delay(rows[:, 0])}


def check_many(result):
    np.testing.assert_array_equal(result["rows"].values, np.concatenate([*map(asked, ASKING)]))
    assert result["rows"].counts.tolist() == COUNTS and result["before"].counts.tolist() == [0, *COUNTS[:-1]]
    assert result["sum"].tolist() == [count**2 for count in COUNTS]


def test_far_more_rows_than_pixels(backend):
    program = many.compile((1, 4), "uint8", backend=backend, batch=4)
    check_many(program.run(ASKING))
    with program.stream() as live:
        live.push(ASKING)
    check_many(live.poll())


def test_the_room_is_what_later_steps_leave():
    def pairs(frame):
        x = gv.call(asked, frame, columns=("x", "y")).x
        return {"widest": gv.map(lambda a, b: x[a] - x[b], x.shape * 2).max()}

    np.testing.assert_array_equal(
        gv.pipeline(pairs).run(ASKING[:3], backend="reference")["widest"], [np.nan, 4, 0]
    )
    million = np.int32([10**6]).view("u1").reshape(1, 1, 4)
    assert len(run(asked, million, shape=(None, 2))["0"][0]) == 10**6


def run(function, frames=ASKING[:3], **options):
    def pipeline(frame):
        found = gv.call(function, frame, **options)
        return {str(n): each for n, each in enumerate(found if isinstance(found, tuple) else [found])}

    return gv.pipeline(pipeline).run(frames, backend="reference")


def test_blobs_and_corners_as_their_libraries_give_them():
    def blobs(frame):
        return blob_log(frame[::4, ::4], min_sigma=2, max_sigma=3, num_sigma=2)

    def corners(frame):
        return cv2.goodFeaturesToTrack(frame, 7, 0.1, 5)

    np.testing.assert_array_equal(run(blobs, FRAMES, shape=(None, 3))["0"][2], blobs(FRAMES[2]))
    np.testing.assert_array_equal(run(corners, FRAMES, shape=(None, 2))["0"][2], corners(FRAMES[2])[:, 0])


def test_several_results_are_columns_of_one_table():
    result = run(lambda f: (asked(f), asked(f)[:, 0].tolist(), 7), shape=[(None, 2), (None,), ()])
    assert result.to_pandas(rows_of="0")["1"].tolist() == [0, 2, 4, 0] and result["2"].tolist() == [7] * 3


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lambda frames: [*map(asked, frames)], {"batched": True}),
        (numba.njit(lambda frame: np.arange(2 * frame[0, 0]).reshape(-1, 2)), {}),
    ],
    ids=["batched", "numba"],
)
def test_the_other_forms(function, options):
    pipeline = gv.pipeline(lambda frame: {"rows": gv.call(function, frame, shape=(None, 2), **options)})
    rows = pipeline.compile((1, 4), "uint8", backend="cpu", batch=2).run(ASKING[:3])["rows"]
    assert rows.counts.tolist() == COUNTS[:3] and rows[1].tolist() == asked(ASKING[1]).tolist()


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (lambda f: asked(f).T, {}, r"On frame 1, .* gave shape \(2, 3\), not shape \(None, 2\)"),
        (asked, {"most_rows": 2}, "gave 3 rows, and there is room for 2. .* most_rows="),
        (lambda f: (asked(f), [1]), {"shape": [(None, 2), (None,)]}, "gave 0 rows and then 1"),
        (lambda frames: None, {"batched": True}, "not a list with the rows of each of its frames"),
        (asked, {"shape": (2, None)}, "The first may be None"),
        (asked, {"most_rows": 0}, "most_rows is a whole number from 1 up"),
        (asked, {"columns": ("x", "y", "z")}, "a name of its own for each column"),
        (asked, {"columns": "xy"}, "a name of its own for each column"),
        (asked, {"cupy": asked}, "has no None"),
    ],
)
def test_what_does_not_fit_is_refused(function, options, words):
    with pytest.raises((gv.CallError, gv.PipelineError), match=words):
        run(function, **{"shape": (None, 2), **options})
