"""Dividing by a flat field turns a dead pixel into NaN, infinity or a huge number.

An application that scales floats to whole numbers by the frame's range would then see nothing else.
"""

import math

import gpuvision as gv

WILD = 256  # times the range of the rest; a milder pixel leaves them 8 of 16 bits


def mended(frame: gv.Value) -> gv.Value:
    """The frame, with the median of its neighbours in place of each such pixel."""
    if frame.dtype.kind != "f":
        return frame
    finite = gv.where(abs(frame) < math.inf, frame, math.nan)
    usual = gv.median(finite, 3)
    low, high = usual.min(), usual.max()
    room = gv.where(high > low, WILD * (high - low), math.inf)
    return gv.where((finite >= low - room) & (finite <= high + room), finite, usual).stored("mended")


def as_whole_numbers(frame: gv.Value) -> gv.Value:
    """A frame of floats, mended and spread over 16 bits. Whole numbers sum exactly, and much faster."""
    if frame.dtype.kind != "f":
        return frame
    frame = mended(frame)
    low, high = gv.float64(frame.min()), gv.float64(frame.max())
    return gv.uint16(gv.round((frame - low) * (65535 / (high - low))))
