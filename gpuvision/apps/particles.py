"""One general pipeline with many optional features, of which any one user needs a few.

Every switch is a parameter, so one compiled program serves all users, and pays for every feature on every
frame. The `specialize` stage compiles it for one user's values instead (after doi:10.1145/2668904.2668941).
"""

from typing import Any

import numpy as np

import gpuvision as gv

NO_FILTER, GAUSSIAN, BOX, OWN_KERNEL = range(4)
SHARPEN = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.int8)


@gv.pipeline
def survey(
    frame: gv.Value,
    level: Any = gv.ByType(uint8=80),  # noqa: B008
    use_dark: Any = False,
    dark: Any = 0,
    use_flat: Any = False,
    flat: Any = 1.0,
    smoothing: Any = NO_FILTER,
    kernel: Any = SHARPEN,
    remove_specks: Any = False,
    measure_shape: Any = False,
    measure_intensity: Any = False,
    measure_focus: Any = False,
) -> dict[str, gv.Value]:
    """Count the particles above `level`, and measure the largest. A measurement that is off gives 0.

    `dark` is subtracted and `flat` divided by, each a number or an image. `smoothing` is `NO_FILTER`,
    `GAUSSIAN`, `BOX`, or `OWN_KERNEL` for the weights in `kernel`.

    Example: `particles.survey.run(frames, smoothing=particles.GAUSSIAN, measure_shape=True)["length"]`
    """

    def as_pixels(image: gv.Value) -> gv.Value:
        return (image if frame.dtype.kind == "f" else gv.round(image)).astype(frame.dtype)

    def with_kernel(y: gv.Value, x: gv.Value) -> gv.Value:
        top, left = y - kernel.shape[0] // 2, x - kernel.shape[1] // 2
        return as_pixels(gv.sum(lambda j, i: kernel[j, i] * corrected[top + j, left + i], kernel.shape))

    corrected = gv.where(use_dark, as_pixels(frame - dark), frame)
    corrected = gv.where(use_flat, as_pixels(corrected / flat), corrected)
    filters = {
        GAUSSIAN: gv.gaussian(corrected),
        BOX: gv.box(corrected),
        OWN_KERNEL: gv.map(with_kernel, frame.shape),
    }
    smooth = corrected
    for choice, filtered in filters.items():
        smooth = gv.where(smoothing == choice, filtered, smooth)

    mask = gv.where(remove_specks, gv.opening(smooth > level), smooth > level)
    particles = gv.regions(mask, intensity=corrected)
    largest, (dx, dy) = particles.largest(), gv.sobel(corrected)
    results = {"count": particles.count(), "area": largest.area, "x": largest.x, "y": largest.y}
    results |= {
        name: gv.where(measure_shape, getattr(largest, name), 0) for name in ("length", "width", "angle")
    }
    results["intensity_mean"] = gv.where(measure_intensity, largest.intensity_mean, 0)
    return results | {"focus": gv.where(measure_focus, (dx**2 + dy**2).mean(), 0)}
