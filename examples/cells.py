"""Cells in a flow channel: each is measured once, in the frame in which it crosses a gate."""

import numpy as np

import gpuvision as gv


@gv.pipeline
def cells(frame, level=90, gate=80.0, fastest=15.0, channel: gv.Const = (8, 40)):
    inside = frame[channel[0] : channel[1]]  # the walls are dark too
    found = gv.regions(gv.opening(gv.gaussian(inside, 3) < level))
    before = gv.delay(found)

    def step(i):
        """How far this cell has come: the nearest one upstream in the last frame was the same cell."""
        moved = found.x[i] - before.x
        return gv.where((moved > 0) & (moved < fastest), moved, np.nan).min()

    found = found.with_columns(speed=gv.map(step, found))
    crossing = found[(found.x >= gate) & (found.x - found.speed < gate)]
    deformation = 1 - crossing.width / crossing.length
    return {"area": crossing.area, "speed": crossing.speed, "deformation": deformation, "y": crossing.y}


def simulate(frames=60, speed=6.5, spacing=55, shape=(48, 160)):
    """Cells of 18 by 12 pixels, evenly spaced along the channel."""
    time, y, x = np.indices((frames, *shape))
    along = (x - speed * time) % spacing - spacing / 2
    is_dark = (np.hypot(along / 9, (y - 24) / 6) < 1) | (abs(y - 24) > 18)
    return np.random.default_rng(0).normal(np.where(is_dark, 40, 140), 8).astype(np.uint8)


if __name__ == "__main__":
    print(cells.run(simulate()).to_pandas(rows_of="area"))
