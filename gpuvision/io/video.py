"""Video, through PyAV, as grey.

A frame is decoded from those before it, back to a key frame. So decoders are kept where they stopped, and
reading on from there needs no seek.
"""

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpuvision.io.errors import CutOff, RecordingError
from gpuvision.io.extras import require
from gpuvision.io.grey import only_grey
from gpuvision.io.recording import Channel, Options, Recording
from gpuvision.io.video_index import VideoIndex, open_container

MOST_DECODERS = 4  # a run, a viewer and a pass for a background may each read their own stretch
NEAR = 64  # frames; decoding this many is about as quick as a seek
LUMA_WEIGHTS = np.array([77, 150, 29], np.uint32)  # BT.601 in 256ths, so that grey stays exactly itself

_inherited: list[list] = []  # a fork copies decoders without their threads: using or freeing one would hang


def read(path: Path, options: Options) -> Recording:
    """Open the first video stream."""
    av = require("av", f"Reading {path}")
    try:
        return VideoRecording(path, None if options.channel == "luma" else options.channel)
    except av.FFmpegError as error:
        raise RecordingError(f"{path} is cut off or damaged ({error.strerror}). Copy it again.") from error


class Decoder:
    """Decodes forwards. `position` is the number of the frame that it would give next."""

    def __init__(self, index: VideoIndex) -> None:
        from av.video.reformatter import VideoReformatter

        self.index, self.process = index, os.getpid()
        self.reformatter = VideoReformatter()  # setting one up takes longer than a frame
        self._rewind()

    def _rewind(self) -> None:
        self.container = open_container(self.index.path)
        self.stream = self.container.streams.video[0]
        self.stream.thread_type = "AUTO"  # several frames at once
        self.frames = self._decode()
        self.position = 0

    def _decode(self) -> Iterator[Any]:
        for packet in self.container.demux(self.stream):
            if not packet.is_corrupt:
                yield from packet.decode()

    def frame(self, number: int) -> Any:
        """None if the frame is not where the index says."""
        stamps = self.index.stamps
        if not self.index.can_seek:  # frames can only be counted from the start
            if number < self.position:
                self._rewind()
            found = next((frame for n, frame in enumerate(self.frames, self.position) if n == number), None)
        else:
            found = self._find(stamps[number]) if 0 <= number - self.position <= NEAR else None
            if found is None and self.position == 0:
                next(self.frames, None)  # only the first packet brings the palette, or some codecs' settings
            # Some containers land after the frame that was sought, so try from further and further back.
            for back in (0, NEAR, 16 * NEAR):
                if found is None and back < number:
                    self.container.seek(int(stamps[number - back]), stream=self.stream)
                    self.frames = self._decode()
                    found = self._find(stamps[number])
            if found is None:
                self._rewind()
                found = self._find(stamps[number])
        self.position = number + 1
        return found

    def _find(self, stamp: int) -> Any:
        frame = next((frame for frame in self.frames if frame.pts is not None and frame.pts >= stamp), None)
        return frame if frame is not None and frame.pts == stamp else None


class VideoRecording(Recording):
    is_read_in_order = True

    def __init__(self, path: Path, channel: Channel) -> None:
        self._channel = channel
        self._index = index = VideoIndex(path)
        self._decoders: list[Decoder] = []  # the most recently used is last
        self._lock = threading.Lock()
        super().__init__(
            path,
            (index.count, index.height, index.width),
            np.uint8 if index.bits <= 8 else np.uint16,
            bit_depth=index.bits if index.bits > 8 and not index.is_rgb and channel is None else None,
            complete=index.complete,
        )
        self.timing = index.timing()
        if not index.is_listed and index.can_seek and len(self):
            try:  # some containers do not mark a packet that was cut short
                _ = self[-1]
            except CutOff:
                self.shape, self.complete = (len(self) - 1, index.height, index.width), False

    def close(self) -> None:
        super().close()
        with self._lock:
            while self._decoders:
                self._decoders.pop().container.close()

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        import av

        with self._lock:
            for place in np.argsort(numbers):
                number = int(numbers[place])
                decoder = self._take_decoder(number)
                try:
                    frame = decoder.frame(number)
                except av.FFmpegError:
                    frame = None
                if frame is None or frame.is_corrupt:
                    raise CutOff(f"Frame {number} of {self.path} is damaged. Copy the file again.")
                self._decoders.append(decoder)
                if (frame.height, frame.width) != self.shape[1:]:
                    raise RecordingError(
                        f"{self.path} has frames of mixed sizes: {self.shape[1:]} at first, and "
                        f"{(frame.height, frame.width)} at frame {number}. Cut the video in two there."
                    )
                out[place] = self._pixels(frame, decoder.reformatter)

    def _pixels(self, frame: Any, reformatter: Any) -> np.ndarray:
        is_deep = self.dtype != np.uint8
        if self._channel is None:
            return _grey(frame, is_deep, reformatter)
        return only_grey(
            frame.to_ndarray(format="rgb48le" if is_deep else "rgb24"), str(self.path), self._channel
        )

    def _take_decoder(self, number: int) -> Decoder:
        if self._decoders and self._decoders[0].process != os.getpid():
            _inherited.append(self._decoders)
            self._decoders = []
        near = [decoder for decoder in self._decoders if 0 <= number - decoder.position <= NEAR]
        if not near and len(self._decoders) < MOST_DECODERS:
            return Decoder(self._index)
        decoder = max(near, key=lambda decoder: decoder.position) if near else self._decoders[0]
        self._decoders.remove(decoder)
        return decoder


def _grey(frame: Any, is_deep: bool, reformatter: Any) -> np.ndarray:
    if frame.format.is_rgb or frame.format.has_palette:
        channels = frame.to_ndarray(format="rgb48le" if is_deep else "rgb24")
        return (channels @ LUMA_WEIGHTS + 128) >> 8
    # Ordinary video squeezes black and white to 16 and 235. Asking for the full range undoes that.
    bits = frame.format.components[0].bits
    grey = reformatter.reformat(frame, format=f"gray{bits}le" if is_deep else "gray", dst_color_range="JPEG")
    plane = grey.planes[0]
    rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1).view("<u2" if is_deep else "u1")
    return rows[:, : plane.width]
