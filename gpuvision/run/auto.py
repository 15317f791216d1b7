"""`backend="auto"` where there is an NVIDIA driver: the CPU, until the GPU has proved faster.

Starting CUDA and compiling take seconds, so the GPU is tried only once the CPU's work, done or foreseen, is
far longer than that. Both then run the first frames, and those results are thrown away.
"""

import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, TypeVar

from gpuvision.backends.common import cache
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import Result
from gpuvision.backends.executable import Executable
from gpuvision.errors import CallError
from gpuvision.measure.hardware import hardware
from gpuvision.run.engine import Opener, feed_once
from gpuvision.run.switching import Switching

FORMAT = "gpuvision choice"
LONG_JOB_S = 10.0
SHORT_CALL_S = 0.002  # a trip to the GPU and back would be a good share of this
PROBES_A_CALL = 32  # a call is timed beforehand only if it is this many times longer than what is timed
RACE_S, RACE_BYTES = 0.25, 2**26  # the most that the race's frames cost the CPU, and take in memory

T = TypeVar("T")


def unless_gpu_fails(name: str, work: Callable[[], T]) -> T | None:
    """CUDA's errors are all RuntimeErrors or MemoryErrors. Those of bad input are not, and are raised."""
    try:
        return work()
    except CallError:
        raise
    except (RuntimeError, MemoryError) as cause:
        warnings.warn(f"{name} carries on on the CPU. {cause}", RuntimeWarning, stacklevel=2)
        return None


class Auto(Switching):
    """Once it has moved to the GPU it stays, unless the GPU fails."""

    def __init__(self, cpu: Executable, on_cpu: Opener, on_gpu: Opener) -> None:
        super().__init__(cpu.plan.graph.lookback)
        self.choice, self.on_cpu, self.on_gpu = choice_for(cpu), on_cpu, on_gpu

    def feed(self, frames: Sequence[Frames]) -> Result:
        choice, result = self.choice, None
        is_there = self.name == "cuda" or any(given.is_on_gpu for given in frames)
        can_probe = not any(getattr(given.data, "is_read_once", False) for given in frames)
        if is_there or (can_probe and choice.pays(self.on_cpu, self.on_gpu, frames)):
            result = choice.attempt(lambda: self.engine("cuda", self.on_gpu).feed(frames))
        if result is None:
            engine, began = self.engine("cpu", self.on_cpu), perf_counter()
            result = engine.feed(frames)
            if (seconds := perf_counter() - began) >= SHORT_CALL_S:
                choice.frame_s, choice.spent_s = seconds / result.frames, choice.spent_s + seconds
        self.remember(frames)
        return result


class Choice:
    """What is known of one program, which all its calls share."""

    def __init__(self, cpu: Executable) -> None:
        runner: Any = cpu.runner  # compiled now, so that no time below includes that
        self.name, self.code = cpu.name, (runner.source, repr(cpu.plan))
        self.probe_frames = cpu.plan.batch * cpu.plan.lanes
        self.frame_bytes = sum(frame.nbytes for frame in cpu.plan.graph.frames)
        self.frame_s = self.spent_s = 0.0  # on the CPU: for one frame, and in all so far
        self.gpu_wins: bool | None = None
        self.has_failed = False
        self.racing = threading.Lock()

    def attempt(self, work: Callable[[], T]) -> T | None:
        """Work on the GPU. After one failure, there is no other attempt."""
        found = None if self.has_failed else unless_gpu_fails(self.name, work)
        self.has_failed |= found is None
        return found

    def pays(self, on_cpu: Opener, on_gpu: Opener, frames: Sequence[Frames]) -> bool:
        count = frames[0].count
        if not self.frame_s and count >= PROBES_A_CALL * self.probe_frames:
            self.frame_s = seconds_a_frame(on_cpu, [given.clip(0, self.probe_frames) for given in frames])
        if count * self.frame_s < SHORT_CALL_S:
            return False
        if self.gpu_wins is None and self.spent_s + count * self.frame_s >= LONG_JOB_S:
            with self.racing:  # other threads would spoil the times
                if self.gpu_wins is None:
                    self.gpu_wins = bool(self.attempt(lambda: self._race(on_cpu, on_gpu, frames)))
        return bool(self.gpu_wins)

    def _race(self, on_cpu: Opener, on_gpu: Opener, frames: Sequence[Frames]) -> bool:
        """Whether the GPU is faster. The times are kept beside the tuner's, for later processes."""
        name = cache.digest(FORMAT, *self.code, hardware("cpu"), hardware("cuda"))
        record = cache.Record(FORMAT, cache.folder("tuning") / f"{name}.json")
        match record.read():
            case {"cuda_s": float(cuda_s), "cpu_s": float(cpu_s)}:
                return cuda_s < cpu_s
        count = max(int(min(RACE_S / self.frame_s, RACE_BYTES / self.frame_bytes)), self.probe_frames)
        some = [given.clip(0, count) for given in frames]
        cuda_s, cpu_s = seconds_a_frame(on_gpu, some), seconds_a_frame(on_cpu, some)
        record.write(cpu_s=cpu_s, cuda_s=cuda_s)
        return cuda_s < cpu_s


def seconds_a_frame(opener: Opener, frames: Sequence[Frames]) -> float:
    """The better of two calls, since the first also compiles and allocates."""
    times = []
    for _ in range(2):
        began = perf_counter()
        feed_once(opener, frames)
        times.append(perf_counter() - began)
    return min(times) / frames[0].count


_choices: weakref.WeakKeyDictionary[Executable, Choice] = weakref.WeakKeyDictionary()


def choice_for(cpu: Executable) -> Choice:
    return _choices.get(cpu) or _choices.setdefault(cpu, Choice(cpu))
