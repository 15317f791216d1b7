"""Where compiled code is kept, and records of what has been measured or checked.

Each entry is a folder, named by a hash of what made it, so none is ever stale. It is built elsewhere and
then renamed, so processes can compile at once. It carries a checksum, so a damaged one is built again.
"""

import atexit
import functools
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

CHECKSUM = "checksum"
MOST_ENTRIES = {"cpu": 4000, "nvrtc": 500}
USUAL_MOST = 1000
RECORD_VERSION = 1


def root() -> Path:
    if chosen := os.environ.get("GPUVISION_CACHE"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("gpuvision")


def folder(name: str) -> Path:
    """A folder of the cache, or where that cannot be written, one that lasts as long as the process."""
    with suppress(OSError):
        (path := root() / name).mkdir(parents=True, exist_ok=True)
        if os.access(path, os.W_OK):
            return path
    (path := _stand_in() / name).mkdir(exist_ok=True)
    return path


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:20]


def entry(kind: str, name: str, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills. It is called only if there is no sound one yet."""
    path = folder(kind) / name
    with suppress(OSError):
        os.utime(path)  # so that `trim` knows that it is in use
    if _is_sound(path):
        return path
    trim(kind)
    with tempfile.TemporaryDirectory(dir=path.parent) as work:
        (fresh := Path(work, name)).mkdir()
        build(fresh)
        (fresh / CHECKSUM).write_bytes(_checksum(fresh))
        if path.exists() and not _is_sound(path):
            with suppress(FileNotFoundError):
                path.rename(Path(work, "damaged"))
        try:
            fresh.rename(path)
        except OSError:
            if not _is_sound(path):  # otherwise another process got there first
                raise
    return path


def trim(kind: str) -> None:
    """Once a folder is full, delete the half of it that has gone unused for longest."""
    with suppress(OSError):  # another process may be at it too
        if len(names := os.listdir(place := folder(kind))) > MOST_ENTRIES.get(kind, USUAL_MOST):
            for path in sorted((place / name for name in names), key=os.path.getmtime)[: len(names) // 2]:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


class Record(NamedTuple):
    """A small JSON file. Losing one only costs measuring again, so nothing here raises."""

    format: str
    path: Path

    def read(self) -> dict[str, Any] | None:
        """Its fields. There are none if it is missing or a newer release wrote it. None means damaged."""
        try:
            fields = json.loads(self.path.read_bytes())
            return fields if fields["version"] <= RECORD_VERSION else {}
        except (OSError, ValueError, LookupError, TypeError):
            return None if self.path.exists() else {}

    def write(self, **fields: Any) -> None:
        with suppress(OSError):  # a full disk must not stop the real work
            if not self.path.exists():
                trim(self.format.removeprefix("gpuvision "))
            elif self.read() == {}:  # a newer release's is left alone
                return
            # Written and then renamed, so that another process never reads half a file.
            with tempfile.NamedTemporaryFile("w", dir=self.path.parent, delete=False) as file:
                json.dump({"format": self.format, "version": RECORD_VERSION, **fields}, file)
            os.replace(file.name, self.path)


def record(format: str, *about: str) -> Record:
    """`format` is such as "gpuvision tuning", and `about` is all that the record depends on."""
    return Record(format, folder(format.removeprefix("gpuvision ")) / f"{digest(*about)}.json")


def _is_sound(path: Path) -> bool:
    with suppress(OSError):
        return (path / CHECKSUM).read_bytes() == _checksum(path)
    return False


def _checksum(path: Path) -> bytes:
    files = sorted(file for file in path.rglob("*") if file.is_file() and file.name != CHECKSUM)
    return digest(*(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)).encode()


@functools.cache
def _stand_in() -> Path:
    path = Path(tempfile.mkdtemp(prefix="gpuvision-"))
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path
