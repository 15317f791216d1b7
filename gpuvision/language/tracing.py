"""Tracing: call the user's function once, on values that hold no pixels, and keep what it did."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import BOOL, FLOAT64, INT64, Axis, Buffer, limits, narrowest
from gpuvision.graph.names import Names
from gpuvision.graph.nodes import Graph, Map, reads_whole
from gpuvision.language import axes, dispatch, foreign, positions, recorder, sharing  # noqa: F401
from gpuvision.language.tables import Row, Table
from gpuvision.language.values import TupleParameter, Value, as_array, as_value

# A whole-number parameter may take any value within one of these without a recompile. The first holds any
# pixel level, yet leaves room in int64 to square it and sum over a large frame.
INTEGER_BOUNDS = (2**20, 2**31 - 1, 2**63 - 1)


class Slot(NamedTuple):
    """All that compiled code knows about a frame or a parameter."""

    dtype: np.dtype
    shape: tuple[int, ...] = ()
    low: int = 0
    high: int = 0
    is_tuple: bool = False

    @classmethod
    def for_frame(cls, shape: tuple[int, ...], dtype: np.dtype) -> "Slot":
        return cls(dtype, shape, *limits(dtype))

    @classmethod
    def for_parameter(cls, given: Any) -> "Slot":
        if type(given) is int and abs(given) <= INTEGER_BOUNDS[0]:
            return _SMALL_INTEGER  # the usual case, and this runs on every call
        if isinstance(given, tuple):
            return cls.for_parameter(list(given))._replace(is_tuple=True)
        array = as_array(given)
        if array.dtype.kind == "f":
            return cls(array.dtype if array.ndim else FLOAT64, array.shape)
        if array.dtype == BOOL or (array.ndim and array.dtype.itemsize <= 2):
            return cls.for_frame(array.shape, array.dtype)
        largest = max(-int(array.min()), int(array.max()))
        bound = next((bound for bound in INTEGER_BOUNDS if largest <= bound), largest)
        return cls(narrowest(-bound, bound), array.shape, -bound, bound)


_SMALL_INTEGER = Slot(narrowest(0, INTEGER_BOUNDS[0]), (), -INTEGER_BOUNDS[0], INTEGER_BOUNDS[0])


def trace(
    function: Callable[..., Any],
    frames: Mapping[str, Slot],
    parameters: Mapping[str, Slot],
    constants: Mapping[str, Any],
) -> Graph:
    buffers = {name: Buffer(name, *slot[:4]) for name, slot in {**frames, **parameters}.items()}
    traced = {name: Value.of(buffer) for name, buffer in buffers.items()}
    traced |= {name: Value(traced[name].expr, is_weak=True) for name in parameters if not traced[name].shape}
    traced |= {
        name: TupleParameter(traced[name].expr, s.shape) for name, s in parameters.items() if s.is_tuple
    }

    current = recorder.Recorder(inspect.currentframe(), [buffers[name] for name in frames])
    token = recorder.active.set(current)
    try:
        images = [_as_frame(traced.pop(name)) for name in frames]
        views = {name: sharing.view_of(own, +own) for name, own in traced.items()}  # of the user's own arrays
        returned = function(*images, **views, **constants)
        _name_after_variables(current)
        _label_formulas(current)
        results, shapes = _record_results(returned)
    except Exception as error:
        if better := foreign.explained(error):
            raise better from error
        raise
    finally:
        recorder.active.reset(token)

    streams = tuple(buffers[name] for name in frames)
    if current.frames_passed:
        streams += (current.frames_passed,)
    inputs = {name: buffers[name] for name in parameters}
    shapes[None] = current.box_axes[:2]
    boxes = {name: box for name, shape in shapes.items() if (box := axes.box_of(shape))}
    graph = Graph(streams, inputs, tuple(current.nodes), results, bool(current.frames_passed), boxes)
    _make_names_safe(graph)
    return graph


def _as_frame(image: Value) -> Value:
    return Value(image.expr, tuple(axes.placed(length, positions.IN_FRAME) for length in image.shape))


def _record_results(returned: Any) -> tuple[dict[str, Buffer], dict[str | None, Any]]:
    """Their buffers, and their shapes as traced, which say where they lie."""
    if isinstance(returned, Table):
        returned = {name: returned[name] for name in returned.column_names}
    if not isinstance(returned, Mapping) or not returned or not all(isinstance(k, str) for k in returned):
        raise PipelineError('A pipeline returns a dict of named results, such as {"area": pool.area}.')
    results, shapes = {}, dict[str | None, Any]()
    by_shape: dict[tuple[Axis, ...], dict[Buffer, ex.Expr]] = {}
    for name, given in returned.items():
        if isinstance(given, Table | Row):
            raise PipelineError(f"Result {name!r} is a whole table or row. Return its fields, such as .area.")
        if isinstance(given, tuple) and any(isinstance(part, Value) for part in given):
            raise PipelineError(f"Result {name!r} is a tuple. Give each part a name, or use gv.stack.")
        value = as_value(given).settled()
        if axes.has_rows(value.shape[1:]):
            raise PipelineError(
                f"Result {name!r} has shape {value.shape}. Only its first axis may be a table."
            )
        if value.position and value.position.in_crop:
            raise PipelineError(
                f"Result {name!r} follows from an index that counts from a crop's corner. {positions.WAY_IN}"
            )
        results[name] = buffer = recorder.new_buffer(f"result_{name}", value.expr, value.shape)
        if value.expr.is_integer and (value.ndim < 2 or buffer.rows):
            buffer.dtype = INT64  # NumPy would wrap a narrow type in the user's own arithmetic
        by_shape.setdefault(buffer.axes, {})[buffer] = value.expr
        shapes[name] = value.shape
    for shape, exprs in by_shape.items():
        recorder.record(Map(ex.own_indices(shape), tuple(exprs.values()), tuple(exprs)))
    return results, shapes


def _name_after_variables(current: recorder.Recorder) -> None:
    """So that generated code reads `blobs_area` where the user wrote `blobs = gv.regions(...)`."""
    written = {output for node in current.nodes for output in node.outputs}
    for name, held in (variable for call in current.calls for variable in _variables(call.f_locals)):
        held = held.index if isinstance(held, Row) else held
        if isinstance(held, Table):
            for buffer in written.intersection(held.buffers):
                buffer.name = f"{name}_{buffer.name}"
                written.remove(buffer)
        elif isinstance(held, Value) and not sharing.is_outdated(held):
            is_stored = reads_whole(held.expr, ex.own_indices(held.shape))
            found = held.expr.buffer if is_stored else current.stored.get((held.expr, held.shape))
            if found in written:
                found.name = name
                written.remove(found)


def _variables(held: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The items of a list or tuple, such as a pyramid's levels, all take its name."""
    for name, variable in held.items():
        for item in variable if type(variable) in (list, tuple) else [variable]:
            yield name, item


def _label_formulas(current: recorder.Recorder) -> None:
    """So that a temporary in generated code is called `ratio` where the user wrote `ratio = a / b`."""
    for name, held in (
        variable for call in (*current.calls, *current.callers) for variable in call.f_locals.items()
    ):
        columns = {f"{name}_{key}": v for key, v in held.columns.items()} if isinstance(held, Table) else {}
        for label, value in ({name: held} if isinstance(held, Value) else columns).items():
            if not sharing.is_outdated(value) and value.expr.reads_memory and value.expr.op != "load":
                value.expr.labels.append(label)


def _make_names_safe(graph: Graph) -> None:
    made = {*graph.frames, *graph.parameters.values(), *(b for node in graph.nodes for b in node.outputs)}
    if any(buffer.values is None and buffer not in made for buffer in graph.buffers):
        raise PipelineError("This pipeline uses a traced value kept from an earlier call. Compute it afresh.")
    names = Names()
    for buffer in graph.buffers:
        buffer.name = names.new(buffer.name)
