"""`compare_batches`: throughput against latency, as the batch grows."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

import ipywidgets as widgets

from gpuvision.backends.runners import resolve
from gpuvision.lab.chart_parts import ChartPanel, add_heading, add_key, expect
from gpuvision.lab.pictures import BLUE, GREY, RED, Picture, duration, new_figure, plain_ticks, styled
from gpuvision.ladder.goal import Goal, Trial
from gpuvision.ladder.verdict import drops
from gpuvision.measure import timing
from gpuvision.run.launcher import PAUSE_NS
from gpuvision.run.parameters import positive, whole
from gpuvision.run.pipeline import Pipeline
from gpuvision.run.replay import live_rate, replay
from gpuvision.run.report import BUSY

REPLAY_S, REPLAY_BATCHES = 0.2, 4  # a replay lasts for whichever is longer
SAMPLE_FRAMES = 2000
MARKERS = "osD^vP<>h*"


def frames_a_launch(batch: int, fps: float) -> int:
    """A stream stops waiting for a batch when the camera pauses, and a slow one does so after every frame."""
    return batch if 1e9 / fps < PAUSE_NS else 1


def compare_batches(
    pipeline: Pipeline,
    frames: Any,
    *,
    fps: float,
    deadline_us: float | None = None,
    batches: Iterable[int] = (1, 4, 16, 64, 256, 1024),
    backend: str = "auto",
) -> "Batches":
    """Measure each batch size: its throughput on a file and live, and its latency behind a camera at `fps`.

    Example: `lab.compare_batches(sparks, frames, fps=20_000, deadline_us=1000).trials[64].replay`
    """
    expect(pipeline, Pipeline, "compare_batches compiles each size itself, so it takes the pipeline")
    expect(batches, Iterable, "batches is a list of sizes to try, such as [1, 10, 100]")
    batches = sorted({whole("Each of batches", batch, least=1) for batch in batches})
    positive("fps", fps, is_optional=False)
    positive("deadline_us", deadline_us)
    (recording,) = pipeline.check_recordings([frames])
    if not recording.count or not batches:
        raise ValueError("compare_batches needs at least one frame and one batch size.")
    sample = recording.read(0, min(recording.count, SAMPLE_FRAMES))
    trials = {}
    for batch in batches:
        program = pipeline.compile(
            recording.shape, recording.dtype, backend=resolve(backend), threads=1, batch=batch
        )
        seconds = max(REPLAY_S, REPLAY_BATCHES * frames_a_launch(program.plan.batch, fps) / fps)
        report = replay(program, sample, fps=fps, seconds=seconds, deadline_us=deadline_us)
        speed = timing.throughput(program, [sample])
        trials[program.plan.batch] = Trial(speed, live_rate(program, sample, speed), report)
    return Batches(trials, fps, deadline_us)


class Batches(ChartPanel):
    """Made by `compare_batches`. Its control is `batch`, and `trials` has the measurements by batch size."""

    def __init__(self, trials: dict[int, Trial], fps: float, deadline_us: float | None) -> None:
        self.trials, self.fps, self.deadline_us = trials, fps, deadline_us
        self.batch = widgets.SelectionSlider(
            options=list(trials), description="Batch", layout={"width": "60%"}
        )
        super().__init__(self.batch)

    def failure(self, batch: int) -> str:
        """Why a size would not do, by the ladder's rules. Empty if it would."""
        trial, filling_us = self.trials[batch], (frames_a_launch(batch, self.fps) - 1) * 1e6 / self.fps
        if trial.replay.dropped:
            return drops(trial.replay)
        if self.deadline_us and filling_us > self.deadline_us:
            return f"takes {duration(filling_us)} to fill"
        failure = Goal(self.fps, self.deadline_us).failure(trial)
        late = trial.replay.late / trial.replay.frames
        return f"had {late:.0%} of frames late" if failure == "is late" else failure

    def _update(self) -> str:
        batch, trial = self.batch.value, self.trials[self.batch.value]
        report, failure = trial.replay, self.failure(batch)
        wait = f"Its first frame waits {duration((batch - 1) * 1e6 / self.fps)} for its last."
        if frames_a_launch(batch, self.fps) < batch:
            wait = f"It never fills: the stream stops waiting after {duration(PAUSE_NS / 1e3)} with no frame."
        sentences = [f"FAILS: a batch of {batch:,} {failure}."] if failure else []
        rates = f"{trial.fps:,.0f} frames a second on a recording, and {trial.live_fps:,.0f} in a stream"
        sentences += [f"A batch of {batch:,} does {rates}.", wait]
        if self.deadline_us:
            sentences.append(f"Of the {report.frames:,} frames that it finished, {report.late:,} were late.")
        return " ".join(sentences)

    @styled()
    def still(self) -> Picture:
        figure = new_figure(310)
        axes = figure.add_subplot(xscale="log", ylabel="throughput (frames a second)")
        axes.set_xlabel(f"latency behind a camera at {self.fps:,.0f} frames a second (µs)")
        busy = f"\n{BUSY}" if any(trial.replay.was_busy for trial in self.trials.values()) else ""
        add_heading(figure, f"Measured on {self.trials[self.batch.value].replay.hardware}{busy}")
        speeds = [trial.fps for trial in self.trials.values()]
        medians = [trial.replay.p50_us for trial in self.trials.values()]
        tails = [trial.replay.p99_us for trial in self.trials.values()]
        axes.plot(medians, speeds, color=GREY, linewidth=0.7)
        key: list[tuple[Any, str]] = []
        for (batch, trial), marker in zip(self.trials.items(), cycle(MARKERS)):
            failure, place = self.failure(batch), (trial.replay.p50_us, trial.fps)
            colour, fill = (RED, "white") if failure else (BLUE, BLUE)
            (point,) = axes.plot(*place, marker, markersize=8, color=colour, markerfacecolor=fill)
            key.append((point, f"batch {batch:,}" + (f" FAILS: it {failure}" if failure else "")))
            if batch == self.batch.value:
                axes.plot(*place, "o", markersize=16, markerfacecolor="none", color=GREY)
        bars = axes.hlines(speeds, medians, tails, color=BLUE, alpha=0.3, linewidth=3)
        key.append((bars, "from the median to the 99th percentile"))
        key.append((axes.axhline(self.fps, color=GREY, linestyle=":"), "the camera's rate"))
        if self.deadline_us:
            key.append((axes.axvline(self.deadline_us, color=RED, linestyle="--"), "the deadline"))
        axes.set_ylim(0, 1.15 * max(*speeds, self.fps))
        axes.margins(x=0.08)
        plain_ticks(axes.xaxis, axes.yaxis)
        add_key(figure, key)
        return Picture(figure, "throughput against latency, by batch size")
