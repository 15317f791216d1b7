"""A ladder in words: as text, as HTML, and as plain data."""

import html
import textwrap
from dataclasses import asdict
from typing import Any

from gpuvision.graph.plan import node_title
from gpuvision.ladder.rungs import Findings, Rung
from gpuvision.measure.agreement import Error
from gpuvision.measure.costs import USUAL_ARCHITECTURE, Costs

MEASURED = ("frames/s", "speed-up", "latency", "99%")
COUNTED = ("launches", "bytes", "registers")
COLUMNS = ("stage", *MEASURED, *COUNTED, "answer", "outcome")
WIDTH = 110
SECOND_CHECK = 'That is a second check: "same" says only that a stage agrees with the pipeline in NumPy.'


def duration(microseconds: float) -> str:
    return f"{microseconds:,.1f} µs" if microseconds < 1000 else f"{microseconds / 1e3:,.1f} ms"


def launches(costs: Costs) -> str:
    return f"1/{1 / costs.launches:,.0f}" if 0 < costs.launches <= 0.5 else f"{costs.launches:.3g}"


def cells(rung: Rung) -> list[str]:
    measured, counted = [""] * len(MEASURED), [""] * len(COUNTED)
    if rung.fps and rung.replay:
        latencies = duration(rung.replay.p50_us), duration(rung.replay.p99_us)
        measured = [f"{rung.fps:,.0f}", f"{rung.speedup:,.1f}×", *latencies]
    if costs := rung.costs:
        counted = [launches(costs), f"{costs.bytes:,}", str(costs.registers or "")]
    answer = {None: "", True: "same", False: "DIFFERS"}[rung.same]
    return [rung.name, *measured, *counted, answer, rung.outcome]


def title(ladder: Findings) -> str:
    program = ladder["baseline"].program
    frame = program.spec.frames[0]
    frames = f"{ladder.frames:,} {frame.dtype} frames of {frame.shape[1]}×{frame.shape[0]}"
    is_timed = ladder.backend != "emulator"
    where = f"Measured on {ladder.hardware}" if is_timed else "Run in the emulator, which gives no times"
    return f"{program.pipeline.name} on {frames}. {where} ({ladder.backend})."


def notes(ladder: Findings) -> list[str]:
    share = "every frame" if ladder.checked == ladder.frames else f"the first {ladder.checked:,} frames"
    calls = ladder["baseline"].plan.graph.calls
    how = "exactly but for a gv.call's tolerance" if any(c.function.tolerance for c in calls) else "exactly"
    lines = [f"Answers are compared with the reference, {how}, on {share}."]
    if ladder.backend != "emulator":
        fps = ladder.replay_fps
        rate = f"{fps:,.0f} frames a second" if fps else "half each stage's own speed"
        lines.append(f"Latency is the median and the 99th percentile in a replay at {rate}.")
    lines.append(
        "Launches and global-memory bytes are for one frame. They are counted from the CUDA plan, not timed."
    )
    if any(rung.costs and rung.costs.registers is None for rung in ladder):
        lines.append('Counting registers needs NVRTC: pip install "gpuvision[nvrtc]".')
    elif ladder.backend != "cuda":
        lines.append(f"Registers are the compiler's count for sm_{USUAL_ARCHITECTURE}.")
    remarks = [f"{rung.name}{said}." for rung in ladder if (said := remark(rung))]
    return [" ".join(lines), *_own_steps(ladder), *ladder.call_checks, *remarks]


def remark(rung: Rung) -> str:
    """What follows a stage's name in a sentence, where its outcome needs one."""
    if rung.reason:
        return f": {rung.reason}"
    if rung.errors is not None:
        changes = [_error(field, error) for field, error in rung.errors.items() if error.changed]
        return f" changed {'; '.join(changes) or 'nothing in these frames'}"
    if rung.difference:
        return f" DIFFERS at {rung.difference}"
    return ": it left the code and the knobs as they were" if rung.unchanged else ""


def _own_steps(ladder: Findings) -> list[str]:
    lines = []
    for name in ladder.call_shares or dict.fromkeys(map(node_title, ladder["batch"].plan.graph.calls)):
        share = f"takes {ladder.call_shares[name]:.0%} of the time" if ladder.call_shares else "is not timed"
        ruled_out = " and ".join(rung.name for rung in ladder if name in (rung.reason or "")) or "no stage"
        lines.append(f"{name} {share}, and rules out {ruled_out}.")
    return lines


def _error(field: str, error: Error) -> str:
    size = f", by up to {error.largest:.3g}" if error.largest > 0 else ""
    return f"{field} in {error.changed:.1%} of frames{size}"


def verdict(ladder: Findings) -> list[str]:
    best, goal, lines = ladder.winner, ladder.goal, []
    if ladder.cpu:
        gpu, cpu = ladder.top, ladder.cpu.top
        lines.append(
            f"The {'CPU' if best is cpu else 'GPU'} wins: {gpu.name} on the GPU does {gpu.fps:,.0f} "
            f"frames a second, and {cpu.name} on the CPU ({ladder.cpu.hardware}) {cpu.fps:,.0f}."
        )
    if best.fps and best.replay:
        lines.append(f"Best: {best.name}, at {best.fps:,.0f} frames a second.")
        report = best.replay
        drops = f"its replay dropped {report.dropped:,} frames of {report.frames + report.dropped:,}"
        if goal.fps:
            status, times = "Keeps up" if goal.keeps_up(best) else "Does NOT keep up", best.fps / goal.fps
            why = f"it has {'only ' if times < 1 else ''}{times:,.2f}× that"
            if report.dropped:
                why = f"{why}, and {drops}" if times < 1 else f"{drops}, though on a recording {why}"
            lines.append(f"{status} with {goal.fps:,.0f} frames a second: {why}.")
        if goal.deadline_us:
            status = "Meets" if goal.is_in_time(best) else "MISSES"
            why = f"{report.late:,} of {report.frames:,} were late"
            why = (
                f"{drops}. Of the rest, {report.late:,} were late" if report.dropped else f"{why}, 0 dropped"
            )
            lines.append(
                f"{status} the {goal.deadline_us:,g} µs deadline for 99% of frames: {why}, and the worst "
                f"took {duration(report.max_us)}."
            )
    elif goal.fps or goal.deadline_us:
        lines.append('There is no verdict without times. Use backend="cpu" or "cuda".')
    if ladder.check:
        lines.append(f"Your function DIFFERS, first at {ladder.check}. {SECOND_CHECK}")
    elif ladder.check_fields:
        lines.append(f"Your function agrees on {', '.join(ladder.check_fields)}.")
    return lines


def _picked(item: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(item, name) for name in names}


def _stage_data(rung: Rung) -> dict[str, Any]:
    replayed = ("frames", "dropped", "late", "p50_us", "p99_us", "p999_us", "max_us")
    errors = {
        field: {"changed": error.changed, "largest": error.largest if error.largest >= 0 else None}
        for field, error in (rung.errors or {}).items()
    }
    return {
        **_picked(rung, "name", "reason", "same", "kept", "unchanged", "fps", "speedup"),
        **_picked(rung.plan, "stages", "batch"),
        "block": rung.cuda_plan.block,
        "replay": rung.replay and _picked(rung.replay, *replayed),
        "errors": rung.errors and errors,
        "costs": rung.costs and asdict(rung.costs),
    }


class Ladder(Findings):
    """Prints as a table. `ladder["fuse"]` is one stage's `Rung`, and `ladder.best` the program to use.

    Example: `{rung.name: rung.fps for rung in gv.optimize(sparks, frames)}`
    """

    @property
    def verdict(self) -> str:
        return " ".join(verdict(self))

    def __repr__(self) -> str:
        rows = [list(COLUMNS), *map(cells, self)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = []
        for row in rows:
            numbers = [cell.rjust(width) for cell, width in zip(row[1:-2], widths[1:-2], strict=True)]
            lines.append("  ".join([row[0].ljust(widths[0]), *numbers, row[-2].ljust(widths[-2]), row[-1]]))
        measured, counted = sum(widths[1:5]) + 6, sum(widths[5:8]) + 4  # with the gaps between columns
        groups = f"{'':{widths[0]}}  {'measured':-^{measured}}  {'CUDA, counted':-^{counted}}"
        prose = [textwrap.fill(text, WIDTH) if text else "" for text in (*notes(self), "", *verdict(self))]
        return "\n".join([title(self), "", groups, *lines, "", *prose]).rstrip()

    def _repr_html_(self) -> str:
        def row(texts: Any, tag: str = "td", style: str = "") -> str:
            sides = ["left", *["right"] * (len(COLUMNS) - 3), "left", "left"]
            pairs = zip(texts, sides, strict=True)
            items = "".join(
                f'<{tag} style="text-align:{side};padding:0.4em">{html.escape(text)}</{tag}>'
                for text, side in pairs
            )
            return f'<tr style="{style}">{items}</tr>'

        def style(rung: Rung) -> str:
            return "font-weight:bold" if rung is self.winner else "" if rung.kept else "opacity:0.65"

        def group(text: str, span: int) -> str:
            return f'<th colspan="{span}" style="text-align:center;border-bottom:1px solid">{text}</th>'

        groups = f"<tr><th></th>{group('measured', 4)}{group('CUDA, counted', 3)}<th></th><th></th></tr>"
        body = "".join(row(cells(rung), style=style(rung)) for rung in self)
        return (
            f"<p>{html.escape(title(self))}</p>"
            # In a narrow window the type shrinks, so that the table does not scroll sideways.
            '<div style="container-type:inline-size">'
            '<table style="font-size:min(1em,1.7cqw)">'
            f"<thead>{groups}{row(COLUMNS, 'th')}</thead><tbody>{body}</tbody></table></div>"
            f"<p><b>{'<br>'.join(map(html.escape, verdict(self)))}</b></p>"
            f"<p><small>{'<br>'.join(map(html.escape, notes(self)))}</small></p>"
        )

    def to_dict(self) -> dict[str, Any]:
        """The table as plain data, ready for JSON."""
        program = self["baseline"].program
        return {
            "format": "gpuvision ladder",
            "version": 1,
            "pipeline": program.pipeline.name,
            "shape": program.spec.frames[0].shape,
            "dtype": program.spec.frames[0].dtype.name,
            **_picked(self, "backend", "hardware", "frames", "checked", "replay_fps"),
            "goal": asdict(self.goal),
            "stages": list(map(_stage_data, self)),
            **_picked(self, "call_shares", "call_checks"),
            "best": self.winner.name,
            "keeps_up": self.keeps_up,
            "verdict": self.verdict,
            "cpu": self.cpu and self.cpu.to_dict(),
        }
