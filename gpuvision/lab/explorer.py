"""`explore`: step through a ladder, one stage at a time."""

import html
import math
import statistics
import textwrap
from dataclasses import dataclass
from functools import cache

import ipywidgets as widgets
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from gpuvision.backends.runners import source_of
from gpuvision.lab import diagrams, differences, stages
from gpuvision.lab.chart_parts import axes_at, expect, row_of, shortened
from gpuvision.lab.panel import Panel, picture_box
from gpuvision.lab.pictures import BLUE, GREY, INK, PALE, RED, WIDTH, Picture, duration, new_figure, styled
from gpuvision.ladder import Ladder, Rung

LEXERS = {"CUDA": "cuda", "CPU": "python"}
COUNTS_PIXELS, HEADER_PIXELS, LINE_PIXELS = 78, 100, 15
STILL_LINES = 14
WIDEST_SPREAD = 5  # past this, a linear axis would squeeze the camera's line or most bars against its end


def explore(ladder: Ladder, stage: str = "baseline", *, meter: bool = False) -> "Explorer":
    """Step through the stages: each one's idea, kernels, counted costs, measured time and change of source.

    `meter`, or the box of that name, runs one frame in the emulator and shows what `gv.meter` counts.

    Example: `lab.explore(gv.optimize(sparks, frames, fps=20_000), "fuse")`
    """
    expect(ladder, Ladder, "explore takes a ladder, as in lab.explore(gv.optimize(pipeline, frames))")
    return Explorer(ladder, ladder[stage].name, meter)


@dataclass(frozen=True)
class Step:
    """One stage in one language, beside the stage that it was added to."""

    rung: Rung
    before: Rung | None
    language: str

    def source_lines(self, *, whole: bool) -> tuple[str, list[differences.Line]]:
        """A heading, and the lines to go under it."""
        plan = stages.plan_of(self.rung, self.language)
        old_plan = stages.plan_of(self.before or self.rung, self.language)
        source, old_source = source_of(plan), source_of(old_plan)
        heading = f"{self.language} source"
        if self.before:
            how = (
                "unchanged"
                if source == old_source
                else "with + on what differs"
                if whole
                else "as it differs"
            )
            heading += f", {how} from {self.before.name}"
        heading = "   |   ".join([heading, *stages.launch_changes(old_plan, plan)])
        return heading, differences.difference(old_source, source, whole=whole)


class Explorer(Panel):
    """Made by `explore`. Its controls are `stage`, `language`, `whole` and `metered`."""

    def __init__(self, ladder: Ladder, stage: str, meter: bool) -> None:
        super().__init__()
        self.ladder = ladder
        self.stage = widgets.SelectionSlider(
            options=list(ladder.rungs), value=stage, description="Stage", layout={"flex": "1 1 300px"}
        )
        self.stage.style.description_width = "40px"
        self.language = widgets.ToggleButtons(options=list(LEXERS), style={"button_width": "70px"})
        self.whole = widgets.Checkbox(description="Whole source", indent=False, layout={"width": "130px"})
        self.metered = widgets.Checkbox(meter, description="Meter", indent=False, layout={"width": "75px"})
        self.counts, self.details = widgets.HTML(), widgets.HTML()
        self.idea, self.chart, self.source = widgets.HTML(), picture_box(), widgets.HTML()
        self._chart_of = cache(self._chart)
        self._meter_of = cache(lambda stage: stages.metered(ladder, ladder[stage]))
        self._rows = max(len(ladder), *(diagrams.rows_of(rung.cuda_plan) for rung in ladder))

        # The slider lies between what it changes, so that a small screen shows it with either.
        controls = row_of(self.stage, self.language, self.whole, self.metered)
        self.children = (self.idea, self.chart, controls, self.error, self.source, self.counts, self.details)
        self.on_change(self._show, self.stage, self.language, self.whole, self.metered)
        self._show()

    @property
    def step(self) -> Step:
        rung = self.ladder[self.stage.value]
        return Step(rung, stages.built_on(self.ladder, rung, self.language.value), self.language.value)

    def _show(self) -> None:
        step = self.step
        headline, *paragraphs = map(html.escape, stages.idea(step.rung))
        title = f"<b>{html.escape(step.rung.name)}</b>: {headline}"
        # A fixed height, so that the slider does not jump while it moves.
        self.idea.value = (
            '<div style="line-height:1.35;height:118px;overflow-y:auto">'
            f'<div style="font-size:1.3em">{title}</div>'
            f"<b>{html.escape(stages.outcome(step.rung))}</b><br>{''.join(paragraphs[:1])}</div>"
        )
        self.details.value = f'<div style="line-height:1.35;opacity:0.75">{" ".join(paragraphs[1:])}</div>'
        self.chart.value = self._chart_of(step.rung.name, step.language)
        heading, lines = step.source_lines(whole=self.whole.value)
        self.source.value = (
            f"<b>{html.escape(heading)}</b>{differences.as_html(lines, LEXERS[step.language])}"
        )
        self.counts.value = ""  # the last stage's, while this one's are counted
        if table := self._table():
            widest = 0.62 * max(map(len, table.splitlines()))  # in font sizes, so that it shrinks to fit
            style = f"font:min(11.5px,{100 / widest:.2f}cqw)/1.4 monospace;margin:0 0 8px"
            table = f'<pre style="{style}">{html.escape(table)}</pre>'
            self.counts.value = f'<div style="container-type:inline-size">{table}</div>'

    def _table(self) -> str:
        return self._meter_of(self.stage.value) if self.metered.value else ""

    @property
    def _chart_pixels(self) -> int:
        return self._rows * diagrams.ROW_PIXELS + 40 + COUNTS_PIXELS

    @styled()
    def _chart(self, stage: str, language: str) -> bytes:
        figure = new_figure(self._chart_pixels, fits_labels=False)
        self._draw_chart(figure, self.ladder[stage], language, top=0)
        return Picture(figure, "chart of a stage").png

    def _draw_chart(self, figure: Figure, rung: Rung, language: str, top: int) -> None:
        height = self._rows * diagrams.ROW_PIXELS
        plan = stages.plan_of(rung, language)
        diagrams.draw_plan(axes_at(figure, 8, top + 28, 440, height), plan, self._rows)
        _draw_times(axes_at(figure, 565, top + 28, 295, height - 54), self.ladder, rung)
        counts = axes_at(figure, 8, top + height + 58, WIDTH - 16, COUNTS_PIXELS - 28)
        _draw_counts(counts, rung, stages.built_on(self.ladder, rung, "CUDA"))

    @styled()
    def still(self) -> Picture:
        step = self.step
        heading, lines = step.source_lines(whole=False)
        if len(lines) > STILL_LINES:
            lines[STILL_LINES - 1 :] = [differences.Line("…", "the live widget has the rest")]
        lines += [differences.Line(" ", text) for text in self._table().splitlines()]
        source_top = HEADER_PIXELS + self._chart_pixels + 22
        figure = new_figure(source_top + len(lines) * LINE_PIXELS + 6, fits_labels=False)

        header = axes_at(figure, 8, 6, WIDTH - 16, HEADER_PIXELS - 10)
        header.set_axis_off()
        headline, *paragraphs = stages.idea(step.rung)
        header.text(0, 1, f"{step.rung.name}: {headline}", size=13, weight="bold", va="top")
        header.text(0, 0.72, textwrap.fill("".join(paragraphs[:1]), 130, max_lines=3), va="top", size=8.5)
        header.text(0, 0.2, textwrap.fill(stages.outcome(step.rung), 120, max_lines=2), va="top", color=BLUE)
        self._draw_chart(figure, step.rung, step.language, top=HEADER_PIXELS + 8)
        source = axes_at(figure, 8, source_top, WIDTH - 16, len(lines) * LINE_PIXELS)
        source.set_title(shortened(heading, 112), pad=4, size=9.5 if len(heading) < 100 else 8.5)
        differences.draw(source, lines)
        return Picture(figure, f"explore, at {step.rung.name}")


def _draw_times(axes: Axes, ladder: Ladder, chosen: Rung) -> None:
    times = {rung.name: 1e6 / rung.fps for rung in ladder if rung.fps}
    if not times:
        axes.set_axis_off()
        axes.text(0.5, 0.5, "The emulator gives no times.", ha="center", color=GREY)
        return
    hardware = shortened(ladder.hardware, 30)
    where = "a BUSY machine" if ladder.was_busy else "the GPU" if ladder.backend == "cuda" else "the CPU"
    axes.set_title(f"Measured on {where}: {hardware}", loc="right", color=RED if ladder.was_busy else INK)
    start = _lay_out_times(axes, list(times.values()), 1e6 / ladder.goal.fps if ladder.goal.fps else None)
    for row, rung in enumerate(ladder):
        time = times.get(rung.name, 0)
        colour = BLUE if rung is chosen else PALE
        axes.barh(
            row, time, 0.68, facecolor=colour if rung.kept else "white", edgecolor=colour, linewidth=1.2
        )
        loser = "" if rung.kept else f", {rung.outcome}"
        label = duration(time) + loser if time else rung.outcome if rung.reason else "DIFFERS"
        text = axes.annotate(
            label, (time or start, row), (4, 0), textcoords="offset points", va="center", size=8
        )
        text.set(color=INK if rung is chosen else GREY, bbox={"color": "white", "pad": 0.5}, zorder=4)
    axes.set_yticks(range(len(ladder)), list(ladder.rungs))
    axes.get_yticklabels()[list(ladder.rungs).index(chosen.name)].set(weight="bold", color=BLUE)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(ladder) - 0.4, -0.6)


def _lay_out_times(axes: Axes, times: list[float], budget: float | None) -> float:
    """The time axis, with room for the bars' labels, and the camera's line. Gives where it starts."""
    label, longest, usual = "µs a frame", max(*times, budget or 0), statistics.median(times)
    if longest > WIDEST_SPREAD * min(budget or math.inf, 2 * usual):
        start = min(*times, budget or math.inf) / 2
        axes.set(xscale="log", xlim=(start, start * (longest / start) ** 1.6))
        axes.xaxis.set_major_locator(LogLocator(numticks=5))
        axes.xaxis.set(major_formatter=lambda time, _: f"{time:,.10g}", minor_formatter=NullFormatter())
        label += ", on a log scale"
    else:
        axes.set_xlim(start := 0, longest * 1.75)
        axes.locator_params(axis="x", nbins=4)
    if budget:
        axes.axvline(budget, color=RED, linestyle="--", linewidth=1.2, zorder=3)
        label += f"\nThe camera allows {duration(budget)} (dashed)"
    axes.set_xlabel(label)
    return start


def _draw_counts(axes: Axes, rung: Rung, before: Rung | None) -> None:
    axes.set_axis_off()
    now, earlier = stages.counts(rung), stages.counts(before)
    axes.set_title("Counted from the CUDA plan, not timed" if now else "No CUDA costs were counted", pad=2)
    for place, (what, count) in enumerate(now.items()):
        has_changed = earlier.get(what, count) != count
        text = f"{earlier[what]} → {count}" if has_changed else count
        axes.text(
            place / len(now), 0.5, text, size=min(13, 230 / len(text)), color=BLUE if has_changed else INK
        )
        axes.text(place / len(now), 0.16, what, size=8.5, color=GREY)
