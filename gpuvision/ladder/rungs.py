"""A ladder's findings: what each stage did, which program is best, and whether it keeps up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np

from gpuvision.backends import runners
from gpuvision.graph.plan import Plan
from gpuvision.measure.agreement import Difference, Error
from gpuvision.measure.costs import Costs
from gpuvision.measure.tuner import Tuning
from gpuvision.run.program import Program
from gpuvision.run.report import Report

NOISE = 1.03  # a stage must win by this much, since two timings of one program differ by about that


def runs_alike(plan: Plan, other: Plan) -> bool:
    """Whether two plans have the same generated code, launched in the same way."""
    launching = attrgetter("batch", "lanes", "block", "streams", "launch")
    return launching(plan) == launching(other) and runners.source_of(plan) == runners.source_of(other)


@dataclass(frozen=True)
class Goal:
    fps: float | None = None
    deadline_us: float | None = None

    def keeps_up(self, rung: Rung) -> bool:
        """It is fast enough on a recording, and a replay at the camera's rate dropped nothing."""
        return self.fps is None or ((rung.fps or 0) >= self.fps and not (rung.replay and rung.replay.dropped))

    def is_in_time(self, rung: Rung) -> bool:
        """In the replay, nothing was dropped and 99% of the frames met the deadline."""
        if self.deadline_us is None:
            return True
        return (
            rung.replay is not None
            and not rung.replay.dropped
            and rung.replay.late <= rung.replay.frames / 100
        )

    def prefers(self, rung: Rung, other: Rung) -> bool:
        """First the camera's rate, then the deadline, then speed. If neither is in time, the less late."""
        assert rung.fps and other.fps and rung.replay and other.replay
        ours, theirs = ((self.keeps_up(r), self.keeps_up(r) and self.is_in_time(r)) for r in (rung, other))
        if ours != theirs:
            return ours > theirs
        if ours == (True, False):
            return rung.replay.p99_us * NOISE < other.replay.p99_us
        return rung.fps > other.fps * NOISE


def outcome_of(stage: Mapping[str, Any]) -> str:
    """In a word or two, from a rung's fields or from those that `to_dict` gave it."""
    if stage["errors"] is not None:
        return "lossy"
    if stage["reason"]:
        return "no gain" if stage["reason"].endswith("the noise") else "does not apply"
    return "no change" if stage.get("unchanged") else "kept" if stage["kept"] else "not kept"


@dataclass
class Rung:
    """One stage. Its numbers are None where the stage does not apply, and its times None in the emulator."""

    name: str
    program: Program
    cuda_plan: Plan  # the one that ran, or with no GPU the one that would
    costs: Costs | None = None  # of the CUDA plan
    reason: str | None = None  # why the stage does not apply
    difference: Difference | None = None  # from the reference
    errors: dict[str, Error] | None = None  # by field, for a lossy shortcut
    fps: float | None = None
    speedup: float | None = None  # over the baseline
    replay: Report | None = None
    kept: bool = False
    unchanged: bool = False  # the stage applied, but left the code and the knobs as they were

    @property
    def outcome(self) -> str:
        return outcome_of(vars(self))

    @property
    def same(self) -> bool | None:
        return None if self.reason else self.difference is None

    @property
    def plan(self) -> Plan:
        return self.program.plan

    @property
    def source(self) -> str:
        """The code that was timed: CUDA C++ on a GPU and in the emulator, and otherwise Python."""
        return self.program.source

    @property
    def cuda_source(self) -> str:
        return runners.source_of(self.cuda_plan)

    def __repr__(self) -> str:
        return f"<stage {self.name}: {self.outcome}{f', {self.fps:,.0f} fps' if self.fps else ''}>"


@dataclass
class Findings:
    """A `Ladder`, less the ways to show it."""

    backend: str
    hardware: str
    goal: Goal
    frames: int  # how many there were
    checked: int  # how many of them every stage was compared with the reference on
    replay_fps: float | None  # None where each stage was replayed at half of its own speed
    rungs: dict[str, Rung] = field(default_factory=dict)
    cpu: Any = None  # on a GPU, the same ladder on the CPU, of the same class as this one
    tuning: Tuning | None = None  # the `tune` stage's trials
    check: Difference | None = None  # from the function given as `check=`
    check_fields: tuple[str, ...] = ()
    call_shares: dict[str, float] = field(default_factory=dict)  # each gv.call's part of the time
    call_checks: list[str] = field(default_factory=list)  # how their other forms were checked
    one_frame: tuple[np.ndarray, ...] = ()  # of each recording, for `lab.explore` to meter

    def __getitem__(self, stage: str) -> Rung:
        if not isinstance(stage, str) or stage not in self.rungs:
            raise KeyError(f"There is no stage {stage!r}. This ladder has {', '.join(self.rungs)}.")
        return self.rungs[stage]

    def __iter__(self) -> Iterator[Rung]:
        return iter(self.rungs.values())

    def __contains__(self, stage: str) -> bool:
        return stage in self.rungs

    def __len__(self) -> int:
        return len(self.rungs)

    @property
    def top(self) -> Rung:
        """The last stage that was kept on this back end."""
        kept = [rung for rung in self if rung.kept]
        if not kept:
            raise RuntimeError(f"No stage gave the reference's answer: {self['baseline'].difference}")
        return kept[-1]

    @property
    def winner(self) -> Rung:
        return self.cpu.top if self.cpu and self.goal.prefers(self.cpu.top, self.top) else self.top

    @property
    def best(self) -> Program:
        """The best measured program for the goal, on whichever back end won."""
        return self.winner.program

    @property
    def keeps_up(self) -> bool | None:
        """Whether `best` meets `fps` and `deadline_us`. None if there is no goal, or no time was measured."""
        if self.goal == Goal() or self.winner.fps is None:
            return None
        return self.goal.keeps_up(self.winner) and self.goal.is_in_time(self.winner)
