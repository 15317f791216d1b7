"""NumPy's `.npy` files. Only the header is parsed, so nothing is ever unpickled."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from gpuvision.io.plain import PlainRecording
from gpuvision.io.recording import Options, Recording, RecordingError

NAME = ".npy"


def recognises(path: Path, head: bytes) -> bool:
    """Whether the file starts as a `.npy` file does."""
    return head.startswith(np.lib.format.MAGIC_PREFIX)


def read(path: Path, options: Options) -> Recording:
    """Open an (n, h, w) array, or an (h, w) array as one frame."""
    with path.open("rb") as file:
        try:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, fortran_order, stored = np.lib.format.read_array_header_1_0(file)
            else:
                shape, fortran_order, stored = np.lib.format.read_array_header_2_0(file)
        except (ValueError, SyntaxError, TokenError) as error:
            raise RecordingError(f"{path} has a cut-off or damaged header. Save it again.") from error
        offset = file.tell()
    if stored.kind not in "buif":
        raise RecordingError(
            f"{path} holds {stored} values, not pixels. Save an array of integers or floats."
        )
    if len(shape) not in (2, 3):
        raise RecordingError(
            f"{path} has shape {shape}, and frames are (n, h, w) or (h, w). "
            "For colour, take one channel: np.load(path, mmap_mode='r')[..., 1]."
        )
    count = shape[0] if len(shape) == 3 else 1
    return PlainRecording(path, (count, shape[-2], shape[-1]), stored, offset, fortran_order=fortran_order)
