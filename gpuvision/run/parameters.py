"""A pipeline's arguments: which are frames, which are parameters, and which changes need new code."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, TypeAlias, TypeVar

import numpy as np

from gpuvision.backends.common.frames import Frames, frame_type
from gpuvision.backends.common.results import PLAIN
from gpuvision.backends.runners import as_frames
from gpuvision.errors import PipelineError
from gpuvision.graph.reads import bytes_of, fingerprint
from gpuvision.language.tracing import Slot

if TYPE_CHECKING:
    Const: TypeAlias = Any
else:

    class Const:
        """Marks a parameter that stays a plain Python value, so it can set a size or be tested by `if`.

        Each new value compiles anew. Example: `def smooth(frame, size: gv.Const = 5): ...`
        """


RESERVED = ("backend", "threads", "client", "keep_on_gpu")  # `run` takes these beside the parameters
REQUIRED = inspect.Parameter.empty
P = ParamSpec("P")
R = TypeVar("R")


class ByType:
    """A default that suits only some frame types. On any other, the user is asked for a value.

    Example: `def pool(frame, level=gv.ByType(uint8=80)): ...`
    """

    def __init__(self, **defaults: Any) -> None:
        self.defaults = {frame_type(dtype): default for dtype, default in defaults.items()}

    def __repr__(self) -> str:
        return f"ByType({', '.join(f'{dtype}={default!r}' for dtype, default in self.defaults.items())})"


class Values(dict[str, Any]):
    """The parameters of a program or a stream. Its code was made for them, so they cannot be assigned to."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "These parameters are fixed. Pass another value, as in program.run(frames, level=90), or for "
            "a stream write live.set(level=90)."
        )

    __setitem__ = __delitem__ = __ior__ = update = pop = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return Values, (dict(self),)


class Arguments:
    """What a function's signature says."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.frames: list[str] = []
        self.defaults: dict[str, Any] = {}
        self.constants: set[str] = set()
        self.settled: set[str] = set()  # by `using`
        for name, given in inspect.signature(function).parameters.items():
            if given.kind in (given.VAR_POSITIONAL, given.VAR_KEYWORD):
                raise PipelineError(f"A pipeline names each of its arguments, so it cannot take {given}.")
            if given.default is REQUIRED and given.kind != given.KEYWORD_ONLY:
                self.frames.append(name)
                continue
            if name in RESERVED:
                raise PipelineError(f"run() has its own {name}=. Give the parameter another name.")
            self.defaults[name] = given.default
            if given.annotation is Const or str(given.annotation).rpartition(".")[2] == "Const":
                self.constants.add(name)
        if not self.frames:
            raise PipelineError("A pipeline's first argument is the frame: def sparks(frame, level=60).")

    def check_names(self, given: Mapping[str, Any]) -> None:
        for name in given:
            if name not in self.defaults:
                alike = "".join(f" Did you mean {c}?" for c in get_close_matches(name, self.defaults, 1))
                known = ", ".join(self.defaults) or "none"
                raise TypeError(f"There is no parameter {name!r}.{alike} The pipeline's parameters: {known}.")

    def bind(self, given: Mapping[str, Any], dtype: np.dtype) -> dict[str, Any]:
        """Every parameter's value, for frames of this type."""
        self.check_names(given)
        values = {**self.defaults, **given}
        for name, value in values.items():
            if isinstance(value, ByType):
                values[name] = value.defaults.get(dtype, REQUIRED)
        if missing := [name for name, value in values.items() if value is REQUIRED]:
            is_typed = any(isinstance(self.defaults[name], ByType) for name in missing)
            why = f" No default suits {dtype} frames, so give each in the camera's own counts."
            raise TypeError(
                f"Pass {' and '.join(f'{name}=...' for name in missing)}.{why if is_typed else ''}"
            )
        return Values(values)

    def copies(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """So that writing to a parameter later changes neither a run nor what a result says it ran with."""

        def copied(name: str, value: Any) -> Any:
            if type(value) is np.ndarray and not value.dtype.hasobject:
                return np.ndarray(value.shape, value.dtype, bytes_of(value))
            if name in self.constants:  # it may be a model, which has to stay itself
                return value.copy() if type(value) in (list, dict) else value
            return copy.deepcopy(value)

        return Values({n: v if isinstance(v, PLAIN) else copied(n, v) for n, v in values.items()})

    def describe(self, values: Mapping[str, Any], dtype: np.dtype) -> list[str]:
        """A line for each value, with the default too where that differs, as it can in a loaded plan."""

        def text(value: Any) -> str:
            return f"<{value.dtype} array {value.shape}>" if getattr(value, "ndim", 0) else repr(value)

        lines = []
        for name, value in values.items():
            default = self.defaults[name]
            default = default.defaults.get(dtype, REQUIRED) if isinstance(default, ByType) else default
            is_changed = default is not REQUIRED and fingerprint(value) != fingerprint(default)
            note = f", in place of the pipeline's default, {text(default)}" if is_changed else ""
            lines.append(f"{name}={text(value)}{note}")
        return lines

    def split(self, values: Mapping[str, Any]) -> tuple[dict[str, Slot], dict[str, Any]]:
        """What compiled code knows of each traced parameter, and the values that stay plain Python."""
        slots, plain = {}, {}
        for name, value in values.items():
            if name in self.constants or value is None or isinstance(value, str):
                plain[name] = value
                continue
            try:
                slots[name] = Slot.for_parameter(value)
            except PipelineError as error:
                raise TypeError(
                    f"Parameter {name}: {error} To pass it as it is, annotate it gv.Const."
                ) from None
        return slots, plain


@dataclass(eq=False)
class Definition:
    """A pipeline without its compiled code: all that a `Program` needs of it."""

    function: Callable[..., Any]
    name: str
    arguments: Arguments

    def check_recordings(self, recordings: Sequence[Any]) -> list[Frames]:
        if len(recordings) != len(self.arguments.frames):
            raise TypeError(
                f"{self.name} takes a recording for each of: {', '.join(self.arguments.frames)}; it got "
                f"{len(recordings)}. Parameters have a default or follow a *, and are passed by name."
            )
        frames = [*map(as_frames, recordings)]
        if len(frames) > 1 and max(counts := [given.count for given in frames]) > min(counts):
            raise ValueError(f"The recordings have {counts} frames. Slice them to one length.")
        return frames


def positive(name: str, number: float | None, is_optional: bool = True) -> None:
    is_positive = isinstance(number, int | float | np.number) and 0 < number < np.inf
    if not is_positive and not (is_optional and number is None):
        raise ValueError(f"{name} is a positive number, not {number!r}.")


def whole(name: str, number: Any, least: int | None = None) -> int:
    if not isinstance(number, Integral) or isinstance(number, bool) or (least is not None and number < least):
        bound = "" if least is None else f" of at least {least}"
        raise ValueError(f"{name} is a whole number{bound}, not {number!r}.")
    return int(number)


def guarding_names(function: Callable[P, R]) -> Callable[P, R]:
    """For a function that takes its own options beside a pipeline's parameters. A name may not mean both."""
    options = {name for name, p in inspect.signature(function).parameters.items() if p.kind == p.KEYWORD_ONLY}

    @functools.wraps(function)
    def guarded(*arguments: P.args, **given: P.kwargs) -> R:
        subject = arguments[0] if arguments else None  # a pipeline or a program
        known = getattr(getattr(subject, "pipeline", subject), "arguments", None)
        for name in options.intersection(given, known.defaults) - known.settled if known else ():
            if given[name] is not None:
                raise TypeError(
                    f"{name}= is both an option of {function.__name__}() and a parameter of this pipeline. "
                    f"Set the parameter first, with pipeline.using({name}=...). Then it means the option."
                )
        return function(*arguments, **given)

    return guarded
