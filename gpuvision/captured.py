"""Variables that a pipeline reads from outside itself.

Tracing bakes their values in. In a notebook they are changed all the time, so each run looks at them, and
the pipeline is traced again if one differs.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from gpuvision.backends.settings import fingerprint


class Captured:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.readers = list(_readers(function, set()))
        self.values = self._look()

    def has_changed(self) -> bool:
        return bool(self.readers) and self._look() != self.values

    def _look(self) -> list[Hashable]:
        return [fingerprint(read()) for read in self.readers]


def _readers(function: Any, seen: set[FunctionType]) -> Iterator[Callable[[], Any]]:
    """A way to read each variable of a function, and of the user's own functions that it calls."""
    function = getattr(function, "__wrapped__", function)
    if not isinstance(function, FunctionType) or function in seen:
        return
    if (function.__module__ or "").startswith("gpuvision.") and not function.__closure__:
        return
    seen.add(function)
    names = list(dict.fromkeys(_names(function.__code__)))
    readers = [partial(function.__globals__.get, name) for name in names if name in function.__globals__]
    for read in [*readers, *(partial(_contents, cell) for cell in function.__closure__ or ())]:
        value = read()
        if isinstance(value, ModuleType):
            continue
        yield read
        yield from _readers(value, seen)
        attributes = {} if isinstance(value, FunctionType) else getattr(value, "__dict__", {})
        yield from (partial(getattr, value, name, None) for name in names if name in attributes)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None
