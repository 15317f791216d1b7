"""The workflow itself: apply a stage, check it, time it, and keep it if it wins."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from gpuvision import workflow
from gpuvision.backends import runners
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.progress import Say, status_line
from gpuvision.backends.common.results import Result
from gpuvision.backends.cuda.calls import is_on_device
from gpuvision.backends.cuda.device import open_gpu
from gpuvision.backends.cuda.emulator import open_emulator
from gpuvision.backends.cuda.interface import Device
from gpuvision.errors import BackendUnavailable
from gpuvision.graph.plan import Plan, node_title
from gpuvision.ladder import calls
from gpuvision.ladder.goal import Goal
from gpuvision.ladder.rungs import Rung, runs_alike
from gpuvision.ladder.table import Ladder
from gpuvision.measure import timing
from gpuvision.measure.agreement import compare_with_function, first_difference, measure_errors
from gpuvision.measure.costs import count_costs
from gpuvision.measure.hardware import hardware
from gpuvision.measure.tuner.tuning import BUDGET, Tuning
from gpuvision.run.auto import unless_gpu_fails
from gpuvision.run.engines import open_engine
from gpuvision.run.parameters import guarding_names, positive
from gpuvision.run.pipeline import Pipeline
from gpuvision.run.program import Program
from gpuvision.run.replay import live_rate, replay
from gpuvision.run.saved_plans import PlanSpec
from gpuvision.workflow import tune
from gpuvision.workflow.batch import worthwhile_frames

# How much of a recording each stage is checked on. The reference is slow, and the emulator slower.
SAMPLE_FRAMES, SAMPLE_PIXELS, EMULATED_PIXELS = 2000, 2**25, 2**18
TRIAL_S = 0.01
ALL_THE_TIME = 0.9  # where the user's own steps take this share, a search of our knobs is not worth its time
REPLAY_S, REPLAY_FRAMES = 0.25, 8

Check = Callable[..., Any]  # the user's own function of one frame


@guarding_names
def optimize(
    pipeline: Pipeline,
    /,
    *recordings: Any,
    fps: float | None = None,
    deadline_us: float | None = None,
    check: Check | None = None,
    tolerance: float = 1e-5,
    crop: Mapping[str, int] | None = None,
    every: int | None = None,
    stage: str = "tune",
    backend: str = "auto",
    threads: int | None = None,
    sample: int | None = None,
    progress: bool = True,
    **parameters: Any,
) -> Ladder:
    """Take a pipeline through every stage. Each is checked against the reference, timed, and kept if it wins.

    `fps` is the camera's rate, and `deadline_us` how soon each frame's answer is needed. Stages are checked
    on the first `sample` frames, by default up to 2,000. `check` is your existing per-frame function: it
    is compared with the best program on every frame, and floats may differ by `tolerance` of their size.
    `stage` is the last one to try. Run `ladder.best` on recordings, and stream `ladder.live`.

    Two lossy shortcuts are tried on request, and shown with their measured error. Neither becomes `best`:
    `crop=dict(left=20, top=20, right=80, bottom=80)`, and `every=2` for every second frame.

    Example: `ladder = gv.optimize(sparks, frames, fps=20_000, deadline_us=200)`
    """
    if not isinstance(pipeline, Pipeline):
        raise TypeError("optimize takes a pipeline first. Put @gv.pipeline above the function.")
    for name, number in (("fps", fps), ("deadline_us", deadline_us), ("sample", sample), ("every", every)):
        positive(name, number)
    stages = workflow.up_to(stage)
    is_auto, backend = backend == "auto", runners.resolve(backend)
    if backend == "reference":
        raise ValueError('The reference has no stages. Choose backend="cpu", "cuda" or "emulator".')
    frames = pipeline.check_recordings(recordings)
    for recording in frames:
        recording.refuse_colour()
    if not frames[0].count:
        raise ValueError("optimize needs at least one frame.")

    pixels = EMULATED_PIXELS if backend == "emulator" else SAMPLE_PIXELS
    count = sample or min(SAMPLE_FRAMES, max(pixels // (frames[0].shape[0] * frames[0].shape[1]), 2))
    some = [recording.clip(0, int(count)) for recording in frames]
    spec = PlanSpec.default(frames, "reference", threads)
    spec = replace(spec, deadline_us=deadline_us and float(deadline_us))

    with status_line(progress) as say:
        say("running the reference")
        reference = Program(pipeline, spec, parameters).held()
        climb = _Climb(reference, Goal(fps, deadline_us), some, stages, say)
        check = check and _tried_early(check, climb.expected, [clip.data for clip in some])
        cropped = Program(pipeline.cropped(**crop), spec, parameters).held() if crop else reference
        reference.checks_gpu = cropped.checks_gpu = False
        on = partial(climb.ladder, frames=frames[0].count)
        if is_auto and backend == "cuda":
            ladder = unless_gpu_fails(pipeline.name, lambda: on("cuda")) or on("cpu")
        else:
            ladder = on(backend)
        if crop:
            climb.try_shortcut(ladder, "crop", cropped, 1)
        if every:
            climb.try_shortcut(ladder, "every", reference, int(every))
        if ladder.backend == "cuda":
            ladder.cpu = on("cpu")
        if check is not None:
            _compare(ladder, check, climb.answers(ladder, frames), tolerance)
    reference.executables.is_held = cropped.executables.is_held = False  # from now on, as any other program
    return ladder


def _tried_early(check: Check, expected: Result, some: Sequence[np.ndarray]) -> Check:
    """A mistake in `check` shows before the long climb. It may keep state, so frame 0 is not given twice."""
    answers = [check(*(frames[0].copy() for frames in some))]
    compare_with_function(expected, lambda *_: answers[0], [frames[:1] for frames in some], 0)
    return lambda *frames: answers.pop() if answers else check(*frames)


class _Climb:
    def __init__(
        self, reference: Program, goal: Goal, sample: Sequence[Frames], stages: Sequence[str], say: Say
    ) -> None:
        self.reference, self.goal, self.sample, self.stages, self.say = reference, goal, sample, stages, say
        self.expected = self.in_python = reference.run(*sample)
        self.calls = reference.plan.graph.calls
        # The reference has one frame in a batch, and a library may round a larger one otherwise.
        self.tolerance = max((c.function.tolerance for c in self.calls if c.function.is_batched), default=0.0)
        self.many = timing.repeated([clip.data for clip in sample])
        self.replay_fps = goal.fps or (goal.deadline_us and 1e6 / goal.deadline_us)

    def ladder(self, backend: str, frames: int) -> Ladder:
        ladder = Ladder(backend, hardware(backend), self.goal, frames, self.expected.frames, self.replay_fps)
        ladder.one_frame = tuple(np.array(clip.data[clip.count // 2][None]) for clip in self.sample)
        ladder.stateful_steps = " and ".join(map(node_title, self.reference.plan.graph.in_order_calls))
        self._check_calls(ladder)
        kept = self.reference.variant(backend=backend)
        for stage in self.stages:
            kept = self._try(ladder, stage, stage, kept)
            if stage == "batch" and ladder.backend != "emulator":
                kept = self._retry(ladder, kept)
                if self.calls:  # now, since a resident kernel would hide its parts
                    ladder.call_shares = calls.shares_of_time(kept, [clip.data for clip in self.sample])
        return ladder

    def _check_calls(self, ladder: Ladder) -> None:
        """A kernel is checked in the emulator whatever the back end, since only that sees a race."""
        self.expected = self.in_python
        devices: list[Device] = [open_gpu()] if ladder.backend == "cuda" else []
        if any(call.function.cuda for call in self.calls):
            try:
                devices.insert(0, open_emulator())
            except BackendUnavailable as cause:
                ladder.call_checks.append(f"No cuda= kernel was checked for races. {cause}")
        for device in devices:
            if not (checked := [call for call in self.calls if is_on_device(call, device)]):
                continue
            self.say(f"checking your own steps in the {device.name}")
            runs_the_stages = device.has_clock or ladder.backend == "emulator"
            few = max(EMULATED_PIXELS // (self.sample[0].shape[0] * self.sample[0].shape[1]), 2)
            sample = self.sample if runs_the_stages else [clip.clip(0, few) for clip in self.sample]
            found = calls.run_checked(self.reference, sample, device)
            self.expected = found if runs_the_stages else self.expected
            ladder.call_checks += [calls.agreement(call, found.frames, device) for call in checked]
        if self.tolerance:
            ladder.call_checks.append(
                f"Floats may differ by {self.tolerance:g} of their size, the tolerance of a batched gv.call."
            )

    def _retry(self, ladder: Ladder, kept: Program) -> Program:
        """While each frame pays for its own calls, other gains can hide. So the losers get a second try."""
        for rung in list(takewhile(lambda rung: rung is not ladder.top, ladder)):
            if rung.fps and rung.name not in ladder.top.plan.stages:
                kept = self._try(ladder, again := f"{rung.name} again", rung.name, kept)
                if not ladder[again].kept and ladder[again].fps:
                    del ladder.rungs[again]
        return kept

    def _try(self, ladder: Ladder, name: str, stage: str, kept: Program) -> Program:
        """Add a stage to the program so far. Returns the program to carry on from."""
        self.say(f"{name} on {ladder.backend}: compiling")
        knobs = {"batch": self._batch_size(kept)} if stage == "batch" else {}
        program = kept.variant(kept.spec.adding(stage, **knobs))
        reason = program.plan.skipped.get(stage)
        if stage == "tune" and not reason:
            program, reason = self._search(ladder, program)
        stages = workflow.up_to(stage if name == stage else "batch")
        if stage == "tune" and any(other.kept for other in ladder):  # it searches round what was kept
            stages = (*ladder.top.cuda_plan.stages, stage)
        cuda_plan = self._cuda_plan(program, stages)
        rung = ladder.rungs[name] = Rung(name, program, cuda_plan, reason=reason)
        is_skipped_on_cuda = name == stage and stage in cuda_plan.skipped
        if not is_skipped_on_cuda and (stage != "tune" or ladder.backend == "cuda"):
            rung.costs = count_costs(cuda_plan)
        if rung.reason:
            return kept

        rung.unchanged = stage != "baseline" and runs_alike(program.plan, kept.plan)
        rung.difference = first_difference(program.run(*self.sample), self.expected, self.tolerance)
        if rung.difference and ladder.stateful_steps:  # the step has seen these frames before
            rung.difference, rung.is_checked = None, False
        if rung.difference is None and ladder.backend == "emulator":
            rung.kept = stage != "persist" or self.goal.deadline_us is not None
        elif rung.difference is None:
            self.say(f"{name} on {ladder.backend}: timing")
            self._time(ladder, rung)
            if any(other.kept for other in ladder) and not rung.unchanged:
                rung.objection = self.goal.objection(rung.trial, ladder.top.trial)
            rung.kept = not rung.unchanged and not rung.objection
        return program if rung.kept else kept

    def _search(self, ladder: Ladder, program: Program) -> tuple[Program, str | None]:
        """The search that `tune=True` spreads over real calls, all at once. Also says if it found nothing."""
        if ladder.backend == "emulator":
            return program, "it compares times, and the emulator has none"
        if ladder.stateful_steps:
            return program, f"no trial is made of {ladder.stateful_steps}, which may keep state"
        if sum(ladder.call_shares.values()) > ALL_THE_TIME:
            return program, f"nearly all the time is in {', '.join(ladder.call_shares)}"
        knobs, plan = tune.knobs(program.plan), program.plan
        if self.goal.deadline_us and "batch" in knobs:
            knobs["batch"] = [frames for frames in knobs["batch"] if frames <= plan.batch]
        ladder.tuning = tuning = Tuning(knobs, tune.setting_of(plan), "hill_climb")
        in_flight = 2 * max(knobs.get("batch", [plan.batch])) * plan.lanes
        count = max(in_flight, min(int((ladder.top.fps or 0) * TRIAL_S), len(self.many[0])))
        frames = [recording[:count] for recording in timing.repeated(self.many, count)]
        tuned = program.variant()
        tuned.tuning = tuning
        while not tuning.is_done:
            if len(tuning.trials) % 20 == 0:
                self.say(f"tune on {ladder.backend}: {len(tuning.trials)} of {BUDGET} trials")
            tuned.run(*frames)
        if tuning.best == tuning.default:
            return program, f"in {BUDGET} trials, no setting beat the default by more than the noise"
        return program.with_knobs(tuning.best), None

    def try_shortcut(self, ladder: Ladder, name: str, shortcut: Program, every: int) -> None:
        """A frame that is left out gets the answer of the last one that was run."""
        self.say(f"{name}: measuring its error")
        program = shortcut.variant(ladder.top.program.spec)
        cuda_plan = self._cuda_plan(program, ladder.top.cuda_plan.stages)
        costs = count_costs(cuda_plan) if every == 1 else None
        rung = ladder.rungs[name] = Rung(name, program, cuda_plan, costs)
        if not ladder.is_checked:
            rung.reason = f"its error cannot be measured, since {ladder.stateful_steps} keeps state"
            return
        result = program.run(*(clip.clip(0, clip.count, every) for clip in self.sample))
        last_run = np.arange(self.expected.frames) // every
        result = Result({field: result[field][last_run] for field in result}, len(last_run), result.backend)
        rung.difference = first_difference(result, self.expected)
        rung.errors = measure_errors(result, self.expected)
        if ladder.backend != "emulator":
            self._time(ladder, rung, every)

    def answers(self, ladder: Ladder, frames: Sequence[Frames]) -> Iterator[tuple[Sequence[Frames], Result]]:
        """The best program's, a chunk at a time. Of a step with state, only the very first run is right."""
        if not ladder.is_checked:
            yield self.sample, self.in_python
            return
        count = ladder.checked if ladder.backend == "emulator" else frames[0].count
        with open_engine(ladder.best) as engine:
            for start in range(0, count, ladder.checked):
                self.say(f"comparing with your function: frame {start:,} of {count:,}")
                clips = [recording.clip(start, min(start + ladder.checked, count)) for recording in frames]
                yield clips, engine.feed(clips)

    def _time(self, ladder: Ladder, rung: Rung, every: int = 1) -> None:
        frames = tuple(clip.data for clip in self.sample)
        rung.fps = every * timing.throughput(rung.program, self.many)
        rung.speedup = rung.fps / (ladder["baseline"].fps or rung.fps)
        fps = (self.replay_fps or rung.fps / 2) / every
        seconds = max(REPLAY_S, min(REPLAY_FRAMES / fps, 2))
        rung.replay = replay(rung.program, frames, fps=fps, seconds=seconds)
        rung.live_fps = every * live_rate(rung.program, frames, rung.fps / every)

    def _batch_size(self, program: Program) -> int:
        """As many frames as pay, but with a deadline no more than arrive in half of it."""
        frames = worthwhile_frames(program.plan)
        if self.goal.deadline_us and self.replay_fps:
            frames = min(frames, int(self.replay_fps * self.goal.deadline_us / 2e6))
        return max(frames, 1)

    def _cuda_plan(self, program: Program, stages: tuple[str, ...]) -> Plan:
        """What a GPU would run after these stages."""
        if program.plan.target == "cuda":
            return program.plan
        spec = program.spec if self.goal.deadline_us else program.spec.adding(batch=None)
        return program.variant(spec, backend="emulator", stages=stages).plan


def _compare(
    ladder: Ladder, function: Check, answers: Iterable[tuple[Sequence[Frames], Result]], tolerance: float
) -> None:
    fields, start = set[str](), 0
    for clips, result in answers:
        chunks = [clip.data for clip in clips]
        difference, compared = compare_with_function(result, function, chunks, tolerance)
        fields |= compared
        if difference:
            ladder.check = replace(difference, frame=start + difference.frame)
            break
        start += result.frames
    ladder.check_fields = tuple(name for name in ladder.best.plan.graph.results if name in fields)
