"""Values from earlier frames.

Before the first frame, a value repeats that frame and a table is empty. What looks back a fixed number of
frames lets threads and machines split a recording, and still agree exactly.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import INT32, Buffer, Rows, capacity, count_buffer
from gpuvision.graph.nodes import Delay, Map
from gpuvision.language.axes import has_rows
from gpuvision.language.recorder import new_buffer, once, record, recorder
from gpuvision.language.tables import Row, Table, changed
from gpuvision.language.values import Value, as_value

MOST_FRAMES = 10**7  # minutes of a fast camera; one number's history then takes 80 MB


def delay(value: Any, k: int = 1) -> Any:
    """A number, an image, a table or one of its rows or columns, as it was `k` frames ago.

    Example: `abs(frame - gv.delay(frame)) > 20`
    """
    if frame_count(k, least=0) == 0:
        return value
    if isinstance(value, Row):
        return Row(delay(value.table, k), delay(value.index, k))
    if isinstance(value, Table):
        columns = _columns_ago(list(value.columns.values()), k) if value.columns else []
        rows = _rows_ago(value.rows, k)
        made, buffers = dict(zip(value.columns, columns, strict=True)), [c.expr.buffer for c in columns]
        return Table(rows, made, buffers, changed(value.on_demand, lambda column: delay(column, k)))
    value = as_value(value).settled()
    return _columns_ago([value], k)[0] if has_rows(value.shape) else _ago(value, k)


def frames_passed() -> Value:
    """How many frames the camera has taken since the one before this: 1, or more after dropped frames.

    Example: `speed = (pool.x - gv.delay(pool.x)) / gv.frames_passed()`
    """
    return _passed()[0, 0]


def saved_frames_passed() -> Value:
    """The same in frames of the recording, which may hold only every tenth of the camera's, say."""
    return _passed()[0, 1]


def _passed() -> Value:
    current = recorder()
    current.frames_passed = current.frames_passed or Buffer("frames_passed", INT32, (1, 2), 1, 2**31 - 1)
    return Value.of(current.frames_passed)


def history(value: Any, n: int) -> Value:
    """The last `n` frames' values, along a new first axis. `[0]` is now.

    Example: `gv.history(pool.area, 100).max()`
    """
    value = as_fixed(value, "history")
    if value.ndim > 2:
        raise PipelineError("gv.history adds an axis, and a value has at most three.")
    return replace(histories([value], frame_count(n, least=1))[0], position=value.position)


def histories(values: Sequence[Value], n: int) -> list[Value]:
    """Of several values of one shape, which are worked out in one pass."""
    return [Value.of(buffer, (n, *values[0].shape)) for buffer in _remember(values, n - 1)]


def carried(name: str, like: Value, update: Callable[[Value], Value], forgets: bool = False) -> Value:
    """A value, of the type and range of `like`, that `update` makes of its own in the frame before.

    Until the recording `has_begun`, that one means nothing.
    """
    kept = Buffer(name, like.dtype, (2, *like.shape), min(like.expr.low, 0), max(like.expr.high, 0))
    now = update(_at_age(kept, 1, like))
    record(Delay(ex.own_indices(like.shape), (now.expr,), (kept,), forgets=forgets))
    return _at_age(kept, 0, like)


def has_begun() -> Value:
    """False in the first frame alone."""
    return _ago(as_value(True), 1, starts_empty=True)


def _remember(values: Sequence[Value], depth: int, starts_empty: bool = False) -> tuple[Buffer, ...]:
    indices, exprs = ex.own_indices(values[0].shape), tuple(value.expr for value in values)

    def make() -> tuple[Buffer, ...]:
        shape = (depth + 1, *map(capacity, values[0].shape))
        outputs = tuple(Buffer("history", e.dtype, shape, min(e.low, 0), max(e.high, 0)) for e in exprs)
        record(Delay(indices, exprs, outputs, starts_empty))
        return outputs

    return once(("history", indices, exprs, depth, starts_empty), make)


def _at_age(buffer: Buffer, age: int, like: Value) -> Value:
    return replace(like, expr=ex.load(buffer, (ex.const(age), *ex.own_indices(like.shape))), is_weak=False)


def _ago(value: Value, k: int, starts_empty: bool = False) -> Value:
    plain = Value(value.expr, value.shape, position=value.position)
    return _at_age(_remember([plain], k, starts_empty)[0], k, plain)


def _rows_ago(rows: Rows, k: int) -> Rows:
    def make() -> Rows:
        count = count_buffer("earlier_count", capacity(rows))
        record(Map((), (_ago(Value.of(rows.count), k, starts_empty=True).expr,), (count,)))
        return Rows(count)

    return once(("rows", rows, k), make)  # so that columns delayed one by one still share a table


def _columns_ago(columns: Sequence[Value], k: int) -> list[Value]:
    rows, *others = columns[0].shape
    if not isinstance(rows, Rows) or has_rows(others):
        raise PipelineError(f"gv.delay takes a table only as a value's first axis, not {columns[0].shape}.")
    histories = _remember(columns, k)
    shape = (_rows_ago(rows, k), *others)
    indices = ex.own_indices(shape)
    exprs = tuple(ex.load(buffer, (ex.const(k), *indices)) for buffer in histories)
    outputs = tuple(new_buffer("earlier", column.expr, column.shape) for column in columns)
    outputs = tuple(replace(b, axes=shape, low=min(b.low, 0), high=max(b.high, 0)) for b in outputs)
    record(Map(indices, exprs, outputs))
    return [
        replace(Value.of(out), position=column.position) for out, column in zip(outputs, columns, strict=True)
    ]


def as_fixed(given: Any, op: str) -> Value:
    if isinstance(given, Table | Row) or has_rows(as_value(given).shape):
        raise PipelineError(
            f"gv.{op} takes a number or an array of fixed shape, and a table's rows differ between frames. "
            "Pass something like table.count(), table.area.sum() or table.largest().area."
        )
    value = as_value(given).settled()
    return Value(value.expr, value.shape, position=value.position)


def frame_count(count: Any, least: int) -> int:
    if not hasattr(count, "__index__") or operator.index(count) < least:
        raise PipelineError(f"A number of frames is a whole number from {least} up, not {count!r}.")
    if count > MOST_FRAMES:
        raise PipelineError(f"A history has up to {MOST_FRAMES:,} frames. gv.running_mean needs none.")
    return operator.index(count)
