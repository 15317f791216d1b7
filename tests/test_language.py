"""What expressions, loops and tables mean, against NumPy."""

import operator

import numpy as np
import pytest

import gpuvision as gv
from tests.support import assert_same, every_field, one, random_frames, sparks

FRAME = np.uint8([[0, 3, 200, 255], [7, 0, 90, 1], [255, 255, 0, 64]])
OPERATORS = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "and_",
    "or_",
    "xor",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
]


@pytest.mark.parametrize("name", OPERATORS)
def test_integer_operators_match_numpy_on_wide_integers(name):
    function, wide = getattr(operator, name), FRAME.astype(int)
    for other in (-7, 0, 4, 300, np.int16([5, -3, 0, 1]), wide[::-1] - 90):
        with np.errstate(all="ignore"):
            expected = function(wide - 100, other), function(other, wide - 100)
        np.testing.assert_allclose(one(lambda f, o=other: function(f - 100, o), FRAME), expected[0], 1e-7)
        np.testing.assert_allclose(one(lambda f, o=other: function(o, f - 100), FRAME), expected[1], 1e-7)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda f: f // 2, "uint8"),
        (lambda f: f + f, "uint16"),
        (lambda f: f - 4, "int16"),
        (lambda f: f**5, "int64"),
        (lambda f: f * 0.5, "float32"),
        (lambda f: f / 3, "float32"),
        (lambda f: gv.float64(f) * 0.1, "float64"),
        (lambda f: gv.uint16(f), "uint16"),
        (lambda f: f > 3, "bool"),
        (lambda f: f.max(), "int64"),
    ],
)
def test_result_types(function, dtype):
    assert one(function, FRAME).dtype == dtype


def test_casts_saturate(backend):
    frame = np.float32([[-1e30, -1.7, -0.2, 2.9, 255.5, 4e9, np.inf, np.nan]])
    casts = gv.pipeline(lambda f: {"u8": gv.uint8(f), "i32": gv.int32(f), "narrowed": gv.uint8(gv.int64(f))})
    result = casts.run(frame[None], backend=backend)
    assert result["u8"].tolist() == result["narrowed"].tolist() == [[[0, 0, 0, 2, 255, 255, 255, 0]]]
    assert result["i32"].tolist() == [[[-(2**31), -1, 0, 2, 255, 2**31 - 1, 2**31 - 1, 0]]]


def test_the_one_division_that_overflows_does_not_trap(backend):
    assert one(
        lambda f: gv.int16(f) % gv.int16(f / 32768), np.float32([[-32768] * 3]), backend=backend
    ).tolist() == [[0] * 3]


def test_every_comparison_with_every_kind_of_level(compiled_backend):
    names = ["lt", "le", "gt", "ge"]

    @gv.pipeline
    def compare(frame, level=0):
        masks = {name: getattr(operator, name)(frame, level) for name in names}
        return masks | {f"{name} area": gv.regions(mask).area.sum() for name, mask in masks.items()}

    frames = np.arange(256, dtype=np.uint8).reshape(1, 2, 128)
    for level in (
        -300,
        -1,
        0,
        80,
        255,
        256,
        -0.5,
        0.0,
        79.99999999,
        80.0,
        254.5,
        255.5,
        1e30,
        -np.inf,
        np.nan,
    ):
        result = compare.run(frames, level=level, backend=compiled_backend)
        for name in names:
            expected = getattr(operator, name)(frames.astype(float), level)
            np.testing.assert_array_equal(result[name], expected)
            assert result[f"{name} area"] == [expected.sum()]


def test_reductions_skip_nan_and_ties_go_first(backend):
    @gv.pipeline
    def extremes(frame):
        (y, x), nowhere = frame.argmax(), frame[:1, :1].argmin()[0]
        return {"found": gv.stack([y, x, frame.max(), frame.min(), nowhere, frame[:1, :1].max()])}

    frames = np.float32([[[np.nan, 2, 9], [9, -4, np.nan]]])
    np.testing.assert_array_equal(extremes.run(frames, backend=backend)["found"], [[0, 2, 9, -4, -1, np.nan]])


def test_a_float_sum_over_many_pixels_stays_accurate():
    assert one(lambda f: f.mean(), np.full((600, 3000), 0.1, np.float32)) == pytest.approx(0.1, rel=2e-7)


def test_positions_stay_in_the_full_frame_after_a_crop():
    frames = np.zeros((1, 20, 30), np.uint8)
    frames[0, 8:11, 14:19] = np.arange(15).reshape(3, 5) + 1

    @gv.pipeline
    def inside(frame):
        part = gv.box(gv.crop(gv.crop(frame, left=10, top=5, right=25, bottom=18), top=1, left=2), 1)
        blobs, (y, x), hot = gv.regions(part > 0), part.argmax(), gv.select(part == 15)
        pool = blobs.largest()
        found = [pool.x, pool.top, y, x, part[y, x - 1], frame[y, x], hot.x[0], part[2, 2]]
        return {"found": gv.stack([*found, blobs.labels[pool.first_y, pool.first_x]])}

    assert inside.run(frames, backend="reference")["found"].tolist() == [[16, 8, 10, 18, 14, 15, 18, 1, 0]]
    cropped = every_field.cropped(left=10, top=5, right=25, bottom=18).run(frames, backend="reference")
    whole = every_field.run(frames, backend="reference")
    assert all(cropped[name][0] == pytest.approx(whole[name][0]) for name in whole if name != "labels")


def test_filtered_tables_renumber_their_labels():
    frame = np.uint8([[1, 0, 1, 1, 0, 1, 0, 1, 1, 1]])

    def large(image):
        blobs = gv.regions(image > 0)
        return blobs[blobs.area > 1]

    assert one(lambda f: large(f).labels, frame).tolist() == [[-1, -1, 0, 0, -1, -1, -1, 1, 1, 1]]
    assert one(lambda f: gv.stack([large(f).labels[0, x] for x in (0, 2, 8)]), frame).tolist() == [-1, 0, 1]
    assert one(lambda f: gv.stack([large(f).area[i] for i in (-1, 1, 2)]), frame).tolist() == [0, 3, 0]


def test_look_up_tables_slices_and_ranges():
    table = np.arange(256)[::-1] ** 2
    np.testing.assert_array_equal(one(lambda f: gv.constant(table)[f], FRAME), table[FRAME])
    np.testing.assert_array_equal(one(lambda f: f[::-1, 1::2], FRAME), FRAME[::-1, 1::2])
    assert one(lambda f: gv.sum(lambda i: f[0, 1 + i] * i, range(-1, 3)), FRAME) == 200 + 2 * 255
    np.testing.assert_array_equal(one(lambda f: gv.map(lambda y: f[y].sum(), 3), FRAME), FRAME.sum(1))


def test_shack_hartmann_centroids(backend):
    @gv.pipeline
    def hartmann(frame, floor=10, pitch: gv.Const = 4):
        def spot(r, c):
            def term(j, i):
                return (v := gv.maximum(frame[r * pitch + j, c * pitch + i] - floor, 0), v * i)

            mass, moment = gv.sum(term, (pitch, pitch))
            return c * pitch + moment / mass, mass

        return dict(zip(("x", "mass"), gv.map(spot, (2, 3)), strict=True))

    frames = random_frames(0, 1, (8, 12))
    cells = np.maximum(frames[0].astype(int) - 10, 0).reshape(2, 4, 3, 4)
    expected = (cells * np.arange(12).reshape(3, 4)).sum((1, 3)) / cells.sum((1, 3))
    np.testing.assert_allclose(hartmann.run(frames, backend=backend)["x"][0], expected, 1e-6)


def test_work_on_parameters_alone_runs_once(backend):
    @gv.pipeline
    def masked(frame, *, zones):
        found = gv.regions(gv.dilate(zones > 0))
        return {"at_corner": frame[found.top, found.left], "scaled": frame.sum() * zones.sum()}

    zones = np.zeros((3, 4), np.uint8)
    zones[2, 3] = 2
    program = masked.compile((3, 4), "uint8", backend=backend, zones=zones)
    assert all(
        program.plan.graph.frames[0] in node.inputs or not node.indices
        for node in program.plan.graph.frame_nodes
    )
    assert program.run(FRAME[None])["at_corner"][0].tolist() == [90]
    assert program.run(FRAME[None], zones=zones[::-1, ::-1] * 2)["scaled"] == [4 * FRAME.sum()]


def test_a_very_long_formula(backend):
    assert one(lambda f: sum(f[0, k % 4] * (k % 3) for k in range(1200)), FRAME, backend=backend) == 458 * 300


def test_large_frames_run_in_strips_and_on_a_grid(compiled_backend):
    @gv.pipeline
    def edges(frame, level=200):
        smooth = gv.gaussian(frame, 5)
        dx, dy = gv.sobel(smooth, border="nearest")
        mask = gv.closing(abs(dx) + abs(dy) > level, border=0)
        return {"mask": mask[3:-9, 5:], "count": gv.regions(mask).count(), "corner": smooth[200, 7]}

    frames = random_frames(0, 2, (261, 259))
    program = edges.compile(frames.shape[1:], "uint8", backend=compiled_backend)
    assert program.plan.on_chip
    assert_same(program.run(frames), edges.run(frames, backend="reference"))


def test_variables_can_be_looked_at():
    result = sparks.with_variables().run(FRAME[None], backend="reference")
    assert result["blobs.labels"][0].tolist() == [[-1, -1, 0, 0], [-1, -1, 0, -1], [0, 0, -1, 0]]
    assert {name.partition(".")[0] for name in result} == {"count", "area", "x", "each_area", "blobs", "pool"}
    assert result["pool.area"] == result["area"] == [6]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_numpy_s_methods(dtype):
    frame = FRAME.astype(dtype)
    for call in (
        *(lambda f, m=m, a=a: getattr(f, m)(axis=a) for m in ("sum", "mean", "min", "max") for a in (0, -1)),
        lambda f: f.std(),
        lambda f: f.T[..., 1:],
    ):
        np.testing.assert_allclose(one(call, frame), call(frame), 1e-6)
    np.testing.assert_array_equal(one(lambda f: gv.clip(f, None, 9), frame), frame.clip(None, 9))
    assert one(lambda f: gv.regions(f > 60)["area"], frame).tolist() == [6]


def test_positions_made_from_positions_index_a_crop_and_its_integral():
    @gv.pipeline
    def inside(frame):
        blobs, sums, (top, left) = gv.regions(frame > 50), gv.integral(frame), frame.origin
        p = blobs.largest()
        rows = gv.map(lambda y, x: frame[y, x] * ((y + top >= p.top) & (x + left < p.right)), frame.shape)
        return {
            "box": sums[p.bottom, p.right]
            - sums[p.top, p.right]
            - sums[p.bottom, p.left]
            + sums[p.top, p.left],
            "centre": frame[
                gv.int32(blobs.y.mean()), gv.int32((blobs.x * blobs.area).sum() / blobs.area.sum())
            ],
            "rows": rows.sum(),
        }

    frames = np.zeros((1, 40, 50), np.uint8)
    frames[0, 20:24, 30:33] = 200
    result = inside.cropped(left=20, top=10, right=45, bottom=35).run(frames, backend="reference")
    assert [field[0] for field in result.values()] == [2400, 200, 2400]


@pytest.mark.parametrize("mix", [lambda at, j: j - at, lambda at, j: at > gv.float32(j + 1)])
def test_a_position_is_never_set_against_a_crop_s_own_index(mix):
    mixed = gv.pipeline(lambda frame: {"mixed": gv.map(lambda j, i: mix(frame.argmax()[0], j), frame.shape)})
    frames = np.zeros((1, 9, 9), np.uint8)
    assert mixed.run(frames, backend="reference")["mixed"].shape == frames.shape
    with pytest.raises(gv.PipelineError, match=r"y \+ top"):
        mixed.cropped(left=2, top=2, right=8, bottom=8).run(frames, backend="reference")
