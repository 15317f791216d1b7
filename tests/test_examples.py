"""The examples find what their simulations put there."""

import numpy as np
import pytest

from examples import cells, droplets, hartmann


def test_droplets():
    radii = np.array([4, 7, 10, 5.5])
    result = droplets.droplets.run(droplets.simulate(radii))
    assert result["count"].tolist() == [0, 1, 1, 1, 1]
    np.testing.assert_allclose(result["diameter_um"].values, 20 * radii, rtol=0.04)


def test_hartmann():
    dx, dy = np.random.default_rng(0).uniform(-3, 3, (2, 12, 12))
    result = hartmann.slopes.run(hartmann.simulate(dx, dy))
    np.testing.assert_allclose([result["dx"][0], result["dy"][0]], [dx, dy], atol=0.03)
    assert result["tilt_x"][0] == pytest.approx(dx.mean(), abs=0.01)


def test_cells():
    result = cells.cells.run(cells.simulate())
    assert len(result["area"].values) == 7  # they move 6.5 × 59 pixels in all, and are 55 apart
    np.testing.assert_allclose(result["speed"].values, 6.5, atol=0.4)
    np.testing.assert_allclose(result["deformation"].values, 1 / 3, atol=0.06)
    np.testing.assert_allclose(result["y"].values, 24, atol=0.3)
