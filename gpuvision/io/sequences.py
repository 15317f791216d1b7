"""One sequence out of a file that interleaves several, such as one channel at one position of a stage."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gpuvision.io.errors import RecordingError
from gpuvision.io.recording import Recording

SIDE_BY_SIDE = ("channel", "position", "camera")  # axes whose values are different sequences at one time


def keep_one(recording: Recording, wanted: Mapping[str, int | str]) -> None:
    """Keep the frames that have the wanted labels. They may differ in only one other, usually time."""
    labels = recording.labels
    is_wanted = np.ones(len(recording), bool)
    for axis, value in wanted.items():
        is_wanted &= axis in labels and (value == "all" or labels[axis].astype(str) == str(value))
    stored = np.flatnonzero(is_wanted)
    varying = {axis: of[stored] for axis, of in labels.items() if (of[stored] != of[stored[:1]]).any()}
    if not len(stored) or len(varying) > 1:
        raise _no_choice(recording, wanted, len(stored) > 0)
    axis, places = next(iter(varying.items()), ("", stored))
    is_each_once = len(np.unique(places)) == len(places)
    if axis in SIDE_BY_SIDE and axis not in wanted and not is_each_once:
        raise _no_choice(recording, wanted, True)
    if not (axis == "time" and is_each_once and places.dtype.kind in "iu" and places.min() >= 0):
        return recording.keep_only(stored)
    order = np.argsort(places)  # a writer with several threads may store frames out of order
    recording.keep_only(stored[order])
    if np.ptp(places) >= len(places):  # some are missing
        recording.timing = replace(recording.timing, count_doubt="").counted_by(places[order])


def _no_choice(recording: Recording, wanted: Mapping[str, int | str], has_any: bool) -> RecordingError:
    labels = recording.labels
    choices = {axis: np.unique(values) for axis, values in labels.items() if axis != "time"}
    several = {axis: values for axis, values in choices.items() if len(values) > 1}
    listed = "; ".join(f"{axis} {np.array2string(values, threshold=12)}" for axis, values in several.items())
    cause = "has several positions, channels or slices" if has_any else f"has no sequence {wanted}"
    example = {axis: values.item(0) for axis, values in several.items()}
    way_out = f"Choose from {listed}, as in gv.open(path, sequence={example})."
    if list(labels) == ["channel"]:  # as tifffile labels a stack for ImageJ, unless it is told the axes
        way_out += " If they are really one sequence, its value is 'all'."
    return RecordingError(f"{recording.path} {cause}. {way_out if several else 'It has only one.'}")
