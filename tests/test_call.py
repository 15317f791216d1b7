"""`gv.call` in each of its forms, held to the libraries that it calls."""

import functools
import threading

import cv2
import numba
import numpy as np
import pytest
import scipy.fft
from scipy import ndimage
from skimage.segmentation import watershed

import gpuvision as gv
from gpuvision.ladder.calls import shares_of_time
from gpuvision.measure.agreement import first_difference
from tests.support import assert_same

RANDOM = np.random.default_rng(0)
FRAMES = (
    ndimage.gaussian_filter(RANDOM.uniform(-600, 800, (9, 21, 27)), (0, 1.5, 1.5)).clip(0, 255).astype("u1")
)
FRAMES[4] = 0
NUMBERED = np.arange(200, dtype="u1")[:, None, None] + np.zeros((1, 4, 5), "u1")
WEIGHTS = RANDOM.integers(-3, 4, (21 * 27, 2)).astype("f4")


def split(mask):
    return watershed(-ndimage.distance_transform_edt(mask), mask=mask)


def spectra(frames):
    return np.abs(scipy.fft.rfft2(frames.astype(float)))


@functools.cache
def model():
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    graph = helper.make_graph(
        [helper.make_node("Flatten", ["x"], ["flat"]), helper.make_node("MatMul", ["flat", "w"], ["y"])],
        "scores",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 21, 27])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, 2])],
        [numpy_helper.from_array(WEIGHTS, "w")],
    )
    made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return onnxruntime.InferenceSession(made.SerializeToString())


def scribble(frame):
    frame[:] = 0
    return frame.size


@gv.pipeline
def libraries(frame, level=110):
    session, blobs = model(), gv.regions(frame > level)
    ranks, most = gv.call(
        lambda area, scale: (np.argsort(area, kind="stable") * scale, area.max(initial=0)),
        *(blobs.area, level),
        shape=[blobs.area.shape, ()],
    )
    scores = gv.call(lambda x: session.run(None, {"x": x})[0], gv.float32(frame), shape=2, batched=True)
    return {
        "size": gv.call(scribble, frame, shape=(), dtype="int32"),
        "labels": gv.call(split, frame > level, dtype="int32"),
        "edges": (gv.call(cv2.Canny, frame, 50, level) > 0).sum(),
        "blurred": gv.call(cv2.GaussianBlur, frame[2:, 3:], (5, 5), 0),
        "spectrum": gv.call(spectra, frame, shape=(21, 14), dtype="float64", batched=True),
        "scores": scores,
        "ranks": ranks,
        "most": most,
        "scaled": gv.call(lambda area, by: area * int(by), blobs.area, level, batched=True),
        "older": gv.call(np.flipud, gv.history(frame.max(), 3)),
        "table": gv.call(np.arange, level - level + 3, shape=3).sum() + frame[0, 0],
        "unused": (gv.call(np.flipud, frame), frame.min())[1],
    }


def check_libraries(result, level):
    for number, frame in enumerate(FRAMES):
        area = np.bincount(ndimage.label(frame > level, np.ones((3, 3)))[0].ravel())[1:]
        wanted = {
            "size": frame.size,
            "labels": split(frame > level),
            "edges": np.count_nonzero(cv2.Canny(frame, 50, level)),
            "blurred": cv2.GaussianBlur(frame[2:, 3:], (5, 5), 0),
            "spectrum": spectra(frame),
            "scores": frame.reshape(-1) @ WEIGHTS,
            "ranks": np.argsort(area, kind="stable") * level,
            "most": area.max(initial=0),
            "scaled": area * level,
            "table": 3 + int(frame[0, 0]),
            "unused": frame.min(),
        }
        for name, value in wanted.items():
            np.testing.assert_array_equal(result[name][number], value, err_msg=name)
    assert sorted(result["older"][5]) == sorted(FRAMES[3:6].max(axis=(1, 2)))


def test_real_libraries(backend):
    for level in (110, 95):
        check_libraries(libraries.run(FRAMES, backend=backend, level=level), level)


@numba.njit
def brightest(frame, level, offset):
    return frame[::-1] > level, np.argmax(frame) + offset


@numba.njit("float64[:](int32[:])")
def halved_in_place(area):
    area //= 2
    return area + 0.5


@gv.pipeline
def compiled(frame, level=110):
    mask, place = gv.call(brightest, frame, level, 1000, shape=[frame.shape, ()], dtype=[bool, "int16"])
    area = gv.regions(mask).area
    return {"place": place, "area": area, "half": gv.call(halved_in_place, gv.int32(area), dtype="float32")}


def test_numba_functions(backend):
    result = compiled.run(FRAMES, backend=backend)
    np.testing.assert_array_equal(result["place"], FRAMES.reshape(9, -1).argmax(axis=1) + 1000)
    assert [rows.sum() for rows in result["area"]] == list((FRAMES > 110).sum(axis=(1, 2)))
    np.testing.assert_array_equal(result["half"].values, result["area"].values // 2 + 0.5)


def test_a_resident_stream_calls_numba_with_no_python(monkeypatch):
    wanted = [compiled.run(FRAMES, backend="reference", level=level) for level in (110, 90)]
    monkeypatch.setattr("gpuvision.graph.calls.Caller.run", None)
    with compiled.compile(FRAMES.shape[1:], "uint8", backend="cpu").stream() as live:
        assert live.worker.is_resident
        for level, expected in zip((110, 90), wanted, strict=True):
            live.set(level=level)
            live.push(FRAMES)
            live.flush()
            rows = live.poll()
            assert first_difference(rows, expected) is None


KERNEL = """
extern "C" __global__ void
darker(const unsigned char* frame, int level, const float* gain, float more,
       bool* mask, int* count, int h, int w) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= h * w) return;
  mask[at] = frame[at] * gain[at % w] + more < level;
  if (mask[at]) atomicAdd(count, 1);
}"""
GAIN = np.linspace(0.5, 1.5, 27, dtype="f4")


def dark(frame, level, gain, more):
    mask = frame * gain + np.float32(more) < level
    return mask, mask.sum()


def with_kernel(source, **options):
    def darkness(frame, level=110):
        kinds = {"shape": [frame.shape, ()], "dtype": [bool, "int32"]}
        mask, count = gv.call(dark, frame, level, GAIN, 0.5, cuda=source, **kinds, **options)
        return {"count": count, "regions": gv.regions(mask).count()}

    return gv.pipeline(darkness)


def test_a_kernel_stands_in_for_the_function(compiled_backend):
    pipeline = with_kernel(KERNEL)
    assert_same(pipeline.run(FRAMES, backend=compiled_backend), pipeline.run(FRAMES, backend="reference"))


def test_a_kernel_is_metered_and_recorded_in_a_graph(emulator):
    program = with_kernel(KERNEL).compile(FRAMES.shape[1:], "uint8", backend=emulator)
    with gv.meter() as meter:
        count = program.run(FRAMES[:1])["count"][0]
    (own,) = [kernel for kernel in meter.kernels if kernel.name == "darker"]
    assert (own.atomics, own.blocks, program.plan.launch) == (count, 3, "graph")


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("< level", "< level + 9", "darker DIFFERS from dark on frame 0: at .* gives True"),
        ("atomicAdd(count, 1)", "*count += 1", "(?s)race.*line 8"),
        ("at >= h", "at > h", "out of bounds"),
        ("const float*", "const double*", r"void darker\(const unsigned char\*, int, const float\*, float, "),
    ],
)
def test_the_ladder_checks_a_kernel_with_no_gpu(emulator, right, wrong, words):
    with pytest.raises(gv.KernelFault, match=words):
        gv.optimize(with_kernel(KERNEL.replace(right, wrong)), FRAMES, backend="cpu", progress=False)


def test_the_ladder_allows_a_tolerance_and_says_so(emulator):
    source = """__global__ void third(const unsigned char* in, unsigned char* out, int height, int width) {
      out[threadIdx.y * width + threadIdx.x] = (in[threadIdx.y * width + threadIdx.x] + 1) / 3; }"""

    def thirds(frame, tolerance: gv.Const = 1):
        found = gv.call(lambda f: f // 3, frame, cuda=source, threads=(5, 4), tolerance=tolerance)
        return {"sum": found.sum()}

    ladder = gv.optimize(gv.pipeline(thirds), NUMBERED[:4], backend=emulator, progress=False)
    text = " ".join(repr(ladder).split())
    assert "Kernel third agrees with <lambda> within its tolerance of 1 on 4 frames" in text
    assert "rules out persist" in text and "DIFFERS" not in text and ladder["cuda_graph"].same
    with pytest.raises(gv.KernelFault, match="on frame 2"):
        gv.optimize(gv.pipeline(thirds).using(tolerance=0), NUMBERED[:4], backend=emulator, progress=False)


def test_the_ladder_gives_a_steps_share_and_every_stage_agrees():
    def edges(frame, level=50):
        return {"edges": (gv.call(cv2.Canny, gv.uint8(frame // 2 + level), 20, 60)[3:9, 4:] > 0).sum()}

    ladder = gv.optimize(gv.pipeline(edges), FRAMES, backend="cpu", progress=False)
    assert all(rung.same is not False for rung in ladder) and ladder["specialize"].same
    assert 0 < ladder.call_shares["gv.call(Canny)"] <= 1
    assert "rules out persist" in " ".join(repr(ladder).split())


def test_the_ladder_times_a_numba_step_that_is_fused():
    program = gv.pipeline(FUSSY["numba"]).compile((4, 5), "uint8", backend="cpu")
    assert len(program.plan.kernels) == 1
    assert 0 < shares_of_time(program, [NUMBERED[:100]])["gv.call(fussy)"] <= 1


def fussy(frame):
    if np.any(frame == 150):
        raise ValueError("too bright")
    return frame


FUSSY = {
    "python": lambda frame: {"sum": gv.call(fussy, frame).sum()},
    "batched": lambda frame: {"sum": gv.call(fussy, frame, batched=True).sum()},
    "numba": lambda frame: {"sum": gv.call(FUSSY_IN_NUMBA, frame).sum()},
}
FUSSY_IN_NUMBA = numba.njit(fussy)


@pytest.mark.parametrize("form", FUSSY)
def test_an_exception_names_the_frame(backend, form):
    pipeline = gv.pipeline(FUSSY[form])
    with pytest.raises(gv.CallError, match="On frame 150, fussy raised ValueError: too bright") as caught:
        pipeline.run(NUMBERED, backend=backend, threads=3)
    assert isinstance(caught.value.__cause__, ValueError)
    assert list(pipeline.run(NUMBERED[:3], backend=backend, threads=3)["sum"]) == [0, 20, 40]


@pytest.mark.parametrize("form", FUSSY)
def test_an_exception_in_a_stream_names_the_id_and_leaves_no_worker(form):
    program = gv.pipeline(FUSSY[form]).compile((4, 5), "uint8", backend="cpu")
    with pytest.raises(gv.CallError, match="On frame 1150, fussy"), program.stream() as live:
        live.push(NUMBERED, frame_id=1000)
        live.flush()
    assert not any(thread.name == "gpuvision-stream" for thread in threading.enumerate())


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (lambda f: f[1:], {"dtype": "uint8"}, r"gave shape \(3, 5\), not shape \(4, 5\)"),
        (lambda f: f[0], {"dtype": "uint8"}, r"gave shape \(5,\), not shape \(4, 5\)"),
        (lambda f: f.sum(), {"shape": ()}, "On frame 13, <lambda> gave 260, which uint8 cannot hold"),
        (lambda f: f / 2, {"dtype": "uint8"}, "On frame 1, <lambda> gave 0.5, which uint8 cannot"),
        (lambda f: f * 300.0, {"dtype": "uint8"}, "On frame 1, <lambda> gave 300.0, which uint8 cannot"),
        (lambda f: np.nan, {"shape": (), "dtype": "int32"}, "gave nan, which int32 cannot"),
        (lambda f: f, {"dtype": bool}, "On frame 2, <lambda> gave 2, which bool cannot"),
        (lambda f: f * 1e300, {"dtype": "float32"}, r"gave 1e\+300, which float32 cannot"),
        (lambda f: f * 1j, {"dtype": "float32"}, "of type complex128, not real numbers"),
        (lambda f: None, {}, "gave None"),
        (lambda f: (f, f, f), {"dtype": ["uint8", "uint8"]}, "gave a tuple of 3, not 2 values"),
    ],
)
@pytest.mark.parametrize("is_numba", [False, True])
def test_a_result_that_does_not_fit_is_refused(function, options, words, is_numba):
    step = numba.njit(function) if is_numba else function

    def pipeline(frame):
        found = gv.call(step, frame, **options)
        return {"found": found[0] if isinstance(found, tuple) else found}

    with pytest.raises(gv.CallError, match=words):
        gv.pipeline(pipeline).run(NUMBERED, backend="cpu" if is_numba else "reference")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda f: np.fft.fft2(f), r"as far as real arrays.*gv.call\(function, value\)"),
        (lambda f: np.sort(f[1:], axis=0), r"gv.call\(np.sort, f\[1:\], axis=0\)"),
        (lambda f: cv2.Canny(f, 50, 100).sum(), r"OpenCV cannot .*gv.call\(cv2.Canny, f, 50, 100\)"),
        (lambda f: ndimage.median_filter(f, 3), r"gv.call\(ndimage.median_filter, f, 3\)"),
        (lambda f: watershed(f), r"gv.call\(watershed, f\)"),
        (lambda f: FUSSY_IN_NUMBA(f), r"gv.call\(FUSSY_IN_NUMBA, f\)"),
        (lambda f: gv.call(lambda g: g > f, f), "cannot reach a traced value"),
        (lambda f: gv.call(len, {"image": f}), "Pass each value or column on its own"),
        (lambda f: gv.call(len, gv.regions(f > 0)), "Pass each value or column on its own"),
        (lambda f: gv.call(f, np.sort), "takes a function, and then its values"),
        (lambda f: gv.call(np.sort, f, dtype=complex), "no complex128"),
        (lambda f: gv.call(np.sort, f, shape=(0, 2)), "shapes of up to three lengths"),
        (lambda f: gv.call(np.sort, f, cuda="int x;"), "text of one `__global__"),
        (lambda f: gv.map(lambda y: gv.call(abs, f[y, 0]), 4), "cannot depend on the index"),
    ],
)
def test_errors_show_what_to_write(function, words):
    with pytest.raises(gv.PipelineError, match=words):
        gv.pipeline(lambda frame: {"found": function(frame)}).run(NUMBERED[:1], backend="reference")


def test_a_change_in_what_the_function_reads_is_followed():
    offsets, adder = [1], functools.partial(np.add, 1, dtype="int64")

    class Opaque(threading.local):
        """Like a loaded model, it says nothing of what it holds."""

        __module__ = "threading"

    def step(frame):
        return int(frame[0, 0]) + offsets[0]

    def pipeline(frame):
        held = opaque
        return {
            "list": gv.call(step, frame, shape=()),
            "object": gv.call(lambda number: held.add(number), frame[0, 0]),
        }

    pipeline, opaque = gv.pipeline(pipeline), Opaque()
    opaque.add = adder
    assert [field[0] for field in pipeline.run(NUMBERED[:1], backend="cpu").values()] == [1, 1]
    opaque = Opaque()
    opaque.add = functools.partial(np.add, 7)
    assert [field[0] for field in pipeline.run(NUMBERED[:1], backend="cpu").values()] == [1, 7]
    offsets[0] = 5
    assert [field[0] for field in pipeline.run(NUMBERED[:1], backend="cpu").values()] == [5, 7]


def test_a_lambda_that_each_trace_makes_anew_is_not_planned_again():
    program = gv.pipeline(lambda f: {"edges": gv.call(lambda g: cv2.Canny(g, 5, 9), f)}).compile(
        (4, 5), "uint8", backend="reference"
    )
    assert program.plan is program.plan


def test_the_profiler_and_a_saved_plan(tmp_path):
    pipeline = gv.pipeline(FUSSY["python"])
    pipeline.compile((4, 5), "uint8", backend="cpu", batch=4).save(tmp_path / "plan.json")
    with gv.profile() as profile:
        result = pipeline.load(tmp_path / "plan.json").run(NUMBERED[:12])
    assert profile.totals["kernel", "gv.call(fussy)"].calls == 3
    np.testing.assert_array_equal(result["sum"], 20 * np.arange(12))
