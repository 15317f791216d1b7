"""What a search has measured, what it should try next, and what it keeps in the end."""

import math
import random
import statistics
import threading
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gpuvision.backends.common import cache
from gpuvision.measure.tuner import hill_climb, random_search
from gpuvision.measure.tuner.space import Point, Space
from gpuvision.measure.tuner.trials import ALIKE, Trial, relative_times

FORMAT = "gpuvision tuning"
STRATEGIES = {"hill_climb": hill_climb.propose, "random_search": random_search.propose}

BUDGET = 80  # trials
FINAL = 24  # of them go to the best few, because one lucky time proves nothing
FINALISTS = 2
DEFAULT_EVERY = 4  # the default runs this often, so that a machine's drift shows in it too
LEAST_NOISE = 0.015
SURE = 3  # standard errors; with few repeats, a gain has to be larger to count
MEDIAN_ERROR = 1.25  # a median's standard error, over a mean's
MOST_LOSS = 20  # calls' worth of time that exploring may cost


class Tuning:
    """`trials` lists the calls so far. Once it `is_done`, `best` is the setting that every call uses."""

    def __init__(
        self,
        knobs: Mapping[str, Sequence[int]],
        default: Mapping[str, int],
        strategy: str,
        path: Path | None = None,
    ) -> None:
        if strategy not in STRATEGIES:
            raise ValueError(f"There is no search {strategy!r}. Choose from {', '.join(STRATEGIES)}.")
        self.space, self.default, self.strategy, self.path = Space(knobs), dict(default), strategy, path
        self._start, self._lock = self._point(default), threading.Lock()
        self.trials: list[Trial] = self._stored()
        self._scores: list[float] = []
        self._decided: dict[str, int] | None = None

    @property
    def is_done(self) -> bool:
        return len(self.trials) >= BUDGET or not self.space.knobs

    def propose(self, frames: int) -> dict[str, int]:
        """The setting for a call of this many frames."""
        if self.is_done:
            self._decided = self._decided or self.best
            return self._decided
        lengths = [trial.frames for trial in self.trials if trial.knobs == self.default]
        if len(self.trials) % DEFAULT_EVERY == 0 or not any(
            1 / ALIKE <= frames / n <= ALIKE for n in lengths
        ):
            return self.default
        samples = self._samples()
        scores = {point: statistics.median(each) for point, each in samples.items()} | {self._start: 1.0}
        scores |= dict.fromkeys(self._dropped, math.inf)
        loss = sum(score - 1 for point, each in samples.items() if point != self._start for score in each)
        may_explore = len(self.trials) < BUDGET - FINAL and loss < MOST_LOSS
        if may_explore and (
            point := STRATEGIES[self.strategy](self.space, self._start, scores, random.Random(0))
        ):
            return self.space.named(point)
        promising = [
            p
            for p in sorted(samples, key=scores.__getitem__)
            if p != self._start and scores[p] < 1 + self.noise
        ]
        return self.space.named(
            min(promising[:FINALISTS], key=lambda p: len(samples[p]), default=self._start)
        )

    def record(self, knobs: Mapping[str, int], frames: int, seconds: float) -> None:
        with self._lock:
            if not self.is_done:
                self.trials.append(Trial(dict(knobs), frames, seconds))
                self._store()

    def drop(self, knobs: Mapping[str, int], frames: int) -> None:
        """This setting could not run. It counts as a trial that never ends, so it is not tried again."""
        with self._lock:
            self.trials.append(Trial(dict(knobs), frames, math.inf))
            self._decided = None
            self._store()

    @property
    def _dropped(self) -> set[Point]:
        return {self._point(trial.knobs) for trial in self.trials if trial.seconds == math.inf}

    @property
    def scores(self) -> list[float]:
        """Each trial's time over what the default takes for a call of that length. NaN if that is unknown."""
        if len(self._scores) != len(self.trials):
            self._scores = relative_times(self.trials, self.default)
        return self._scores

    @property
    def noise(self) -> float:
        """How much the default's own times differ, as a share."""
        own = self._samples().get(self._start, [])
        return max(1.5 * statistics.median(abs(score - 1) for score in own), LEAST_NOISE) if own else math.inf

    @property
    def best(self) -> dict[str, int]:
        """The fastest setting so far, if it beats the default by more than the noise, or the default."""
        # A setting's first time is why it was tried again, so it is left out as likely to be lucky.
        repeats = {point: each[1:] for point, each in self._samples().items() if len(each) > 2}
        scores = {point: statistics.median(each) for point, each in repeats.items()}

        def margin(point: Point) -> float:
            error = MEDIAN_ERROR * math.sqrt(1 / len(repeats[point]) + 1 / len(repeats[self._start]))
            return self.noise * max(SURE * error, 1)

        proven = [point for point in scores if self._start in scores and scores[point] < 1 - margin(point)]
        return self.space.named(min(proven, key=scores.__getitem__, default=self._start))

    def _samples(self) -> dict[Point, list[float]]:
        samples, dropped = defaultdict(list), self._dropped
        for trial, score in zip(self.trials, self.scores, strict=False):
            if math.isfinite(score) and self._point(trial.knobs) not in dropped:
                samples[self._point(trial.knobs)].append(score)
        return samples

    def _point(self, knobs: Mapping[str, int]) -> Point:
        return tuple(knobs[name] for name in self.space.knobs)

    def _stored(self) -> list[Trial]:
        if self.path is None or (document := cache.Record(FORMAT, self.path).read()) == {}:
            return []
        with suppress(ValueError, LookupError, TypeError):
            trials = [
                Trial(t["knobs"], int(t["frames"]), float(t["seconds"] or math.inf))
                for t in (document or {})["trials"]
            ]
            if all(self._point(t.knobs) in self.space.points and t.frames > 0 < t.seconds for t in trials):
                return trials
        warnings.warn(
            f"The tuning state in {self.path} is damaged, so the search starts again.", stacklevel=2
        )
        return []

    def _store(self) -> None:
        if self.path:
            trials = [vars(t) | {"seconds": None} if t.seconds == math.inf else vars(t) for t in self.trials]
            cache.Record(FORMAT, self.path).write(trials=trials)

    def __repr__(self) -> str:
        choice = "the default" if self.best == self.default else self.best
        return f"<tuning by {self.strategy}: {len(self.trials)} of {BUDGET} trials, best so far {choice}>"
