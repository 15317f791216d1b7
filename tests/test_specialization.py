"""Compiling for one set of parameter values."""

import math
import re

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.apps import particles
from gpuvision.backends import runners
from gpuvision.ladder.payback import Specialization, Variant
from tests.support import assert_same, random_frames

FRAMES = random_frames(0, 4, (20, 24))
VERSION = {
    "nothing": {},
    "usual": {
        "use_dark": True,
        "dark": FRAMES[2] // 8,
        "smoothing": particles.GAUSSIAN,
        "measure_shape": True,
    },
    "the rest": {
        **{"use_flat": True, "flat": 0.5 + FRAMES[2] / np.float32(255), "smoothing": particles.OWN_KERNEL},
        **{"remove_specks": True, "measure_intensity": True, "measure_focus": True},
    },
}


def source(pipeline, stage, **parameters):
    return runners.source_of(pipeline.plan((20, 24), "uint8", target="cuda", stage=stage, **parameters))


@pytest.mark.parametrize("setting", VERSION)
def test_the_answer_is_the_same(compiled_backend, setting):
    program = particles.survey.compile(
        (20, 24), "uint8", backend=compiled_backend, stage="fuse", **VERSION[setting]
    )
    assert_same(program.run(FRAMES), particles.survey.run(FRAMES, backend="reference", **VERSION[setting]))


def test_changing_a_frozen_array_or_switch_falls_back(emulator):
    dark = FRAMES[2] // 8
    program = particles.survey.compile(
        (20, 24), "uint8", backend=emulator, stage="fuse", use_dark=True, dark=dark
    )
    dark[:] = 40
    for changes in ({"dark": dark}, {"measure_focus": True}):
        expected = particles.survey.run(FRAMES, backend="reference", **program.parameters | changes)
        assert_same(program.run(FRAMES, **changes), expected)


def test_features_that_are_off_leave_the_code():
    plain, smooth = (source(particles.survey, "fuse", **VERSION[name]) for name in ("nothing", "usual"))
    assert "gaussian" in smooth and "gaussian" not in plain
    assert not any(word in smooth for word in ("box", "eroded", "intensity_sum", "dx_"))
    assert "settings +" not in plain


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_zero_taps_go(dtype):
    @gv.pipeline
    def filtered(frame, *, taps):
        return {
            "sum": gv.map(
                lambda y, x: gv.sum(lambda j, i: taps[j, i] * frame[y + j, x + i], (3, 3)), frame.shape
            )
        }

    code = re.sub(r"//.*", "", source(filtered, "vectorize", taps=particles.SHARPEN.astype(dtype)))
    assert code.count("frame[") == 5


def test_a_zero_tap_on_floats_stays_because_of_nan(emulator):
    weighted = gv.pipeline(
        lambda frame, *, taps: {"sum": gv.map(lambda y: gv.sum(lambda i: taps[i] * frame[y, i], 2), 1)}
    )
    program = weighted.compile((1, 2), "float32", backend=emulator, stage="fuse", taps=np.float32([0, 1]))
    assert np.isnan(program.run(np.float32([[[np.nan, 1]]]))["sum"]).all()


def test_the_report(compiler):
    found = gv.specialization(particles.survey, FRAMES, backend="cpu")
    assert found.specialized.costs.shared_bytes < found.general.costs.shared_bytes
    assert found.specialized.costs.registers <= found.general.costs.registers
    assert len(found.specialized.cuda_source) < len(found.general.cuda_source) / 2
    assert found.compile_s > 0 and "registers (counted)" in repr(found) and found.hardware in repr(found)


def test_payback():
    def payback(general_fps, specialized_fps):
        return Specialization(
            Variant(None, "", None, general_fps), Variant(None, "", None, specialized_fps), 2.0, ""
        ).payback_frames

    assert (payback(1000, 2000), payback(1000, 900), payback(None, None)) == (4000, math.inf, None)
