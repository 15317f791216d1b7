"""Video, through PyAV, as grey.

A frame is decoded from those before it, back to a key frame. So decoders are kept where they stopped, and
reading on from there needs no seek.
"""

import os
import threading
from collections.abc import Iterator
from functools import cached_property
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np

from gpuvision.io import compiled
from gpuvision.io.errors import CutOff, RecordingError
from gpuvision.io.extras import require
from gpuvision.io.grey import only_grey
from gpuvision.io.recording import Channel, Options, Recording
from gpuvision.io.video_index import VideoIndex, open_container
from gpuvision.translator.intrinsics import Pointer

MOST_DECODERS = 4  # a run, a viewer and a pass for a background may each read their own stretch
NEAR = 64  # frames; decoding this many is about as quick as a seek
LUMA_WEIGHTS = 77, 150, 29  # BT.601 in 256ths, so that grey stays exactly itself
FULL_RANGE = 2  # a value of `color_range`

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

    def _decode(self, has_sought: bool = False) -> Iterator[Any]:
        """A seek may land between key frames, and some codecs would make up what came before."""
        packets = self.index.packets(self.container)
        for packet in dropwhile(lambda packet: has_sought and not packet.is_keyframe, packets):
            if not packet.is_corrupt:
                yield from packet.decode()

    def is_near(self, number: int) -> bool:
        return 0 <= number - self.position <= (0 if self.index.can_jump else NEAR)

    def frame(self, number: int) -> Any:
        """None if the frame is not where the index says."""
        stamps = self.index.stamps
        if not self.index.can_seek:  # frames can only be counted from the start
            if number < self.position:
                self._rewind()
            found = next((frame for n, frame in enumerate(self.frames, self.position) if n == number), None)
        else:
            found = self._find(stamps[number]) if self.is_near(number) else None
            if found is None and self.position == 0:
                next(self.frames, None)  # only the first packet brings the palette, or some codecs' settings
            # Some containers land after the frame that was sought, so try from further and further back.
            for back in (0, NEAR, 16 * NEAR):
                if found is None and back < number:
                    self.container.seek(int(stamps[number - back]), stream=self.stream)
                    self.frames = self._decode(has_sought=True)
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

    @cached_property
    def is_read_in_order(self) -> bool:  # type: ignore[override]
        return not self._index.can_jump

    def close(self) -> None:
        super().close()
        with self._lock:
            while self._decoders:
                self._decoders.pop().container.close()

    def _read_into(self, out: np.ndarray, numbers: np.ndarray) -> None:
        import av

        for place in np.argsort(numbers).tolist():
            number = numbers.item(place)
            decoder = self._take_decoder(number)
            try:
                frame = decoder.frame(number)
            except av.FFmpegError:
                frame = None
            if frame is None or frame.is_corrupt:
                raise CutOff(f"Frame {number} of {self.path} is damaged. Copy the file again.")
            if (frame.height, frame.width) != self.shape[1:]:
                raise RecordingError(
                    f"{self.path} has frames of mixed sizes: {self.shape[1:]} at first, and "
                    f"{(frame.height, frame.width)} at frame {number}. Cut the video in two there."
                )
            if self._channel is None:
                _as_grey(frame, decoder.reformatter, out[place])
            else:
                rgb = _rgb(frame, decoder.reformatter, out.itemsize)
                out[place] = only_grey(rgb, str(self.path), self._channel)
            self._decoders.append(decoder)

    def _take_decoder(self, number: int) -> Decoder:
        """It is the caller's alone, until it is put back."""
        with self._lock:
            if self._decoders and self._decoders[0].process != os.getpid():
                _inherited.append(self._decoders)
                self._decoders = []
            near = [decoder for decoder in self._decoders if decoder.is_near(number)]
            if near or len(self._decoders) >= (MOST_DECODERS if self.is_read_in_order else 1):
                decoder = max(near, key=lambda decoder: decoder.position) if near else self._decoders[0]
                self._decoders.remove(decoder)
                return decoder
        return Decoder(self._index)


def _as_grey(frame: Any, reformatter: Any, out: np.ndarray) -> None:
    # Ordinary video squeezes black and white to 16 and 235. FFmpeg undoes that, but as slowly as it decodes.
    if frame.format.name in ("yuv420p", "yuv422p", "yuv444p") and frame.color_range != FULL_RANGE:
        rows = _rows(frame)
        compiled.run(_stretch, rows, rows.strides[0], out, *out.shape)
    elif frame.format.has_palette:
        palette = np.frombuffer(frame.planes[1], np.uint32)[:, np.newaxis] >> [16, 8, 0] & 255
        levels = (palette @ LUMA_WEIGHTS + 128) >> 8
        stored = _rows(frame)[:, : frame.width]
        out[:] = stored if (levels == np.arange(256)).all() else levels.astype(np.uint8).take(stored)
    elif frame.format.is_rgb:
        is_bgr = frame.format.name == "bgr24"  # as in an uncompressed AVI
        colours = _rows(frame) if is_bgr else _rgb(frame, reformatter, out.itemsize)
        compiled.run(_luma, colours, colours.strides[0] // out.itemsize, out, *out.shape, int(is_bgr))
    else:
        name = f"gray{frame.format.components[0].bits}le" if out.itemsize > 1 else "gray"
        grey = reformatter.reformat(frame, format=name, dst_color_range="JPEG")
        out[:] = _rows(grey).view(out.dtype)[:, : grey.width]


def _rgb(frame: Any, reformatter: Any, size: int) -> np.ndarray:
    return reformatter.reformat(frame, format="rgb48le" if size > 1 else "rgb24").to_ndarray()


def _rows(frame: Any) -> np.ndarray:
    plane = frame.planes[0]
    return np.frombuffer(plane, np.uint8).reshape(frame.height, -1)[:: np.sign(plane.line_size)]


def _stretch(luma: Pointer, stride: int, out: Pointer, height: int, width: int) -> None:
    for y in range(height):
        for x in range(width):
            level = min(max(luma[y * stride + x], 16), 235) - 16
            out[y * width + x] = (level * 255 + 109) // 219


def _luma(colours: Pointer, stride: int, out: Pointer, height: int, width: int, is_bgr: int) -> None:
    red, green, blue = LUMA_WEIGHTS
    for y in range(height):
        for x in range(width):
            at = y * stride + 3 * x
            first, last = colours[at], colours[at + 2]
            ends = red * last + blue * first if is_bgr else red * first + blue * last
            out[y * width + x] = (ends + green * colours[at + 1] + 128) >> 8
