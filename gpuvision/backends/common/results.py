"""What a run gives back: a value for every frame, under each name that the pipeline returned."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from gpuvision.graph.buffers import Box, Buffer, aligned_bytes
from gpuvision.graph.nodes import Graph

if TYPE_CHECKING:
    import pandas as pd

PLACES = ("layer", "row", "column")  # of a grid's elements
PLAIN = (int, float, str, np.generic, type(None))  # a parameter that cannot be changed in place


class Ragged(Sequence):
    """A table's column over many frames. `ragged[7]` is frame 7's rows, as an array.

    `values` holds all rows end to end, `counts` how many each frame has, and `frame` each row's frame.

    Example: `np.bincount(result["each_area"].values)`
    """

    def __init__(self, values: np.ndarray, counts: np.ndarray) -> None:
        self.values, self.counts = values, counts

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.counts)])

    @property
    def frame(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.counts)

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer):
            frame = range(len(self))[key]
            return self.values[self.offsets[frame] : self.offsets[frame + 1]]
        counts = self.counts[key]
        return Ragged(self.values[spans(self.offsets[:-1][key], counts)], counts)

    def __repr__(self) -> str:
        return f"<{len(self.values)} {self.values.dtype} rows in {len(self)} frames>"


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The indices of all the ranges [start, start + length), end to end."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


class Result(Mapping[str, Any]):
    """Arrays by name, whose first axis is the frame. A table's column is a `Ragged`.

    `backend` says which back end ran, and `frames` how many frames there were. `start` is the first one's
    index in its recording, and `times` has each one's seconds, if the recording says. `parameters` has
    the values that the run used; it is empty for a stream's rows, since those can change at any frame.

    Example: `sparks.run(frames)["area"].max()`
    """

    start = 0
    times: np.ndarray | None = None
    _parameters: Mapping[str, Any] = {}  # shared among the results of like calls
    boxes: Mapping[str | None, Box] = {}  # as in `Graph`
    reads_frames_passed = False  # likewise

    def __init__(self, fields: dict[str, Any], frames: int, backend: str) -> None:
        self._fields, self.frames, self.backend = fields, frames, backend

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self._parameters)

    def __getstate__(self) -> dict[str, Any]:
        """A function or a model may not pickle, and must not keep the rows from being saved."""
        data = {n: v for n, v in self._parameters.items() if isinstance(v, (*PLAIN, np.ndarray, list, tuple))}
        return vars(self) | {"_parameters": data}

    def __getattr__(self, name: str) -> NoReturn:
        is_field = name in vars(self).get("_fields", ())
        advice = f'Write result["{name}"].' if is_field else "For a table, write result.to_pandas()."
        raise AttributeError(f"A result is like a dict of arrays, and has no .{name}. {advice}")

    def __getitem__(self, name: str) -> Any:
        if isinstance(name, str) and name in self._fields:
            return self._fields[name]
        if isinstance(name, np.ndarray | list | slice):
            raise TypeError(
                f'Choose a result first, and then its frames: result["{next(iter(self))}"][chosen]. '
                "For whole rows, write result.to_pandas()[chosen]."
            )
        raise KeyError(f"No result {name!r}. The pipeline returns {', '.join(map(repr, self))}.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def to_pandas(self, *, rows_of: str | None = None) -> pd.DataFrame:
        """One row a frame; a cell of an image or a table's column holds that frame's array.

        With `rows_of="each_area"`: one row for each row of that table, with all of its returned columns.
        With `rows_of="dx"`, a grid: one row for each of its elements, with every result of that shape.
        Either has a column `frame`, which is where trackpy looks.
        """
        import pandas as pd

        times = self.get("time_s", self.times)  # a stream's rows have their own
        # With a column of NaN alone, `dropna()` would drop every row.
        has_times = isinstance(times, np.ndarray) and times.ndim == 1 and not np.isnan(times).all()
        of_frames = {"time_s": times} if has_times else {}
        index = pd.RangeIndex(self.start, self.start + self.frames, name="frame")
        if rows_of is None:
            of_frames = {} if "time_s" in self else of_frames
            return _data_frame(of_frames | {name: _cells(field) for name, field in self.items()}, index)
        counts, columns = self._rows_of(rows_of)
        of_frames = {"frame": index.to_numpy()} | of_frames
        columns = {name: each.repeat(counts) for name, each in of_frames.items()} | columns
        return _data_frame(columns, pd.RangeIndex(len(columns["frame"])))

    def _rows_of(self, name: str) -> tuple[Any, dict[str, np.ndarray]]:
        """How many rows each frame has, and their columns."""
        table = self[name]
        if isinstance(table, Ragged):
            alike = {
                name: f for name, f in self.items() if isinstance(f, Ragged) and f.counts is table.counts
            }
            return table.counts, {name: _cells(field.values) for name, field in alike.items()}
        if table.ndim == 1:
            raise ValueError(f"{name!r} has one value a frame. Name a table's column, or a grid.")
        places = np.indices(table.shape[1:]).reshape(table.ndim - 1, -1)
        columns = dict(zip(PLACES[-len(places) :], np.tile(places, self.frames), strict=True))
        columns |= {name: f.ravel() for name, f in self.items() if getattr(f, "shape", None) == table.shape}
        return places.shape[1], columns

    def __repr__(self) -> str:
        return f"<Result of {self.frames:,} frames on {self.backend}: {', '.join(self)}>"


def concatenate(parts: Sequence[Result]) -> Result:
    """Results of one pipeline, end to end."""
    if len(parts) == 1:
        return parts[0]
    fields: dict[str, Any] = {}
    counts: dict[int, np.ndarray] = {}  # columns of one table go on sharing theirs
    for name, first in parts[0].items():
        if isinstance(first, Ragged):
            shared = counts.setdefault(
                id(first.counts), np.concatenate([part[name].counts for part in parts])
            )
            fields[name] = Ragged(np.concatenate([part[name].values for part in parts]), shared)
        else:
            fields[name] = np.concatenate([part[name] for part in parts])
    return Result(fields, sum(part.frames for part in parts), parts[0].backend)


def without_first(result: Result, count: int) -> Result:
    """Drop the rows of frames that were run only for the history of those after them."""
    fields: dict[str, Any] = {}
    counts: dict[int, np.ndarray] = {}  # columns of one table go on sharing theirs
    for name, field in result.items():
        if isinstance(field, Ragged):
            kept = counts.setdefault(id(field.counts), field.counts[count:])
            fields[name] = Ragged(field.values[field.counts[:count].sum() :], kept)
        else:
            fields[name] = field[count:]
    return Result(fields, result.frames - count, result.backend)


def _cells(field: Any) -> np.ndarray:
    if isinstance(field, np.ndarray) and field.ndim == 1:
        return field
    return np.fromiter(field, object, len(field))


def _data_frame(columns: dict[str, np.ndarray], index: pd.Index) -> pd.DataFrame:
    """As `pd.DataFrame(columns, index)`, whose checks of each column take longer than a short run does."""
    import pandas as pd

    if not (build := getattr(getattr(pd.api, "internals", None), "create_dataframe_from_blocks", None)):
        return pd.DataFrame(columns, index)  # before pandas 3
    arrays, places = list(columns.values()), dict[np.dtype, list[int]]()
    for place, array in enumerate(arrays):
        places.setdefault(array.dtype, []).append(place)
    blocks = [(np.array([arrays[place] for place in some]), np.array(some)) for some in places.values()]
    return build(blocks, index, _labels(*columns).view())


@lru_cache(64)
def _labels(*names: str) -> pd.Index:
    import pandas as pd

    return pd.Index(names)


class Past:
    """What the frames so far leave for the next."""

    clock = 0  # frames so far
    memory: Any = None  # the back end's own


class Collector:
    """Room for a run's results. Batches may fill it in any order."""

    def __init__(self, graph: Graph, frames: int) -> None:
        self.graph, self.frames = graph, frames
        # `arrays` is by result, or for a table by its count. A column's `pieces` are by their first frame.
        self.arrays: dict[Buffer, np.ndarray] = {}
        for buffer, dtype in graph.given_each_frame.items():
            if not buffer.axes:
                self.arrays[buffer] = np.empty(frames, dtype)
            elif len(buffer.axes) == 1:
                self.arrays[buffer] = np.empty((frames, *buffer.shape), dtype)
            else:
                memory = aligned_bytes(frames * buffer.nbytes)
                self.arrays[buffer] = np.ndarray((frames, *buffer.shape), dtype, memory)
        self.pieces: dict[Buffer, dict[int, np.ndarray]] = {}
        for column in graph.returned_columns:
            self.pieces[column] = {} if frames else {0: np.empty((0, *column.shape[1:]), column.dtype)}

    def result(self, backend: str) -> Result:
        found: dict[Buffer, Any] = self.arrays
        for column in self.graph.returned_columns:
            assert column.rows is not None
            pieces = [piece for _, piece in sorted(self.pieces.pop(column).items())]
            found[column] = Ragged(
                pieces[0] if len(pieces) == 1 else np.concatenate(pieces), found[column.rows.count]
            )
        fields = {}
        for name, buffer in self.graph.results.items():
            fields[name] = found[buffer]
        return Result(fields, self.frames, backend)
