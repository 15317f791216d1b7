"""NumPy's `.npz` archives, such as a stream's clip, whose `frame_id` and `time_s` lie beside its frames."""

import struct
import weakref
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from gpuvision.io import npy
from gpuvision.io.byte_file import ByteFile
from gpuvision.io.clock import Timing
from gpuvision.io.errors import RecordingError, parsing
from gpuvision.io.grey import has_channels
from gpuvision.io.recording import Options, Recording

MEMBER_HEADER = "<26xHH"  # ends with the lengths of a name and a note, which follow it


def read(path: Path, options: Options) -> Recording:
    """Open `options.dataset`, or else the array named "frames", or else the only stack."""
    with parsing(path), zipfile.ZipFile(path) as archive:
        members = {name[: -len(".npy")]: name for name in archive.namelist() if name.endswith(".npy")}
        shapes = {name: npy.header(path, archive.open(member))[0] for name, member in members.items()}
        name = _choose(path, shapes, options.dataset)
        member, shape = archive.getinfo(members[name]), shapes[name]
        # A stream of several cameras gives (cameras, n, h, w).
        cameras = shape[0] if len(shape) == 4 and not has_channels(shape) else 1
        if member.compress_type == zipfile.ZIP_STORED:
            file = ByteFile(path)
            lengths = file.unpack(MEMBER_HEADER, member.header_offset)
            start = member.header_offset + struct.calcsize(MEMBER_HEADER) + sum(lengths)
        else:  # it can only be read from its start, so it is unpacked once, to a file that goes with it
            scratch = TemporaryDirectory(prefix="gpuvision-", ignore_cleanup_errors=True)
            file, start = ByteFile(Path(archive.extract(member, scratch.name))), 0
            weakref.finalize(file, scratch.cleanup)
        recording = npy.read_array(file, start, options.channel, cameras)
        camera, index = np.divmod(np.arange(len(recording)), max(len(recording) // cameras, 1))
        recording.path, recording.timing = path, _timing(archive, len(recording) // cameras).of(index)
        recording.labels = {"camera": camera, "time": index} if cameras > 1 else {}
    return recording


def _choose(path: Path, shapes: dict[str, tuple[int, ...]], name: str | None) -> str:
    images = [name for name, shape in shapes.items() if len(shape) >= 2]
    stacks = [name for name in images if len(shapes[name]) >= 3] or images
    if (chosen := name or (stacks[0] if len(stacks) == 1 else "frames")) in images:
        return chosen
    if not images:
        raise RecordingError(
            f"{path} is an archive with no (n, h, w) or (h, w) array. Save the frames as one."
        )
    listed = ", ".join(f"{name!r} {shapes[name]}" for name in stacks[:8])
    raise RecordingError(
        f"{path} has no frames named {chosen!r}. Choose gv.open(path, dataset=...): {listed}."
    )


def _timing(archive: zipfile.ZipFile, count: int) -> Timing:
    def for_each_frame(name: str) -> np.ndarray | None:
        values = np.load(archive.open(name)) if name in archive.namelist() else np.array(0)
        return values if values.shape == (count,) and values.dtype.kind in "iuf" else None

    ids, times = for_each_frame("frame_id.npy"), for_each_frame("time_s.npy")
    timing = Timing() if times is None else Timing(seconds=times.astype(float).take, has_trigger=True)
    return timing if ids is None else timing.counted_by(ids)
