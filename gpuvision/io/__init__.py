"""Recordings in, tables out. `open` gives a lazy, sliceable `Recording`, whatever the file's format."""

from gpuvision.io.errors import RecordingError
from gpuvision.io.formats import open
from gpuvision.io.recording import Recording
from gpuvision.io.window import Window

__all__ = ["Recording", "RecordingError", "Window", "open"]
