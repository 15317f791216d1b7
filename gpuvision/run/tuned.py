"""The engine that tunes as it works: each feed is one of the search's trials."""

import time
from collections.abc import Callable, Mapping, Sequence

from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Result
from gpuvision.measure.tuner import Tuning
from gpuvision.run.engine import Engine
from gpuvision.run.launched import PART_PER_LOOKBACK
from gpuvision.run.switching import Switching


class Tuned(Switching):
    def __init__(
        self, tuning: Tuning, open_with: Callable[[Mapping[str, int]], Engine], lookback: float
    ) -> None:
        super().__init__(lookback)
        self.tuning, self.open_with = tuning, open_with

    def feed(self, frames: Sequence[Frames]) -> Result:
        is_worth_switching = frames[0].count >= PART_PER_LOOKBACK * self.frames_to_switch
        result = self.inner.feed(frames) if self.inner and not is_worth_switching else self._trial(frames)
        self.remember(frames)
        return result

    def _trial(self, frames: Sequence[Frames]) -> Result:
        tuning, count = self.tuning, frames[0].count
        knobs = tuning.propose(count)
        try:
            engine = self._with(knobs)
            began = time.perf_counter()
            result = engine.feed(frames)
            tuning.record(knobs, count, time.perf_counter() - began)
        except Exception:  # each driver has errors of its own for a kernel that cannot launch
            if knobs == tuning.default:
                raise
            result = self._with(tuning.default).feed(frames)  # if this fails, the input is at fault
            tuning.drop(knobs, count)
        return result

    def _with(self, knobs: Mapping[str, int]) -> Engine:
        return self.engine(tuple(knobs.items()), lambda: self.open_with(knobs))
