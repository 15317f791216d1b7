"""One thread's memory."""

import numpy as np

from gpuvision.backends.common.rows import RowRoom
from gpuvision.graph.buffers import Buffer, aligned_bytes
from gpuvision.lower.launches import Lowered


class Workspace:
    """`arenas` are sized for the worst frame, but pages that no frame needs are never touched."""

    def __init__(self, lowered: Lowered, frames: int) -> None:
        self.arenas: dict[Buffer | str, np.ndarray] = {}
        self._allocate("scratch", lowered.stride("scratch"))
        self._allocate("intermediates", lowered.stride("intermediates") * lowered.plan.batch)
        for arena in lowered.call_arenas:
            self._allocate(arena.key, arena.stride * lowered.plan.batch)
        self.rows = RowRoom(lowered, frames, self._allocate)

    def _allocate(self, key: Buffer | str, nbytes: int) -> np.ndarray:
        self.arenas[key] = aligned_bytes(nbytes)
        return self.arenas[key]
