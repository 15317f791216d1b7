"""Recordings in, tables out. `open` gives a lazy, sliceable `Recording`, whatever the file's format."""

from gpuvision.io.formats import open
from gpuvision.io.recording import Recording, RecordingError
from gpuvision.io.window import Window

__all__ = ["Recording", "RecordingError", "Window", "open"]
