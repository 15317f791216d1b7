"""On a GPU, what needs earlier frames does not hold up the rest: blocks take turns, and the CPU links."""

import threading

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import workflow
from gpuvision.apps import meltpool
from gpuvision.backends.cuda import server
from gpuvision.graph.nodes import Procedure
from gpuvision.lower import lowering
from gpuvision.run import in_order
from tests.support import assert_same, random_frames, tracked
from tests.test_engines import background, linked, windowed

SHAPE = (12, 20)
FRAMES = random_frames(1, 70, SHAPE)
CROWDED = (255 * (np.indices(SHAPE) % 2).all(0)).astype(np.uint8)  # more regions than a slot has room for


def whole_sums(frame):
    return {"mean": gv.rolling_mean(frame, 9), "before": gv.delay(frame, 2)}


def resident(pipeline, blocks, shape=SHAPE):
    program = gv.pipeline(getattr(pipeline, "function", pipeline)).compile(shape, "uint8", backend="emulator")
    program = program.variant(stages=workflow.DEFAULT_LIVE)
    program.executable.runner.device.resident_blocks = blocks
    return program


def expected(pipeline, frames):
    return gv.pipeline(getattr(pipeline, "function", pipeline)).run(frames, backend="reference")


@pytest.mark.usefixtures("emulator")
class TestTurns:
    @pytest.mark.parametrize("pipeline", [windowed, linked, background, whole_sums], ids=lambda p: p.__name__)
    def test_history_is_right_on_sixteen_blocks_though_a_table_overflows(self, pipeline):
        frames, program = np.concatenate([FRAMES[:40], [CROWDED], FRAMES[40:]]), resident(pipeline, 40)
        with program.stream() as live:
            live.push(frames)
        assert live.worker.server.blocks == 16
        assert_same(live.poll(), expected(pipeline, frames))

    def test_the_monitor_is_right_when_it_is_launched_again_and_again(self, monkeypatch):
        monkeypatch.setattr(server, "LIFETIME_NS", 20_000_000)
        frames = meltpool.simulate(24).frames
        found = resident(meltpool.monitor, 4, frames.shape[1:]).run(frames)
        assert_same(found, meltpool.monitor.run(frames, backend="reference"))

    def test_without_the_turns_it_is_wrong(self, monkeypatch):
        monkeypatch.setattr(lowering, "with_turns", lambda builder, steps: steps)
        with pytest.raises((AssertionError, RuntimeError)):
            assert_same(resident(whole_sums, 16).run(FRAMES), expected(whole_sums, FRAMES))

    def test_a_pipeline_with_no_history_has_none(self):
        assert "wait_for_turn(0)" not in resident(lambda frame: {"sum": frame.sum()}, 4).source


def links(executable):
    return any(isinstance(node, Procedure) and node.carried for node in executable.plan.graph.nodes)


@pytest.mark.usefixtures("stand_in")
class TestLinking:
    def test_the_gpu_has_the_next_piece_before_the_cpu_links_the_last(self, monkeypatch):
        program = gv.pipeline(tracked.function).compile(SHAPE, "uint8", backend="cuda", batch=2)
        begun, part, finished = threading.Semaphore(0), in_order._part, in_order.InOrder.finish
        pieces = []

        def noted(*arguments):
            begun.release()
            return part(*arguments)

        def once_the_next_has_begun(engine, first):
            pieces.append(first.frames)
            for _ in range(2 if len(pieces) == 1 else sum(pieces) < len(FRAMES)):
                assert begun.acquire(timeout=600)
            return finished(engine, first)

        monkeypatch.setattr(in_order, "_part", noted)
        monkeypatch.setattr(in_order.InOrder, "finish", once_the_next_has_begun)
        assert_same(program.run(FRAMES), expected(tracked, FRAMES))
        assert len(pieces) > 2

    @pytest.mark.parametrize("kind", ["list", "file"])
    def test_pieces_are_cut_from_any_recording(self, kind, tmp_path):
        np.save(tmp_path / "frames.npy", FRAMES[:30])
        frames = list(FRAMES[:30]) if kind == "list" else gv.open(tmp_path / "frames.npy")
        found = gv.pipeline(linked.function).compile(SHAPE, "uint8", backend="cuda", batch=2).run(frames)
        assert_same(found, expected(linked, FRAMES[:30]))

    def test_a_launched_stream_links_on_the_cpu_and_follows_its_parameters(self):
        def rows(backend):
            program = gv.pipeline(tracked.function).compile(SHAPE, "uint8", backend=backend, batch=2)
            with program.stream() as live:
                live.push(FRAMES[:6])
                live.set(level=130, reach=5.0)
                live.push(FRAMES[6:12])
            return live.poll(), live.worker.server.launched.executable

        (on_gpu, launched), (on_cpu, whole) = rows("cuda"), rows("cpu")
        assert_same(on_gpu, on_cpu)
        assert launched.backend == "cuda" and links(whole) and not links(launched)
