"""Joins the tables of many recordings, a few rows at a time, with each row's recording in a first column."""

import csv
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuvision.io.writers import as_text, flush_to_disk
from gpuvision.jobs.journal import read_json, sole_lock, write_json

FORMAT, VERSION = "gpuvision each", 1
RECORDING = "recording"
ROWS_AT_ONCE = 2**16


class Joined:
    """A table, and those beside it. They are replaced only if they are still as this left them."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self.path, self.names = path, names
        self.folder = path.with_name(f"{path.name}.each")
        self.manifest = path.with_name(f"{path.name}.json")
        self.parts: dict[str, str] = {}  # by recording: how its files' names start
        self.tables: dict[str, dict[str, Path]] = {}  # by joined table: each recording's own

    def __enter__(self) -> "Joined":
        self.before = read_json(self.manifest) if self.manifest.exists() else {}
        self._refuse_to_overwrite([self.path.name])
        if self.manifest.exists() and self.before.get("format") != FORMAT:
            raise FileExistsError(f"{self.manifest} is another run's. Move it, or choose another output.")
        if lost := [name for name in self.before.get("recordings", ()) if name not in self.names]:
            raise FileExistsError(
                f"{self.path} has rows of {lost[0]}, which is not among these recordings. Include it, or "
                "choose another output."
            )
        if self.before and not self.folder.is_dir():
            raise FileExistsError(
                f"{self.path} cannot be added to without {self.folder}. Choose another output."
            )
        self.folder.mkdir(exist_ok=True)
        self._lock = sole_lock(self.folder, self.path)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        if not any(self.folder.glob("[!.]*")):
            Path(self._lock.lock_file).unlink(missing_ok=True)
            with suppress(OSError):
                self.folder.rmdir()

    def has(self, name: str) -> bool:
        return name in self.before.get("recordings", ())

    def add(self, name: str, part: str, paths: Sequence[Path]) -> None:
        self.parts[name] = part
        for path in (path for path in paths if path.suffix == self.path.suffix):
            self.tables.setdefault(self.path.stem + path.name.removeprefix(part), {})[name] = path

    def write(self) -> list[Path]:
        paths = [self.path.with_name(name) for name in self.tables]
        if not paths:
            return []
        self._refuse_to_overwrite(list(self.tables))
        now = {path.name: path.stat().st_size for path in paths if path.exists()}
        was_interrupted = any((self.folder / f".{name}").exists() for name in self.tables)
        if was_interrupted or (self.before.get("recordings"), self.before.get("bytes")) != (self.parts, now):
            join = _join_csv if self.path.suffix.lower() == ".csv" else _join_parquet
            for name, parts in self.tables.items():
                join({each: parts[each] for each in self.names if each in parts}, self.folder / f".{name}")
            sizes = {name: (self.folder / f".{name}").stat().st_size for name in self.tables}
            # Written first, with both sizes, so that it is true wherever the replacing is interrupted.
            manifest = {"format": FORMAT, "version": VERSION, "recordings": self.parts}
            write_json(self.manifest, manifest | {"bytes": sizes, "replaced": now})
            for path in paths:
                (self.folder / f".{path.name}").replace(path)
        return [*paths, self.manifest]

    def _refuse_to_overwrite(self, names: Sequence[str]) -> None:
        for path in filter(Path.exists, map(self.path.with_name, names)):
            own_sizes = [self.before.get(key, {}).get(path.name) for key in ("bytes", "replaced")]
            if path.stat().st_size not in own_sizes or self.before.get("format") != FORMAT:
                raise FileExistsError(
                    f"{path} is another run's or has been edited, and is never overwritten. Move it, or "
                    "choose another output."
                )


def _all_columns(each_one_s: Sequence[Sequence[str]]) -> list[str]:
    """Frames of different sizes can give vectors of different lengths."""
    columns = list(dict.fromkeys(name for names in each_one_s for name in names))
    if RECORDING in columns:
        raise ValueError(
            f"The table would have two columns named {RECORDING!r}. Rename the pipeline's result."
        )
    return columns


def _readable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _join_csv(parts: Mapping[str, Path], path: Path) -> None:
    def header_of(part: Path) -> list[str]:
        with part.open(encoding="utf-8", newline="") as file:
            return next(csv.reader(file))

    columns = _all_columns([*map(header_of, parts.values())])
    with path.open("w", encoding="utf-8", newline="") as joined:
        csv.writer(joined, quoting=csv.QUOTE_ALL, lineterminator="\n").writerow([RECORDING, *columns])
        for name, part in parts.items():
            label = '"' + as_text(_readable(name)).replace('"', '""') + '",'
            with part.open(encoding="utf-8", newline="") as lines:
                own = next(csv.reader(lines))
                rows: Any = lines if own == columns else (_spread(line, own, columns) for line in lines)
                joined.writelines(label + row for row in rows)
        flush_to_disk(joined)


def _spread(line: str, own: Sequence[str], columns: Sequence[str]) -> str:
    cells = dict(zip(own, line.rstrip("\n").split(","), strict=True))  # they are all numbers
    return ",".join(cells.get(column, "") for column in columns) + "\n"


def _join_parquet(parts: Mapping[str, Path], path: Path) -> None:
    import pyarrow
    from pyarrow import parquet

    schemas = [parquet.read_schema(part).remove_metadata() for part in parts.values()]
    _all_columns([schema.names for schema in schemas])
    labels = pyarrow.schema({RECORDING: pyarrow.string()})
    schema = pyarrow.unify_schemas([labels, *schemas], promote_options="permissive")
    with path.open("wb") as joined:
        with parquet.ParquetWriter(joined, schema) as writer:
            for name, part in parts.items():
                for rows in parquet.ParquetFile(part).iter_batches(ROWS_AT_ONCE):
                    own = {RECORDING: pyarrow.repeat(_readable(name), len(rows))}
                    own |= zip(rows.column_names, rows.columns, strict=True)
                    columns = [
                        own.get(field.name, pyarrow.nulls(len(rows))).cast(field.type) for field in schema
                    ]
                    writer.write_table(pyarrow.table(columns, schema=schema))
        flush_to_disk(joined)
