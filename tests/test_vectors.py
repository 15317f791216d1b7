"""The CPU's vector code, at widths that leave ragged ends, beside NumPy and SciPy."""

import numpy as np
import pytest
from scipy import ndimage, signal

import gpuvision as gv
from gpuvision.backends.cpu import runner
from tests.conftest import skip_without
from tests.support import assert_same, random_frames

SHAPES = [(19, 8), (23, 37), (70, 131), (301, 259)]


def noise(shape, dtype, count=2):
    high = 1 if dtype == "float32" else np.iinfo(dtype).max + 1
    return (np.random.default_rng(shape).random((count, *shape)) * high).astype(dtype)


def on_cpu(function, frames, threads=1):
    return gv.pipeline(function).run(frames, backend="cpu", threads=threads)


def windows(frame):
    def each(gather, down, along, border, term=lambda pixel: pixel):
        def at(y, x):
            return gather(lambda j, i: term(frame.at(y + j, x + i, border=border)), (down, along))

        return gv.map(at, frame.shape)

    return {
        "sum": each(gv.sum, range(-20, 21), range(-13, 14), "mirror"),
        "squares": each(gv.sum, range(-5, 6), range(-5, 6), 7, lambda pixel: (pixel - 100) ** 2),
        "tall": each(gv.min, range(-30, 31), range(-1, 2), "nearest"),
        "wide": each(gv.max, 1, range(-50, 51), 7),
        "count": each(gv.sum, range(-7, 8), 1, "mirror", lambda pixel: pixel > 100),
        "cropped": each(gv.max, range(-6, 7), range(-6, 7), "mirror")[3:-2, 2:-1],
        "of a blur": gv.erode(gv.box(frame, 15), 11),
    }


def scipy_windows(frame):
    def total(image, size, mode, outside=0):
        return ndimage.correlate(image.astype(int), np.ones(size, int), mode=mode, cval=outside)

    return {
        "sum": np.lib.stride_tricks.sliding_window_view(np.pad(frame, [[20], [13]], "reflect"), (41, 27)).sum(
            (2, 3)
        ),
        "squares": total((frame.astype(int) - 100) ** 2, (11, 11), "constant", 93**2),
        "tall": ndimage.minimum_filter(frame, (61, 3), mode="nearest"),
        "wide": ndimage.maximum_filter(frame, (1, 101), mode="constant", cval=7),
        "count": total(frame > 100, (15, 1), "mirror"),
        "cropped": ndimage.maximum_filter(frame, 13, mode="mirror")[3:-2, 2:-1],
        "of a blur": ndimage.minimum_filter(
            (total(frame, (15, 15), "mirror") + 112) // 225, 11, mode="mirror"
        ),
    }


@pytest.mark.parametrize(("shape", "dtype"), [*zip(SHAPES, ["uint16", "uint8"] * 2, strict=True)])
def test_windows_of_one_s_own(shape, dtype):
    frames = noise(shape, dtype, 1)
    found = on_cpu(windows, frames, threads=2)
    for name, expected in scipy_windows(frames[0]).items():
        np.testing.assert_array_equal(found[name][0], expected, name)


@pytest.mark.parametrize("backend", ["emulator", "cuda"])
def test_windows_of_one_s_own_on_a_gpu(backend):
    frames = noise((23, 37), "uint8", 1)
    found = gv.pipeline(windows).run(frames, backend=skip_without(backend))
    for name, expected in scipy_windows(frames[0]).items():
        np.testing.assert_array_equal(found[name][0], expected, name)


def test_the_code_of_a_window_hardly_grows_with_it():
    def lines(size):
        pipeline = gv.pipeline(lambda frame: {"box": gv.box(frame, size), "open": gv.opening(frame, size)})
        return len(pipeline.compile((300, 1024), "uint8", backend="cpu").source.splitlines())

    assert lines(201) < 2 * lines(21)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_reductions_neither_wrap_nor_count_a_pixel_twice(shape, dtype):
    def reductions(frame):
        signed = 100 - frame
        found = {"sum": frame.sum(), "signed": signed.sum(), "squares": (signed * signed).sum()}
        found |= {
            "inner": frame[1:, 1:].sum(),
            "rows": frame.sum(1),
            "columns": frame.sum(0),
            "count": (frame > 9).sum(),
        }
        found |= {
            "least": signed.min(),
            "row tops": frame.max(1),
            "any": (frame == 3).any(),
            "all": (frame > 0).all(),
        }
        return found | {"var": frame.var(), "turned": frame.T, "part turned": frame[2:, 1:].T}

    frames = noise(shape, dtype, 4)
    frames[1], frames[2], frames[3] = np.iinfo(dtype).max, 0, 1
    frames[3, -1, -1] = 3
    found = on_cpu(reductions, frames)
    for k, frame in enumerate(frames):
        for name, expected in reductions(frame.astype(int)).items():
            np.testing.assert_allclose(found[name][k], expected, 1e-7 * (name == "var"), err_msg=name)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_search_finds_the_first_of_equals_and_passes_over_nan(shape, dtype):
    def searches(frame):
        places = [*frame.argmax(), *frame.argmin(), *gv.crop(frame, top=1, left=1).argmax()]
        return {"places": gv.stack(places), "rows": frame.max(1), "top": frame.max()}

    frames = noise(shape, dtype, 6)
    frames[1], frames[2] = 0, np.sort(frames[2], None).reshape(shape)
    if dtype == "float32":
        frames[3], frames[4], frames[5, ::2] = np.nan, -np.inf, np.nan
        frames[1, :, ::3] = -0.0
    found = on_cpu(searches, frames)
    assert_same(found, gv.pipeline(searches).run(frames, backend="reference"))
    for k in (0, 1, 2, 5):
        expected = [*divmod(np.nanargmax(frames[k]), shape[1]), *divmod(np.nanargmin(frames[k]), shape[1])]
        assert found["places"][k, :4].tolist() == expected


@pytest.mark.parametrize("shape", SHAPES)
def test_running_sums_histograms_and_selections(shape):
    def counted(frame):
        hot = gv.select(gv.crop(frame, left=1) > 200)
        found = {"integral": gv.integral(frame), "along": gv.cumsum(100 - frame, 1), "x": hot.x, "y": hot.y}
        return found | {"bins": gv.histogram(frame // 8 - 3, 20), "all": gv.select(frame > 9).count()}

    (frame,) = frames = noise(shape, "uint8", 1)
    found, (y, x) = on_cpu(counted, frames), np.nonzero(frame[:, 1:] > 200)
    np.testing.assert_array_equal(found["integral"][0, 1:, 1:], frame.cumsum(0).cumsum(1))
    np.testing.assert_array_equal(found["along"][0], (100 - frame.astype(int)).cumsum(1))
    np.testing.assert_array_equal([found["x"][0], found["y"][0]], [x + 1, y])
    np.testing.assert_array_equal(found["bins"][0], np.bincount(frame.ravel() // 8, minlength=32)[3:23])
    assert found["all"][0] == (frame > 9).sum()


@pytest.mark.parametrize(
    ("shape", "size", "dtype", "threads"),
    [
        ((300, 411), (64, 64), "uint8", 2),
        ((260, 257), (201, 190), "uint8", 1),
        ((290, 310), (40, 77), "uint16", 1),
    ],
)
def test_a_large_template_takes_a_transform_and_is_exact(shape, size, dtype, threads):
    frames, template = noise(shape, dtype), noise(size, dtype, 1)[0]
    frames[1], template[::2] = np.iinfo(dtype).max, np.iinfo(dtype).max
    pipeline = gv.pipeline(lambda frame: {"sums": gv.match_template(frame[1:, 2:], template, "ccorr")})
    program = pipeline.compile(shape, dtype, backend="cpu", threads=threads)
    assert "correlate_by_transform(" in program.source
    for frame in frames:
        found, windows = program.run(frame[None])["sums"][0], frame[1:, 2:].astype(int)
        roughly = signal.correlate(windows.astype(float), template.astype(float), "valid")
        np.testing.assert_allclose(found, roughly, 1e-9)
        for y, x in np.random.default_rng(0).integers(0, found.shape, (50, 2)):
            assert found[y, x] == (windows[y : y + size[0], x : x + size[1]] * template).sum()


def test_a_weighted_window_of_one_s_own_is_padded_once():
    weights = np.random.default_rng(0).integers(-9, 10, (15, 17))

    def weighted(frame):
        def at(y, x):
            return gv.sum(
                lambda j, i: frame[y + j - 7, x + i - 8] * gv.constant(weights)[j, i], weights.shape
            )

        return {"sums": gv.map(at, frame.shape)}

    frames = random_frames(0, 1, (40, 70))
    program = gv.pipeline(weighted).compile((40, 70), "uint8", backend="cpu")
    assert "correlate(" in program.source
    expected = ndimage.correlate(frames[0].astype(int), weights, mode="mirror")
    np.testing.assert_array_equal(program.run(frames)["sums"][0], expected)


@pytest.mark.parametrize(("shape", "threads"), [((50, 67), 2), ((41, 130), 7)])
def test_one_large_frame_is_shared_among_the_threads(monkeypatch, shape, threads):
    def measured(frame):
        found = {"mean": frame.mean(), "var": gv.uint8(frame * 255).var(), "places": gv.stack(frame.argmax())}
        for connectivity in (4, 8):
            blobs = gv.regions(frame > 0.5, intensity=gv.uint8(frame * 255), connectivity=connectivity)
            found |= {f"{name} {connectivity}": blobs[name] for name in ("area", "first_x", "intensity_sum")}
        return found | {"least": gv.stack(gv.uint8(frame * 9).argmin())}

    monkeypatch.setattr(runner, "BLOCK_ELEMENTS", 1000)
    frames, pipeline = noise(shape, "float32", 6), gv.pipeline(measured)
    frames[1], frames[2], frames[3], frames[4, :30], frames[5, 20:30] = 1, 0, np.nan, np.nan, 0
    program = pipeline.compile(shape, "float32", backend="cpu", threads=threads, batch=1)
    for some in (*frames[:, None], frames):
        assert_same(program.run(some), pipeline.run(some, backend="reference"))


@pytest.mark.parametrize("shape", [(300, 512), (131, 1031)])
def test_floats_down_wide_columns(shape):
    def columns(frame):
        return {"sums": frame.sum(0), "least": frame.min(0), "mean": frame.mean(), "std": (frame + 1e4).std()}

    frames = noise(shape, "float32")
    frames[1, ::3, ::5] = np.nan
    found = on_cpu(columns, frames)
    assert_same(found, gv.pipeline(columns).run(frames, backend="reference"))
    np.testing.assert_allclose(found["sums"][0], frames[0].sum(0, float), 1e-7)
    np.testing.assert_allclose(found["std"][0], (frames[0] + np.float32(1e4)).std(dtype=float), 1e-6)
    np.testing.assert_array_equal(found["least"], np.nanmin(frames, 1))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_large_frame_s_history_is_kept_strip_by_strip(threads):
    def moving(frame):
        smooth = gv.gaussian(frame)
        return {"new": smooth - gv.running_mean(smooth, 0.25), "oldest": abs(frame - gv.delay(frame, 2))}

    def spreading(frame):
        return {"moved": gv.dilate(frame - gv.delay(frame)), "higher": gv.delay(frame)[::-1]}

    frames = noise((301, 259), "uint8", 7)
    for pipeline in map(gv.pipeline, (moving, spreading)):
        assert_same(
            pipeline.run(frames, backend="cpu", threads=threads), pipeline.run(frames, backend="reference")
        )
