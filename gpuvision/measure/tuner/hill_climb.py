"""Hill climbing with random restarts: step to any better neighbour, and where there is none, jump."""

import random

from gpuvision.measure.tuner.space import Point, Scores, Space


def propose(space: Space, start: Point, scores: Scores, rng: random.Random) -> Point | None:
    """Walks again over what is already measured, up to the first point that is not. So it keeps no state."""
    for here in (start, *space.shuffled(rng)):
        if here not in scores:
            return here
        while True:
            step = next(
                (p for p in space.neighbours(here) if p not in scores or scores[p] < scores[here]), None
            )
            if step is None:
                break
            if step not in scores:
                return step
            here = step
    return None
