"""The part of a frame that a plan reads. Only that has to reach a GPU."""

from typing import NamedTuple

from gpuvision.graph.buffers import Buffer
from gpuvision.graph.nodes import Graph

# Whole rows take one copy for a batch, and parts of rows one for each frame. A copy takes as long to queue
# as about this many bytes take to cross the bus.
WORTH_A_COPY = 2**17


class Crop(NamedTuple):
    rows: slice
    columns: slice


def crop_to_upload(graph: Graph, frame: Buffer) -> Crop:
    """A box round every pixel that may be read, by the ranges of the loads' indices."""
    places = [load.args[1:] for node in graph.frame_nodes for load in node.loads if load.buffer is frame]
    rows, columns = (
        slice(
            max(min((place[axis].low for place in places), default=0), 0),
            min(max((place[axis].high for place in places), default=0) + 1, length),
        )
        for axis, length in enumerate(frame.shape)
    )
    width = frame.shape[1]
    saved = (rows.stop - rows.start) * (width - (columns.stop - columns.start)) * frame.dtype.itemsize
    return Crop(rows, columns if saved >= WORTH_A_COPY else slice(0, width))
