"""The traced values that a user's function held in its variables, for looking inside a pipeline."""

import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from gpuvision.language.axes import has_rows
from gpuvision.language.recorder import is_users
from gpuvision.language.sharing import is_outdated
from gpuvision.language.tables import Row, Table
from gpuvision.language.values import Value


def with_variables(
    function: Callable[..., Mapping[str, Any]], /, *frames: Value, **parameters: Any
) -> dict[str, Any]:
    """Call a function, and add its variables and those of its helpers to the results that it returns."""
    variables: dict[str, Any] = {}

    def on_event(call: FrameType, event: str, _: Any) -> None:
        if event == "return" and is_users(call):
            variables.update((name, held) for name, held in call.f_locals.items() if name[0] != "_")

    profiler = sys.getprofile()
    sys.setprofile(on_event)
    try:
        results = function(*frames, **parameters)
    finally:
        sys.setprofile(profiler)

    if isinstance(results, Table):
        results = {name: results[name] for name in results.column_names}
    found: dict[str, Value] = {}
    for name, held in variables.items():
        if isinstance(held, Table | Row):
            table = held if isinstance(held, Table) else held.table
            found |= {f"{name}.{column}": getattr(held, column) for column in table.columns}
            found |= {f"{name}.labels": table.labels} if held is table and table.of_regions else {}
        elif isinstance(held, Value) and not held.is_weak and not any(held is frame for frame in frames):
            found[name] = held
    shown = {name: value for name, value in found.items() if _can_be_returned(value) and name not in results}
    return {**results, **shown}


def _can_be_returned(value: Value) -> bool:
    if is_outdated(value) or (value.position and value.position.in_crop):
        return False
    return not (value.varies_in_loop or value.ndim > 3 or has_rows(value.shape[1:]))
