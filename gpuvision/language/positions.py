"""Which corner a number counts from, through any formula.

Positions count from the full frame's corner, and plain indices from the crop's. A formula may mix the two,
so each value carries a `Position` that says how it would change if the scene moved by one pixel:

    y, y + 3, 2 * y - delay(y)      move by one        positions: the crop's origin is taken off
    3, y - delay(y)                 do not move        plain indices
    2 * y, y % 2, clip(y, 0, 59)    anything else      refused as an index, since they could mean either

The index of a loop over a crop moves too, but counts from the crop's corner. It reads the crop as a plain
index does, and is refused as a result until that corner is added.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from gpuvision.errors import PipelineError
from gpuvision.graph.expressions import Expr
from gpuvision.language.recorder import recorder

WAY_OUT = (
    "With `top, left = crop.origin`, write y - top and x - left. Those count from the crop's corner, as "
    "NumPy's do, and stay plain indices in any formula."
)
WAY_IN = (
    "With `top, left = crop.origin`, make the index a position first: y + top, or x + left. "
    "Or, to count everything from the crop's corner, work on crop.copy()."
)


@dataclass(frozen=True)
class Position:
    moves: float = 1  # by this much, for each pixel that the scene moves
    is_exact: bool = True  # or only about that much
    highest: float = 0  # what the crop's last pixel comes to; 0 where the crop starts at the frame's edge
    weights: Hashable = None  # what it was multiplied by, on the way to a weighted mean
    in_frame: bool = True  # some of it counts from the frame's corner
    in_crop: bool = False  # some of it counts from a crop's

    @property
    def is_whole(self) -> bool:
        """Whether it is a position and no more."""
        return self.is_exact and math.isclose(self.moves, 1)


IN_FRAME, IN_CROP = Position(), Position(in_frame=False, in_crop=True)


class Operand(Protocol):
    @property
    def expr(self) -> Expr: ...

    @property
    def position(self) -> Position | None: ...


class Corner(int):
    """Where a crop starts. Adding it to a plain index gives a position, and subtracting it undoes that."""

    def __add__(self, other: int) -> int:
        return Corner(int(self) + other) if _is_plain(other) else super().__add__(other)

    def __sub__(self, other: int) -> int:
        return self + -other if _is_plain(other) else super().__sub__(other)

    __radd__ = __add__


def _is_plain(number: object) -> bool:
    return isinstance(number, int) and not isinstance(number, Corner)


def refuse_two_corners(a: Operand, b: Operand) -> None:
    if a.position and b.position and a.position.in_frame != b.position.in_frame:
        raise PipelineError(
            "This sets a position, which is in the full frame, against an index that counts from a crop's "
            f"corner. {WAY_IN}"
        )


def after(op: str, operands: Sequence[Operand]) -> Position | None:
    """What an operation makes of its operands' positions."""
    found = [operand.position for operand in operands if operand.position]
    if not found:
        return None
    if op == "mul" and not operands[0].position:
        operands = operands[::-1]
    first, other = operands[0], operands[-1]
    number = other.expr.number if other.expr.op == "const" and not other.position else None
    if op in ("add", "sub"):
        return _sum(first, other, 1 if op == "add" else -1)
    if op == "neg":
        return _scaled(found[0], -1)
    if op in ("mul", "div", "floordiv") and number:
        scaled = _scaled(found[0], number if op == "mul" else 1 / number)
        return _rounded(scaled) if op == "floordiv" else scaled
    if op == "round":
        return _rounded(found[0])
    if op in ("mul", "div", "floordiv") and first.position and not other.position:
        return _weighted(op, first.position, other.expr)

    # NaN is no place at all, so a choice between it and a position is still a position.
    choices = {o.position and (o.position.moves, o.position.is_exact) for o in operands if not _is_nan(o)}
    is_exact = op == "choose" and len(choices) == 1 == len({each.in_frame for each in found})
    highest = 0 if op == "mod" else max(each.highest for each in found)
    return Position(found[0].moves, is_exact and found[0].is_exact, highest, None, *_corners(found))


def _corners(found: Sequence[Position]) -> tuple[bool, bool]:
    return any(each.in_frame for each in found), any(each.in_crop for each in found)


def summed(position: Position | None, weights: Hashable) -> Position | None:
    """The sum of many positions. Dividing it by the sum of their `weights` makes it a position again."""
    is_mean_so_far = position and (position.is_exact or position.weights)
    return position and replace(position, is_exact=False, weights=weights if is_mean_so_far else None)


def _weighted(op: str, position: Position, by: Expr) -> Position:
    while by.op == "cast":
        by = by.args[0]
    if op == "mul":
        return replace(position, is_exact=False, weights=by if position.is_exact else None)
    is_mean = position.weights is not None and position.weights in (by, recorder().sums.get(by))
    mean = replace(position, is_exact=is_mean, weights=None)
    return _rounded(mean) if op == "floordiv" else mean


def _sum(a: Operand, b: Operand, sign: int) -> Position | None:
    in_frame, in_crop = _corners([each.position for each in (a, b) if each.position])

    def term(operand: Operand, factor: int) -> Position:
        if operand.position and operand.position.in_frame == in_frame:
            return _scaled(operand.position, factor)
        number = operand.expr.number * factor if operand.expr.op == "const" else 0
        return Position(0, highest=min(number, 0))  # beside a position, a crop's index is a step from it

    first, second = term(a, 1), term(b, sign)
    moves, is_exact = first.moves + second.moves, first.is_exact and second.is_exact
    if is_exact and math.isclose(moves, 0, abs_tol=1e-9):
        return None
    has_corner = any(each.position == IN_FRAME and each.expr.op == "const" for each in (a, b))
    highest = max(first.highest + second.highest, 0)
    return Position(moves, is_exact, highest, None, in_frame, in_crop and not has_corner)


def _scaled(position: Position, factor: float) -> Position:
    return replace(position, moves=position.moves * factor, highest=position.highest * factor)


def _rounded(position: Position) -> Position:
    moves_whole_pixels = math.isclose(position.moves, round(position.moves, 0))
    return replace(position, is_exact=position.is_exact and moves_whole_pixels, weights=None)


def _is_nan(operand: Operand) -> bool:
    return operand.expr.op == "const" and math.isnan(operand.expr.number)
