"""The benchmarks' own machinery: that a limit limits, a check can fail, and the page gets its tables."""

import re

import numpy as np
import pytest

from benchmarks import page, widths
from benchmarks.__main__ import NAMES


def test_the_page_has_one_place_for_each_benchmark():
    marks = re.findall(r"<!-- (\w+) -->", page.PAGE.read_text("utf-8"))
    assert sorted(marks[::2]) == sorted(NAMES)
    assert set(marks[1::2]) == {"end"}


def test_writing_replaces_only_that_benchmark_s_tables_and_leaves_targets_out(tmp_path):
    path = tmp_path / "page.md"
    path.write_text("Before\n<!-- a -->\nold\n<!-- end -->\n<!-- b -->\nkept\n<!-- end -->\n")
    page.take()
    page.row(("Op", "Ratio"), "`|`", page.ratio(0.5, least=0.7))
    page.row(("Mean (target 3×)", "Target"), 2, 3)
    page.row(("Op", "Ratio"), "`+`", page.ratio(12.3, least=0.7))
    page.write("a", page.take(), path)
    page.write("b", page.take(), path)  # as when a benchmark is skipped
    assert path.read_text("utf-8") == (
        "Before\n<!-- a -->\n\n| Op | Ratio |\n|---|---|\n| `\\|` | 0.50× |\n| `+` | 12× |\n\n"
        "| Mean |\n|---|\n| 2 |\n\n<!-- end -->\n<!-- b -->\nkept\n<!-- end -->\n"
    )


def who_has_avx512():
    from gpuvision.backends.cpu.compiler import PROCESSOR

    return widths.peers_with_avx512() + ["gpuvision"] * ("+avx512" in PROCESSOR["features"])


def test_avx2_leaves_avx512_to_no_side():
    pytest.importorskip("cv2", reason="needs OpenCV")
    if widths.AVX512 not in widths.available():
        pytest.skip("This processor has no AVX-512 to switch off.")
    assert {"OpenCV", "NumPy", "gpuvision"} <= set(who_has_avx512())
    assert widths.call(widths.AVX2, who_has_avx512) == []


@pytest.mark.parametrize("name", ["peaks,3,uint8", "peaks,21,uint16", "peaks,3,float32", ".labels", "link"])
def test_an_answer_that_is_off_by_one_fails_its_row(name):
    pytest.importorskip("cv2", reason="needs OpenCV")
    from benchmarks import operations

    _, row, dtype, side = next(operations.chosen_rows([name]))
    frames = operations.frames_of(dtype, side, 4)
    frames = row.prepare(frames) if row.prepare else frames
    result = operations.as_pipeline(row).run(frames, backend="reference")
    theirs = next(iter(operations.peers_of(row, frames).values()))(frames)
    operations.check(row, result, theirs, frames)
    *_, last = result.values()
    np.ravel(last[len(frames) - 1])[0] += 1
    with pytest.raises(AssertionError):
        operations.check(row, result, theirs, frames)
