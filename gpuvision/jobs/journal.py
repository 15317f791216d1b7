"""The folder where a run keeps its files until they are whole, with a record of how far it has come.

Rows reach the disk before the record says so, and the record is replaced in one step. So whenever a run
stops, the record is true, and at worst some later rows have to be dropped and made again.
"""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuvision import __version__
from gpuvision.io.writers import flush_to_disk
from gpuvision.jobs.description import difference

RECORD, LOCK = ".progress", ".lock"


class Journal:
    """`done` frames are on disk, up to each file's mark. Use it in a `with` block."""

    def __init__(self, path: Path, description: Mapping[str, Any]) -> None:
        self.path, self.description = path, description
        self.folder = path.with_name(f"{path.name}.unfinished")
        self.manifest = f"{path.name}.json"
        # The main table comes last, so once it is there, so is everything.
        self.names = [self.manifest, *(file["name"] for file in reversed(description["files"]))]
        self.done = 0
        self.marks: dict[str, int] = {}
        self.is_whole = False  # all that is left is to move the files out

    def is_finished(self) -> bool:
        """Whether this very run has already ended, and its files are as it left them."""
        if (self.folder / RECORD).exists() or not all(self.path.with_name(n).exists() for n in self.names):
            return False
        expected = {**self.description, "bytes": self._sizes(self.path.parent)}
        if cause := difference(read_json(self.path.with_name(self.manifest)), expected):
            raise FileExistsError(
                f"{self.path} is from a run with {cause}, and is never overwritten. "
                "Move it, or choose another output."
            )
        if self.folder.exists() and not self._unfinished_files():  # the run was killed as it cleared up
            shutil.rmtree(self.folder)
        return True

    def _unfinished_files(self) -> list[Path]:
        return list(self.folder.glob("[!.]*"))

    def _sizes(self, folder: Path) -> dict[str, int]:
        return {name: (folder / name).stat().st_size for name in self.names[1:]}

    def __enter__(self) -> "Journal":
        if not (self.folder / RECORD).exists():
            self._refuse_to_overwrite()
            self.folder.mkdir(exist_ok=True)
            if self._unfinished_files():
                raise FileExistsError(f"{self.folder} holds other files. Move it, or choose another output.")
        self._lock = sole_lock(self.folder, self.path)
        try:
            self._load()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._lock.release()
        if kind is None or self.done == 0:  # with no rows to keep, nothing should stand in the next run's way
            for entry in self._unfinished_files():  # without the record, they would pass for a user's files
                (shutil.rmtree if entry.is_dir() else os.remove)(entry)
            shutil.rmtree(self.folder)

    def _load(self) -> None:
        if not (self.folder / RECORD).exists():
            self.record(0, {})
            return
        match read_json(self.folder / RECORD):
            case {"run": dict(earlier), "done": int(done), "marks": dict(marks), "is_whole": bool(is_whole)}:
                self.done, self.marks, self.is_whole = done, marks, is_whole
            case _:
                raise ValueError(f"{self.folder / RECORD} is damaged. Delete {self.folder} to start again.")
        if cause := difference(earlier, self.description):
            can_finish = "not_compared" not in self.description and earlier.get("gpuvision") == __version__
            finish = "Repeat that command to finish it, or choose" if can_finish else "Choose"
            raise FileExistsError(
                f"{self.folder} holds an unfinished run with {cause}. It has the rows of {self.done:,} "
                f"frames. {finish} another output, or delete that folder."
            )
        self._refuse_to_overwrite()

    def record(self, done: int, marks: Mapping[str, int], is_whole: bool = False) -> None:
        progress = {"run": self.description, "done": done, "marks": marks, "is_whole": is_whole}
        write_json(self.folder / RECORD, progress)
        self.done, self.marks, self.is_whole = done, dict(marks), is_whole

    def publish(self) -> None:
        """Move the whole files to their final names."""
        if not self.is_whole:
            write_json(self.folder / self.manifest, {**self.description, "bytes": self._sizes(self.folder)})
            self.record(self.done, self.marks, is_whole=True)
        self._refuse_to_overwrite()
        for name in self._unmoved():
            (self.folder / name).rename(self.path.with_name(name))

    def _unmoved(self) -> list[str]:
        return [name for name in self.names if not self.is_whole or (self.folder / name).exists()]

    def _refuse_to_overwrite(self) -> None:
        for name in reversed(self._unmoved()):
            if os.path.lexists(taken := self.path.with_name(name)):
                raise FileExistsError(
                    f"{taken} exists, and is never overwritten. Move it, or choose another output."
                )


def sole_lock(folder: Path, output: Path) -> Any:
    import filelock

    lock = filelock.FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise FileExistsError(
            f"Another run is writing {output}. Wait for it, or choose another output."
        ) from None
    return lock


def read_json(path: Path) -> dict[str, Any]:
    """Empty, for a file that is not one of ours."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    unfinished = path.with_name(f".{path.name}.next")
    with unfinished.open("w", encoding="utf-8") as file:
        file.write(json.dumps(content, indent=1) + "\n")
        flush_to_disk(file)
    unfinished.replace(path)
