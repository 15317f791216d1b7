"""Values from earlier frames.

Before the first frame, a value repeats that frame and a table is empty. All but `running_mean` look back
a fixed number of frames, so threads and machines can split a recording and still agree exactly.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph import expressions as ex
from gpuvision.graph.buffers import FLOAT32, FLOAT64, INT32, Buffer, Rows, capacity, count_buffer
from gpuvision.graph.nodes import Delay, Map
from gpuvision.language.ops import basics
from gpuvision.language.recorder import new_buffer, once, record, recorder
from gpuvision.language.tables import Row, Table, changed
from gpuvision.language.values import Value, as_value, broadcast, where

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
    return _columns_ago([value], k)[0] if _has_rows(value) else _ago(value, k)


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
    (buffer,) = _remember([value], frame_count(n, least=1) - 1)
    return replace(Value.of(buffer, (buffer.shape[0], *value.shape)), position=value.position)


def rolling_mean(value: Any, window: int) -> Value:
    """The mean over the last `window` frames. Frames where it is NaN are left out.

    Example: `gv.rolling_mean(pool.area, 100)`
    """
    value = as_fixed(value, "rolling_mean")
    mean = _mean(history(value, window))[0].astype(_float_type(value)).stored("rolling_mean")
    return replace(mean, position=value.position)


def rolling_variance(value: Any, window: int) -> Value:
    """The variance over the last `window` frames, as `np.nanvar`. Frames where it is NaN are left out.

    Example: `gv.rolling_variance(pool.area, 100)`
    """
    value = replace(as_fixed(value, "rolling_variance"), position=None)
    past = history(value, window)
    mean, count = _mean(past)
    # Two passes in float64. The sum of squares less the squared sum would cancel to noise.
    squares = basics.sum(lambda age: where(basics.isnan(past[age]), 0, (past[age] - mean) ** 2), len(past))
    return (squares / count).astype(_float_type(value)).stored("rolling_variance")


def running_mean(value: Any, alpha: Any) -> Value:
    """`mean += alpha * (value - mean)`, starting at the first frame. NaN values are passed over.

    It depends on every earlier frame, so it runs in order, as does all that follows from it.

    Example: `background = gv.delay(gv.running_mean(frame, 0.01))`
    """
    value = as_fixed(value, "running_mean")
    dtype, value = _float_type(value), value.astype(FLOAT64)  # in float32, small steps would round to nothing
    if broadcast([value, as_value(alpha)])[0] != value.shape:
        raise PipelineError(f"alpha is a number, or has the value's shape {value.shape}.")
    means = Buffer("running_mean", value.dtype, (2, *value.shape))
    before = _at_age(means, 1, value)
    updated = where(
        basics.isnan(value), before, before + as_value(alpha).astype(value.dtype) * (value - before)
    )
    mean = where(has_begun() & ~basics.isnan(before), updated, value)
    record(Delay(ex.own_indices(value.shape), (mean.expr,), (means,), starts_empty=True))
    return _at_age(means, 0, value).astype(dtype)


def has_begun() -> Value:
    """False in the first frame alone."""
    return _ago(as_value(True), 1, starts_empty=True)


def _mean(past: Value) -> tuple[Value, Any]:
    """The mean in float64, and how many frames count towards it."""

    def counted(age: Value) -> tuple[Value, Value]:
        is_number = ~basics.isnan(past[age])
        return where(is_number, past[age].astype(FLOAT64) if past.expr.is_float else past[age], 0), is_number

    total, count = once(("sums", past.expr), lambda: basics.sum(counted, len(past)))
    return (basics.float64(total) / count).stored("mean"), count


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
    if not isinstance(rows, Rows) or any(isinstance(axis, Rows) for axis in others):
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


def _has_rows(value: Value) -> bool:
    return any(isinstance(axis, Rows) for axis in value.shape)


def as_fixed(given: Any, op: str) -> Value:
    if isinstance(given, Table | Row) or _has_rows(as_value(given)):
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


def _float_type(value: Value) -> Any:
    return FLOAT64 if value.dtype == FLOAT64 else FLOAT32
