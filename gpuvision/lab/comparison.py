"""`compare`: the stages' timings across back ends and machines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import ipywidgets as widgets
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gpuvision import workflow
from gpuvision.graph.knobs import Knobs
from gpuvision.lab.chart_parts import ChartPanel, add_heading, add_key, expect
from gpuvision.lab.pictures import COLOURS, GREY, INK, Picture, new_figure, number, plain_ticks, styled
from gpuvision.ladder import Ladder
from gpuvision.ladder.goal import Goal, Trial
from gpuvision.ladder.rungs import outcome_of
from gpuvision.ladder.table import VERSION
from gpuvision.language.tracing import Slot
from gpuvision.measure.costs import kernel_hash
from gpuvision.measure.recorded import FOLDER, RecordedRun, recorded_runs
from gpuvision.run.parameters import Definition
from gpuvision.run.pipeline import Pipeline
from gpuvision.run.program import Program
from gpuvision.run.report import BUSY
from gpuvision.run.saved_plans import PlanSpec, frame_slot

MEASURES = {  # each one's key in a stage or its replay, and its axis
    "Throughput": ("fps", "frames a second"),
    "Speed-up": ("speedup", "times the baseline's throughput"),
    "Median latency": ("p50_us", "median latency (µs)"),
    "99% latency": ("p99_us", "99th percentile of latency (µs)"),
}
MARKERS = "osD^vP<"


def compare(
    *subjects: Ladder | Mapping[str, Any] | Pipeline, recorded: str | PathLike[str] = FOLDER
) -> "Comparison":
    """Chart the timings of ladders, beside any GPU runs that were recorded for the same pipeline and frames.

    A subject is a ladder, another machine's `ladder.to_dict()`, or a pipeline for its recorded runs alone.
    A dict of subjects gives each its name.
    A recorded stage is marked stale if its kernel has changed since. For batch sizes, see `compare_batches`.

    Example: `lab.compare({"here": ladder, "Jetson": json.loads(Path("jetson.json").read_text())})`
    """
    runs, named = recorded_runs(recorded), list[tuple[Any, Any]]()
    for subject in subjects:
        is_named = isinstance(subject, Mapping) and "format" not in subject
        named += subject.items() if isinstance(subject, Mapping) and is_named else [(None, subject)]
    found = [one for name, subject in named for one in _series_of(name, subject, runs)]
    series = list({(one.label, str(one.ladder)): one for one in found}.values())
    if len({one.label for one in series}) < len(series):
        series = [replace(one, label=f"({place}) {one.label}") for place, one in enumerate(series, 1)]
    return Comparison(series)


@dataclass(frozen=True)
class Series:
    """One ladder on one back end."""

    ladder: Mapping[str, Any]  # as `Ladder.to_dict` gives it
    label: str
    stale: frozenset[str] = field(default_factory=frozenset)

    @property
    def timed(self) -> list[Mapping[str, Any]]:
        """Each stage with its replay's figures, its `trial`, and why it fails the goal if it does."""
        stages = [stage for stage in self.ladder["stages"] if stage["fps"] and stage["replay"]]
        return [
            stage | stage["replay"] | {"trial": trial, "failure": self.goal.failure(trial)}
            for stage, trial in zip(stages, map(Trial.from_saved, stages), strict=True)
        ]

    @property
    def goal(self) -> Goal:
        return Goal(**self.ladder["goal"])

    def chosen(self, measure: str) -> Mapping[str, Any] | None:
        """The program for a stream if the measure is a latency, or else the best. It has to meet the goal."""
        exact = [stage for stage in self.timed if stage["errors"] is None and not stage.get("unchanged")]
        good = [stage for stage in exact if not stage["failure"]]
        if measure.endswith("_us"):  # one that dropped frames has the latency of only the others
            whole = [stage for stage in good if not stage["dropped"]]
            return min(whole, key=lambda stage: self.goal.delay(stage["trial"]), default=None)
        return next((stage for stage in reversed(good) if stage["kept"]), None)

    @property
    def conditions(self) -> str:
        ladder, (height, width) = self.ladder, self.ladder["shape"]
        rate = f"{ladder['replay_fps']:,.0f} a second" if ladder["replay_fps"] else "half each stage's speed"
        deadline = f", deadline {limit:,g} µs" if (limit := ladder["goal"]["deadline_us"]) else ""
        return f"{ladder['dtype']} frames of {width}×{height}, replayed at {rate}{deadline}"

    @property
    def left_out(self) -> str:
        untimed = [stage for stage in self.ladder["stages"] if not stage["fps"]]
        names = [f"{s['name']} ({outcome_of(s) if s['reason'] else 'DIFFERS'})" for s in untimed]
        return f"\nNot timed: {', '.join(names)}" if names else ""


def _series_of(name: Any, subject: Any, runs: Sequence[RecordedRun]) -> Iterator[Series]:
    prefix = "" if name is None else f"{name}: "
    if isinstance(subject, Ladder):
        program = subject["baseline"].program
        yield from _both_back_ends(subject.to_dict(), "measured here", prefix=prefix)
        yield from _recorded(runs, program.pipeline, program.parameters, program.spec)
    elif isinstance(subject, Mapping) and subject.get("format") == "gpuvision ladder":
        if subject["version"] > VERSION:
            raise ValueError("That ladder was saved by a newer gpuvision. Upgrade, to read it.")
        yield from _both_back_ends(subject, "from a saved ladder", prefix=prefix)
    else:
        expect(subject, Pipeline, "compare takes ladders, their to_dict() and pipelines, or a dict of them")
        yield from _recorded(runs, subject, {}, None)


def _both_back_ends(
    ladder: Mapping[str, Any], origin: str, stale: frozenset[str] = frozenset(), prefix: str = ""
) -> Iterator[Series]:
    label = f"{prefix}{ladder['pipeline']} on {ladder['hardware']} ({ladder['backend']}), {origin}"
    yield Series(ladder, label, stale)
    if ladder.get("cpu"):
        yield from _both_back_ends(ladder["cpu"], origin, prefix=prefix)


def _recorded(
    runs: Sequence[RecordedRun], pipeline: Definition, parameters: Mapping[str, Any], like: PlanSpec | None
) -> Iterator[Series]:
    for run in runs:
        for name, ladder in run.ladders.items():
            frames = (frame_slot(ladder["shape"], ladder["dtype"]),) * len(pipeline.arguments.frames)
            if ladder["pipeline"] != pipeline.name or (like and like.frames != frames):
                continue
            stale = [
                stage["name"]
                for stage in ladder["stages"]
                if run.is_stale(name, stage["name"], _hash_today(pipeline, parameters, frames, stage))
            ]
            yield from _both_back_ends(ladder, f"RECORDED on {run.date}", frozenset(stale))


def _hash_today(
    pipeline: Definition, parameters: Mapping[str, Any], frames: tuple[Slot, ...], stage: Mapping[str, Any]
) -> str:
    """Of the kernels that a recorded stage would have now."""
    if not set(stage["stages"]) <= set(workflow.STAGES):
        return "no such plan"
    spec = PlanSpec(
        frames, "emulator", tuple(stage["stages"]), Knobs(batch=stage["batch"], block=stage["block"])
    )
    return kernel_hash(Program(pipeline, spec, parameters).plan)


class Comparison(ChartPanel):
    """Made by `compare`. Its control is `measure`."""

    def __init__(self, series: Sequence[Series]) -> None:
        self.series = [one for one in series if one.timed]
        self._untimed = [f"Left out, as it has no times: {one.label}" for one in series if not one.timed]
        self.measure = widgets.ToggleButtons(options=list(MEASURES), disabled=not self.series)
        super().__init__(self.measure)

    @styled()
    def still(self) -> Picture:
        if not self.series:
            figure = new_figure(15)
            message = "There are no times to show: nothing was measured, and no GPU run is recorded for this."
            add_heading(figure, "\n".join([message, *self._untimed]))
            return Picture(figure, "comparison of timings")

        order = [*list(workflow.STAGES)[:-2], " again", "persist", "tune"]  # and then the lossy shortcuts
        names = list(dict.fromkeys(stage["name"] for one in self.series for stage in one.timed))
        names.sort(
            key=lambda name: next((n for n, end in enumerate(order) if name.endswith(end)), len(order))
        )
        figure = new_figure(70 + len(names) * (8 + 17 * len(self.series)))
        axes = figure.add_subplot(xscale="log", xlabel=MEASURES[self.measure.value][1])
        key = [entry for place in range(len(self.series)) for entry in self._draw_series(axes, place, names)]
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.margins(x=0.15)
        axes.grid(axis="x", which="both")
        plain_ticks(axes.xaxis)
        add_heading(figure, "\n".join([*self._heading(), *self._untimed]))
        add_key(figure, key)
        return Picture(figure, "comparison of timings")

    def _heading(self) -> list[str]:
        measure, unit = MEASURES[self.measure.value]
        is_latency, lines = measure.endswith("_us"), []
        rivals = [(stage, one) for one in self.series if (stage := one.chosen(measure))]
        if rivals:
            best, one = (min if is_latency else max)(rivals, key=lambda rival: rival[0][measure])
            amount = f"{number(best[measure])} {'µs' if is_latency else unit}"
            kind = "live" if is_latency else "best"
            lines = [f"Of the {kind} programs, {best['name']} leads with {amount}: {one.label}."]
            if len(self.series) == 1:
                lines = [f"The {kind} program for the goal is {best['name']}, with {amount}."]
        for one in self.series:
            whose = f" ({one.label})" if len(self.series) > 1 else ""
            if not one.chosen(measure):
                lines.append(f"No stage meets the goal{whose}.")
            if any(stage["trial"].replay.was_busy for stage in one.timed):
                lines.append(f"{BUSY}{whose}")
        if len({one.conditions for one in self.series}) > 1:
            lines.append("Their conditions differ, as the key says.")
        return lines

    def _draw_series(self, axes: Axes, place: int, names: list[str]) -> list[tuple[Line2D, str]]:
        series, measure = self.series[place], MEASURES[self.measure.value][0]
        colour, marker = COLOURS[place % len(COLOURS)], MARKERS[place % len(MARKERS)]
        shift = 0.85 * ((place + 0.5) / len(self.series) - 0.5)
        chosen, use = series.chosen(measure), "live" if measure.endswith("_us") else "best"
        for stage in series.timed:
            outcome = use if stage == chosen else outcome_of(stage)
            point = stage[measure], names.index(stage["name"]) + shift
            shape, size = {use: ("*", 13), "lossy": ("x", 6)}.get(outcome, (marker, 6))
            axes.plot(*point, shape, color=colour, mfc=colour if stage["kept"] else "white", markersize=size)
            label = number(stage[measure]) + "".join(f", {note}" for note in _notes(stage, outcome, series))
            text = axes.annotate(label, point, (9, 0), textcoords="offset points", va="center", size=8)
            text.set(color=INK if outcome == use else GREY, bbox={"color": "white", "pad": 0})
        label = f"{series.label}\n{series.conditions}{series.left_out}"
        key = [(Line2D([], [], color=colour, marker=marker, linestyle=""), label)]
        if limit := {"fps": series.goal.fps, "speedup": None}.get(measure, series.goal.deadline_us):
            # Each ladder's dashes fall in the others' gaps, so that equal goals all show.
            line = axes.axvline(limit, color=colour, linestyle=(4 * place, (3, 4 * len(self.series) - 2)))
            words = "its camera: {:,.0f} frames a second" if measure == "fps" else "its deadline: {:,g} µs"
            key.append((line, words.format(limit)))
        return key


def _notes(stage: Mapping[str, Any], outcome: str, series: Series) -> Iterator[str]:
    if outcome != "kept":
        yield "lossy: skips frames" if stage["name"] == "every" else outcome
    if stage["dropped"]:
        yield f"dropped {stage['dropped']:,}"
    elif stage["failure"]:
        yield stage["failure"]
    if stage["name"] in series.stale:
        yield "stale: the kernel has changed"
