"""PIV adds up a window's score from cells that it shares with its neighbours."""

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.apps import piv

MARGIN = 3


@pytest.mark.parametrize(("window", "step"), [(16, 8), (24, 8), (16, 16), (12, 5), (8, 20)])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_each_score_is_the_correlation_coefficient_of_its_window(window, step, dtype):
    now = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (50, 61), dtype, endpoint=True)
    before = now[MARGIN + 1 : 1 - MARGIN, MARGIN:-MARGIN]
    scores = gv.pipeline(lambda frame: {"score": piv._scores(gv.constant(before), frame, window, step)})
    found = scores.run(now[None], backend="reference")["score"][0]

    windows = np.lib.stride_tricks.sliding_window_view(now, (window, window))
    corners = [(y, x) for y in range(0, len(before) - window + 1, step) for x in range(0, 56 - window, step)]
    for score, (y, x) in zip(found, corners, strict=True):
        template = before[y : y + window, x : x + window].ravel()
        shifted = windows[y : y + 2 * MARGIN + 1, x : x + 2 * MARGIN + 1].reshape(-1, window**2)
        np.testing.assert_allclose(score.ravel(), np.corrcoef(template, shifted)[0, 1:], atol=1e-6)
