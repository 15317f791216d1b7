"""CSV, `.npy` and Parquet files that are written a piece at a time, and survive being interrupted.

After each piece a writer gives a mark: a number that says how much is safely on disk. Opened again with that
mark, it drops whatever came later and carries on.
"""

import csv
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpuvision.io.extras import require

Columns = Mapping[str, np.ndarray]

FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r", "\n")
ROW_GROUP_BYTES = 2**24


class TableWriter(ABC):
    """Except in Parquet, the mark is the file's length, and the file is whole after each piece."""

    def __init__(self, path: Path, mark: int) -> None:
        self.path = path
        with path.open("ab") as file:
            if file.tell() < mark:
                raise _lost(path)
            file.truncate(mark)

    @abstractmethod
    def append(self, columns: Columns) -> int:
        """Add rows, and return the new mark."""

    def finish(self) -> None:  # noqa: B027
        """Leave the whole file at the writer's path."""


def open_writer(path: Path, mark: int, metadata: Mapping[str, str]) -> TableWriter:
    """The writer for the path's ending. A new file's mark is 0. Only Parquet has room for `metadata`."""
    if path.suffix.lower() == ".parquet":
        return ParquetWriter(path, mark, metadata)
    return NpyWriter(path, mark) if path.suffix == ".npy" else CsvWriter(path, mark)


def flush_to_disk(file: IO[Any]) -> None:
    file.flush()
    os.fsync(file.fileno())


def _lost(path: Path) -> ValueError:
    return ValueError(f"{path} has lost finished rows. Delete the folder {path.parent} to start again.")


class CsvWriter(TableWriter):
    def append(self, columns: Columns) -> int:
        import pandas as pd

        with self.path.open("a", encoding="utf-8", newline="") as file:
            if file.tell() == 0:
                # Quoted, so that no separator of any spreadsheet starts a new cell inside a name.
                csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n").writerow(map(as_text, columns))
            pd.DataFrame(columns).to_csv(file, header=False, index=False, lineterminator="\n")
            flush_to_disk(file)
        return self.path.stat().st_size


def as_text(name: str) -> str:
    """An apostrophe stops a spreadsheet from running a cell as a formula."""
    return f"'{name}" if name.startswith(FORMULA_SIGNS) or name.lstrip().startswith(FORMULA_SIGNS) else name


class NpyWriter(TableWriter):
    """NumPy leaves room in a header for the first axis to grow."""

    def append(self, columns: Columns) -> int:
        (values,) = map(np.ascontiguousarray, columns.values())
        header = np.lib.format.header_data_from_array_1_0(values)
        with self.path.open("r+b") as file:
            if file.seek(0, os.SEEK_END) == 0:
                np.lib.format.write_array_header_1_0(file, header | {"shape": (0, *values.shape[1:])})
            file.write(values.reshape(-1).view(np.uint8).data)
            length = file.tell()
            file.seek(0)
            np.lib.format.read_magic(file)
            np.lib.format.read_array_header_1_0(file)
            count = (length - file.tell()) // (values.itemsize * int(np.prod(values.shape[1:])))
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header | {"shape": (count, *values.shape[1:])})
            flush_to_disk(file)
        return length


class ParquetWriter(TableWriter):
    """A Parquet file cannot be read until it is closed. So each piece is a file, and the mark counts them."""

    def __init__(self, path: Path, mark: int, metadata: Mapping[str, str]) -> None:
        self.parquet = require("pyarrow.parquet", "Writing Parquet")
        self.path = path
        self.metadata = metadata
        self.count = mark
        self.folder = path.with_suffix(".parts")
        self.folder.mkdir(exist_ok=True)
        self._piece(mark).unlink(missing_ok=True)
        if not all(self._piece(number).exists() for number in range(mark)):
            raise _lost(self.folder)

    def _piece(self, number: int) -> Path:
        return self.folder / f"{number:09}.parquet"

    def append(self, columns: Columns) -> int:
        import pyarrow

        unfinished = self.folder / ".piece"  # readers of the folder pass over hidden files
        with unfinished.open("wb") as file:
            table = pyarrow.table(dict(columns), metadata=self.metadata)
            self.parquet.write_table(table, file, use_dictionary=False)
            flush_to_disk(file)
        unfinished.replace(self._piece(self.count))
        self.count += 1
        return self.count

    def finish(self) -> None:
        import pyarrow

        with self.path.open("wb") as file:
            with self.parquet.ParquetWriter(file, self._read(0).schema) as writer:
                group = []
                group_bytes = 0
                for number in range(self.count):
                    group.append(self._read(number))
                    group_bytes += group[-1].nbytes
                    if group_bytes >= ROW_GROUP_BYTES or number == self.count - 1:
                        writer.write_table(pyarrow.concat_tables(group))
                        group = []
                        group_bytes = 0
            flush_to_disk(file)

    def _read(self, number: int) -> Any:
        with self._piece(number).open("rb") as file:
            return self.parquet.ParquetFile(file).read(use_threads=False)
