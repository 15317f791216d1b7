"""Recordings in: `open` gives a lazy, sliceable `Recording`, whatever the file's format."""

from gpuvision.io.formats import open
from gpuvision.io.recording import Recording, RecordingError

__all__ = ["Recording", "RecordingError", "open"]
