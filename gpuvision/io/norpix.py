"""Norpix StreamPix `.seq` files: a header, then a block for each frame, with its pixels and then its time."""

import struct
from pathlib import Path

import numpy as np

from gpuvision.io.byte_file import ByteFile
from gpuvision.io.clock import Timing
from gpuvision.io.errors import RecordingError
from gpuvision.io.plain import PlainRecording
from gpuvision.io.recording import Options, Recording

# version, width, height, bits stored, bits used, image bytes, format, frames, block bytes, rate, compression
HEADER = struct.Struct("<28xi516x7I4xId28xI")
CHANNELS = {100: 1, 200: 3}  # by format: monochrome, and BGR
TIME = np.dtype([("seconds", "<u4"), ("milliseconds", "<u2"), ("microseconds", "<u2")])
STREAMPIX_6 = 5  # from this version on, the header is longer and times have microseconds


def read(path: Path, options: Options) -> Recording:
    """Open an uncompressed sequence."""
    file = ByteFile(path)
    header = file.read(0, HEADER.size)
    if len(header) < HEADER.size:
        raise RecordingError(f"{path} is cut off in its header. Copy or export it again.")
    fields = HEADER.unpack(header)
    version, width, height, bits, real_bits, image_bytes, kind, count, block_bytes, fps, compression = fields
    if compression or kind not in CHANNELS or bits not in (8 * CHANNELS[kind], 16 * CHANNELS[kind]):
        raise RecordingError(
            f"{path} is compressed, packed or a colour mosaic (format {kind}, {bits} bits). "
            "Export it from StreamPix as uncompressed 8- or 16-bit monochrome."
        )
    if not 0 < height * width * bits // 8 == image_bytes <= block_bytes:
        raise RecordingError(f"{path} has a damaged header: its sizes disagree. Copy or export it again.")

    offset = 8192 if version >= STREAMPIX_6 else 1024
    # A recording that was interrupted has its frames, but no count of them.
    count = count or -(-max(file.size - offset, 1) // block_bytes)
    stored = np.dtype(f"<u{bits // CHANNELS[kind] // 8}")
    shape = (count, height, width)
    recording = PlainRecording(
        file,
        shape,
        stored,
        offset,
        stride=block_bytes,
        channels=CHANNELS[kind],
        channel=options.channel,
        is_bgr=True,
        bit_depth=real_bits,
    )

    def microseconds(numbers: np.ndarray) -> np.ndarray:
        times = file.values(offset + numbers * block_bytes + image_bytes, TIME)
        milliseconds = times["seconds"].astype(np.int64) * 1000 + times["milliseconds"]
        return milliseconds * 1000 + times["microseconds"] * (version >= STREAMPIX_6)

    has_times = block_bytes >= image_bytes + TIME.itemsize and len(recording) > 0
    zero = microseconds(np.arange(1)) if has_times else 0  # a float has no room for microseconds since 1970
    recording.timing = Timing(
        fps, (lambda numbers: (microseconds(numbers) - zero) / 1e6) if has_times else None
    )
    return recording
