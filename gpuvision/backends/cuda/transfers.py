"""How frames get to a GPU with the least copying, and how results can stay there."""

from concurrent.futures import Executor
from typing import Any

import numpy as np

from gpuvision.backends.common import events
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Collector, Ragged, Result
from gpuvision.backends.cuda.interface import Device
from gpuvision.graph.nodes import Graph
from gpuvision.lower.crops import Crop

STAGING_BYTES = 2**21  # one core copies at a fraction of PCIe's rate, so larger batches are shared out


def fill_pinned(
    pinned: np.ndarray, recording: Frames, first: int, crop: Crop, copiers: Executor, has_clock: bool
) -> None:
    """Put frames in page-locked memory, which the GPU can fetch while the host carries on."""
    if getattr(recording.data, "can_read_into", False):
        with events.during("wait", events.READING):
            return recording.data.read_into(pinned, first, copiers)
    stop, box = first + len(pinned), (slice(None), *crop)
    frames = recording.data[first:stop] if type(recording.data) is np.ndarray else recording.read(first, stop)
    with events.during("copy", "frames, to pinned memory", has_clock):
        _copy_on_threads(pinned[box], frames[box], copiers)


def _copy_on_threads(target: np.ndarray, source: np.ndarray, copiers: Executor) -> None:
    pieces = -(-source.nbytes // STAGING_BYTES)
    if pieces == 1:
        return np.copyto(target, source)
    axis = 0 if len(source) >= pieces else 1  # by frames, or a few large frames by rows
    list(copiers.map(np.copyto, np.array_split(target, pieces, axis), np.array_split(source, pieces, axis)))


class GpuCollector(Collector):
    """Results of fixed shape never leave the GPU. A table's rows go back once the host has ordered them."""

    def __init__(self, graph: Graph, frames: int, device: Device) -> None:
        super().__init__(graph, frames)
        self.device = device
        self.kept = {
            buffer: device.empty(self.arrays.pop(buffer).shape, buffer.dtype)
            for buffer in dict.fromkeys(graph.results.values())
            if not buffer.rows
        }

    def result(self, backend: str) -> Result:
        self.arrays |= {buffer: array for buffer, (array, _) in self.kept.items()}
        return on_gpu(super().result(backend), self.device)


def on_gpu(result: Result, device: Device) -> Result:
    """Uploads what is still on the host. A table's counts stay there, since the host slices by them."""

    def moved(field: Any) -> Any:
        if isinstance(field, Ragged):
            return Ragged(moved(field.values), field.counts)
        return device.array(field) if isinstance(field, np.ndarray) else field

    result._fields = {name: moved(field) for name, field in result.items()}
    return result
