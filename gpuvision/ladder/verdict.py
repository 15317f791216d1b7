"""A ladder's verdict: which program to give recordings, which a live camera, and whether that keeps up."""

from gpuvision.ladder.goal import HEADROOM, Goal, Trial
from gpuvision.ladder.rungs import Findings, Rung
from gpuvision.run.report import BUSY, Report

SECOND_CHECK = 'That is a second check: "same" says only that a stage agrees with the pipeline in NumPy.'


def duration(microseconds: float) -> str:
    return f"{microseconds:,.1f} µs" if microseconds < 1000 else f"{microseconds / 1e3:,.1f} ms"


def verdict(ladder: Findings) -> list[str]:
    lines = []
    if ladder.cpu:
        gpu, cpu = ladder.top, ladder.cpu.top
        lines.append(
            f"The {'CPU' if ladder.winner is cpu else 'GPU'} wins: {gpu.name} on the GPU does {gpu.fps:,.0f} "
            f"frames a second, and {cpu.name} on the CPU ({ladder.cpu.hardware}) {cpu.fps:,.0f}."
        )
    if ladder.contenders:
        lines += [_for_recordings(ladder), *_for_a_camera(ladder), *[BUSY] * ladder.was_busy]
    elif ladder.goal != Goal():
        lines.append('There is no verdict without times. Use backend="cpu" or "cuda".')
    if ladder.stateful_steps:
        lines.append(_about_state(ladder))
    if ladder.check:
        lines.append(f"Your function DIFFERS, first at {ladder.check}. {SECOND_CHECK}")
    elif ladder.check_fields:
        where = "" if ladder.is_checked else f", in the reference's run of {ladder.checked:,} frames"
        lines.append(f"Your function agrees on {', '.join(ladder.check_fields)}{where}.")
    return lines


def _about_state(ladder: Findings) -> str:
    steps = ladder.stateful_steps
    afresh = "The ladder gave it these frames many times, so reset that state before real work."
    if ladder.is_checked:
        return f"{steps} may keep state. {afresh} If it keeps none, give gv.call pure=True."
    return f"The stages CANNOT be checked, since {steps} may keep state, and its answers changed. {afresh}"


def _named(ladder: Findings, rung: Rung) -> str:
    return f"{rung.name} on the {'GPU' if rung in list(ladder) else 'CPU'}" if ladder.cpu else rung.name


def _for_recordings(ladder: Findings) -> str:
    rung = ladder.fastest
    said = f"For recordings, {_named(ladder, rung)} is fastest, at {rung.fps:,.0f} frames a second"
    if rung is ladder.winner:
        return f"{said}: use ladder.best."
    program = f'ladder{"" if rung in list(ladder) else ".cpu"}["{rung.name}"].program'
    best = _named(ladder, ladder.winner)
    return f"{said}: use {program}. It does worse behind the camera, so ladder.best is {best}."


def _for_a_camera(ladder: Findings) -> list[str]:
    goal, rung = ladder.goal, ladder.soonest or max(ladder.contenders, key=lambda rung: rung.trial.live_fps)
    name, trial = _named(ladder, rung), rung.trial
    soon = f"in a median of {duration(trial.replay.p50_us)}: use ladder.live"
    if goal.fps is None:
        said = f"{name} takes up to {trial.live_fps:,.0f} frames a second, and answers soonest, {soon}"
    elif ladder.soonest:
        said = f"{name} keeps up with {goal.fps:,.0f} frames a second, and could take "
        said += f"{trial.live_fps / goal.fps:,.2f}× that. It answers soonest, {soon}"
    else:
        said = f"NO stage keeps up with {goal.fps:,.0f} frames a second. "
        said += f"The nearest is {name}, {_shortfall(trial, goal.fps)}"
    lines = [f"For a live camera, {said}."]
    if goal.deadline_us:
        report, status = trial.replay, "meets" if goal.is_in_time(trial) else "MISSES"
        lines.append(
            f"It {status} the {goal.deadline_us:,g} µs deadline for 99% of frames: it {drops(report)}, "
            f"{report.late:,} were late, and the worst took {duration(report.max_us)}."
        )
    return lines


def _shortfall(trial: Trial, fps: float) -> str:
    times = trial.live_fps / fps
    said = f"which can take {times:,.2f}× that, where {HEADROOM}× is needed to make up for pauses"
    if times >= HEADROOM:
        said = f"which took {times:,.2f}× that for a moment"
    if trial.replay.dropped:
        return f"{said}. Its replay {drops(trial.replay)}"
    return f"{said}. Its replay fell behind" if trial.replay.fell_behind else said


def drops(report: Report) -> str:
    return f"dropped {report.dropped:,} of {report.frames + report.dropped:,} frames"
