"""Following patches of an image to a fraction of a pixel, as in measuring vibration with a fast camera."""

import math
from typing import Any

import numpy as np

import gpuvision as gv
from gpuvision.apps import subpixel

CHUNK = 256  # the most frames that `follow` runs before it looks at where the patches have got to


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
    templates = template if template.ndim == 3 else gv.stack([template])
    count, height, width = map(int, templates.shape)
    if near is None:
        top = left = gv.constant(np.zeros(count, int))
        score = gv.match_template(frame, template)
        score = score if template.ndim == 3 else gv.stack([score])
    else:
        near = near if template.ndim == 3 else gv.stack([near])
        rows, top = _search_range(frame, 0, near[:, 1], height + 2 * reach)
        columns, left = _search_range(frame, 1, near[:, 0], width + 2 * reach)
        windows = gv.map(lambda k, y, x: frame[top[k] + y, left[k] + x], (count, rows, columns))
        score = gv.match_template(windows, templates)

    y, x, _ = subpixel.best_places(score)
    best = gv.map(lambda k: score[k, y[k], x[k]], count)
    top, left = top + y, left + x
    dx, dy = subpixel.offsets(lambda k, j, i: frame[top[k] + j, left[k] + i], templates)
    is_found = (best > 0) & (near is None or ~gv.isnan(near.sum(axis=1)))
    found = {
        "x": gv.where(is_found, left + frame.origin[1] + gv.float64(dx) + (width - 1) / 2, math.nan),
        "y": gv.where(is_found, top + frame.origin[0] + gv.float64(dy) + (height - 1) / 2, math.nan),
        "score": best,
    }
    return found if template.ndim == 3 else {name: values[0] for name, values in found.items()}


def _search_range(frame: gv.Value, axis: int, centres: gv.Value, length: int) -> tuple[int, gv.Value]:
    """The windows' length along an axis, and where each starts, so that it lies inside the frame."""
    length = min(length, int(frame.shape[axis]))
    starts = gv.int32(gv.round(centres - (length - 1) / 2)) - frame.origin[axis]
    return length, gv.clip(starts, 0, frame.shape[axis] - length)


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
    chunk = 1
    while start < len(frames):
        result = program.run(frames[start : start + chunk], near=near)
        places = np.stack([result["x"], result["y"]], axis=-1)
        # Once a patch nears the edge of its window, move the windows and run the later frames again.
        furthest = np.nan_to_num(abs(places - near)).max(axis=(1, 2))
        has_strayed = furthest > reach / 2 - 1
        count = has_strayed.argmax() + 1 if has_strayed.any() else len(places)
        # So that few are run twice, take more frames only if twice this motion would have fitted.
        chunk = min(2 * count, CHUNK) if 2 * furthest.max() < reach / 2 - 1 else count
        for name, values in found.items():
            values[start : start + count] = result[name][:count]
        near, start = np.where(np.isnan(places[count - 1]), near, places[count - 1]), start + count
    return found | {"x": found["x"] + to_points[:, 0], "y": found["y"] + to_points[:, 1]}
