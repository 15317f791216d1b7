"""The examples find what their simulations put there."""

import numpy as np
import pytest

from benchmarks.examples import check_cells, check_droplets
from examples import camera_event, cells, droplets, hartmann


def test_droplets():
    radii = np.array([4, 7, 10, 5.5])
    frames, flat = droplets.simulate(radii)
    result = check_droplets(frames, flat, split=True, backend="cpu")
    assert result["count"].tolist() == [3] * 4  # the blurred one is left out
    np.testing.assert_allclose(result["diameter_um"].values, 20 * radii.repeat(3), rtol=0.05)
    np.testing.assert_allclose(result["sauter_mean_um"], 20 * radii, rtol=0.04)
    unsplit = check_droplets(frames, flat, split=False, backend="reference")
    assert unsplit["count"].tolist() == [2] * 4
    assert (unsplit["sauter_mean_um"] > 1.2 * result["sauter_mean_um"]).all()


def test_hartmann():
    dx, dy = np.random.default_rng(0).uniform(-3, 3, (2, 12, 12))
    result = hartmann.slopes.run(hartmann.simulate(dx, dy))
    np.testing.assert_allclose([result["dx"][0], result["dy"][0]], [dx, dy], atol=0.03)
    assert result["tilt_x"][0] == pytest.approx(dx.mean(), abs=0.01)


def test_cells():
    result = check_cells(cells.simulate(), backend="cpu")
    assert (
        len(result["area"].values) == 7
    )  # they move 6.5 × 74 pixels, and the gate is 80 in; they are 55 apart
    np.testing.assert_allclose(result["speed"].values, 6.5, atol=0.4)
    # A 9 by 6 ellipse has a perimeter of 47.6, and so 0.03. A hull through pixels' centres has corners too.
    np.testing.assert_allclose(result["deformation"].values, 0.03, atol=0.025)
    np.testing.assert_allclose(result["y"].values, 24, atol=0.3)


def test_a_camera_s_events_are_saved(tmp_path, monkeypatch):
    """With pylon's own emulated camera. One frame fails, and the camera stops during the last event."""
    monkeypatch.setenv("PYLON_CAMEMU", "1")
    camera, grab = camera_event.open_camera(camera_event.EMULATOR), camera_event.grab

    def failing(camera, count):
        for image, frame_id, time_s in grab(camera, count):
            if frame_id != 33:
                yield image, frame_id, time_s

    monkeypatch.setattr(camera_event, "grab", failing)
    frames = camera_event.simulate(camera, tmp_path, sparks_at=(2, 30, 56), count=60)
    report = camera_event.record_events(camera, tmp_path / "events", 60, before=5, after=8)
    camera.Close()
    assert (report.frames, report.dropped) == (59, 1)
    expected = {2: range(11), 30: [*range(25, 33), *range(34, 39)], 56: range(51, 60)}
    assert {path.stem for path in (tmp_path / "events").iterdir()} == {f"event-{n}" for n in expected}
    for event, ids in expected.items():
        with np.load(tmp_path / "events" / f"event-{event}.npz") as saved:
            assert saved["frame_id"].tolist() == list(ids)
            np.testing.assert_array_equal(saved["frames"], frames[ids])
