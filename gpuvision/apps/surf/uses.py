"""Two things to do with keypoints: steady a clip, and find a picture among others."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpuvision.apps.surf.matching import Keypoints, TooFewMatches, detect, fit, match


def stabilise(frames: Any, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    """The frames as if the camera had stayed where it was in the first, and each one's matrix from the first.

    What a frame does not show is 0. Options go to `features.run`.

    Example: `steady, motion = surf.stabilise(clip)`
    """
    from scipy import ndimage

    steady, motion = (
        np.empty((len(frames), *np.shape(frames[0])), frames[0].dtype),
        np.empty((len(frames), 3, 3)),
    )
    y, x = np.indices(steady.shape[1:])
    key = before = detect(frames[0], **options)
    to_key = np.eye(3)
    for number in range(len(frames)):
        frame = np.asarray(frames[number])
        points = detect(frame, **options)
        try:
            motion[number] = fit(match(key, points))[0] @ to_key
        except TooFewMatches:  # the view has moved on, so carry on from the frame before
            key, to_key = before, motion[number - 1] if number else to_key
            motion[number] = _or_name_the_frame(key, points, number) @ to_key
        before = points
        u, v, w = np.tensordot(motion[number], [x, y, np.ones_like(x)], axes=1)
        steady[number] = ndimage.map_coordinates(frame, [v / w, u / w], order=1, mode="grid-constant")
    return steady, motion / motion[:, 2:, 2:]


def _or_name_the_frame(key: Keypoints, points: Keypoints, number: int) -> np.ndarray:
    try:
        return fit(match(key, points))[0]
    except TooFewMatches as cause:
        raise TooFewMatches(f"Frame {number} cannot be placed. {cause}") from None


def search(query: Any, library: Mapping[Any, Any] | Sequence[Any], **options: Any) -> list[tuple[Any, int]]:
    """The pictures that show what `query` does, best first, each with how many keypoints agree.

    `library` is a list or dict of images. To search it often, fill it with `surf.detect(image)`.

    Example: `name, agreeing = surf.search(snapshot, {"boat": boat, "bridge": bridge})[0]`
    """
    points, found = detect(query, **options), []
    for name, picture in library.items() if isinstance(library, Mapping) else enumerate(library):
        try:
            found.append((name, fit(match(points, detect(picture, **options)))[1]))
        except TooFewMatches:
            continue
    return sorted(found, key=lambda pair: -pair[1])
