"""What a plan reads of a frame. Only that part has to leave the file, or reach a GPU."""

from typing import NamedTuple

from gpuvision.graph.buffers import Buffer
from gpuvision.graph.nodes import Graph, Reduce, ReduceBy, reads_whole
from gpuvision.lower.launches import Lowered, Routine
from gpuvision.lower.reach import box_read
from gpuvision.lower.sizes import images_read_in_order
from gpuvision.lower.wide import WideMap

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


def is_read_once(lowered: Lowered, frame: Buffer) -> bool:
    """Whether a GPU reads each of its pixels only once, and by wide loads, so that a cache is no help."""
    if lowered.plan.graph.calls or not lowered.plan.vectorized:
        return False
    match [node for launch in lowered.launches for node in launch.nodes if frame in node.inputs]:
        case [Routine(function="pack_by_wide_loads")]:
            return True
        case [Reduce() | ReduceBy() as node]:
            return frame in images_read_in_order(node)
        case [WideMap(has_edge=False) as node]:
            loads = (load for load in node.loads if load.buffer is frame)
            return node.groups.lanes > 1 and all(reads_whole(load, node.indices) for load in loads)
    return False
