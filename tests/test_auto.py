"""`backend="auto"` beside a GPU, which is the stand-in for CuPy. Its clock counts frames."""

import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.backends.common import cache
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.common.results import concatenate
from gpuvision.backends.cpu.runner import CpuRunner
from gpuvision.backends.cuda.device import open_gpu
from gpuvision.backends.cuda.memory import Arenas
from gpuvision.backends.cuda.runner import CudaRunner
from gpuvision.ladder import climbing
from gpuvision.run import auto, engines
from tests.support import assert_same, random_frames

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SHAPE = (6, 8)
FRAMES = random_frames(0, 70, SHAPE)


def change(frame, gain=1):
    return {"change": gain * (frame.sum() - gv.delay(frame.sum()))}


def compiled(**options):
    """From a new pipeline, which knows only what is in the cache, as in a new process."""
    return gv.pipeline(change).compile(SHAPE, "uint8", **{"batch": 2, "threads": 1} | options)


def ran_on(program, frames=FRAMES):
    result = program.run(frames)
    assert_same(result, gv.pipeline(change).run(frames, backend="reference"))
    return result.backend


@pytest.fixture(autouse=True)
def world(stand_in, monkeypatch, tmp_path):
    """By default, FRAMES is a long job and the GPU is the faster."""
    world = SimpleNamespace(now=0.0, frame_s={"cpu": 1.0, "cuda": 0.1}, frames={"cpu": 0, "cuda": 0})

    def clocked(runner, backend):
        def run(self, recordings, parameters, results, past, original=runner.run):
            world.now += results.frames * world.frame_s[backend]
            world.frames[backend] += results.frames
            original(self, recordings, parameters, results, past)

        monkeypatch.setattr(runner, "run", run)

    def folder(name, original=cache.folder):
        return tmp_path if name in ("tuning", "checked") else original(name)

    clocked(CpuRunner, "cpu")
    clocked(CudaRunner, "cuda")
    monkeypatch.setattr(auto, "perf_counter", lambda: world.now)
    monkeypatch.setattr(cache, "folder", folder)
    return world


@pytest.fixture
def wrong_answers(monkeypatch):
    """Right only where the answer is 0, as on blank frames."""
    field = Arenas._field
    monkeypatch.setattr(Arenas, "_field", lambda *arguments: 2 * field(*arguments))


def test_short_jobs_and_streams_of_tiny_frames_never_start_cuda(world):
    world.frame_s["cpu"] = 0.01
    program = compiled()
    assert ran_on(program) == ran_on(gv.pipeline(change), FRAMES[:3]) == program.backend == "cpu"
    with program.stream() as live:
        live.push(FRAMES)
    assert live.poll().backend == "cpu"
    assert open_gpu.cache_info().currsize == 0


def test_a_loop_of_tiny_calls_never_starts_cuda(world, monkeypatch):
    world.frame_s["cpu"] = auto.SHORT_CALL_S / 2
    monkeypatch.setattr(auto, "LONG_JOB_S", 10 * auto.SHORT_CALL_S)
    program = compiled()
    assert {program.run(frame[None]).backend for frame in FRAMES} == {"cpu"}
    assert open_gpu.cache_info().currsize == 0


@pytest.mark.parametrize(("gpu_s", "winner"), [(0.1, "cuda"), (2.0, "cpu")])
def test_a_long_job_goes_to_the_winner_which_is_remembered(world, gpu_s, winner):
    world.frame_s["cuda"] = gpu_s
    assert ran_on(compiled()) == winner
    world.frame_s["cuda"], world.frames["cuda"] = 2.1 - gpu_s, 0
    assert ran_on(compiled()) == winner
    assert world.frames["cuda"] == (len(FRAMES) if winner == "cuda" else 0)  # no second race or check


def test_damaged_times_are_taken_again(tmp_path):
    ran_on(compiled())
    (path,) = (path for path in tmp_path.glob("*.json") if "cuda_s" in path.read_text())
    path.write_text("{")
    assert ran_on(compiled()) == "cuda" and "cuda_s" in path.read_text()


def test_many_calls_add_up_to_a_long_job_but_a_tiny_one_stays(world):
    world.frame_s = {"cpu": 0.001, "cuda": 0.0001}
    pipeline = gv.pipeline(change)
    backends = [pipeline.run(FRAMES).backend for _ in range(150)]
    assert backends == ["cpu"] * 142 + ["cuda"] * 8  # ten seconds
    assert ran_on(pipeline, FRAMES[:1]) == "cpu"


def test_frames_on_the_gpu_stay_there(stand_in, world):
    world.frame_s["cuda"] = 100
    result = gv.pipeline(change).run(stand_in.asarray(FRAMES[:3]), gain=2)
    assert result.backend == "cuda"
    assert_same(result, gv.pipeline(change).run(FRAMES[:3], backend="reference", gain=2))
    assert gv.pipeline(change).run(FRAMES[:3], keep_on_gpu=True)["change"].get().shape == (3,)


def test_a_program_stays_auto_when_it_is_saved_sent_or_tuned(tmp_path):
    compiled().save(tmp_path / "plan")
    assert ran_on(gv.pipeline(change).load(tmp_path / "plan")) == "cuda"
    assert ran_on(pickle.loads(pickle.dumps(compiled()))) == "cuda"
    assert ran_on(compiled(tune=True)) == "cuda"


@pytest.fixture(params=["differ", "cannot allocate", "cudaError", "fork"])
def trouble(request, stand_in, monkeypatch):
    if request.param == "differ":
        request.getfixturevalue("wrong_answers")
    elif request.param == "cannot allocate":
        stand_in.machine.free_bytes = 0
    elif request.param == "cudaError":
        error = stand_in.cuda.runtime.CUDARuntimeError(200)
        monkeypatch.setattr(stand_in.cuda.Module, "load", lambda *_: (_ for _ in ()).throw(error))
    else:
        open_gpu().process = 0
    return request.param


def test_auto_carries_on_on_the_cpu_and_says_why_once(trouble, stand_in):
    program = compiled()
    with pytest.warns(RuntimeWarning, match=f"change carries on on the CPU.*{trouble}"):
        assert ran_on(program) == "cpu"
    assert ran_on(program) == program.run(stand_in.asarray(FRAMES)).backend == "cpu"


def test_cuda_raises_every_time(trouble):
    pipeline = gv.pipeline(change)
    for _ in range(2):
        with pytest.raises((RuntimeError, MemoryError), match=trouble):
            pipeline.run(FRAMES, backend="cuda")


def test_a_fork_after_the_gpu_has_won(world):
    program = compiled()
    assert ran_on(program) == "cuda"
    open_gpu().process = 0
    with pytest.warns(RuntimeWarning, match="fork"):
        assert ran_on(program) == "cpu"


def test_neither_blank_frames_nor_a_stream_get_past_the_check(wrong_answers):
    with pytest.raises(gv.KernelFault, match="differ in 'change'"):
        compiled(backend="cuda").run(np.zeros_like(FRAMES))
    with pytest.raises(gv.KernelFault, match="differ in 'change'"):
        compiled(backend="cuda").stream()


def test_a_new_driver_is_checked_again(world):
    ran_on(compiled(backend="cuda"))
    for driver_version, is_checked in ((open_gpu().driver_version, False), (98_000, True)):
        open_gpu().driver_version, world.frames["cpu"] = driver_version, 0
        ran_on(compiled(backend="cuda"))
        assert bool(world.frames["cpu"]) == is_checked


def test_a_job_that_moves_to_the_gpu_and_back_keeps_its_history(world):
    world.frame_s = {"cpu": 0.25, "cuda": 0.01}
    recording, parts = Frames(FRAMES), []
    with engines.open_engine(compiled()) as engine:
        for start in range(0, 60, 10):
            parts.append(engine.feed([recording.clip(start, start + 10)]))
        open_gpu().process = 0
        with pytest.warns(RuntimeWarning, match="fork"):
            parts.append(engine.feed([recording.clip(60, 70)]))
    assert [part.backend for part in parts] == ["cpu"] * 3 + ["cuda"] * 3 + ["cpu"]
    assert_same(concatenate(parts), gv.pipeline(change).run(FRAMES, backend="reference"))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32", "bool"])
@pytest.mark.parametrize("frames", [FRAMES, 0 * FRAMES], ids=["lit", "blank"])
def test_every_type_of_frame_gets_its_first_check(frames, dtype, wrong_answers):
    with pytest.raises(gv.KernelFault, match="differ in 'change'"):
        gv.pipeline(change).run((frames > 99).astype(dtype), backend="cuda")


def test_bad_input_is_not_blamed_on_the_gpu():
    program = compiled()
    assert ran_on(program) == "cuda"
    with pytest.raises(ValueError, match="Run each size"):
        program.run([*FRAMES, FRAMES[0, 1:]])
    assert ran_on(program) == "cuda"


def test_a_driver_that_cannot_be_used_is_reported(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.warns(RuntimeWarning, match=r"CuPy is not installed.*gpuvision\[cuda13\]"):
        assert ran_on(compiled()) == "cpu"
    with pytest.warns(RuntimeWarning, match="The GPU is not used. CuPy is not installed"):
        assert gv.backends.runners.resolve("auto") == "cpu"


@pytest.mark.parametrize(("gpu_s", "winner"), [(0.1, "cuda"), (2.0, "cpu")])
def test_a_stream_of_large_frames_takes_the_faster(world, monkeypatch, gpu_s, winner):
    monkeypatch.setattr(engines, "BLOCK_ELEMENTS", 10)
    world.frame_s["cuda"] = gpu_s
    with compiled().stream() as live:
        live.push(FRAMES[:4])
    rows = live.poll()
    assert rows.backend == winner
    assert_same(rows, gv.pipeline(change).run(FRAMES[:4], backend="reference"))


@pytest.mark.parametrize("gpu_works", [True, False])
def test_optimize_climbs_on_both_or_carries_on(stand_in, monkeypatch, recwarn, gpu_works):
    monkeypatch.setattr(climbing.workflow, "STAGES", {"baseline": climbing.workflow.STAGES["baseline"]})
    monkeypatch.setattr(climbing.timing, "frames_per_second", lambda *_: 1.0)
    stand_in.machine.free_bytes *= gpu_works
    ladder = gv.optimize(gv.pipeline(change), FRAMES[:3], stage="baseline", progress=False)
    assert (ladder.backend, ladder.cpu and ladder.cpu.backend) == (
        ("cuda", "cpu") if gpu_works else ("cpu", None)
    )
    assert any("carries on" in str(warning.message) for warning in recwarn) != gpu_works
