"""A Shack-Hartmann sensor: how far each lenslet's spot is from the centre of its cell."""

import numpy as np

import gpuvision as gv


@gv.pipeline
def slopes(frame, floor=10, pitch: gv.Const = 16):
    light = gv.maximum(frame - floor, 0)

    def spot(row, column):
        def moments(j, i):
            pixel = light[row * pitch + j, column * pitch + i]
            return pixel, pixel * i, pixel * j

        total, along, down = gv.sum(moments, (pitch, pitch))
        return along / total - (pitch - 1) / 2, down / total - (pitch - 1) / 2  # NaN where there is no light

    dx, dy = gv.map(spot, (frame.shape[0] // pitch, frame.shape[1] // pitch))
    return {"dx": dx, "dy": dy, "tilt_x": dx.mean(), "tilt_y": dy.mean()}


def simulate(dx, dy, pitch=16):
    """One frame, with each spot moved by its element of `dx` and `dy`."""
    steps = np.arange(pitch) - (pitch - 1) / 2
    squares = (steps[:, None, None] - dy[:, None, :, None]) ** 2 + (steps - dx[:, None, :, None]) ** 2
    spots = 5 + 240 * np.exp(-squares / (2 * 1.5**2))
    return spots.round().astype(np.uint8).reshape(1, len(dx) * pitch, -1)


if __name__ == "__main__":
    rows, columns = np.indices((12, 12)) - 5.5
    print(slopes.run(simulate(0.4 * columns, 0.4 * rows))["dx"][0, 0].round(2))  # a defocused beam
