"""A ladder in words: as text, as HTML, and as plain data."""

import html
import textwrap
from dataclasses import asdict
from typing import Any, NoReturn

from gpuvision.backends.cuda import nvrtc
from gpuvision.graph.plan import node_title
from gpuvision.ladder.rungs import Findings, Rung
from gpuvision.ladder.verdict import duration, verdict
from gpuvision.measure.agreement import Error
from gpuvision.measure.costs import USUAL_ARCHITECTURE, Costs
from gpuvision.measure.registers import LABELS

MEASURED = ("frames/s", "speed-up", "live/s", "latency", "99%", "dropped")
COUNTED = ("launches", "bytes", "registers")
COLUMNS = ("stage", *MEASURED, *COUNTED, "answer", "outcome")
WIDTH = 110
VERSION = 1  # of `to_dict`


def launches(costs: Costs) -> str:
    return f"1/{1 / costs.launches:,.0f}" if 0 < costs.launches <= 0.5 else f"{costs.launches:.3g}"


def cells(ladder: Findings, rung: Rung) -> list[str]:
    measured, counted = [""] * len(MEASURED), [""] * len(COUNTED)
    if rung.fps and rung.replay:
        latencies = duration(rung.replay.p50_us), duration(rung.replay.p99_us)
        rates = f"{rung.fps:,.0f}", f"{rung.speedup:,.1f}×", f"{rung.live_fps:,.0f}"
        measured = [*rates, *latencies, f"{rung.replay.dropped:,}"]
    if costs := rung.costs:
        counted = [launches(costs), f"{costs.bytes:,}", costs.registers_shown]
    answer = {None: "", True: "same", False: "DIFFERS"}[rung.same] if rung.is_checked else "unchecked"
    outcome = f"{rung.outcome}: {rung.objection.removeprefix('is ')}" if rung.objection else rung.outcome
    if rung.fps and (uses := ["best"] * (rung is ladder.winner) + ["live"] * (rung is ladder.soonest)):
        outcome += f" ({', '.join(uses)})"
    return [rung.name, *measured, *counted, answer, outcome]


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
        lines.append("frames/s is on a recording, and live/s is the most that a stream takes.")
        lines.append(f"The median latency, its 99th percentile and the drops are from a replay at {rate}.")
    lines.append(
        "Launches and global-memory bytes are for one frame. They are counted from the CUDA plan, not timed."
    )
    counted = [rung.costs for rung in ladder if rung.costs]
    if any(costs.registers for costs in counted) and ladder.backend != "cuda":
        lines.append(f"Registers are the compiler's count for sm_{USUAL_ARCHITECTURE}.")
    lines += filter(None, dict.fromkeys(LABELS[costs.origin] for costs in counted))
    if any(costs.registers is None for costs in counted):
        lines.append(f"Counting registers needs NVRTC. {nvrtc.how_to_install()}")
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
    for name in ladder.call_shares or dict.fromkeys(map(node_title, ladder["baseline"].plan.graph.calls)):
        share = f"takes {ladder.call_shares[name]:.0%} of the time" if ladder.call_shares else "is not timed"
        ruled_out = " and ".join(rung.name for rung in ladder if name in (rung.reason or "")) or "no stage"
        lines.append(f"{name} {share}, and rules out {ruled_out}.")
    return lines


def _error(field: str, error: Error) -> str:
    size = f", by up to {error.largest:.3g}" if error.largest > 0 else ""
    return f"{field} in {error.changed:.1%} of frames{size}"


def _picked(item: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(item, name) for name in names}


def _stage_data(rung: Rung) -> dict[str, Any]:
    counts = ("frames", "dropped", "late", "fell_behind", "was_busy")
    latencies = ("p50_us", "p99_us", "p999_us", "max_us")
    errors = {
        field: {"changed": error.changed, "largest": error.largest if error.largest >= 0 else None}
        for field, error in (rung.errors or {}).items()
    }
    return {
        **_picked(rung, "name", "reason", "same", "kept", "objection", "unchanged"),
        **_picked(rung, "fps", "speedup", "live_fps"),
        **_picked(rung.plan, "stages", "batch"),
        "block": rung.cuda_plan.block,
        "replay": rung.replay and _picked(rung.replay, *counts, *latencies),
        "errors": rung.errors and errors,
        "costs": rung.costs and asdict(rung.costs),
    }


class Ladder(Findings):
    """Prints as a table. `ladder["fuse"]` is one stage's `Rung`. Run `ladder.best`, and stream `ladder.live`.

    Example: `{rung.name: rung.fps for rung in gv.optimize(sparks, frames)}`
    """

    @property
    def verdict(self) -> str:
        return " ".join(verdict(self))

    def save(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A ladder holds many programs. Write ladder.best.save(path), or ladder.to_dict().")

    def run(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A ladder holds many programs. Write ladder.best.run(frames).")

    def stream(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "A ladder holds many programs. Write ladder.live.stream(). If none keeps up, ladder.live is None."
        )

    def __repr__(self) -> str:
        rows = [list(COLUMNS), *(cells(self, rung) for rung in self)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = []
        for row in rows:
            numbers = [cell.rjust(width) for cell, width in zip(row[1:-2], widths[1:-2], strict=True)]
            lines.append("  ".join([row[0].ljust(widths[0]), *numbers, row[-2].ljust(widths[-2]), row[-1]]))
        spans = widths[1 : 1 + len(MEASURED)], widths[1 + len(MEASURED) : -2]
        measured, counted = (sum(span) + 2 * (len(span) - 1) for span in spans)  # with the gaps
        groups = f"{'':{widths[0]}}  {'measured':-^{measured}}  {'CUDA, counted':-^{counted}}"
        prose = [textwrap.fill(text, WIDTH) if text else "" for text in (*notes(self), "", *verdict(self))]
        return "\n".join([title(self), "", groups, *lines, "", *prose]).rstrip()

    def _repr_html_(self) -> str:
        def row(texts: Any, tag: str = "td", style: str = "") -> str:
            sides = ["left", *["right;white-space:nowrap"] * (len(COLUMNS) - 3), "left", "left"]
            pairs = zip(texts, sides, strict=True)
            items = "".join(
                f'<{tag} style="text-align:{side};padding:0.4em 0.3em">{html.escape(text)}</{tag}>'
                for text, side in pairs
            )
            return f'<tr style="{style}">{items}</tr>'

        def style(rung: Rung) -> str:
            is_chosen = rung in (self.winner, self.soonest)
            return "font-weight:bold" if is_chosen else "" if rung.kept else "opacity:0.65"

        def group(text: str, span: int) -> str:
            return f'<th colspan="{span}" style="text-align:center;border-bottom:1px solid">{text}</th>'

        spans = group("measured", len(MEASURED)) + group("CUDA, counted", len(COUNTED))
        groups = f"<tr><th></th>{spans}<th></th><th></th></tr>"
        body = "".join(row(cells(self, rung), style=style(rung)) for rung in self)
        return (
            f"<p>{html.escape(title(self))}</p>"
            # In a narrow window the type shrinks, so that the table does not scroll sideways.
            '<div style="container-type:inline-size">'
            '<table style="font-size:min(1em,1.5cqw)">'
            f"<thead>{groups}{row(COLUMNS, 'th')}</thead><tbody>{body}</tbody></table></div>"
            f"<p><b>{'<br>'.join(map(html.escape, verdict(self)))}</b></p>"
            f"<p><small>{'<br>'.join(map(html.escape, notes(self)))}</small></p>"
        )

    def to_dict(self) -> dict[str, Any]:
        """The table as plain data, ready for JSON."""
        program = self["baseline"].program
        return {
            "format": "gpuvision ladder",
            "version": VERSION,
            "pipeline": program.pipeline.name,
            "shape": program.spec.frames[0].shape,
            "dtype": program.spec.frames[0].dtype.name,
            **_picked(self, "backend", "hardware", "frames", "checked", "replay_fps"),
            "goal": asdict(self.goal),
            "stages": list(map(_stage_data, self)),
            **_picked(self, "call_shares", "call_checks"),
            "best": self.winner.name,
            "live": self.soonest and self.soonest.name,
            "keeps_up": self.keeps_up,
            "verdict": self.verdict,
            "cpu": self.cpu and self.cpu.to_dict(),
        }
