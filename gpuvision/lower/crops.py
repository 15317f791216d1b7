"""The part of a frame that a plan reads. Only that has to leave the file, or reach a GPU."""

from typing import NamedTuple

from gpuvision.graph.buffers import Buffer
from gpuvision.graph.nodes import Graph
from gpuvision.lower.reach import box_read

# Whole rows take one copy for a batch, and parts of rows one for each frame. A copy takes as long to queue
# as about this many bytes take to cross the bus.
WORTH_A_COPY = 2**17


class Crop(NamedTuple):
    rows: slice
    columns: slice


def part_read(graph: Graph, frame: Buffer) -> Crop:
    """A box round every pixel that may be read, by the ranges of the loads' indices."""
    box = box_read(load for node in graph.frame_nodes for load in node.loads if load.buffer is frame)
    rows, columns = (
        slice(max(a, 0), min(b, n)) for (a, b), n in zip(box or [(0, 1)] * 2, frame.shape, strict=True)
    )
    width = frame.shape[1]
    saved = (rows.stop - rows.start) * (width - (columns.stop - columns.start)) * frame.dtype.itemsize
    return Crop(rows, columns if saved >= WORTH_A_COPY else slice(0, width))
