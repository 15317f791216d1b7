"""A folder's series of images, or the images that match a pattern, as one recording."""

import functools
import glob
import os
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuvision.io.errors import CutOff, RecordingError
from gpuvision.io.file_names import NUMBER, Key, find_series, in_order, timing_by_names
from gpuvision.io.recording import Options, Recording, TwinReader

ENDINGS = (".tif", ".tiff", ".png", ".bmp", ".pgm", ".jpg", ".jpeg", ".npy")
PADDING = re.compile(r"(?<![0-9.])0+(?=[0-9])")
OPEN_AT_ONCE = 8  # files; a stack is slow to open, and each thread of a run reads its own stretch
KINDS_OF_TWIN = 3  # files of one series may differ in the length of a note


def list_files(path: Path, numbering: str | None) -> dict[str, Key]:
    """In order, with what each name says. Brackets in the name of a folder that exists are no pattern."""
    path = path.absolute()
    folder = next(parent for parent in (path, *path.parents) if parent.is_dir())
    pattern = str(path.relative_to(folder))
    is_glob = any(sign in pattern for sign in ("*?" if "#" in pattern else "*?["))
    if is_glob:
        found = glob.glob(pattern, root_dir=folder, recursive=True)  # skips hidden files
        files = [name for name in found if os.path.isfile(f"{folder}/{name}")]
    else:
        files = [entry.name for entry in os.scandir(folder) if entry.name[0] != "." and entry.is_file()]
    names = [name for name in files if name.lower().endswith(ENDINGS)]
    if not is_glob:
        names = _one_series(folder, names, None if folder == path else pattern)
    if not names:
        raise FileNotFoundError(f"No image ({', '.join(ENDINGS)}) matches {path}. Check the name or pattern.")
    ordered = list(in_order(names, numbering).items())
    if not is_glob:
        ordered.sort(key=lambda pair: len(pair[1]))  # the name with no number comes first
    inside = os.path.join(folder, "")
    return {inside + name: key for name, key in ordered}


def _one_series(folder: Path, images: list[str], pattern: str | None) -> list[str]:
    """The series with this pattern, or else the folder's only one."""
    spelled = {name: _usual_spelling(name) for name in images}
    series = find_series(set(spelled.values()))

    def members(pattern: str) -> list[str]:
        spellings = set(series.get(_usual_spelling(pattern), []))
        return [name for name in images if spelled[name] in spellings]

    if pattern is not None:
        return members(pattern)
    if not images:
        raise RecordingError(
            f"{folder} is a folder with no images ({', '.join(ENDINGS)}). Name a file in it."
        )
    if len(images) == 1:
        return images
    patterns = [pattern for pattern, names in series.items() if len(names) > 1]
    patterns.sort(key=lambda pattern: (-len(series[pattern]), pattern))
    chosen = members(patterns[0]) if len(patterns) == 1 else []
    strays = sorted(set(images).difference(chosen))
    # A name that differs from the series only in numbers may well be a frame, so it is never just left out.
    may_be_frames = strays and _without_numbers(chosen) & _without_numbers(strays)
    # f1 beside f01 is two series.
    unpadded = {PADDING.sub("", spelled[name]) for name in chosen}
    if len(chosen) <= len(strays) or may_be_frames or len(unpadded) < len(chosen):
        listed = "".join(f"{folder / pattern} ({len(series[pattern])} files), " for pattern in patterns[:8])
        raise RecordingError(
            f"{folder} is not one series of names that differ in one number alone. "
            f"Open a pattern: {listed}{folder / '*'} (every image)."
        )
    if strays:
        warnings.warn(
            f"Images in {folder} outside the series {patterns[0]} are left out: {', '.join(strays[:3])} "
            f"({len(strays)} in all). To choose for yourself, open a pattern such as {folder / '*'}",
            stacklevel=5,
        )
    return chosen


def _without_numbers(names: list[str]) -> set[str]:
    return {NUMBER.sub("#", name) for name in names}


def _usual_spelling(name: str) -> str:
    return name.lower().replace(".tiff", ".tif").replace(".jpeg", ".jpg")


class FolderRecording(Recording):
    """One file for each frame. If the first file is a stack, all may be, and they are joined end to end."""

    def __init__(
        self, path: Path, named: dict[str, Key], open_file: Callable[[Path], Recording], options: Options
    ) -> None:
        self._files = files = list(named)
        self._open_file = functools.lru_cache(OPEN_AT_ONCE)(open_file)  # a file closes when it drops out
        first = self._open_file(Path(files[0]))
        super().__init__(path, first.shape, first.dtype, bit_depth=first.bit_depth)
        self.release = self._open_file.cache_clear
        self._twin_readers: list[TwinReader] = []
        self._kind = _kind_of(first)
        try:
            self._open_file(Path(files[-1]))
        except CutOff:  # as when the camera stopped in mid-write
            files, self.complete = files[:-1], False
        lengths = [1] * len(files)
        if len(first) != 1 or first.labels:
            stacks = [(len(stack), stack.labels) for stack in map(self._open_like_first, files)]
            lengths = [length for length, _ in stacks]
            for axis in {axis: None for _, labels in stacks for axis in labels}:
                self.labels[axis] = np.concatenate([of.get(axis, np.zeros(n, int)) for n, of in stacks])
        self._starts = np.cumsum([0, *lengths])
        self.shape = (int(self._starts[-1]), *first.shape[1:])
        _ = self[-1:]  # the last file is the likeliest to be a stray
        self._keys, self._options = list(named.values()), options
        self._first_timing = replace(first.timing, seconds=first.timing.seconds and self._seconds)
        if not self.labels:
            self._time(np.arange(len(self)))

    def keep_only(self, stored: np.ndarray) -> None:
        super().keep_only(stored)
        self._time(stored)

    def _time(self, stored: np.ndarray) -> None:
        """Only the files of one sequence say whether any of it is missing."""
        timing, owners = self._first_timing.of(stored), self._owners(stored)
        joints = np.flatnonzero(np.diff(owners))
        are_stacks = len(joints) + 1 < len(stored)
        if are_stacks and timing.seconds and (timing.seconds(joints + 1) < timing.seconds(joints)).any():
            timing = replace(timing, seconds=None, count_doubt="each of its files has a clock of its own")
        elif not (timing.seconds and np.diff(timing.seconds(np.array([0, -1])))[0] > 0):
            keys = [self._keys[owner] for owner in np.unique(owners)]
            timing = timing_by_names(timing, keys, self._options, are_stacks)
        self.timing = timing

    def _seconds(self, stored: np.ndarray) -> np.ndarray:
        seconds = np.full(len(stored), np.nan)
        for which, recording, numbers in self._by_file(stored):
            if recording.timing.seconds:
                seconds[which] = recording.timing.seconds(numbers)
        return seconds

    def sources(self) -> list[Path]:
        return list(map(Path, self._files))

    def _open_like_first(self, file: str) -> Recording:
        recording = self._open_file(Path(file))
        if _kind_of(recording) != self._kind:
            raise RecordingError(
                f"Frames are of mixed sizes or types: {self._files[0]} is {self._kind}, and "
                f"{file} is {_kind_of(recording)}. Move it away, or open a pattern."
            )
        return recording

    def _owners(self, stored: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._starts, stored, side="right") - 1

    def _by_file(self, stored: np.ndarray) -> Iterator[tuple[np.ndarray, Recording, np.ndarray]]:
        """For each file that has some of these frames: which, the file opened, and their numbers in it."""
        owners = self._owners(stored)
        order = np.argsort(owners, kind="stable")
        for which in filter(len, np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)):
            start, stop = self._starts[owners[which[0]] :][:2]
            recording = self._open_like_first(self._files[owners[which[0]]])
            if len(recording) != stop - start:
                raise RecordingError(
                    f"{recording.path} holds {len(recording)} frames, not {stop - start}. "
                    "Move it away, or open a pattern."
                )
            yield which, recording, stored[which] - start

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        if len(self._starts) - 1 < self._starts[-1]:
            for which, recording, within in self._by_file(numbers):
                out[which] = recording[within]
            return
        # Opening a file in full takes many times as long as reading its pixels.
        for place, number in enumerate(numbers.tolist()):
            is_open = number in (0, len(self._files) - 1)  # since the folder was
            if is_open or not any(read(self._files[number], out[place]) for read in self._twin_readers):
                ((_, recording, _),) = self._by_file(numbers[place : place + 1])
                out[place] = recording[0]
                if not (is_open and self._twin_readers) and (read := recording.twin_reader()):
                    self._twin_readers = [read, *self._twin_readers[: KINDS_OF_TWIN - 1]]


def _kind_of(recording: Recording) -> str:
    return f"{recording.shape[1:]} {recording.dtype}"
