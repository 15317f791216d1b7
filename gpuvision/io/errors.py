"""What is raised for a file that cannot be read, or cannot be timed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class RecordingError(ValueError):
    """A file cannot be read as grey frames. The message names the file, the cause and the way out.

    Example: `gv.open("notes.txt")` raises it.
    """


class CutOff(RecordingError):
    """A file ends before it should, or is damaged in a way that looks the same."""


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Another library's parser can fail in any way on a damaged file."""
    try:
        yield
    except RecordingError:
        raise
    except Exception as error:
        raise RecordingError(f"{path} is damaged ({error!r:.120}). Copy or export it again.") from error
