"""What a pipeline reads from outside itself: globals, enclosing variables, and attributes of objects.

Tracing bakes their values in. In a notebook they are changed all the time, so each run looks at them, and
the pipeline is traced again if one differs.
"""

import inspect
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from gpuvision.backends.settings import fingerprint
from gpuvision.graph.recorder import LIBRARIES

Reader = Callable[[], Any]
PLAIN = (int, float, str, bytes, np.ndarray, np.generic, type(None))
_NOTHING = object()


class Captured:
    """Follows functions and objects from the roots. Only attributes that their code names are watched."""

    def __init__(self, *roots: Any) -> None:
        names: dict[str, None] = {}
        while True:  # a method that is found late may name more attributes of an object seen earlier
            count, seen = len(names), dict[int, Any]()
            self.readers = [read for root in roots for read in _readers(root, names, seen)]
            if len(names) == count:
                break
        self.values = self._look()

    def has_changed(self) -> bool:
        return bool(self.readers) and self._look() != self.values

    def _look(self) -> list[Hashable]:
        return [fingerprint(read()) for read in self.readers]


def _readers(value: Any, names: dict[str, None], seen: dict[int, Any]) -> Iterator[Reader]:
    if isinstance(value, PLAIN) or id(value) in seen or _is_library(value):
        return
    seen[id(value)] = value
    readers: list[Reader] = []
    if isinstance(value, FunctionType):
        own = dict.fromkeys(_names(value.__code__))
        names |= own
        readers += [partial(value.__globals__.get, name) for name in own if name in value.__globals__]
        readers += [partial(_contents, cell) for cell in value.__closure__ or ()]
    elif not isinstance(value, list | tuple | dict | MethodType | partial | property):
        named = [name for name in names if inspect.getattr_static(value, name, _NOTHING) is not _NOTHING]
        readers += [partial(_attribute, value, name) for name in named]
    readers = [read for read in readers if not _is_library(read())]
    yield from readers
    for part in (*_parts(value), *(read() for read in readers)):
        yield from _readers(part, names, seen)


def _parts(value: Any) -> list[Any]:
    match value:
        case list() | tuple():
            return list(value)
        case dict():
            return list(value.values())
        case MethodType():
            return [value.__func__, value.__self__]
        case partial():
            return [value.func, *value.args, *value.keywords.values()]
        case property():
            return [value.fget]
    return [inspect.getattr_static(value, name, None) for name in ("__wrapped__", "__call__", "__func__")]


def _attribute(owner: Any, name: str) -> Any:
    """Without running a property, whose own code is followed instead."""
    found = inspect.getattr_static(owner, name, None)
    return getattr(owner, name, None) if inspect.ismemberdescriptor(found) else found


def _is_library(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in LIBRARIES
    if isinstance(value, FunctionType | type):
        return str(value.__module__).partition(".")[0] in LIBRARIES and not getattr(
            value, "__closure__", None
        )
    return inspect.isbuiltin(value) or (inspect.ismethoddescriptor(value) and not hasattr(value, "__func__"))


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
