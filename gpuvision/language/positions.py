"""Positions, and which pixel one means when it indexes a crop.

Positions count from the full frame's corner, and plain indices from the crop's. A formula may mix the two,
so each value carries a `Position` that says how it would change if the crop's corner moved by one pixel:

    y, y + 3, 2 * y - delay(y)      move by one        positions: the crop's origin is taken off
    3, y - delay(y)                 do not move        plain indices
    2 * y, y % 2, clip(y, 0, 59)    anything else      refused, since they could mean either
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from gpuvision.errors import PipelineError
from gpuvision.graph.buffers import Axis
from gpuvision.graph.expressions import Expr
from gpuvision.language.recorder import recorder

WAY_OUT = (
    "With `top, left = crop.origin`, write y - top and x - left. Those count from the crop's corner, as "
    "NumPy's do, and stay plain indices in any formula."
)


@dataclass(frozen=True)
class Position:
    moves: float = 1  # by this much, for each pixel that the crop's corner moves
    is_exact: bool = True  # or only about that much
    highest: float = 0  # what the crop's last pixel comes to; 0 where the crop starts at the frame's edge
    weights: Hashable = None  # what it was multiplied by, on the way to a weighted mean
    found_among: int = 0  # the length of the axis that it was found along, if that starts at the frame's edge


class Operand(Protocol):
    @property
    def expr(self) -> Expr: ...

    @property
    def shape(self) -> tuple[Axis, ...]: ...

    @property
    def position(self) -> Position | None: ...


class Cropped(int):
    """The length of an axis of the frame, or of a crop. It remembers where it starts, as do maps over it."""

    origin: int


class Corner(int):
    """Where a crop starts. Adding it to a plain index gives a position, and subtracting it undoes that."""

    def __add__(self, other: int) -> int:
        return Corner(int(self) + other) if type(other) is int else super().__add__(other)

    def __sub__(self, other: int) -> int:
        return self + -other if type(other) is int else super().__sub__(other)

    __radd__ = __add__


def origin(axis: Axis) -> int:
    return axis.origin if isinstance(axis, Cropped) else 0


def resized(axis: Axis, length: int, skipped: int = 0) -> int:
    """An axis of another length, which starts `skipped` elements into this one."""
    return _starting_at(origin(axis) + skipped, length) if skipped or isinstance(axis, Cropped) else length


def _starting_at(start: int, length: int) -> Cropped:
    axis = Cropped(length)
    axis.origin = start
    return axis


def on_frame(shape: Sequence[Any]) -> tuple[Any, ...]:
    """Marks the axes that are as long as the frame's own. Any other has coordinates of its own."""
    marked = []
    for place, axis in enumerate(shape, -len(shape)):
        frames = recorder().frame_shapes
        lengths = [n for frame in frames for n in (frame if len(shape) == 1 else frame[place:][:1])]
        is_whole = type(axis) is int and place >= -2 and axis in lengths
        marked.append(_starting_at(0, axis) if is_whole else axis)
    return tuple(marked)


def found_along(axis: Axis) -> Position | None:
    """What an index that gpuvision finds along this axis is."""
    if not isinstance(axis, Cropped):
        return None
    return Position(highest=axis.origin + axis - 1) if axis.origin else Position(found_among=int(axis))


def offset_on(axis: int, position: Position | None) -> int:
    """What to take off an index before it is used on this axis."""
    if position is None:
        return 0
    if origin(axis) and not (position.is_exact and math.isclose(position.moves, 1)):
        raise PipelineError(
            "This index into a crop is worked out from a position, and could count from the frame's corner "
            f"or from the crop's. {WAY_OUT}"
        )
    if origin(axis) and position.found_among == axis:
        raise PipelineError(
            f"This index was found among {axis} elements, which is a length of the frame and of this crop, "
            "so it could count from either's corner. If that array runs along the crop, take its length from "
            "crop.shape. If along the frame, take crop.origin off the index."
        )
    if not isinstance(axis, Cropped) and position.highest >= axis:
        raise PipelineError(
            f"This position counts from the frame's corner and goes up to {position.highest:.0f}, but the "
            f"array has only {axis} elements along that axis. {WAY_OUT}"
        )
    return origin(axis)


def refuse_beside_a_crop(op: str, images: Sequence[Operand], numbers: Sequence[Operand]) -> None:
    """For an operation that sees an image's pixels, and not where it was cut from."""
    is_cropped = any(origin(axis) for image in images for axis in image.shape)
    if is_cropped and any(number.position for number in numbers):
        raise PipelineError(
            f"{op} counts from the crop's corner, but is given a value that is worked out from a position in "
            f"the full frame. {WAY_OUT}"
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
    is_exact = op == "choose" and len(choices) == 1 and found[0].is_exact
    highest = 0 if op == "mod" else max(each.highest for each in found)
    return replace(found[0], is_exact=is_exact, highest=highest, weights=None)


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
    def term(operand: Operand, factor: int) -> Position:
        number = operand.expr.number * factor if operand.expr.op == "const" else 0
        return _scaled(operand.position, factor) if operand.position else Position(0, highest=min(number, 0))

    first, second = term(a, 1), term(b, sign)
    total = Position(first.moves + second.moves, first.is_exact and second.is_exact)
    if total.is_exact and math.isclose(total.moves, 0, abs_tol=1e-9):
        return None
    highest = max(first.highest + second.highest, 0)
    return replace(total, highest=highest, found_among=first.found_among or second.found_among)


def _scaled(position: Position, factor: float) -> Position:
    return replace(position, moves=position.moves * factor, highest=position.highest * factor)


def _rounded(position: Position) -> Position:
    moves_whole_pixels = math.isclose(position.moves, round(position.moves, 0))
    return replace(position, is_exact=position.is_exact and moves_whole_pixels, weights=None)


def _is_nan(operand: Operand) -> bool:
    return operand.expr.op == "const" and math.isnan(operand.expr.number)
