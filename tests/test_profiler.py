"""The profiler. In the real programs here, the limit that each is built to have dominates many times over."""

import json
import time
from contextlib import nullcontext

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.backends.common import events
from gpuvision.backends.common.events import Event
from gpuvision.backends.cuda.emulator import Emulator
from gpuvision.backends.cuda.emulator.stream import EmulatedStream
from gpuvision.measure.bottleneck import find_limit
from gpuvision.run.saved_plans import PlanSpec, frame_slot
from tests.support import assert_same, random_frames, sparks
from tests.test_pyramids import branches

FRAMES = random_frames(0, 9, (12, 20))
corner = gv.pipeline(lambda frame: {"corner": frame[0, 0]})


def profiled(program, frames):
    program.run(frames)
    with gv.profile() as found:
        program.run(frames)
    return found


@pytest.fixture
def working_time(monkeypatch):
    """A clock that stands still while other processes have the processor. Appending to it skips ahead."""
    skipped_ns = []
    monkeypatch.setattr(time, "perf_counter_ns", lambda: time.process_time_ns() + sum(skipped_ns))
    return skipped_ns


def test_a_program_limited_by_launches(working_time):
    limit = profiled(
        sparks.compile((12, 20), "uint8", backend="cpu", stage="baseline"), np.zeros((500, 12, 20), "u1")
    ).limit
    assert (limit.cause, limit.stage) == ("launches", "batch")


def test_a_program_limited_by_copies(working_time):
    frames = np.zeros((64, 512, 512), np.uint8, order="F")
    assert (
        profiled(corner.compile((512, 512), "uint8", backend="cpu", threads=1), frames).limit.cause
        == "copies"
    )


def test_a_program_limited_by_host_waits(working_time):
    class SlowRecording(list):
        def __getitem__(self, key):
            working_time.append(10**9)
            return super().__getitem__(key)

    limit = profiled(sparks.compile((12, 20), "uint8", backend="cpu"), SlowRecording(FRAMES)).limit
    assert (limit.cause, limit.stage) == ("host waits", "overlap")


def test_a_program_limited_by_one_kernel(working_time):
    @gv.pipeline
    def slow(frame):
        roots = gv.map(lambda y: gv.sum(lambda k: gv.sqrt(frame[y, 0] + k), 500_000), 12)
        return {"most": roots.max()}

    limit = profiled(slow.compile((12, 20), "uint8", backend="cpu", stage="baseline"), FRAMES).limit
    assert (limit.cause, limit.kernel, limit.stage) == ("kernel", "roots", "vectorize")
    assert "'roots'" in limit.sentence


def test_a_resident_kernel_is_not_blamed_for_waiting():
    with gv.profile() as found, sparks.compile((12, 20), "uint8", backend="cpu").stream() as live:
        live.push(FRAMES)
    assert found.limit.cause is None and "live.report()" in found.limit.sentence


def timeline(*spans):
    return [
        Event(kind, kind, lane, start * 1000, start * 1000, end * 1000) for kind, lane, start, end in spans
    ]


def test_what_hides_behind_a_kernel_and_compiling_do_not_count():
    hidden = timeline(
        ("run", "host", 0, 1100), ("compile", "host", 0, 1000), ("kernel", "stream 0", 1000, 1090)
    )
    hidden += timeline(
        ("copy", "stream 1", 1000, 1100), ("wait", "host", 1000, 1100), ("span", "host", 0, 9000)
    )
    assert (find_limit(hidden).cause, find_limit(hidden).share) == ("kernel", 0.9)


def test_events_have_the_user_s_names_and_the_trace_has_them_all(tmp_path):
    with gv.profile() as found, gv.span('my "work" </script>'):
        gv.pipeline(sparks.function).compile((12, 20), "uint8", backend="cpu", stage="baseline").run(FRAMES)
    table = found.to_pandas()
    assert set(table["kind"]) == {"span", "compile", "run", "kernel"}
    assert (table["name"] == "blobs_area").sum() == len(FRAMES)
    assert ((table["queued_us"] <= table["start_us"]) & (table["start_us"] <= table["end_us"])).all()
    assert found.summary()["calls"].sum() == len(table) and found.hardware in repr(found)

    found.save_trace(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text(), parse_constant=pytest.fail)["traceEvents"]
    assert [event["name"] for event in trace if event["ph"] == "X"] == table["name"].tolist()
    assert {event["tid"] for event in trace} == {event["tid"] for event in trace if event["ph"] == "M"}


def test_on_cuda_streams_are_not_serialised_and_the_emulator_gives_only_order(
    emulator, monkeypatch, tmp_path
):
    spec = PlanSpec((frame_slot((12, 20), "uint8"),), emulator, ("overlap", "cuda_graph"))
    program, calls, wait = gv.Program(branches, spec, {}), [], EmulatedStream.wait
    expected = program.run(FRAMES)
    monkeypatch.setattr(EmulatedStream, "wait", lambda stream: calls.append("wait") or wait(stream))
    monkeypatch.setattr(Emulator, "nvtx_range", lambda _, name: calls.append(name) or nullcontext())
    program.run(FRAMES)
    waits = calls.count("wait")
    with gv.profile() as found:
        assert_same(program.run(FRAMES), expected)
    assert calls.count("wait") == 2 * waits and calls.count("left") == len(FRAMES)

    table = found.to_pandas()
    kernels = table[table["kind"] == "kernel"]
    assert kernels["lane"].nunique() > 3 and table["start_us"].isna().all()
    assert kernels["name"].tolist().index("eroded_columns") < kernels["name"].tolist().index("left")
    assert "no times" in repr(found) and "total_us" not in repr(found)
    with pytest.raises(ValueError, match="only their order"):
        found.save_trace(tmp_path / "trace.json")


def test_a_long_profile_is_bounded_and_says_what_it_left_out():
    with gv.profile(max_events=50) as found:
        for number in range(3000):
            with gv.span(f"step {number}"):
                pass
    assert (len(found.events), found.left_out, found.summary()["calls"].sum()) == (50, 2950, 3000)
    assert len(found.totals) <= 1001 and "2,950 events" in repr(found)


def test_it_is_off_outside_the_block_and_after_an_error():
    with pytest.raises(RuntimeError, match="already open"), gv.profile() as found, gv.profile():
        pass
    sparks.run(FRAMES, backend="cpu")
    assert events.log is None and found.events == [] and "No kernel ran" in repr(found)
