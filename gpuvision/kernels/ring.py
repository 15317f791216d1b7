"""The ring that carries live frames from a camera to a worker, and the counters that they share.

    taken <= finished <= published <= taken + room        frame n is in slot n % slots, a power of two

`room` is at most `slots`. The other slots hold the frames before `taken`, which can still be copied out.
The camera's side writes `published` and `taken`; the worker writes `finished`. Each counter has one writer
and a 128-byte line of its own, so there are no locks.

Only this file says where each word is. `ring_protocol.py` is what the host does with them, and `ring.cuh`
what a GPU does.
"""

from collections.abc import Callable, Sequence

import numpy as np

from gpuvision.graph.buffers import CACHE_LINE, Buffer, Layout
from gpuvision.graph.parameter_block import ParameterBlock

LINE = 16  # words
PUBLISHED, FINISHED, TAKEN, SLOTS, DEADLINE, IDLE, LATE, WORST = range(0, 8 * LINE, LINE)
ROOM = SLOTS + 1
# For a replay. Each word is on a line that its writer has already.
BACKLOG = TAKEN + 1  # the fewest frames that were due and unfinished, since it was last set
CAMERA_PAUSED, WORKER_PAUSED = TAKEN + 2, WORST + 1  # nanoseconds for which a spinning thread had no core
IS_PLAYING = SLOTS + 2  # a replay's next frame is due soon, so a quiet camera has only lost its core
SHORTEST_PAUSE_NS = 500_000  # longer than an interrupt, and shorter than another program's turn on a core
STOP = 8 * LINE  # the stream is closing
LEAVE = STOP + 1  # the host wants a resident kernel to exit, and may launch it again
LEFT = 9 * LINE  # one of its blocks has exited

# Latencies are counted in bins 1/64 of a doubling wide, so memory stays flat and a percentile is within 2%.
BINS_A_DOUBLING = 64
LATENCIES = 10 * LINE
PER_SLOT = LATENCIES + 64 * BINS_A_DOUBLING
# A descriptor is all that a worker needs to start on a frame, so a GPU polls that one word. Its lowest bit
# flips on each lap of the ring, which says that the frame has come. The rest is the parameters' version.
DUE, FRAME_ID, DESCRIPTOR = range(3)  # each slot has a line: these words from the camera's side,
DONE = LINE // 2  # and in its other half, this one from a GPU

MOST_PASSED = 2**31 - 1  # `gv.frames_passed()` is an int32
PARAMETER_COPIES = 4  # how many sets of parameter values can be in flight

Allocate = Callable[[int], np.ndarray]  # zeroed bytes that the worker can reach


def host_bytes(nbytes: int) -> np.ndarray:
    return np.full(nbytes, 0, np.uint8)  # unlike np.zeros this touches every page now, and not in mid-stream


class Ring:
    def __init__(
        self, frames: Sequence[Buffer], parameter_bytes: int, slots: int, allocate: Allocate
    ) -> None:
        self.slots = slots
        self.words = allocate(8 * (PER_SLOT + slots * LINE)).view(np.int64)
        self.per_slot = self.words[PER_SLOT:].reshape(slots, LINE)
        self.words[SLOTS] = self.words[ROOM] = slots
        self.times = np.full(slots, np.nan)  # by the camera's clock, which no worker reads
        self.packed_parameters = allocate(PARAMETER_COPIES * parameter_bytes).reshape(PARAMETER_COPIES, -1)
        self.parameters: dict[int, ParameterBlock] = {}  # the same, unpacked

        layout = Layout()
        for frame in frames:
            layout.add(frame, max(slots * frame.nbytes, CACHE_LINE))
        self.bytes = allocate(layout.nbytes)
        self.parts = np.array([(layout.offsets[f], f.nbytes) for f in frames])  # offset, and a slot's size
        self.frames = [np.ndarray((slots, *f.shape), f.dtype, self.bytes, layout.offsets[f]) for f in frames]

    def use(self, version: int, parameters: ParameterBlock) -> None:
        self.packed_parameters[version % PARAMETER_COPIES] = parameters.packed
        self.parameters[version % PARAMETER_COPIES] = parameters

    def with_same_parameters(self, slots: slice) -> tuple[int, ParameterBlock]:
        """How many of these frames come before a change of parameters, and the parameters that they have."""
        versions = self.per_slot[slots, DESCRIPTOR] >> 1
        count = int(np.searchsorted(versions, versions[0], "right"))
        return count, self.parameters[versions[0] % PARAMETER_COPIES]

    def unbroken(self, first: int, stop: int) -> slice:
        """The slots of frames [first, stop), as far as they go before the ring wraps."""
        slot = first % self.slots
        return slice(slot, min(slot + stop - first, self.slots))

    def latencies(self) -> tuple[np.ndarray, np.ndarray]:
        """The upper edge, in nanoseconds, and the count of each bin that has any frames."""
        counts = self.words[LATENCIES:PER_SLOT].copy()
        (bins,) = counts.nonzero()
        doublings, steps = np.divmod(bins, BINS_A_DOUBLING)
        return 2.0**doublings * (1 + (steps + 1) / BINS_A_DOUBLING), counts[bins]
