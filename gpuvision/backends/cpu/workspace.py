"""One thread's memory."""

import numpy as np

from gpuvision.backends.cpu.source import CpuSource
from gpuvision.graph.buffers import CACHE_LINE, Buffer


class Workspace:
    """It is sized for the worst frame, but pages that no frame needs are never touched."""

    def __init__(self, source: CpuSource, rows: int) -> None:
        self.scratch = _aligned(source.memory.scratch.stride)
        self.crossing = _aligned(source.memory.crossing.stride * source.plan.batch)
        self.columns: dict[Buffer, np.ndarray] = {}  # room for the rows of each returned column
        for column in source.plan.graph.returned_columns:
            self.make_room(column, rows)

    def make_room(self, column: Buffer, rows: int) -> None:
        self.columns[column] = np.empty((rows, *column.shape[1:]), column.dtype)


def _aligned(nbytes: int) -> np.ndarray:
    memory = np.empty(nbytes + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :]
