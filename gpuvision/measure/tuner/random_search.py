"""Random search: the yardstick that a cleverer strategy has to beat."""

import random

from gpuvision.measure.tuner.space import Point, Scores, Space


def propose(space: Space, start: Point, scores: Scores, rng: random.Random) -> Point | None:
    return next((point for point in space.shuffled(rng) if point not in scores), None)
