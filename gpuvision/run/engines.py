"""The one place that chooses how a program's frames are run. From the outside in, an engine is:

    Counting    numbers the frames, and adds `gv.frames_passed()`
    InOrder     where part of the graph needs every earlier frame: that part, after all that is below
    Auto        the CPU or the GPU, whichever proves faster
    Tuned       another setting of the knobs for each feed
    Checked     compares a GPU's first answers with the CPU's
    Launched    a batch at a time, on a GPU or on the CPU's threads; or Resident, for a persistent plan

Each is left out where it has nothing to do, so most runs are Launched inside Counting. Auto, Tuned and
Checked run some frames twice, so they are also left out where a user's function must see each frame once.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuvision.backends.common import events
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import PLAIN, Result
from gpuvision.backends.cuda.transfers import GpuCollector, on_gpu
from gpuvision.backends.executable import Executable
from gpuvision.graph.plan import BLOCK_ELEMENTS
from gpuvision.graph.reads import fingerprint
from gpuvision.run import auto
from gpuvision.run.engine import Counting, Engine, Opener, feed_once
from gpuvision.run.first_check import Checked, made_up
from gpuvision.run.in_order import InOrder
from gpuvision.run.launched import Launched
from gpuvision.run.planned import Planned
from gpuvision.run.resident import Resident
from gpuvision.run.saved_plans import PlanSpec
from gpuvision.run.tuned import Tuned

ROUNDS_A_PIECE = 4  # of a GPU's batches in flight, so that it seldom runs dry between the pieces of a feed
AnyOrder = Callable[[Planned], Opener]


class LastCall:
    """Choosing takes longer than a small frame does, so a loop that repeats a call keeps this."""

    def __init__(self, key: object, program: Planned, keep_on_gpu: bool, settled: Collection[str]) -> None:
        """The `key` covers the `settled` parameters. An array among the others could still be written to."""
        held = program.with_copies()
        self.key, self.reads, self.opener = key, program.trace.reads, opener_for(held, keep_on_gpu)
        names = [n for n, v in held.parameters.items() if n not in settled and not isinstance(v, PLAIN)]
        self.arrays = [program.parameters[name] for name in names]
        self._contents = [fingerprint(held.parameters[name]) for name in names]

    def arrays_have_changed(self) -> bool:
        return [*map(fingerprint, self.arrays)] != self._contents


def open_engine(program: Planned) -> Engine:
    return opener_for(program.held())()


def opener_for(program: Planned, keep_on_gpu: bool = False, on_workers: AnyOrder | None = None) -> Opener:
    program = program.with_copies()
    if keep_on_gpu:
        program = _on_gpu(program) if program.spec.backend == "auto" else program
        return partial(KeptOnGpu, _counting(program, _tuned(program, keep_on_gpu)), program.executable)
    return _counting(program, _in_halves(program, on_workers))


def compile_now(program: Planned) -> None:
    _in_halves(program.as_last_traced())().close()


def run_executable(executable: Executable, parameters: Mapping[str, Any], frames: Sequence[Frames]) -> Result:
    """For code that no program owns."""
    return feed_once(partial(Counting, _plain(executable, parameters), executable, parameters, {}), frames)


def _counting(program: Planned, inner: Opener) -> Opener:
    return partial(Counting, inner, program.executable, program.parameters, program.trace.graph.boxes)


def _in_halves(program: Planned, on_workers: AnyOrder | None = None) -> Opener:
    """One CPU thread gains nothing by the cut. The reference and the emulator check the graph as a whole."""
    plan, any_order = program.plan, on_workers or on_best_backend
    is_shared = program.spec.backend in ("auto", "cuda") or (program.backend == "cpu" and plan.lanes > 1)
    if plan.halves and (is_shared or on_workers):
        first = program.first_half()
        is_on_gpu = program.backend == "cuda" and not on_workers
        piece = ROUNDS_A_PIECE * first.plan.batch * first.plan.lanes if is_on_gpu else None
        return partial(InOrder, any_order(first), plan.halves, program.parameters, program.backend, piece)
    return any_order(program)


def on_best_backend(program: Planned) -> Opener:
    if program.spec.backend != "auto" or not program.plan.graph.can_run_again:
        return _tuned(program)
    return partial(auto.Auto, program.executable, _tuned(program), lambda: _tuned(_on_gpu(program))())


def _on_gpu(program: Planned) -> Planned:
    strategy = program.tuning.strategy if program.tuning else False
    return program.relative("cuda", lambda: program.variant(backend="cuda").tuned(strategy))


def _tuned(program: Planned, keep_on_gpu: bool = False) -> Opener:
    tuning = program.tuning
    if tuning is None or not program.plan.graph.can_run_again:
        return _checked(program, keep_on_gpu)

    def open_with(knobs: Mapping[str, int]) -> Engine:
        if tuning.is_done:  # the other candidates' memory can go
            for name in set(program.relatives) - {"cuda", tuple(knobs.items())}:
                program.relatives.pop(name, None)
        return _checked(candidate(program, knobs), keep_on_gpu)()

    return partial(Tuned, tuning, open_with, program.plan.graph.lookback)


def candidate(program: Planned, knobs: Mapping[str, int]) -> Planned:
    """`with_knobs`, compiled and warmed up on blank frames, so that a trial times only the work."""

    def warmed_up() -> Planned:
        found = program.with_knobs(knobs)
        with events.during("compile", f"warming up {program.pipeline.name}"):
            count = found.plan.lanes * (1 if found.backend == "cpu" else found.plan.batch)
            blanks = [Frames(np.zeros((count, *slot.shape), slot.dtype)) for slot in found.spec.frames]
            if found.plan.graph.can_run_again:
                feed_once(_counting(found, _checked(found)), blanks)
        return found

    return program.relative(tuple(knobs.items()), warmed_up)


def _needs_check(program: Planned) -> bool:
    return program.executable.is_unchecked and program.checks_gpu and program.plan.graph.can_run_again


def _checked(program: Planned, keep_on_gpu: bool = False) -> Opener:
    gpu, values = program.executable, program.parameters
    opener = _plain(gpu, values, keep_on_gpu)
    if not _needs_check(program):
        return opener
    cpu = program.variant(PlanSpec.default(program.spec.frames, "cpu")).executable
    return partial(Checked, opener, gpu, program.trace.hash, _plain(gpu, values), _plain(cpu, values))


def _plain(executable: Executable, parameters: Mapping[str, Any], keep_on_gpu: bool = False) -> Opener:
    block = executable.parameter_block(parameters)
    if executable.plan.launch == "persistent" and executable.backend != "reference":
        return partial(Resident, executable, block)
    if keep_on_gpu:
        return lambda: Launched(executable, block, partial(GpuCollector, device=_device_of(executable)))
    return partial(Launched, executable, block)


def for_stream(program: Planned, open_stream: Callable[[Executable, Executable | None], Any]) -> Any:
    """A live camera cannot wait while engines change places, so the back end is chosen and checked now."""

    def checked(chosen: Planned) -> Any:
        is_cut = chosen.backend == "cuda" and chosen.plan.halves and chosen.plan.launch != "persistent"
        on_device = chosen.first_half() if is_cut else chosen
        if _needs_check(on_device):
            feed_once(_checked(on_device), made_up(on_device.plan.graph))
        return open_stream(chosen.executable, on_device.executable if is_cut else None)

    def seconds_on(chosen: Planned) -> float:
        opener = _in_halves(chosen, lambda half: _plain(half.executable, half.parameters))
        return auto.seconds_a_frame(opener, made_up(chosen.plan.graph))

    is_large = math.prod(program.spec.frames[0].shape) > BLOCK_ELEMENTS
    if program.spec.backend == "auto" and is_large and program.plan.graph.can_run_again:
        choice = auto.choice_for(program.executable)
        if choice.attempt(lambda: seconds_on(_on_gpu(program)) < seconds_on(program)):
            return choice.attempt(lambda: checked(_on_gpu(program))) or checked(program)
    return checked(program)


def _device_of(executable: Executable) -> Any:
    runner: Any = executable.runner
    return runner.device


class KeptOnGpu(Engine):
    """Uploads what its inner engine has left on the host: tables, and all that a resident kernel gives."""

    def __init__(self, opener: Opener, executable: Executable) -> None:
        if executable.plan.target != "cuda":
            raise ValueError(
                f'keep_on_gpu needs a GPU, but the back end is {executable.backend}. Use backend="cuda".'
            )
        self.inner: Engine = opener()
        self.device = _device_of(executable)

    def feed(self, frames: Sequence[Frames]) -> Result:
        return on_gpu(self.inner.feed(frames), self.device)
