"""How a stream did."""

import math
from dataclasses import dataclass

import numpy as np

from gpuvision.kernels.ring import CAMERA_PAUSED, FINISHED, LATE, WORKER_PAUSED, WORST, Ring
from gpuvision.measure.hardware import hardware

BUSY = "The machine was busy, so these times are worse than its best. Measure again when it is quiet."


@dataclass(frozen=True)
class Report:
    """Latency runs from a frame's push, or in a replay from when it was due, until its row is in host memory.

    Percentiles are rounded up by at most 2%. The emulator gives no times, so there they are NaN.

    Example: `live.report().p99_us`
    """

    frames: int  # finished
    dropped: int  # gaps in the camera's ids, and frames that found the ring full
    late: int  # finished after `deadline_us`
    p50_us: float
    p99_us: float
    p999_us: float
    max_us: float
    deadline_us: float | None
    hardware: str
    histogram: tuple[tuple[float, int], ...]  # (latency in µs, frames), for each bin that has any
    paused_us: float = 0.0  # while the worker, or a replay's camera, was waiting and had no core
    fell_behind: bool = False  # a replay's backlog grew, so a longer one would drop frames
    was_busy: bool = False  # other programs paused a replay for so long that its times mean little

    @classmethod
    def of(cls, ring: Ring, dropped: int, deadline_us: float | None, backend: str) -> "Report":
        edges_ns, counts = ring.latencies()
        frames, machine = int(ring.words[FINISHED]), hardware(backend)
        if backend == "emulator" or not len(counts):
            return cls(frames, dropped, 0, math.nan, math.nan, math.nan, math.nan, deadline_us, machine, ())
        worst, late = ring.words.item(WORST) / 1e3, ring.words.item(LATE)
        bins = np.searchsorted(np.cumsum(counts), counts.sum() * np.array([0.5, 0.99, 0.999]))
        p50, p99, p999 = np.minimum(edges_ns[bins] / 1e3, worst).tolist()
        histogram = tuple(zip((edges_ns / 1e3).tolist(), counts.tolist(), strict=True))
        paused = (ring.words.item(CAMERA_PAUSED) + ring.words.item(WORKER_PAUSED)) / 1e3
        return cls(frames, dropped, late, p50, p99, p999, worst, deadline_us, machine, histogram, paused)

    def __repr__(self) -> str:
        late = "" if self.deadline_us is None else f", {self.late:,} later than {self.deadline_us:,g} µs"
        counts = f"{self.frames:,} frames, {self.dropped:,} dropped"
        if not self.histogram:
            return f"{counts}, on {self.hardware}"
        times = {"median": self.p50_us, "99%": self.p99_us, "99.9%": self.p999_us, "worst": self.max_us}
        latency = ", ".join(f"{name} {time:,.1f} µs" for name, time in times.items())
        behind = ", and FALLING BEHIND" if self.fell_behind else ""
        busy = f". {BUSY}" if self.was_busy else ""
        return f"{counts}{late}{behind}\nLatency: {latency}\nMeasured on {self.hardware}{busy}"
