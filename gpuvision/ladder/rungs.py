"""A ladder's findings: what each stage did, which programs to use, and whether they keep up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np

from gpuvision.backends import runners
from gpuvision.graph.plan import Plan
from gpuvision.ladder.goal import NOISE, Goal, Trial
from gpuvision.measure.agreement import Difference, Error
from gpuvision.measure.costs import Costs
from gpuvision.measure.tuner import Tuning
from gpuvision.run.program import Program
from gpuvision.run.report import Report


def runs_alike(plan: Plan, other: Plan) -> bool:
    """Whether two plans have the same generated code, launched in the same way."""
    launching = attrgetter("batch", "lanes", "block", "streams", "launch")
    return launching(plan) == launching(other) and runners.source_of(plan) == runners.source_of(other)


def outcome_of(stage: Mapping[str, Any]) -> str:
    """In a word or two, from a rung's fields or from those that `to_dict` gave it."""
    if stage["errors"] is not None:
        return "lossy"
    if stage["reason"]:
        return "no gain" if stage["reason"].endswith("the noise") else "does not apply"
    return "no change" if stage.get("unchanged") else "kept" if stage["kept"] else "not kept"


@dataclass(eq=False)
class Rung:
    """One stage. Its numbers are None where the stage does not apply, and its times None in the emulator."""

    name: str
    program: Program
    cuda_plan: Plan  # the one that ran, or with no GPU the one that would
    costs: Costs | None = None  # of the CUDA plan
    reason: str | None = None  # why the stage does not apply
    difference: Difference | None = None  # from the reference
    is_checked: bool = True  # not if a step's state may be why it differs
    errors: dict[str, Error] | None = None  # by field, for a lossy shortcut
    fps: float | None = None
    speedup: float | None = None  # over the baseline
    live_fps: float | None = None  # the most that its stream takes
    replay: Report | None = None
    kept: bool = False
    objection: str = ""  # why it was timed and not kept, such as "is slower"
    unchanged: bool = False  # the stage applied, but left the code and the knobs as they were

    @property
    def outcome(self) -> str:
        return outcome_of(vars(self))

    @property
    def trial(self) -> Trial:
        assert self.fps and self.live_fps and self.replay
        return Trial(self.fps, self.live_fps, self.replay)

    @property
    def same(self) -> bool | None:
        return None if self.reason or not self.is_checked else self.difference is None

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
    stateful_steps: str = (
        ""  # the names of those that may keep state, and so answer a frame otherwise next time
    )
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
        cpu_wins = self.cpu and not self.goal.objection(self.cpu.top.trial, self.top.trial)
        return self.cpu.top if cpu_wins else self.top

    @property
    def best(self) -> Program:
        """The best measured program for the goal, on whichever back end won."""
        return self.winner.program

    @property
    def keeps_up(self) -> bool | None:
        """Whether `best` meets `fps` and `deadline_us`. None if there is no goal, or no time was measured."""
        if self.goal == Goal() or self.winner.fps is None:
            return None
        return not self.goal.failure(self.winner.trial)

    @property
    def is_checked(self) -> bool:
        return all(rung.is_checked for rung in self)

    @property
    def contenders(self) -> list[Rung]:
        """Each exact program that was timed, on either back end."""
        timed = [rung for rung in self if rung.fps and rung.errors is None and not rung.unchanged]
        return timed + (self.cpu.contenders if self.cpu else [])

    @property
    def fastest(self) -> Rung:
        """On a recording. That is the winner, unless a faster stage did worse behind the camera."""
        return max(self.contenders, key=lambda rung: rung.trial.fps * (NOISE if rung is self.winner else 1))

    @property
    def soonest(self) -> Rung | None:
        keeping_up = [rung for rung in self.contenders if not self.goal.lag(rung.trial)]
        return min(keeping_up, key=lambda rung: self.goal.delay(rung.trial), default=None)

    @property
    def live(self) -> Program | None:
        """For a stream: the program that answers soonest, of those that keep up with `fps`, or None."""
        return self.soonest.program if self.soonest else None

    @property
    def was_busy(self) -> bool:
        """Whether other programs disturbed any replay."""
        return any(rung.trial.replay.was_busy for rung in self.contenders)
