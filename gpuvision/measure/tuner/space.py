"""The settings that a search may try."""

import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

Point = tuple[int, ...]  # a setting for each knob
Scores = Mapping[Point, float]  # time over the default's, so less is better


class Space:
    def __init__(self, knobs: Mapping[str, Sequence[int]]) -> None:
        self.knobs = {name: list(settings) for name, settings in knobs.items()}
        self.points: list[Point] = list(product(*knobs.values()))

    def named(self, point: Point) -> dict[str, int]:
        return dict(zip(self.knobs, point, strict=True))

    def neighbours(self, point: Point) -> Iterator[Point]:
        """One knob, one notch up or down."""
        for axis, settings in enumerate(self.knobs.values()):
            notch = settings.index(point[axis])
            for other in (notch + 1, notch - 1):
                if 0 <= other < len(settings):
                    yield (*point[:axis], settings[other], *point[axis + 1 :])

    def shuffled(self, rng: random.Random) -> list[Point]:
        return rng.sample(self.points, len(self.points))
