"""What ImageJ, OME, Micro-Manager and tifffile note about a whole stack: its length, rate and axes."""

import json
import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import TiffFile

from gpuvision.io.clock import Timing
from gpuvision.io.errors import RecordingError, parsing
from gpuvision.io.sequences import SIDE_BY_SIDE
from gpuvision.io.tiff_pages import Pages

AXES = {"T": "time", "Z": "slice", "C": "channel", "R": "position"}
# As OME spells them, and as people type them into ImageJ, which writes µ as an escape
SECONDS_IN = {
    "s|secs?|seconds?": 1,
    "(m|milli)(s|secs?|seconds?)": 1e-3,
    r"(u|µ|μ|\\u00b5|\\u03bc|micro)(s|secs?|seconds?)": 1e-6,
    "(n|nano)(s|secs?|seconds?)": 1e-9,
    "mins?|minutes?": 60,
    "h|hrs?|hours?": 3600,
}
MICRO_MANAGER_NOTE = 51123  # a tag, with JSON about its page

Labels = dict[str, np.ndarray]


def description(file: TiffFile) -> dict[str, Any]:
    """Under ImageJ's names. OME's planes may be in other files, so it promises no number of images."""
    if file.is_ome:
        return {}
    first = file.pages.first
    if first.is_stk:  # MetaMorph has an entry for each frame in this tag
        return {"images": first.tags["UIC2tag"].count}
    if imagej := file.imagej_metadata:
        return imagej | {"axes": "TZC", "shape": [imagej.get(n, 1) for n in ("frames", "slices", "channels")]}
    shaped = json.loads(first.description) if first.is_shaped and first.description[0] == "{" else {}
    shape = shaped.get("shape", [])
    images = max(1, math.prod(shape) // first.size)
    while math.prod(shape) > images:  # drop the axes that lie within a page
        shape = shape[:-1]
    return shaped | {"images": images, "shape": shape}


def labels_and_timing(pages: Pages, noted: dict[str, Any], count: int) -> tuple[Labels, Timing]:
    """Where each of `count` pages lies on each axis, and what the file says about time."""
    file, path = pages.tiff, pages.file.path
    root = _ome_root(path, file) if file.is_ome else None
    if root is not None and (pixels := root.find("{*}Image/{*}Pixels")) is not None:
        noted = {
            "finterval": float(pixels.get("TimeIncrement", 0)),
            "tunit": pixels.get("TimeIncrementUnit", "s"),
        }
    timing = _stated_rate(noted)
    if labels := _micro_manager_labels(path, file):
        return labels, replace(timing, seconds=partial(_elapsed, pages))
    if root is None:
        labels = _shaped_labels(path, noted, count)
    else:
        labels, seconds = _ome_planes(path, root, count)
        timing = replace(timing, seconds=seconds.take if np.isfinite(seconds).any() else None)
    return labels, timing


def _seconds_in(unit: str) -> float:
    """NaN, for a unit that is no time, such as ImageJ's "frame"."""
    return next(
        (size for name, size in SECONDS_IN.items() if re.fullmatch(name, unit.strip().lower())), math.nan
    )


def _stated_rate(noted: dict[str, Any]) -> Timing:
    # The interval comes first: it is ImageJ's calibration, while its "fps" may be just a playback rate.
    interval, unit, fps = noted.get("finterval"), str(noted.get("tunit", "sec")), noted.get("fps")
    if not interval:
        return Timing(float(fps) if isinstance(fps, int | float) else None)
    if isinstance(interval, int | float) and interval * _seconds_in(unit) > 0:
        return Timing(1 / (interval * _seconds_in(unit)))
    return Timing(rate_doubt=f"its frames are {interval!r:.20} {unit!r:.20} apart, which is no time")


def _elapsed(pages: Pages, numbers: np.ndarray) -> np.ndarray:
    """Seconds since Micro-Manager began to acquire, which it notes with each page."""
    with parsing(pages.file.path), pages.tiff.filehandle.lock:
        notes = (pages.checked(number).tags.valueof(MICRO_MANAGER_NOTE) or {} for number in numbers)
        return np.array([float(note.get("ElapsedTime-ms", "nan")) for note in notes]) / 1000


def _micro_manager_labels(path: Path, file: TiffFile) -> Labels:
    micro_manager = file.micromanager_metadata or {}
    if micro_manager.get("MajorVersion", 0) >= 2:
        return _ndtiff_labels(path)
    if "IndexMap" in micro_manager:  # each row has a page's place on four axes, and where its header starts
        rows = micro_manager["IndexMap"]
        rows = rows[np.argsort(rows[:, 4])]
        return {AXES[letter]: rows[rows[:, 4] > 0, column] for column, letter in enumerate("CZTR")}
    return {}


def _shaped_labels(path: Path, noted: dict[str, Any], count: int) -> Labels:
    """A stack with only one axis needs none, unless a folder of such stacks would interleave sequences."""
    shape = noted.get("shape", [])
    names = [AXES.get(noted.get("axes", "")[at : at + 1], f"axis{at}") for at in range(len(shape))]
    axes = [name for name, size in zip(names, shape, strict=True) if size > 1]
    if len(axes) <= 1 and not (set(axes) & set(SIDE_BY_SIDE) and count <= math.prod(shape)):
        return {}
    if count > math.prod(shape):
        raise RecordingError(f"{path} joins stacks that have several axes. Save each in a file of its own.")
    places = np.unravel_index(np.arange(count), shape)
    return {name: place for name, place in zip(names, places, strict=True) if name in axes}


def _ndtiff_labels(path: Path) -> Labels:
    index = path.with_name("NDTiff.index")
    entries = tifffile.read_ndtiff_index(index) if index.is_file() else []
    pages = {offset: place for place, name, offset, *_ in entries if name == path.name}
    if not pages:
        raise RecordingError(f"{path} needs the NDTiff.index that lists it. Put the two in one folder.")
    axes = sorted({axis for place in pages.values() for axis in place})
    return {axis: np.array([pages[offset].get(axis, "") for offset in sorted(pages)]) for axis in axes}


def _ome_root(path: Path, file: TiffFile) -> ElementTree.Element:
    """The description, which may be in another file. Its UUID is this one's."""
    own = root = ElementTree.fromstring(file.ome_metadata or "")
    if (pointer := own.find("{*}BinaryOnly")) is not None:
        other = path.with_name(pointer.attrib["MetadataFile"])
        xml = other.read_bytes() if other.suffix in (".ome", ".xml") else tifffile.tiffcomment(other)
        root = ElementTree.fromstring(xml or "")
        root.set("UUID", own.get("UUID", ""))
    return root


def _ome_planes(path: Path, root: ElementTree.Element, count: int) -> tuple[Labels, np.ndarray]:
    """Each page's labels, and its time or NaN.

    Each of OME's images is a position. Its TiffData say which pages of which file hold its planes.
    """
    images = root.findall("{*}Image/{*}Pixels")
    sizes = [{letter: int(image.get(f"Size{letter}", 1)) for letter in "TZ"} for image in images]
    for image, size in zip(images, sizes, strict=True):  # SizeC would count red, green and blue apart
        size["C"] = len(image.findall("{*}Channel")) or int(image.get("SizeC", 1))
        size["R"] = len(images)
    labels = {letter: np.full(count, -1) for letter in AXES if any(size[letter] > 1 for size in sizes)}
    seconds = np.full(count, np.nan)
    for position, (image, size) in enumerate(zip(images, sizes, strict=True)):
        order = ["R", *image.attrib["DimensionOrder"][:1:-1]]  # the slowest first
        shape = [size[letter] for letter in order]
        recorded = {
            (position, *(int(plane.attrib[f"The{letter}"]) for letter in order[1:])): float(
                plane.attrib["DeltaT"]
            )
            * _seconds_in(plane.get("DeltaTUnit", "s"))
            for plane in image.iterfind("{*}Plane[@DeltaT]")
        }
        for block in image.iterfind("{*}TiffData"):
            holder = block.find("{*}UUID")
            if holder is None or holder.text == root.get("UUID") or holder.get("FileName") == path.name:
                first_page = int(block.get("IFD", 0))
                planes = int(block.get("PlaneCount", 1 if "IFD" in block.attrib else math.prod(shape[1:])))
                pages = np.arange(first_page, min(first_page + planes, count))
                start = [position, *(int(block.get(f"First{letter}", 0)) for letter in order[1:])]
                places = np.unravel_index(np.ravel_multi_index(start, shape) + pages - first_page, shape)
                for letter in labels:
                    labels[letter][pages] = places[order.index(letter)]
                if recorded:
                    seconds[pages] = [recorded.get(place, np.nan) for place in zip(*places, strict=True)]
    return {AXES[letter]: values for letter, values in labels.items()}, seconds
