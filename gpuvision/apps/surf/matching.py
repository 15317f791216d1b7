"""Pairing the keypoints of two images, and the homography that the pairs agree on."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

import gpuvision as gv
from gpuvision.apps.surf.keypoints import features

ROWS_AT_ONCE = 1024  # of the table of distances, so that its memory does not grow with both images
TRIALS, TRIALS_AT_ONCE = 4000, 250
FEWEST_AGREEING = 12  # any four pairs fit some homography, and a few more do so by chance


class TooFewMatches(ValueError):
    """Two images do not show enough of the same scene.

    Example: `surf.homography(image, np.zeros_like(image))` raises it.
    """


@dataclass(frozen=True, eq=False)
class Keypoints:
    """One image's. `Keypoints.of(result, 7)` takes frame 7's from a run of `surf.features`.

    Example: `surf.detect(image).scale`
    """

    x: np.ndarray
    y: np.ndarray
    scale: np.ndarray
    angle: np.ndarray
    sign: np.ndarray
    descriptor: np.ndarray

    @classmethod
    def of(cls, result: gv.Result, frame: int = 0) -> "Keypoints":
        return cls(*(result[field.name][frame] for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        return f"<{len(self):,} SURF keypoints>"


@dataclass(frozen=True, eq=False)
class Matches:
    """Row k pairs the point `a[k]`, as (x, y), with `b[k]`. `indices[k]` are their keypoints' numbers.

    Example: `np.median(pairs.b - pairs.a, axis=0)`
    """

    a: np.ndarray
    b: np.ndarray
    indices: np.ndarray
    distance: np.ndarray

    def __len__(self) -> int:
        return len(self.a)

    def __repr__(self) -> str:
        return f"<{len(self):,} matches>"


def detect(image: Any, **options: Any) -> Keypoints:
    """The keypoints of one (h, w) image. Options go to `features.run`. Example: `surf.detect(image).x`"""
    if isinstance(image, Keypoints):
        return image
    if isinstance(image, gv.Result) and image.frames == 1:
        return Keypoints.of(image)
    frames = np.asarray(image) if np.ndim(image) == 3 and len(image) == 1 else np.asarray(image)[None]
    return Keypoints.of(features.run(frames, **options))


def match(a: Any, b: Any, *, ratio: float = 0.8, **options: Any) -> Matches:
    """Pair each keypoint of `a` with its nearest in `b`, if the second nearest is clearly further.

    `a` and `b` are images or `Keypoints`. Only points of the same sign are compared.

    Example: `surf.match(left, right).a`
    """
    a, b = detect(a, **options), detect(b, **options)
    pairs, distances = [np.empty((0, 2), int)], [np.empty(0)]
    for sign in (-1, 1):
        ours, theirs = np.flatnonzero(a.sign == sign), np.flatnonzero(b.sign == sign)
        for first in range(0, len(ours) if len(theirs) > 1 else 0, ROWS_AT_ONCE):
            some = ours[first : first + ROWS_AT_ONCE]
            squares = np.maximum(2 - 2 * a.descriptor[some] @ b.descriptor[theirs].T, 0)  # they have length 1
            nearest, (least, second) = squares.argmin(axis=1), np.partition(squares, 1, axis=1)[:, :2].T
            is_clear = least < ratio**2 * second
            pairs.append(np.column_stack([some, theirs[nearest]])[is_clear])
            distances.append(np.sqrt(least[is_clear]))
    order = np.argsort(np.concatenate(distances), kind="stable")
    indices = np.concatenate(pairs)[order]
    points = [np.column_stack([k.x, k.y])[at].astype(float) for k, at in zip((a, b), indices.T, strict=True)]
    return Matches(points[0], points[1], indices, np.concatenate(distances)[order])


def homography(a: Any, b: Any, *, tolerance: float = 3.0, seed: int = 0, **options: Any) -> np.ndarray:
    """The 3×3 matrix that takes (x, y, 1) in image `a` to image `b`. Raises `TooFewMatches` if there is none.

    Example: `cv2.warpPerspective(a, surf.homography(a, b), b.shape[::-1])`
    """
    return fit(match(a, b, **options), tolerance, seed)[0]


def fit(matches: Matches, tolerance: float = 3.0, seed: int = 0) -> tuple[np.ndarray, int]:
    """The homography that most pairs are within `tolerance` pixels of, by RANSAC, and how many are."""
    # A repeated pattern can send many points to one. Matches are best first, so this keeps the best.
    unique = np.sort(np.unique(matches.indices[:, 1], return_index=True)[1])
    a, b, rng = matches.a[unique], matches.b[unique], np.random.default_rng(seed)
    agrees, tried = np.zeros(len(a), bool), 0
    while len(a) >= FEWEST_AGREEING and tried < TRIALS and (1 - agrees.mean() ** 4) ** tried > 1e-4:
        fours = rng.integers(len(a), size=(TRIALS_AT_ONCE, 4))
        fitting = _misses(_solve(a[fours], b[fours]), a, b) < tolerance
        agrees = max(agrees, fitting[fitting.sum(axis=1).argmax()], key=np.count_nonzero)
        tried += TRIALS_AT_ONCE
    for _ in range(5):
        if (
            agrees.sum() < FEWEST_AGREEING
            or _is_a_line(a[agrees], tolerance)
            or _is_a_line(b[agrees], tolerance)
        ):
            raise TooFewMatches(
                f"Of {len(matches)} matches, {agrees.sum()} agree, and a homography needs "
                f"{FEWEST_AGREEING} that are not in a line. Check that the images overlap, or find more "
                "keypoints with a lower threshold."
            )
        matrix = _solve(a[agrees], b[agrees])
        agrees = _misses(matrix, a, b) < tolerance
    return matrix / matrix[2, 2], int(agrees.sum())


def _solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Least squares over the points on the second last axis, centred and scaled so that it is well posed."""
    to_a, to_b = _normalising(a), _normalising(b)
    p, q = _homogeneous(a) @ to_a.mT, _homogeneous(b) @ to_b.mT
    zeros = np.zeros_like(p)
    rows = np.concatenate(
        [np.block([p, zeros, -q[..., :1] * p]), np.block([zeros, p, -q[..., 1:2] * p])], axis=-2
    )
    least = np.linalg.eigh(rows.mT @ rows).eigenvectors[..., 0]
    return np.linalg.inv(to_b) @ least.reshape(to_a.shape) @ to_a


def _normalising(points: np.ndarray) -> np.ndarray:
    centre, matrix = points.mean(axis=-2), np.zeros((*points.shape[:-2], 3, 3))
    matrix[..., 0, 0] = matrix[..., 1, 1] = 1
    matrix[..., :2, 2], matrix[..., 2, 2] = -centre, 1 + points.std(axis=-2).mean(axis=-1)
    return matrix / matrix[..., 2:, 2:]


def _misses(matrix: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    moved = _homogeneous(a) @ matrix.mT
    with np.errstate(all="ignore"):
        return np.linalg.norm(moved[..., :2] / moved[..., 2:] - b, axis=-1)


def _homogeneous(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points, np.ones_like(points[..., :1])], axis=-1)


def _is_a_line(points: np.ndarray, tolerance: float) -> bool:
    return np.linalg.eigvalsh(np.cov(points.T))[0] < tolerance**2
