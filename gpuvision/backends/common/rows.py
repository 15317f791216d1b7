"""Room for the rows of returned tables, and what happens when there is too little.

A kernel always reports how many rows a frame has, and writes them only if they fit. The host then makes
more room and runs that frame again, so no table is ever cut short.
"""

from collections.abc import Callable, Mapping

import numpy as np

from gpuvision.backends.common.results import Collector, spans
from gpuvision.graph.buffers import Buffer
from gpuvision.lower.launches import Lowered, ReturnedTable

ROWS_AT_FIRST = 16  # a frame

Fields = Mapping[Buffer, np.ndarray]  # what kernels report of each slot: results, and tables' counts


class RowRoom:
    """For a batch of this many frames, which share their room, or a ring, whose slots each have their own."""

    def __init__(
        self, lowered: Lowered, frames: int, allocate: Callable[[Buffer | str, int], np.ndarray]
    ) -> None:
        self.tables, self._allocate, self._is_ring = lowered.tables, allocate, lowered.is_resident
        self._shares, rows = (frames, ROWS_AT_FIRST) if self._is_ring else (1, ROWS_AT_FIRST * frames)
        self._word = {
            buffer: offset // 8 for buffer, offset in lowered.arenas["header"].layout.offsets.items()
        }
        self._first_frame = lowered.first_frame
        self.header = allocate("header", lowered.stride("header")).view(np.int64)
        self.room: dict[ReturnedTable, int] = {}
        self.columns: dict[Buffer, np.ndarray] = {}
        for table in self.tables:
            self._resize(table, rows)

    def begin(self, first_frame: int) -> None:
        """Fill in the header for a batch."""
        self.tell(self._first_frame, first_frame)
        for table in self.tables:
            self.header[self._word[table.used]] = 0

    def tell(self, number: Buffer, value: int) -> None:
        """Put a number in the header, if any kernel reads it."""
        if number in self._word:
            self.header[self._word[number]] = value

    def lacking(self, fields: Fields, slots: slice = slice(None)) -> dict[ReturnedTable, int]:
        """The tables that overflowed in these slots, and the room that each needs."""
        total = np.max if self._is_ring else np.sum
        wanted = {table: int(total(fields[table.count][slots])) for table in self.tables}
        return {table: rows for table, rows in wanted.items() if rows > self.room[table]}

    def grow(self, wanted: Mapping[ReturnedTable, int]) -> None:
        """Rows that are still in the old room are lost, so take them first."""
        for table, rows in wanted.items():
            if rows > self.room[table]:
                self._resize(table, 2 * rows)

    def _resize(self, table: ReturnedTable, rows: int) -> None:
        for column in table.columns:
            memory = self._allocate(column, self._shares * rows * column.row_size * column.dtype.itemsize)
            self.columns[column] = memory.view(column.dtype).reshape(-1, *column.shape[1:])
        self.room[table] = self.header[self._word[table.room]] = rows

    def claimed(self) -> dict[ReturnedTable, int]:
        """The rows that a batch on the CPU has asked for."""
        return {table: self.header.item(self._word[table.used]) for table in self.tables}

    def unpack(self, fields: Fields, slots: slice, results: Collector, first: int = 0) -> Collector:
        """Copy all that these slots hold to `results`, from frame `first` on."""
        frames = slice(first, first + slots.stop - slots.start)
        for buffer, array in results.arrays.items():
            array[frames] = fields[buffer][slots]
        for table in self.tables:
            if self._is_ring:
                self.take(results, frames, table, np.arange(slots.start, slots.stop) * self.room[table])
            else:
                self.take(results, frames, table, fields[table.first_row][slots])
        return results

    def take(
        self, results: Collector, frames: slice, table: ReturnedTable, first_rows: np.ndarray | None
    ) -> None:
        """Copy out the rows that `results` has counts for. With no `first_rows`, they lie in order."""
        counts = results.arrays[table.count][frames]
        rows = slice(sum(counts.tolist())) if first_rows is None else spans(first_rows, counts)
        for column in table.columns:
            results.pieces[column][frames.start] = self.columns[column][rows].copy()
