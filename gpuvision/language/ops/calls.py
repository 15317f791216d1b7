"""`gv.call`: a step of the user's own, in Python, Numba, CuPy or CUDA."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import (
    FLOAT32,
    FLOAT64,
    LIMITS,
    MAX_ELEMENTS,
    Axis,
    Buffer,
    Rows,
    count_buffer,
    limits,
)
from gpuvision.graph.calls import COMMENT, KERNEL, UserFunction, UserKernel
from gpuvision.graph.nodes import Call, Delay, Graph, Map, reads_whole
from gpuvision.graph.reads import Reads, name_of
from gpuvision.language import positions, room, trials
from gpuvision.language.axes import made_from, refuse_beside_a_crop
from gpuvision.language.recorder import new_buffer, record, recorder, store
from gpuvision.language.tables import Row, Table
from gpuvision.language.values import Value, as_array

TYPES = (*LIMITS, FLOAT32, FLOAT64)
GAP = NotImplemented  # no function takes it, and it is the same in every process


def call(
    function: Callable[..., Any],
    /,
    *values: Any,
    shape: Any = None,
    dtype: Any = None,
    columns: Sequence[str] | None = None,
    most_rows: int | None = None,
    batched: bool = False,
    pure: bool | None = None,
    cupy: Callable[..., Any] | None = None,
    cuda: str | None = None,
    threads: int | Sequence[int] = 256,
    blocks: int | Sequence[int] | None = None,
    tolerance: float = 0.0,
    **keywords: Any,
) -> Any:
    """Run your own function on each frame's values, as NumPy arrays and numbers.

    `shape` and `dtype` are the result's, and a list of either means several results. With neither, they are
    what the function gives for made-up arrays, or if it cannot be tried so, the first traced value's.
    Keywords that are not gv.call's go to the function. With `batched=True` it takes many frames at once,
    along a leading axis. A Numba function is called from compiled code.

    A shape such as `(None, 3)` takes as many rows as the function gives, in float64 by default. With names
    for its `columns`, the result is a table. There is room for `most_rows`: by default, up to a million.

    A function that reaches an object, or writes to a value outside itself, is called once a frame, in order,
    on one thread at a time. Any other is `pure`: it may be called from any thread, in any order, and again.

    On a GPU, a `cupy` function or a `cuda` kernel of `blocks` and `threads` stands in for the function.
    `gv.optimize` holds those to its answer, exactly or within `tolerance`.

    Example: `edges = gv.call(cv2.Canny, frame, 50, 100)`
    """
    if not callable(function) or not (cupy is None or callable(cupy)):
        raise PipelineError("gv.call takes a function, and then its values: gv.call(np.sort, frame).")
    if not isinstance(tolerance, Real) or not 0 <= tolerance < math.inf:
        raise PipelineError(f"tolerance is a number from 0 up, not {tolerance!r}.")
    if not isinstance(pure, bool | None):
        raise PipelineError(f"pure is True or False, not {pure!r}.")
    name, is_on_a_gpu = _name_of(function), cupy is not None or cuda is not None
    if keywords or any(isinstance(each, tuple | list) and _traced_in(each) for each in values):
        if is_on_a_gpu:
            raise PipelineError("A cupy= or cuda= step takes each value on its own, and no keywords.")
        nested = values, tuple(keywords.items())
        function, values = partial(_with_gaps_filled, function, _with_gaps(nested)), _traced_in(nested)
    if is_on_a_gpu:  # a GPU needs its own copy of an array
        values = tuple(_constant(each) if isinstance(each, np.ndarray) else each for each in values)
    traced = [each for each in values if isinstance(each, Value)]
    plain = {place: each for place, each in enumerate(values) if not isinstance(each, Value)}
    reads = Reads(function, *plain.items())
    if any(isinstance(each, Value | Table | Row) for each in reads.objects):
        raise PipelineError(
            "gv.call's function runs on real pixels, so it cannot reach a traced value or table. "
            "Pass each value or column on its own: gv.call(function, frame, level)."
        )
    if not traced:
        raise PipelineError(
            "gv.call needs a traced value, such as the frame. Otherwise just call the function."
        )

    found = None
    is_compiled = hasattr(function, "py_func")  # Numba's does not check its indices
    if shape is dtype is columns is None and not (batched or is_on_a_gpu or is_compiled or pure is False):
        found = trials.tried(partial(_with_gaps_filled, function, (_with_gaps(values), ())), traced)
    if found and not found.shapes:
        raise PipelineError(
            f"{name} gives something other than real arrays and numbers. Call it in a function of your own "
            "that returns those, or give shape=(None, ...) for rows. gv.regions has outlines and their sizes."
        )
    if found:
        shape, dtype = (found.shapes[0], found.types[0]) if found.keys is None else found[:2]
    keys = found.keys if found and isinstance(found.keys, tuple) else None
    function = function if keys is None else partial(_by_keys, function, keys)
    kinds, gives_several = _results(traced[0], _shape_of_table(columns, shape, dtype), dtype)
    counts = _count_of_rows(name, any(axes[:1] == (None,) for axes, _ in kinds), most_rows)
    if counts and is_on_a_gpu:
        raise PipelineError(
            "A cupy= or cuda= step fills arrays that are made for it, so its shape= has no None."
        )
    kinds = [(tuple(Rows(*counts) if axis is None else axis for axis in axes), kind) for axes, kind in kinds]
    arguments = tuple(_argument(value, f"{name}_argument") for value in traced)
    outputs = tuple(Buffer(name, kind, axes, *limits(kind)) for axes, kind in kinds)
    kernel = None if cuda is None else _kernel(cuda, threads, blocks, outputs[0], plain)
    user = UserFunction(
        *(name, function, plain, reads, cupy, kernel),
        is_batched=bool(batched),
        is_fixed=_which_are_fixed(arguments),
        gives_several=gives_several,
        tolerance=float(tolerance),
        pure=pure,
    )
    record(Call((), (), (*outputs, *counts), arguments, user))
    # Nothing says what the function makes of a position, so its results may be positions too.
    position = positions.after("call", traced)
    results = tuple(
        replace(Value.of(output, _lying(axes, traced[0])), position=position)
        for output, (axes, _) in zip(outputs, kinds, strict=True)
    )
    refuse_beside_a_crop("gv.call's function", [*traced, *results], traced)
    if columns is not None:
        named = {column: results[0][:, place] for place, column in enumerate(columns)}
        return Table(Rows(*counts), {}, (*outputs, *counts)).with_columns(**named)
    if keys is not None:
        return dict(zip(keys, results, strict=True))
    return results if gives_several else results[0]


def _traced_in(nested: Any) -> tuple[Value, ...]:
    if isinstance(nested, tuple | list):
        return tuple(value for each in nested for value in _traced_in(each))
    return (nested,) if isinstance(nested, Value) else ()


def _with_gaps(nested: Any) -> Any:
    """Tuples and lists, with `GAP` in the place of each traced value."""
    if isinstance(nested, Value):
        return GAP
    return tuple(map(_with_gaps, nested)) if _traced_in(nested) else nested


def _with_gaps_filled(function: Callable[..., Any], nested: Any, *values: Any) -> Any:
    left = iter(values)

    def filled(part: Any) -> Any:
        return next(left) if part is GAP else tuple(map(filled, part)) if type(part) is tuple else part

    arguments, keywords = filled(nested)
    return function(*arguments, **dict(keywords))


def _by_keys(function: Callable[..., Any], keys: Sequence[Any], *arguments: Any) -> tuple[Any, ...]:
    found = function(*arguments)
    return tuple(found[key] for key in keys)


def _name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return name_of(function)


def _lying(axes: tuple[Axis, ...], source: Value) -> tuple[Axis, ...]:
    """An image of another size, made from a crop, lacks that crop's corner as a resized one does."""
    is_image = len(axes) == 2 and not isinstance(axes[0], Rows)
    return tuple(made_from(source.shape, n) if is_image and type(n) is int else n for n in axes)


def _constant(given: np.ndarray) -> Value:
    """Unlike `gv.constant`, it keeps the array's type."""
    array = as_array(given)
    return Value.of(Buffer("constant", _type(array.dtype), array.shape, *limits(array.dtype), array))


def _argument(value: Value, name: str) -> Buffer:
    if value.varies_in_loop:
        raise PipelineError(
            "gv.call works on whole values, so it cannot depend on the index of a gv.map or gv.sum. "
            "Call it before the gv.map, and read its elements inside."
        )
    axes = _axes(value.shape)
    indices = ex.own_indices(axes)
    histories = {output for node in recorder().nodes if isinstance(node, Delay) for output in node.outputs}
    if reads_whole(value.expr, indices) and value.expr.buffer in histories:  # those are kept out of order
        return record(Map(indices, (value.expr,), (new_buffer(name, value.expr, axes),))).outputs[0]
    return store(value.expr, axes, name)


def _which_are_fixed(arguments: Sequence[Buffer]) -> tuple[bool, ...]:
    current = recorder()
    frames = (*current.frames, *([current.frames_passed] if current.frames_passed else []))
    so_far = Graph(frames, {}, tuple(current.nodes), {})
    changing = {*frames, *(output for node in so_far.frame_nodes for output in node.outputs)}
    return tuple(buffer not in changing for buffer in arguments)


def _results(first: Value, shape: Any, dtype: Any) -> tuple[list[tuple[tuple[Any, ...], np.dtype]], bool]:
    """Each result's axes and type, and whether they come as a tuple."""
    has_shapes = isinstance(shape, tuple | list) and any(isinstance(each, tuple | list) for each in shape)
    has_types = isinstance(dtype, tuple | list)
    count = len(shape) if has_shapes else len(dtype) if has_types else 1
    shapes, types = shape if has_shapes else [shape] * count, dtype if has_types else [dtype] * count
    if len(shapes) != len(types) or not count:
        raise PipelineError(
            f"gv.call got {len(shapes)} shapes and {len(types)} types. Give one for each result."
        )
    kinds = []
    for given, kind in zip(shapes, types, strict=True):
        axes = _axes(first.shape if given is None else given)
        usual = FLOAT64 if axes[:1] == (None,) else first.dtype
        kinds.append((axes, _type(usual if kind is None else kind)))
    return kinds, has_shapes or has_types


def _shape_of_table(columns: Any, shape: Any, dtype: Any) -> Any:
    if columns is None:
        return shape
    are_names = isinstance(columns, tuple | list) and all(isinstance(name, str) for name in columns)
    are_distinct = are_names and len(set(columns)) == len(columns)
    if not are_distinct or shape not in (None, (None, len(columns))) or isinstance(dtype, tuple | list):
        raise PipelineError(
            'columns= has a name of its own for each column of one result: columns=("x", "y", "radius") for '
            "shape=(None, 3)."
        )
    return None, len(columns)


def _count_of_rows(name: str, is_open: bool, most: Any) -> list[Buffer]:
    """One count for all the results whose shape starts with None, if there are any."""
    if most is not None and not (is_open and isinstance(most, Integral) and 1 <= int(most) <= MAX_ELEMENTS):
        raise PipelineError(f"most_rows is a whole number from 1 up, for a shape=(None, ...), not {most!r}.")
    return [count_buffer(f"{name}_count", int(most or room.rows.get()))] if is_open else []


def _axes(shape: Any) -> tuple[Axis, ...]:
    axes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    lengths = axes[1:] if axes and isinstance(axes[0], Rows | None) else axes
    if len(axes) > 3 or not all(isinstance(length, Integral) and int(length) >= 1 for length in lengths):
        raise PipelineError(
            f"gv.call takes and gives shapes of up to three lengths, such as () or (8, 8), not {shape!r}. "
            "The first may be None, for any number of rows, or a table's rows: shape=blobs.area.shape."
        )
    return axes


def _type(dtype: Any) -> np.dtype:
    if np.dtype(dtype) not in TYPES:
        raise PipelineError(
            f"There is no {np.dtype(dtype)} in a pipeline. Choose from {', '.join(map(str, TYPES))}. "
            "Give a complex result as two, or as its size."
        )
    return np.dtype(dtype)


def _kernel(source: Any, threads: Any, blocks: Any, first: Buffer, plain: dict[int, Any]) -> UserKernel:
    names = set(KERNEL.findall(COMMENT.sub("", source))) if isinstance(source, str) else set()
    if len(names) != 1:
        raise PipelineError(
            f"cuda= is the text of one `__global__ void name(...)`, and this has {len(names)}. "
            "Give each kernel a gv.call of its own."
        )
    if not all(isinstance(each, int | float | np.integer | np.floating) for each in plain.values()):
        raise PipelineError("A cuda= kernel takes only numbers and arrays. Put other values in its text.")
    threads = _extent("threads", threads, 3)
    blocks = _extent("blocks", -(-first.size // math.prod(threads)) if blocks is None else blocks, 2)
    (name,) = names
    as_function = KERNEL.sub(
        lambda found: f"__device__ void {found[1]}_one_frame" + _breaks(found[0]), source
    )
    return UserKernel(as_function, name, blocks, threads)


def _breaks(text: str) -> str:
    """So that errors and the meter give the user's own line numbers."""
    return "\n" * text.count("\n")


def _extent(name: str, given: Any, axes: int) -> Any:
    lengths = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(lengths) <= axes or not all(isinstance(n, Integral) and int(n) >= 1 for n in lengths):
        raise PipelineError(f"{name} is 1 to {axes} whole numbers from 1 up, not {given!r}.")
    return (*map(int, lengths), 1, 1)[:axes]
