"""How many frames a video has, and the time stamp by which each is found."""

from array import array
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuvision.io.clock import Timing
from gpuvision.io.errors import RecordingError

# FFmpeg goes by a file's contents, and a playlist named like a video could send it to other files or hosts.
ONLY_PLAIN_FILES = {"protocol_whitelist": "file", "format_whitelist": "mov,avi,matroska,mpeg,mpegts,asf"}
CHUNK_HEADER = 8  # bytes before each of an AVI's frames
ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")  # then 24 bytes, then the file's size


def open_container(path: Path) -> Any:
    import av

    # PyAV 18, the last for Python 3.11, must be told to accept a title that is not UTF-8.
    leniency: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
    return av.open(f"file:{path}", container_options=ONLY_PLAIN_FILES, **leniency)


class VideoIndex:
    """MP4 and AVI files list their frames. Any other is skimmed on opening, with no decoding."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        with open_container(self.path) as container:
            if not container.streams.video or container.streams.video[0].codec_context.format is None:
                raise RecordingError(f"{path} has no video that FFmpeg can decode. Copy or export it again.")
            stream = container.streams.video[0]
            codec = stream.codec_context
            self.height, self.width = codec.height, codec.width
            self.bits: int = codec.format.components[0].bits
            self.is_rgb: bool = codec.format.is_rgb
            self._average_rate, self._guessed_rate = stream.average_rate, stream.guessed_rate
            self._tick = float(stream.time_base)
            self._is_avi = container.format.name == "avi"
            self._is_reordered = bool(codec.has_b_frames)
            self._has_only_key_frames = bool(codec.codec.intra_only)
            self._container_name = container.format.name
            self.count: int = stream.frames
            self.complete = True
            self.is_listed = self._lists_every_frame(stream)
            if not self.is_listed:
                self.stamps, self.complete = self._skim(container)
                self.count = len(self.stamps)

    @cached_property
    def stamps(self) -> np.ndarray:
        """Each frame's stamp, in the order shown."""
        if not self._is_reordered:
            with open_container(self.path) as container:
                stream = container.streams.video[0]
                if next(self.packets(container)).pts == stream.index_entries[0].timestamp:
                    return np.array([entry.timestamp for entry in stream.index_entries])
        with open_container(self.path) as container:
            stamps, _ = self._skim(container)
        if len(stamps) != self.count:
            raise RecordingError(
                f"{self.path} lists {self.count} frames but has {len(stamps)}. Export it again."
            )
        return stamps

    @cached_property
    def can_seek(self) -> bool:
        """Whether a seek can be trusted to find a frame by its stamp."""
        if self._is_avi:  # a seek would skip changes of palette
            changes_palette = self._header_after(b"vids")[6:7] == b"\1"  # AVISF_VIDEO_PALCHANGES
            return self._are_stamps_times and not changes_palette
        return self._are_stamps_times

    @property
    def can_jump(self) -> bool:
        """Whether any frame is as quick to reach as the next, as in Motion JPEG or uncompressed video."""
        return self._has_only_key_frames and self.can_seek

    @cached_property
    def _are_stamps_times(self) -> bool:
        # MPEG stamps only some frames, and FFmpeg guesses the rest. AVI records only the order of decoding.
        is_guessed = self._container_name == "mpeg" or (self._is_avi and self._is_reordered)
        return not is_guessed and bool((np.diff(self.stamps) > 0).all())

    def packets(self, container: Any) -> Iterator[Any]:
        """From where the container stands, for as long as their stamps can be trusted."""
        for packet in container.demux(container.streams.video[0]):
            if self._is_avi and packet.dts is not None:
                if self.is_listed and _is_misnumbered(packet):
                    return
                packet.pts = (
                    packet.dts
                )  # an AVI has no other stamp, and for H.264 FFmpeg guesses one too late
            yield packet

    def timing(self) -> Timing:
        """Only AVI and Matroska state a rate. The others have a mean, which dropped frames lower."""
        is_stated = self._container_name.startswith(("avi", "matroska"))
        rate = float((self._average_rate if is_stated else self._guessed_rate) or self._average_rate or 0)
        has_gaps = self._is_avi and self._is_reordered and len(set(np.diff(self.stamps))) > 1
        doubt = "frames were dropped, and an AVI with B-frames does not say which" if has_gaps else ""
        seconds = None if doubt else partial(self._seconds_of, rate)
        return Timing(rate, seconds, step=None if is_stated else 1, count_doubt=doubt)

    def _seconds_of(self, rate: float, numbers: np.ndarray) -> np.ndarray:
        if not self._are_stamps_times:
            return numbers / (rate or np.nan)
        # Stamps are rounded to ticks. At 600 frames a second, Matroska's milliseconds go 0, 2, 3, 5.
        seconds = (self.stamps[numbers] - self.stamps[0]) * self._tick
        unrounded = np.rint(seconds * rate) / (rate or np.nan)
        return np.where(np.abs(unrounded - seconds) <= 0.501 * self._tick, unrounded, seconds)

    def _header_after(self, mark: bytes) -> bytes:
        with self.path.open("rb") as file:
            return file.read(2**16).partition(mark)[2]

    def _lists_every_frame(self, stream: Any) -> bool:
        """A video that was trimmed without being encoded again lists frames that are not to be shown."""
        entries = stream.index_entries
        if not 0 < stream.frames == len(entries):
            return False
        ends = [entries[0], entries[len(entries) - 1]]
        return not any(
            entry.is_discard or entry.pos + entry.size > self.path.stat().st_size for entry in ends
        )

    def _skim(self, container: Any) -> tuple[np.ndarray, bool]:
        """The whole frames' stamps, sorted, and whether the file has all that it promises."""
        stream = container.streams.video[0]
        stamps = array("q")
        last_decoded = 0
        is_whole = True
        for packet in container.demux(stream):
            if packet.is_corrupt:
                is_whole = False
                break
            if packet.size and not packet.is_discard:
                last_decoded = packet.dts or 0
                stamps.append(last_decoded if packet.pts is None or self._is_avi else packet.pts)
        shown = np.sort(stamps)
        if is_whole and len(shown) and self._reaches_promised_end(container, shown):
            return shown, True
        # Frames are stored out of order, so the last few may have gaps between them.
        if self._is_reordered:
            shown = shown[:-2] if self._is_avi else shown[shown <= last_decoded]
        return shown, False

    def _reaches_promised_end(self, container: Any, shown: np.ndarray) -> bool:
        stream = container.streams.video[0]
        if self._is_avi:  # a stamp is a frame's number, dropped frames included
            return shown[-1] + 1 >= stream.frames
        if container.format.name == "asf":  # FFmpeg shortens the duration to suit the file
            promised = int.from_bytes(self._header_after(ASF_FILE_PROPERTIES)[24:32], "little")
            return promised <= self.path.stat().st_size
        if stream.frames and len(stream.index_entries):
            last = stream.index_entries[len(stream.index_entries) - 1]
            return last.pos + last.size <= self.path.stat().st_size
        if container.duration is None or len(container.streams) > 1 or len(shown) < 2:
            return True  # the file states no duration, or the one that it states may be its sound's
        longest_frame = np.diff(shown).max()
        return (shown[-1] + 1.5 * longest_frame) * self._tick >= container.duration / 1e6


def _is_misnumbered(packet: Any) -> bool:
    """FFmpeg skips an AVI's damaged frames and counts on, so later ones come under their numbers."""
    entries = packet.stream.index_entries
    listed = entries[entries.search_timestamp(packet.dts, any_frame=True)]
    return (packet.pos or 0) > listed.pos + CHUNK_HEADER + listed.size
