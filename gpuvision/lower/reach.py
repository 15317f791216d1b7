"""How far reads reach: from the element that they are for, and over a whole image."""

from collections.abc import Iterable
from typing import NamedTuple

from gpuvision.graph.expressions import Expr


class Reach(NamedTuple):
    """Along one axis, the least and the most by which a read is past the element that it is for."""

    least: int = 0
    most: int = 0

    @property
    def span(self) -> int:
        return self.most - self.least

    def then(self, further: "Reach") -> "Reach":
        """Of what is read for what is read."""
        return Reach(self.least + further.least, self.most + further.most)


def reach(at: Expr, index: Expr) -> Reach | None:
    """None, unless `at` is `index` moved a little and perhaps turned back at a border."""
    if at is index:
        return Reach()
    if at.op not in ("add", "sub", "mirror", "min", "max"):
        return None
    moving, other = at.args[::-1] if at.op == "add" and index.loop in at.args[1].loops else at.args
    if index.loop in other.loops or (found := reach(moving, index)) is None:
        return None
    least, most = found
    match at.op:
        case "add":
            return Reach(least + other.low, most + other.high)
        case "sub":
            return Reach(least - other.high, most - other.low)
        case "min":
            return Reach(min(least, other.low - index.high), most)
        case "max":
            return Reach(least, max(most, other.high - index.low))
    if moving.high >= other.low:
        least = min(least, 2 * (other.low - 1) - moving.high - index.high)
    return Reach(least, max(most, -moving.low - index.low) if moving.low < 0 else most)


def spanning(reaches: Iterable[Reach]) -> Reach:
    leasts, mosts = zip(*reaches, strict=True)
    return Reach(min(leasts), max(mosts))


def box_read(loads: Iterable[Expr]) -> list[tuple[int, int]]:
    """On each axis of an image, the start and stop of all that these loads may read."""
    axes = zip(*(load.args[1:] for load in loads), strict=True)
    return [(min(at.low for at in axis), max(at.high for at in axis) + 1) for axis in axes]
