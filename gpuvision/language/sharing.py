"""Arrays that would share their pixels in NumPy, as a slice and its image do.

A traced value is a formula, so a change to one cannot show in another. Where it would have to, an assignment
is refused. `part += 1` gives a new value, and any other name for those pixels is refused when it is read.
"""

from __future__ import annotations

from collections.abc import Callable
from weakref import WeakValueDictionary

from gpuvision.errors import PipelineError
from gpuvision.language import values

OUTDATED = (
    "In NumPy, an earlier += or the like would have changed this array, through a slice or another name for "
    "it. To change it, write image[10:] += 1. To leave it as it was, write part = part + 1."
)


def _sharing_with(array: values.Value) -> WeakValueDictionary[int, values.Value]:
    """Those that something still holds, itself included, by their ids."""
    if "sharing" not in vars(array):
        vars(array)["sharing"] = WeakValueDictionary({id(array): array})
    return vars(array)["sharing"]


def view_of(base: values.Value, view: values.Value) -> values.Value:
    if view.shape:
        vars(view)["sharing"] = _sharing_with(base)
        _sharing_with(base)[id(view)] = view
    return view


def is_outdated(array: values.Value) -> bool:
    return "expr" not in vars(array)


def outdate(changed: values.Value) -> None:
    """Their formulas are put aside, so that reading one ends in `Value.__getattr__`."""
    part = changed.expr
    for array in _sharing_with(changed).values():
        if not is_outdated(array):
            vars(array)["aside"] = vars(array).pop("expr"), part


def before_assignment(array: values.Value, given: object, read_part: Callable[[], values.Value]) -> None:
    """Python makes `image[10:] += 1` a change to the slice and then an assignment, which mends the image."""
    if is_outdated(array):
        vars(array)["expr"], part = vars(array)["aside"]
        if read_part().expr is not part:
            raise PipelineError(OUTDATED)
    others = [each for each in _sharing_with(array).values() if each is not array and each is not given]
    if others or type(array) is not values.Value:
        raise PipelineError(
            "This array shares its pixels with a slice, a parameter or a table, and an assignment would have "
            "to change both. Write image = image.copy() first."
        )
