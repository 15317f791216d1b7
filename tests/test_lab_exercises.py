"""What a student is told about an answer, and students' own CUDA."""

import re
import sys

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import lab
from gpuvision.backends.cuda import nvrtc
from gpuvision.backends.cuda.emulator import clang
from gpuvision.lab.hints import c_forms
from notebooks.checks import lesson_16
from tests.conftest import skip_without

REVERSE = """extern "C" __global__ void reverse(const int* row, int* out) {
  __shared__ int tile[64];
  tile[threadIdx.x] = row[threadIdx.x];
  BARRIER
  out[threadIdx.x] = tile[63 - threadIdx.x];
}"""
ROW = np.arange(64, dtype=np.int32)


@pytest.mark.parametrize(
    ("yours", "expected", "message"),
    [
        (3, 3, "Correct"),
        (0.1 + 0.2, 0.3, "Correct"),
        ({"a", "b"}, {"b", "a"}, "Correct"),
        ([1.0, np.nan], [1.0, np.nan], "Correct"),
        (..., 3, "Your turn"),
        (lambda: ... + 1, 3, "Your turn"),
        (4, 3, "4 is too high"),
        (2**40 + 1, 2**40, "too high"),
        ("3", 3, "Not yet"),
        ({"a", "c"}, {"b", "c"}, "lacks 'b', and yours should not have 'a'"),
        (["b", "a"], {"a", "b"}, "Correct"),
        ("labels", {"labels"}, "Correct"),
        ([1, ...], [1, 2], "Your turn"),
        (np.nan, 3, "it is not nan"),
        ([[1], [2, 3]], [1, 2], "Not yet"),
        ([1, 2], [1, 5], "at [1] yours has 2"),
        ([3, 3], 3, "shape (2,)"),
        (lambda: 1 / 0, 3, "ZeroDivisionError"),
        (lambda: None, 3, "without a `return`"),
        (lambda: None, {3}, "without a `return`"),
        (lambda: len(None), 3, "without a `return`"),
    ],
)
def test_check(capsys, yours, expected, message):
    lab.check(yours, expected)
    assert message in capsys.readouterr().out


def test_only_a_right_answer_has_its_work_judged(capsys):
    for yours, complaint in [(4, "too slow."), (3, "too slow."), (3, None)]:
        lab.check(yours, 3, judge=lambda complaint=complaint: complaint)
    assert capsys.readouterr().out == "✗ Not yet: 4 is too high.\n✗ Not yet: too slow.\n✓ Correct.\n"


def test_a_word_is_shown_as_bits(capsys):
    lab.check(0b0110, 0b0100, bits=True)
    rows = [row.split() for row in capsys.readouterr().out.splitlines()[1:]]
    assert rows == [["yours", ".11" + "." * 29], ["wanted", "..1" + "." * 29], ["wrong", ".1" + "." * 30]]
    lab.check(~0b0110, 0b0100, bits=True)
    assert "beyond these 32" in capsys.readouterr().out


def test_a_likely_mistake_gets_its_own_hint_and_no_other(capsys):
    lab.check(0.051, 50, tolerance=0.01, hints={0.05: "Milliseconds.", 5: "Tens."})
    assert capsys.readouterr().out == "✗ Not yet: 0.051 is too low.\nMilliseconds.\n"


@pytest.mark.parametrize(
    ("yours", "message"),
    [(max, "Correct"), (lambda a, b: a, "given 1, 2, 1 is too low"), (lambda a, b: ..., "Your turn")],
)
def test_a_function_is_checked_on_every_case(capsys, yours, message):
    lab.check_function(yours, np.maximum, [(2, 1), (1, 2)])
    assert message in capsys.readouterr().out


def check_threshold(body, **options):
    source = f"__global__ void above(const int* row, int level, bool* mask) {{\n{body}\n}}"
    cases = {"a low level": (ROW, -1), "a pixel at the level": (ROW, 9)}
    lab.check_kernel(source, np.greater, cases, threads=64, emulator=True, **options)


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("mask[x] = row[x] > level;", {}, "Correct"),
        ("mask[x] = row[x] > level;", {"judge": lambda: "too slow."}, "Not yet: too slow."),
        ("mask[x] = row[x, 0] > level;", {}, "Write `a[width * y + x]`"),
        ("mask[x] = row[x] >= level;", {}, "with a pixel at the level, at [9] yours has True"),
        ("if (row[x] > level) mask[x] = true;", {}, "never sets 10 of the output's 64 elements"),
        ("if (row[x] > level) mask[x] = true;", {"zeroed": True}, "Correct"),
    ],
)
def test_a_kernel_is_checked_on_every_case_over_poison(emulator, capsys, body, options, message):
    check_threshold(f"int x = threadIdx.x; {body}", **options)
    assert message in capsys.readouterr().out


def test_good_c_is_not_taken_for_python():
    source = """#define LAST 9
    if (x > 0) out[x] = in[x > 1 ? x - 1 : 0] / in[min(x, LAST)];  // as np.diff(a[1:]), if True:"""
    assert c_forms(source) == []


@pytest.mark.parametrize("compiler", ["nvrtc", "emulator"])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("mask = row > level;", "no NumPy"),
        ("mask[:] = np.where(row > level, 1, 0)", "no NumPy"),
        ("x = threadIdx.x;", "its type first"),
        ("int x = threadIdx.x\nmask[x] = 0;", "ends with `;`"),
        ("mask[threadIdx.x // 32] = 0;", "begins a comment"),
        ("for x in range(64):\n  mask[x] = 0", "A loop in C"),
        ("syncthreads();", "Did you mean `__syncthreads`?"),
        ("mask[threadidx.x] = 0;", "Did you mean `threadIdx`?"),
        ("mask[0] = row[0] > levle;", "Did you mean `level`?"),
        ("{ int x = 0; }\nmask[x] = 0;", "`x` exists only"),
        ("return row[0] > level;", "returns nothing"),
    ],
)
def test_python_in_a_kernel_gets_the_c_form(emulator, monkeypatch, capsys, compiler, body, message):
    skip_without(compiler)
    if compiler == "emulator":
        monkeypatch.setattr(nvrtc, "compile_cubin", lambda *_: None)
    check_threshold(body)
    printed = capsys.readouterr().out
    assert message in printed
    assert ("type first" in printed) == ("type first" in message)


def test_an_exercise_s_hint_replaces_the_emulator_s_advice(emulator, capsys):
    check_threshold("mask[0] = row[threadIdx.x];", hints={"race": "One each.", "bounds": "Too far."})
    verdict, what, advice, first_place, *_ = capsys.readouterr().out.splitlines()
    assert (verdict, advice) == ("✗ Not yet.", "One each.")
    assert "race in global memory" in what and first_place.startswith("  thread")


@pytest.mark.parametrize("device", ["emulator", "cuda"])
def test_a_kernel_changes_its_arrays_in_place(device):
    skip_without(device)
    source = """extern "C" __global__ void scale(float* values, float gain, int offset) {
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      values[i] = values[i] * gain + offset;
    }"""
    values = np.arange(12, dtype=np.float32)
    name = lab.run_cuda(source, values[::2], 0.5, 100, threads=3, blocks=2, emulator=device == "emulator")
    assert values.tolist() == [100, 1, 101, 3, 102, 5, 103, 7, 104, 9, 105, 11]
    assert (name == "emulator") == (device == "emulator")


@pytest.mark.parametrize(
    ("line", "message"),
    [("__syncthreads();", "Correct"), ("", "line 5: out[threadIdx.x]"), ("oops;", "did not compile")],
)
def test_the_emulator_names_the_line_that_lacks_a_barrier(emulator, capsys, line, message):
    lab.check_cuda(REVERSE.replace("BARRIER", line), ROW, expected=ROW[::-1], threads=64, emulator=True)
    assert message in capsys.readouterr().out


def test_an_exercise_says_what_the_machine_lacks(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    clang.require.cache_clear()
    lab.check_cuda(REVERSE, ROW, expected=ROW, threads=64, emulator=True)
    printed = capsys.readouterr().out
    assert "cannot run on this machine" in printed
    assert "gpuvision[emulator]" in printed


def test_lesson_16_judges_by_time_on_a_gpu(stand_in, monkeypatch, capsys):
    monkeypatch.setattr(lesson_16, "TIMED_SIDE", 32)
    ours = gv.pipeline(lambda frame: {"smooth": gv.box(frame, 5, border="nearest")})
    lesson_16.print_times({"naive": lesson_16.NAIVE, "dark": lesson_16.NAIVE.replace("/ 25", "/ 26")}, ours)
    assert re.match(r"your naive .* µs\nyour dark +not right yet\ngv.box .* µs\n", capsys.readouterr().out)

    for times, complaint in [([10, 40], "None"), ([39, 40], "1.5 times as fast"), ([None, 40], "is wrong")]:
        monkeypatch.setattr(lesson_16, "_kernel_us", lambda _, times=times: times.pop(0))
        assert complaint in str(lesson_16._judge_time(lesson_16.NAIVE))


def test_memory_points_out_idle_lanes(emulator):
    with gv.meter() as meter:
        lab.run_cuda("__global__ void few(int* out) { out[threadIdx.x] = 0; }", ROW.copy(), threads=8)
    assert "idle: on average 8.0 of 32" in lab.memory(meter).advice.value


@pytest.mark.parametrize(
    ("source", "message"),
    [("int x = threadIdx.x;\nout[x] = x;", "Put its body inside"), (..., "Your turn"), (7, "triple quotes")],
)
def test_what_is_no_kernel_gets_a_verdict_too(capsys, source, message):
    lab.check_cuda(source, expected=ROW, threads=64)
    assert message in capsys.readouterr().out


def test_a_source_needs_one_kernel():
    with pytest.raises(ValueError, match="no kernel"):
        lab.run_cuda("__device__ void helper() {}", threads=1)
