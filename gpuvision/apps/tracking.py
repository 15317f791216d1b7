"""Following patches of an image to a fraction of a pixel, as in measuring vibration with a fast camera."""

import math
from typing import Any

import numpy as np

import gpuvision as gv
from gpuvision.apps import subpixel

CHUNK = 256  # frames that `follow` runs before it looks at where the patches have got to


@gv.pipeline
def track(frame: gv.Value, *, template: Any, near: Any = None, reach: gv.Const = 8) -> dict[str, gv.Value]:
    """Where a template's centre is: `x`, `y`, and the normalised correlation there, `score`.

    `template` is (h, w), or (k, h, w) for several, and then each result has k values a frame. With `near`,
    an (x, y) for each, only `reach` pixels around there are searched. Where nothing correlates, as in a
    blank frame, or `near` is NaN, the position is NaN.

    Example: `tracking.track.run(frames, template=frames[0, 20:36, 40:56])["x"]`
    """
    if template.ndim not in (2, 3) or (near is not None and near.shape != (*template.shape[:-2], 2)):
        raise ValueError("template is (h, w) or (k, h, w), and near has one (x, y) for each template.")
    if template.ndim == 2:
        found = _find(frame, template, near, reach)
    else:
        each = [
            _find(frame, template[k], None if near is None else near[k], reach) for k in range(len(template))
        ]
        found = tuple(gv.stack(values) for values in zip(*each, strict=True))
    return dict(zip(("x", "y", "score"), found, strict=True))


def _find(frame: gv.Value, template: gv.Value, near: gv.Value | None, reach: int) -> tuple[gv.Value, ...]:
    (height, width), window = template.shape, frame
    left = top = gv.constant(0)
    if near is not None:
        (first_row, first_column), (all_rows, all_columns) = frame.origin, map(int, frame.shape)
        rows, columns = min(height + 2 * reach, all_rows), min(width + 2 * reach, all_columns)
        left = gv.clip(
            gv.int32(gv.round(near[0] - (columns - 1) / 2)) - first_column, 0, all_columns - columns
        )
        top = gv.clip(gv.int32(gv.round(near[1] - (rows - 1) / 2)) - first_row, 0, all_rows - rows)
        window = gv.map(lambda y, x: frame[top + y, left + x], (rows, columns))
        left, top = left + first_column, top + first_row
    score = gv.match_template(window, template, "ccoeff_normed")
    y, x = score.argmax()
    dx, dy = subpixel.offset(lambda j, i: frame[top + y + j, left + x + i], template)
    is_found = (score[y, x] > 0) & (near is None or ~gv.isnan(near).any())
    centre = left + x + gv.float64(dx) + (width - 1) / 2, top + y + gv.float64(dy) + (height - 1) / 2
    return *(gv.where(is_found, at, math.nan) for at in centre), score[y, x]


def follow(
    frames: Any, points: Any, *, size: int = 17, reach: int = 8, **options: Any
) -> dict[str, np.ndarray]:
    """Follow the patches around some (x, y) points of the first frame, however far they wander.

    `x`, `y` and `score` each have shape (frames, points). A patch may move up to `reach / 2` pixels from one
    frame to the next. Options go to `track.compile`.

    Example: `tracking.follow(frames, [(120, 20), (300, 20)])["y"]`
    """
    first, points = np.asarray(frames[0]), np.array(points, float).reshape(-1, 2)
    corners = np.round(points - (size - 1) / 2).astype(int)
    if not len(points) or (corners < 0).any() or (corners + size > first.shape[::-1]).any():
        raise ValueError(
            f"Give (x, y) points at least {size // 2} pixels inside the frame of shape {first.shape}."
        )
    templates = np.stack([first[top : top + size, left : left + size] for left, top in corners])
    near = corners + (size - 1) / 2
    to_points = points - near
    program = track.compile(first.shape, first.dtype, template=templates, near=near, reach=reach, **options)

    found, start = {name: np.empty((len(frames), len(points))) for name in ("x", "y", "score")}, 0
    while start < len(frames):
        result = program.run(frames[start : start + CHUNK], near=near)
        places = np.stack([result["x"], result["y"]], axis=-1)
        # Once a patch nears the edge of its window, move the windows and run the later frames again.
        has_strayed = (abs(places - near) > reach / 2 - 1).any(axis=(1, 2))
        count = has_strayed.argmax() + 1 if has_strayed.any() else len(places)
        for name, values in found.items():
            values[start : start + count] = result[name][:count]
        near, start = np.where(np.isnan(places[count - 1]), near, places[count - 1]), start + count
    return found | {"x": found["x"] + to_points[:, 0], "y": found["y"] + to_points[:, 1]}
