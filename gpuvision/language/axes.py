"""Where an axis lies. Its length carries that, so a `gv.map` over an image's shape lies where the image does.

the frame, gv.crop(frame, top=50)     what is found along it is a position in the frame
frame[50:]                            that or NumPy's index could be meant, so neither is given
frame[50:].copy(), your own array     a plain `int`: what is found is a plain index
gv.pyr_down(a crop)                   an index that lacks the crop's corner, until the user adds it
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph.buffers import Axis, Box, Rows, capacity
from gpuvision.language.positions import IN_CROP, IN_FRAME, WAY_OUT, Corner, Position
from gpuvision.language.recorder import recorder

# An array as long as the frame may be a picture of it, such as a parameter's mask, or be so by chance.
# So what is found along it is an ordinary number, but is refused as an index into a crop or a slice.
PERHAPS_IN_FRAME = Position(is_exact=False)


class Placed(int):
    """The length of an axis that came from the frame, or was cut from another."""

    origin: int
    found: Position | None  # what an index along it is, once `origin` is added
    is_slice: bool


def placed(length: int, found: Position | None, origin: int = 0, is_slice: bool = False) -> Placed:
    axis = Placed(length)
    axis.origin, axis.found, axis.is_slice = origin, found, is_slice
    return axis


def has_rows(shape: Sequence[Axis]) -> bool:
    return any(isinstance(axis, Rows) for axis in shape)


def is_a_window(axis: Axis) -> bool:
    """Such as `y - 3 : y + 4`, which only an edge makes shorter. It goes with arrays of its full length."""
    return isinstance(axis, Rows) and recorder().numpy_rows.get(axis, False)


def origin(axis: Axis) -> int:
    return axis.origin if isinstance(axis, Placed) else 0


def is_slice(axis: Axis) -> bool:
    return isinstance(axis, Placed) and axis.is_slice


def lacks_a_corner(axis: Axis) -> bool:
    """Whether it was made from a crop, and has coordinates of its own."""
    return isinstance(axis, Placed) and axis.found is not None and axis.found.in_crop


def is_in_crop(axis: Axis) -> bool:
    """Whether its first element moves with a crop's corner."""
    return origin(axis) != 0 or lacks_a_corner(axis)


def box_of(shape: Sequence[Axis]) -> Box | None:
    """Where an image lies in the frame, unless it has coordinates of its own."""
    if len(shape) != 2 or not all(isinstance(axis, Placed) and axis.found == IN_FRAME for axis in shape):
        return None
    (top, left), (height, width) = map(origin, shape), map(capacity, shape)
    return left, top, left + width, top + height


def _is_as_long_as_the_frame(axis: Axis) -> bool:
    return any(axis in frame.shape for frame in recorder().frames)


def resized(axis: Axis, length: int) -> int:
    """An axis of another length, which starts where this one does."""
    if isinstance(axis, Placed):
        return placed(length, axis.found, axis.origin, axis.is_slice)
    return placed(length, PERHAPS_IN_FRAME) if _is_as_long_as_the_frame(axis) else length


def cropped(axis: Axis, kept: range) -> int:
    if not kept.start or is_slice(axis) or lacks_a_corner(axis):
        return sliced(axis, kept)
    return placed(len(kept), IN_FRAME, origin(axis) + kept.start)


def sliced(axis: Axis, kept: range) -> int:
    if kept.step != 1:
        return made_from([axis], len(kept))
    if not kept.start:
        return resized(axis, len(kept))
    return placed(len(kept), IN_CROP if is_in_crop(axis) else None, is_slice=True)


def made_from(sources: Sequence[Axis], length: Any) -> int:
    """An axis with coordinates of its own, such as a resized image's."""
    return placed(length, IN_CROP) if any(map(is_in_crop, sources)) else int(length)


def copied(axis: Axis) -> Axis:
    """With its own corner. That must not hide the box of `pipeline.cropped`, which its author never saw."""
    box = recorder().box_axes
    if not (is_slice(axis) or is_in_crop(axis)) or any(axis is each for each in box):
        return axis
    return made_from([axis] if box else [], axis)


def strongest(choices: Sequence[Axis]) -> Axis:
    """Which one an array lies along, if it is worked out from arrays that lie along these."""
    return max(
        choices, key=lambda a: (a != 1, is_slice(a), origin(a) != 0, is_in_crop(a), type(a) is not int)
    )


def corner(axis: Axis) -> Corner:
    if is_slice(axis):
        raise _has_two_corners()
    if lacks_a_corner(axis):
        raise PipelineError(
            "This array was made from a crop, but has coordinates of its own, so it has no origin in the "
            "frame. Take the crop's origin. For coordinates that ignore the frame, start from crop.copy()."
        )
    return Corner(origin(axis))


def found_along(axis: Axis) -> Position | None:
    """What an index that gpuvision finds along this axis is, once the axis's origin is added."""
    if not isinstance(axis, Placed):
        return PERHAPS_IN_FRAME if _is_as_long_as_the_frame(axis) else None
    if axis.is_slice:
        raise _has_two_corners()
    if lacks_a_corner(axis) and _is_as_long_as_the_frame(axis):
        return replace(PERHAPS_IN_FRAME, in_crop=True)
    return Position(highest=axis.origin + axis - 1) if axis.origin else axis.found


def found_in_raster(shape: Sequence[Axis]) -> Position | None:
    """What an element's number is, counted row by row."""
    return IN_CROP if any(map(is_in_crop, shape)) else None


def offset_on(axis: int, position: Position | None) -> int:
    """What to take off an index before it is used on this axis."""
    if position is None or not position.in_frame:
        return 0
    if is_slice(axis):
        raise _has_two_corners()
    if origin(axis) and not position.is_whole:
        raise PipelineError(
            f"This index into a crop could count from the frame's corner or from the crop's. {WAY_OUT}"
        )
    if lacks_a_corner(axis):
        raise PipelineError(
            f"This position counts from the frame's corner, but the array was made from a crop. {WAY_OUT}"
        )
    if not isinstance(axis, Placed) and position.highest >= axis:
        raise PipelineError(
            f"This position counts from the frame's corner and goes up to {position.highest:.0f}, but the "
            f"array has only {axis} elements along that axis. {WAY_OUT}"
        )
    return origin(axis)


def refuse_beside_a_crop(op: str, images: Sequence[Any], numbers: Sequence[Any]) -> None:
    """For an operation that sees an image's pixels, and not where it was cut from."""
    is_cropped = any(is_in_crop(axis) for image in images for axis in image.shape)
    if is_cropped and any(number.position and number.position.in_frame for number in numbers):
        raise PipelineError(
            f"{op} counts from the crop's corner, but is given a value that is worked out from a position in "
            f"the full frame. {WAY_OUT}"
        )


def _has_two_corners() -> PipelineError:
    return PipelineError(
        "A position in a slice could count from the slice's corner, as in NumPy, or from the frame's. "
        "For NumPy's, write frame[50:].copy() where you slice. For the frame's, write "
        "gv.crop(frame, top=50), with left=, right= and bottom= as needed."
    )
