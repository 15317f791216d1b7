"""The engine for a persistent plan, whose kernel or thread takes frames from a ring by itself."""

import time
from collections.abc import Sequence
from functools import cached_property

from gpuvision.backends.common.frames import Frames, in_clips
from gpuvision.backends.common.results import Result
from gpuvision.backends.executable import Executable
from gpuvision.graph.parameter_block import ParameterBlock
from gpuvision.kernels.ring import FINISHED, PUBLISHED
from gpuvision.run.engine import Engine
from gpuvision.run.worker import Worker, slots_for

MOST_SLOTS = 256  # a recording can wait, so its ring is small enough to stay in cache


class Resident(Engine):
    def __init__(self, executable: Executable, parameters: ParameterBlock) -> None:
        self.executable, self.parameters = executable, parameters
        _ = executable.runner  # as any engine, it compiles when it is opened

    @cached_property
    def worker(self) -> Worker:
        return Worker(
            self.executable, self.parameters, min(slots_for(self.executable.plan, None), MOST_SLOTS)
        )

    def feed(self, frames: Sequence[Frames]) -> Result:
        """This thread reads while the worker computes."""
        worker, words, fed = self.worker, self.worker.ring.words, 0
        for clips in in_clips(frames):
            chunks = [clip.read(0, clip.count) for clip in clips]
            while len(chunks[0]) and worker.make_room():
                slots = worker.free_slots(len(chunks[0]))
                count = slots.stop - slots.start
                for in_ring, chunk in zip(worker.ring.frames, chunks, strict=True):
                    in_ring[slots] = chunk[:count]
                worker.publish(count, time.perf_counter_ns(), first_id=fed)
                chunks, fed = [chunk[count:] for chunk in chunks], fed + count
        worker.wait_until(lambda: words[FINISHED] == words[PUBLISHED])
        rows = worker.hand_over_rows()
        assert rows is not None
        return Result({name: rows[name] for name in self.executable.plan.graph.results}, fed, rows.backend)

    def close(self) -> None:
        if "worker" in vars(self):
            self.worker.stop()
