"""Live frames. Nothing here depends on how fast the machine is."""

import gc
import multiprocessing
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.backends.common.results import concatenate
from gpuvision.backends.cpu.server import CpuServer
from gpuvision.backends.cuda import server as cuda_server
from gpuvision.backends.cuda.emulator.stream import EmulatedStream
from gpuvision.run import launcher, stream
from gpuvision.run.stream import Stream
from tests.support import assert_same, random_frames, sparks

SHAPE = (12, 20)
FRAMES = random_frames(0, 9, SHAPE)
EXPECTED = sparks.run(FRAMES, backend="reference")


def program(backend="cpu", **options):
    return sparks.compile(SHAPE, "uint8", backend=backend, **options)


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "gpuvision-stream"]


def until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    assert not workers()


@pytest.fixture
def gate(monkeypatch):
    """The CPU's worker does nothing until this is set."""
    opened, serve = threading.Event(), CpuServer.serve
    monkeypatch.setattr(CpuServer, "serve", lambda server: opened.wait(30) and serve(server))
    return opened


def test_a_reused_camera_buffer(backend):
    buffer = np.empty(SHAPE, np.uint8)
    with program(backend).stream(slots=2) as live:
        empty = live.poll()
        for frame in FRAMES:
            buffer[:] = frame
            live.push(buffer)
    rows = live.poll()
    assert_same(rows, EXPECTED)
    assert rows["frame_id"].tolist() == list(range(9))
    assert {name: len(field) for name, field in empty.items()} == dict.fromkeys(rows, 0)
    assert (live.poll().frames, live.report().frames, live.report().dropped) == (0, 9, 0)


def test_gaps_in_the_camera_s_ids_are_drops():
    with program().stream() as live:
        for frame_id in (1000, 1001, 1003):
            live.push(FRAMES[0], frame_id)
        assert live.report().dropped == 1
        live.push(FRAMES[:3], frame_id=[1004, 1007, 1008])
        with pytest.raises(ValueError, match="1008 comes after 1008"):
            live.push(FRAMES[:2], frame_id=1008)
        live.push(FRAMES[0])
    assert live.poll()["frame_id"].tolist() == [1000, 1001, 1003, 1004, 1007, 1008, 1009]
    assert live.report().dropped == 3


@pytest.mark.parametrize(
    "plan", [{}, {"stage": "batch", "batch": 4}], ids=["persistent", "batched and frozen"]
)
def test_parameters_change_from_a_known_frame(backend, plan):
    levels = [60, 10, 200, 90, 30, 120, 5, 150, 75]
    with program(backend, **plan).stream() as live:
        for number, (frame, level) in enumerate(zip(FRAMES, levels, strict=True)):
            assert live.set(level=level) == number
            live.push(frame)
        with pytest.raises(ValueError, match="open it with a float"):
            live.set(level=0.5)
    parts = [
        sparks.run(frame[None], level=level, backend="reference")
        for frame, level in zip(FRAMES, levels, strict=True)
    ]
    assert_same(live.poll(), concatenate(parts))


def test_a_frame_with_many_regions_is_never_cut_short(compiled_backend):
    frames = np.concatenate([FRAMES, [255 * (np.indices(SHAPE) % 2).all(0)], FRAMES]).astype(np.uint8)
    with program(compiled_backend).stream(slots=8) as live:
        live.push(frames)
    assert_same(live.poll(), sparks.run(frames, backend="reference"))


def test_a_wrong_frame_is_refused_and_the_stream_goes_on():
    with program().stream() as live:
        for wrong in (FRAMES[0].T, FRAMES[0].astype("uint16"), FRAMES[None], None, FRAMES[0, 0]):
            with pytest.raises((TypeError, ValueError), match=r"shape \(12, 20\)|takes uint8"):
                live.push(wrong)
        live.push(FRAMES)
    assert_same(live.poll(), EXPECTED)
    with pytest.raises(ValueError, match="closed"):
        live.push(FRAMES)


def test_a_full_ring_makes_push_wait(gate):
    with program().stream(slots=4) as live:
        camera = threading.Thread(target=live.push, args=[FRAMES])
        camera.start()
        camera.join(0.1)
        assert camera.is_alive()
        gate.set()
        camera.join()
    assert_same(live.poll(), EXPECTED)


def test_dropping_is_on_request_and_counted(gate):
    with program().stream(slots=4, drop=True) as live:
        live.push(FRAMES)
        gate.set()
        live.flush()
        live.push(FRAMES[0])
    assert live.poll()["frame_id"].tolist() == [0, 1, 2, 3, 9]
    assert (live.report().frames, live.report().dropped) == (5, 5)


def test_a_stream_that_keeps_no_rows_still_runs_every_frame():
    with program().stream(slots=2, keeps_rows=False) as live:
        live.push(FRAMES)
    assert (live.report().frames, live.report().dropped, live.poll().frames) == (9, 0, 0)


def test_rows_that_nobody_polls_are_refused_past_a_limit_and_none_is_lost(monkeypatch):
    monkeypatch.setattr(stream, "UNPOLLED_BYTES", 50_000)
    with program().stream() as live:
        pushes = 0
        with pytest.raises(RuntimeError, match=r"poll\(\).*keeps_rows=False"):
            while pushes < 1000:
                live.push(FRAMES)
                pushes += 1
                live.flush()
                live.latest()
        assert live.poll()["frame_id"].tolist() == list(range(9 * pushes))
        live.push(FRAMES)
    assert_same(live.poll(), EXPECTED)


def test_an_unbatched_stream_feeds_all_the_frames_that_wait(monkeypatch):
    opened, feeds, serve, feed = threading.Event(), [], launcher.Launcher.serve, launcher.Launched.feed
    monkeypatch.setattr(launcher.Launcher, "serve", lambda server: opened.wait(30) and serve(server))
    monkeypatch.setattr(
        launcher.Launched, "feed", lambda *both: feeds.append(both[1][0].count) or feed(*both)
    )
    with program(stage="fuse").stream() as live:
        live.push(FRAMES)
        opened.set()
    assert feeds == [9]
    assert_same(live.poll(), EXPECTED)


@pytest.mark.parametrize(("period", "late"), [(2**16, 11), (2**16, 2**16 - 990), (256, 250), (65535, 65535)])
def test_an_id_that_comes_late_is_refused_and_the_stream_goes_on(period, late):
    with program().stream(id_period=period) as live:
        live.push(FRAMES[:2], [10, 12])
        with pytest.raises(ValueError, match=f"Id {late} comes too late: the newest is 12"):
            live.push(FRAMES[0], late)
        live.push(FRAMES[0], 13)
    assert (live.poll()["frame_id"].tolist(), live.report().dropped) == ([10, 12, 13], 1)


@pytest.mark.parametrize(
    "view", [np.s_[::2], np.s_[::-1], np.s_[:, ::-1], np.s_[..., ::-1]], ids=["step", "back", "up", "left"]
)
@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_play_takes_any_view_and_byte_order(view, dtype):
    clip = FRAMES.astype(dtype)[view]
    with sparks.compile(SHAPE, "uint16", backend="cpu").stream() as live:
        live.play((clip,), 1e6, len(clip))
        with pytest.raises(ValueError, match="no frames"):
            live.play((clip[:0],), 1e6, 1)
    assert_same(live.poll(), sparks.run(clip, backend="reference"))


def test_late_frames_are_counted_and_latency_includes_the_wait(gate):
    with program().stream(deadline_us=20_000) as live:
        live.push(FRAMES)
        time.sleep(0.03)
        gate.set()
    report = live.report()
    assert report.late == 9
    assert 30_000 <= report.p50_us <= report.p99_us <= report.p999_us <= report.max_us


def test_an_idle_worker_sleeps_and_resumes(compiled_backend):
    with program(compiled_backend).stream(idle_s=0.01) as live:
        for frame in FRAMES[:3]:
            until(lambda: live.worker.is_asleep)
            live.push(frame)
            assert live.poll(timeout_s=30).frames == 1


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_exception_in_the_block_stops_the_worker_and_keeps_the_rows(compiled_backend, error):
    with pytest.raises(error), program(compiled_backend).stream() as live:
        live.push(FRAMES)
        live.flush()
        raise error
    assert not workers()
    assert_same(live.poll(), EXPECTED)


def test_a_cell_run_twice_leaves_one_worker(compiled_backend):
    for _ in range(2):
        live = program(compiled_backend).stream(idle_s=0.2)
    assert len(workers()) == 1
    del live
    gc.collect()


def test_a_dead_worker_raises(monkeypatch):
    monkeypatch.setattr(CpuServer, "serve", lambda server: 1 / 0)
    live = program().stream(slots=4)
    for call in (lambda: live.push(FRAMES), lambda: live.poll(30)):
        with pytest.raises(RuntimeError, match=r"died.*ZeroDivisionError"):
            call()
    with pytest.raises(ZeroDivisionError), live:
        raise ZeroDivisionError


def test_one_thread_pushes_while_another_polls_and_memory_stays_flat():
    number = gv.pipeline(
        lambda frame: {"number": frame[0, 0] + 65536 * frame[0, 1], "set": gv.select(frame > 0).x}
    )
    frames = np.arange(60_000, dtype="<u4").view("<u2").reshape(-1, 1, 2)
    with number.compile((1, 2), "uint16", backend="cpu").stream(slots=256) as live:
        camera = threading.Thread(target=lambda: [live.push(chunk) for chunk in np.split(frames, 600)])
        tracemalloc.start()
        camera.start()
        seen = 0
        while seen < len(frames):
            rows = live.poll(timeout_s=30)
            np.testing.assert_array_equal(rows["number"], np.arange(seen, seen + rows.frames))
            seen += rows.frames
        camera.join()
        del rows
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert held < 200_000


@pytest.mark.parametrize("plan", [{}, {"batch": 2}], ids=["persistent", "batched"])
def test_ctrl_c_at_any_call_within_poll_loses_and_repeats_no_row(plan):
    """Python raises KeyboardInterrupt as a function starts, or as one written in C returns."""

    def interrupt(call, event, _):
        nonlocal countdown
        if event in ("call", "c_return") and "gpuvision" in call.f_globals.get("__name__", ""):
            countdown -= 1
            if countdown == 0:
                raise KeyboardInterrupt

    with program(**plan).stream(slots=16) as live:
        for calls in range(1, 1000):
            live.push(FRAMES)
            live.flush()
            countdown = calls
            sys.setprofile(interrupt)
            try:
                rows = live.poll()
            except KeyboardInterrupt:
                rows = live.poll()
            sys.setprofile(None)
            assert_same(rows, EXPECTED)
            if countdown > 0:
                break
    assert 10 < calls < 999


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_in_a_forked_child_every_call_raises():
    def child():
        for call in (lambda: live.push(FRAMES), live.flush, live.poll, live.set, live.close):
            with pytest.raises(RuntimeError, match="after the fork"):
                call()

    with program().stream(slots=2) as live:
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(30)
        live.push(FRAMES)
    assert process.exitcode == 0
    assert_same(live.poll(), EXPECTED)


class TestResidentKernel:
    @pytest.fixture
    def launches(self, monkeypatch):
        grids, launch = [], EmulatedStream.launch
        monkeypatch.setattr(
            EmulatedStream, "launch", lambda *arguments: grids.append(arguments[2]) or launch(*arguments)
        )
        return grids

    def resident(self, **device):
        found = gv.pipeline(sparks.function).compile(
            SHAPE, "uint8", backend="emulator", stage="persist", level=60
        )
        found = gv.Program(found.pipeline, found.spec.general(), {})
        vars(found.executable.runner.device).update(device)
        return found

    def test_it_is_launched_once_and_the_emulator_gives_no_time(self, emulator, launches):
        with self.resident().stream(idle_s=60) as live:
            live.push(FRAMES)
        assert launches == [(1, 1)]
        assert np.isnan(live.report().p99_us)

    def test_it_steps_aside_while_another_stream_allocates(self, emulator, launches):
        with self.resident().stream(idle_s=60) as first:
            first.push(FRAMES[:4])
            first.flush()
            with self.resident().stream(idle_s=60):
                until(lambda: first.worker.is_asleep)
                first.push(FRAMES[4:])
        assert_same(first.poll(), EXPECTED)

    def test_under_a_watchdog_it_is_relaunched_while_frames_flow(self, emulator, launches, monkeypatch):
        monkeypatch.setattr(cuda_server, "WATCHDOG_LIFETIME_NS", 2_000_000)
        with self.resident(has_watchdog=True).stream(idle_s=60) as live:
            live.push(np.tile(FRAMES, (4, 1, 1)))
        assert len(launches) > 1
        assert live.poll()["area"].tolist() == EXPECTED["area"].tolist() * 4

    def test_several_blocks_resume_where_each_left_off(self, emulator, launches):
        frames = np.concatenate([FRAMES, [255 * (np.indices(SHAPE) % 2).all(0)], FRAMES]).astype(np.uint8)
        with self.resident(resident_blocks=5).stream(idle_s=0.002, slots=8) as live:
            live.push(frames)
        assert set(launches) == {(4, 1)}
        assert_same(live.poll(), sparks.run(frames, backend="reference"))


class TestReplay:
    def test_every_frame_is_accounted_for(self):
        report = gv.replay(program(), FRAMES, fps=5000, seconds=0.1, deadline_us=1e-3)
        assert (report.frames, report.dropped, report.late) == (500, 0, 500)
        assert sum(count for _, count in report.histogram) == 500

    def test_a_camera_does_not_wait_for_a_full_ring(self, gate, monkeypatch):
        close = Stream.close
        monkeypatch.setattr(Stream, "close", lambda live: gate.set() or close(live))
        report = gv.replay(program(), FRAMES, fps=1e6, seconds=0.001, slots=8)
        assert (report.frames, report.dropped) == (8, 992)

    def test_a_batch_waits_for_its_last_frame(self, monkeypatch):
        monkeypatch.setattr(launcher, "PAUSE_NS", 60 * 10**9)  # on a busy machine the camera does pause
        assert gv.replay(program(batch=40), FRAMES, fps=2000, seconds=0.1).max_us >= 39 / 2000 * 1e6

    def test_two_recordings_arrive_as_a_pair(self, monkeypatch):
        servers, start = [], CpuServer.__init__
        monkeypatch.setattr(
            CpuServer, "__init__", lambda server, *rest: servers.append(server) or start(server, *rest)
        )
        pair = gv.pipeline(lambda left, right: {"gap": (left - right).sum()}).compile(
            SHAPE, "uint8", backend="cpu"
        )
        gv.replay(pair, (FRAMES, FRAMES[::-1]), fps=1000, seconds=0.009)
        np.testing.assert_array_equal(
            [frames[:9] for frames in servers[0].ring.frames], [FRAMES, FRAMES[::-1]]
        )

    def test_the_emulator_is_refused(self, emulator):
        with pytest.raises(ValueError, match="emulator has none"):
            gv.replay(program(emulator), FRAMES, fps=10)


@pytest.mark.parametrize("stage", ["vectorize", "persist"])
def test_a_stream_has_compiled_before_its_first_frame(monkeypatch, stage):
    """It runs the general program, which is other code than the specialised one that was compiled."""
    above = gv.pipeline(lambda frame, level=9: {"count": (frame > level).sum()})
    with above.compile(SHAPE, "uint8", backend="cpu", stage=stage).stream() as live:
        monkeypatch.setattr("gpuvision.backends.runners.build", None)
        live.push(FRAMES)
    np.testing.assert_array_equal(live.poll()["count"], (FRAMES > 9).sum((1, 2)))
