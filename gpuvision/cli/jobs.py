"""`gpuvision run` and `gpuvision optimize`."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import gpuvision as gv
from gpuvision.backends import runners
from gpuvision.cli import arguments
from gpuvision.cli.errors import plain_errors
from gpuvision.cli.inputs import Inputs, with_inputs
from gpuvision.io import Window
from gpuvision.jobs import run_each, run_to_file
from gpuvision.jobs.running import check_output, frame_range
from gpuvision.run.saved_plans import PlanSpec

LOG_EVERY_S = 10


@with_inputs
def run(
    inputs: Inputs,
    output: Annotated[Path, Option("--output", "-o", help="A new .parquet or .csv file.")],
    plan: Annotated[Path | None, Option(help="From `optimize --save` or program.save.")] = None,
    each: Annotated[bool, Option("--each", help="Each file that matches is a recording of its own.")] = False,
) -> None:
    """Run a pipeline over a recording, writing as it goes. After an interruption, repeat the command."""
    with plain_errors(output):
        output, frames = check_output(output), arguments.parse_range(inputs.frames)
        programs = _Programs(inputs, plan)
        with _progress(inputs.quiet, "recordings" if each else "frames") as show:
            options: dict[str, Any] = {"output": output, "frames": frames, "progress": show}
            if each:
                paths = run_each(programs.next_for, inputs.recording, open=inputs.open, **options)
            else:
                recordings = inputs.open_all(programs.pipeline)
                paths = run_to_file(programs.next_for(*recordings), *recordings, **options)
    typer.echo("\n".join(map(str, paths)))


class _Programs:
    """They share their compiled code. None is compiled yet, so that a refusal comes at once."""

    def __init__(self, inputs: Inputs, plan: Path | None) -> None:
        self.inputs, self.plan, self.is_used_up = inputs, plan, False
        self.pipeline, self.parameters = inputs.find_pipeline()
        self.saved = None if plan is None else self.pipeline.load(plan, backend=inputs.backend)
        self.backend = self.saved.spec.backend if self.saved else runners.narrowed(inputs.backend or "auto")

    def next_for(self, *recordings: gv.Recording) -> gv.Program:
        if self.is_used_up:  # the file is run again, so that a background model, say, starts afresh
            self.pipeline, _ = self.inputs.find_pipeline()
        spec = PlanSpec.default(self.pipeline.check_recordings(recordings), self.backend)
        parameters = self.parameters
        if self.saved:
            for planned, given in zip(self.saved.spec.frames, spec.frames, strict=True):
                if planned != given:
                    raise ValueError(
                        f"{self.plan} is for {planned.dtype} frames of shape {planned.shape}, not "
                        f"{given.dtype} {given.shape}. Make a plan for this recording with gpuvision "
                        "optimize --save."
                    )
            spec, parameters = self.saved.spec, self.saved.parameters | parameters
        spec = spec if self.inputs.threads is None else spec.adding(threads=self.inputs.threads)
        program = gv.Program(self.pipeline, spec, parameters, self.pipeline.executables)
        self.is_used_up = not program.plan.graph.can_run_again
        return program


@with_inputs
def optimize(
    inputs: Inputs,
    deadline_us: Annotated[float | None, Option(help="How soon each frame's answer is needed.")] = None,
    sample: Annotated[int | None, Option(help="How many frames each stage is checked on.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the ladder as JSON.")] = False,
    save: Annotated[Path | None, Option(help="A new file for the best plan, for `run --plan`.")] = None,
) -> None:
    """Take a pipeline through every stage, and say whether it keeps up with the camera."""
    with plain_errors():
        if save is not None and (save.exists() or not save.parent.is_dir()):
            raise FileExistsError(f"Give --save a new file in a folder that exists, not {save}.")
        pipeline, parameters = inputs.find_pipeline()
        recordings = inputs.open_all(pipeline)
        numbers = frame_range(recordings, arguments.parse_range(inputs.frames))
        ladder = gv.optimize(
            pipeline.using(**parameters),
            *(Window(given, numbers.start, numbers.stop) for given in recordings),
            fps=recordings[0].fps,
            deadline_us=deadline_us,
            backend=inputs.backend or "auto",
            threads=inputs.threads,
            sample=sample,
            progress=not inputs.quiet,
        )
    typer.echo(json.dumps(ladder.to_dict(), indent=1) if as_json else ladder)
    if save is not None:
        with plain_errors():
            ladder.best.save(save)


@contextmanager
def _progress(is_quiet: bool, unit: str) -> Iterator[Callable[[int, int], None]]:
    """A bar in a terminal, and a line now and then in a log."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True, quiet=is_quiet, highlight=False)
    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        disable=not console.is_terminal,
    )
    logged_at = time.monotonic()

    def show(done: int, total: int) -> None:
        nonlocal logged_at
        if not bar.tasks:
            bar.add_task(unit, total=total, completed=done)
            if done:
                console.print(f"{done:,} of {total:,} {unit} are already done, and are not run again.")
        elif bar.disable and (done == total or time.monotonic() > logged_at + LOG_EVERY_S):
            console.print(f"{done:,} of {total:,} {unit}")
            logged_at = time.monotonic()
        bar.update(bar.task_ids[0], completed=done)

    with bar:
        yield show
