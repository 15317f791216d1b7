"""The one walk over all that a function or a value reaches. It meets three kinds of thing:

    a plain value   a number, text, an array, a list or dict of them, a user's function   is looked into
    a library's     an installed function or class                                        is known by name
    an object       anything else, such as a model, a file, or a class of the user's      may hold anything

That says whether a pipeline must be traced again, whether a `gv.call` may run in any order, and whether two
runs compute the same.
"""

import builtins
import copyreg
import hashlib
import marshal
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from functools import cache, cached_property, partial, singledispatch
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from gpuvision.graph import bytecode, libraries

CONSTANTS = (
    int,
    float,
    complex,
    str,
    range,
    slice,
    np.generic,
    np.dtype,
    Enum,
    *map(type, [None, ..., NotImplemented]),
)


class Reads:
    """`description` is the same in any process. It has an object's type, and `with_state` its contents."""

    def __init__(self, *roots: Any, with_state: bool = False) -> None:
        self.objects: list[Any] = []
        self.unreadable: list[Any] = []  # `with_state`, the objects that do not give theirs
        self.writers: list[FunctionType] = []  # functions that change a value outside themselves
        self.unsure: set[str] = set()  # library functions that may give another answer next time
        self.containers: list[Any] = []  # these can change in place
        self._variables: dict[tuple[int, str], tuple[Callable[[], Any], Any]] = {}  # a reader, and its value
        self._met: dict[int, tuple[int, Any]] = {}  # each is kept alive, so that no other takes its id
        self._with_state = with_state
        self.description = self._described(roots)

    @property
    def digest(self) -> str:
        # Version 2 writes equal values alike, whether or not they are one object.
        return hashlib.sha256(marshal.dumps(self.description, 2)).hexdigest()[:20]

    @cached_property
    def identity(self) -> Hashable:
        """Equal, within a process, for the same code over the same objects, even in a new lambda."""
        modules = [value.__globals__ for _, value in self._met.values() if type(value) is FunctionType]
        return self.digest, *map(id, [*self.objects, *self.writers, *self.containers, *modules])

    def contents(self) -> list[Any]:
        """What the containers hold now, to compare with what they hold later."""
        return [_bytes_of(each) if type(each) is np.ndarray else _items_of(each) for each in self.containers]

    def has_a_new_value(self) -> bool:
        """Whether a variable has been assigned since the walk."""
        return any(read() is not value for read, value in self._variables.values())

    def _described(self, value: Any) -> Any:
        kind = type(value)
        if kind is bytes:
            return value
        if isinstance(value, CONSTANTS):
            return f"{kind.__name__} {value!r}"
        if kind is tuple:
            return tuple(map(self._described, value))
        if kind in (set, frozenset):
            self.containers += [value] if kind is set else []
            return "set", *sorted(map(self._described, value), key=repr)
        if id(value) in self._met:
            return self._met[id(value)][0]
        self._met[id(value)] = len(self._met), value

        if kind is np.ndarray and not value.dtype.hasobject:
            self.containers.append(value)
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
        if kind in (list, dict):
            self.containers.append(value)
            return kind.__name__, self._described(tuple(value.items() if kind is dict else value))
        if kind is ModuleType and libraries.is_library(value.__name__):
            self.unsure.add(value.__name__)
            return value.__name__
        if name := libraries.library_name(value):
            if libraries.REACHES_OUT.fullmatch(name):
                return self._object(value)
            self.unsure.update([] if libraries.ONLY_COMPUTES.match(name) else [name])
            return name
        parts = tuple(self._read_by(value)) if kind is FunctionType else parts_of(value)
        return self._object(value) if parts is None else self._described(parts)

    def _object(self, value: Any) -> Any:
        self.objects.append(value)
        if self._with_state:
            try:
                return self._described(_state_of(value))
            except Exception:  # each library refuses in its own way
                self.unreadable.append(value)
        return name_of(value)

    def _read_by(self, function: FunctionType) -> Iterator[Any]:
        """Its code, and each value that the code names. Of a module, that is the attribute: `np.exp`."""
        yield self._watch(getattr, function, "__code__")  # a notebook can reload a module in place
        yield self._watch(getattr, function, "__defaults__"), *(function.__kwdefaults__ or {}).values()
        yield self._watch(lambda owner, _: owner.__dict__ or None, function, "__dict__")
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for scope, name, attributes, is_written in bytecode.uses(function.__code__):
            if scope == "global":
                value = self._watch(dict.get, function.__globals__, name, vars(builtins).get(name))
            else:
                value = _module(name) if scope == "import" else self._watch(_held_by, cells[name], name)
            while attributes and isinstance(value, ModuleType):
                value, attributes = self._watch(getattr, value, attributes[0], None), attributes[1:]
            if is_written or (not callable(value) and bytecode.CHANGING_METHODS.intersection(attributes)):
                self.writers.append(function)
            yield value

    def _watch(self, get: Callable[..., Any], owner: Any, name: str, *default: Any) -> Any:
        value = (read := partial(get, owner, name, *default))()
        if not (isinstance(owner, ModuleType) and owner.__name__ in ("gpuvision", "numpy", "math")):
            self._variables[id(owner), name] = read, value  # not for those, since this costs every call
        return value


def fingerprint(value: Any) -> Hashable:
    """Equal only for values that trace alike: 1, 1.0 and True differ, and an array counts by its contents."""
    kind: Any = type(value)
    if kind is int or kind is FunctionType:  # the usual cases come first, since this runs on every call
        return value
    if isinstance(value, CONSTANTS):
        return kind, repr(value)
    if kind is np.ndarray:
        return _bytes_of(value)
    reads = Reads(value, with_state=True)
    return reads.description, *map(id, reads.unreadable)


def name_of(value: Any) -> str:
    """A function's, class's or module's own name, and for any other object its type's."""
    return str(getattr(value, "__name__", type(value).__name__))


@singledispatch
def parts_of(value: Any) -> tuple[Any, ...] | None:
    """What a wrapper or a holder is made of. None for an object."""
    kind = type(value)
    if kind is CodeType:
        return value.co_code, value.co_consts, value.co_names, value.co_varnames
    if kind is partial:
        return value.func, value.args, *value.keywords.items()
    if kind in (MethodType, BuiltinMethodType):
        return getattr(value, "__func__", value.__name__), value.__self__
    if kind is SimpleNamespace:
        return (vars(value),)
    if is_numba(value):
        return value.py_func, bool(value.targetoptions.get("fastmath"))
    return None


def is_numba(function: Any) -> bool:
    return type(function).__name__ == "CPUDispatcher"  # by name, since Numba is slow to import


def _state_of(value: Any) -> tuple[Any, ...]:
    """What pickle would save of an object, or what a class defines. Any error means that it cannot be had."""
    if isinstance(value, type) and not libraries.library_name(value):
        members = [pair for pair in sorted(vars(value).items()) if _is_defined_by_user(*pair)]
        return value.__bases__, *members
    if isinstance(value, property | cached_property | staticmethod | classmethod):
        return tuple(getattr(value, name, None) for name in ("fget", "func", "__func__"))
    reduce = copyreg.dispatch_table.get(type(value))
    parts = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(parts, str):
        raise TypeError("Pickle would save only its name.")
    return *parts[:3], *(tuple(items or ()) for items in parts[3:5])


def _is_defined_by_user(name: str, member: Any) -> bool:
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


def _bytes_of(array: np.ndarray) -> Hashable:
    return array.dtype, array.shape, bytes_of(array)


def bytes_of(array: np.ndarray) -> bytes:
    """An array that was made over bytes cannot change, so those need no copy."""
    base: Any = array.base
    is_whole = type(base) is bytes and len(base) == array.nbytes and array.flags.c_contiguous
    return base if is_whole else array.tobytes()


def _items_of(container: Any) -> tuple[list[int], list[Any]]:
    """Their ids tell them apart, as long as they are kept alive."""
    items = [*container, *(container.values() if type(container) is dict else ())]
    return [*map(id, items)], items


def _held_by(cell: Any, _: str) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # an enclosing variable that has no value yet
        return None


_module = cache(ModuleType)  # stands for one that a function imports, which may not be loaded yet
