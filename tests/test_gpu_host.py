"""What the host does around a GPU's kernels, through the stand-in for CuPy. No test reads a clock."""

import ctypes
import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import gpuvision as gv
from gpuvision.backends.common.frames import FRAME_TYPES
from gpuvision.backends.common.results import Ragged, Result
from gpuvision.backends.cpu.compiler import ring_functions
from gpuvision.backends.cuda import device, server, transfers
from gpuvision.backends.cuda.device import open_gpu
from gpuvision.backends.cuda.emulator.memory import EmulatedMemory
from gpuvision.graph.buffers import Buffer
from gpuvision.io import Window, plain, recording
from gpuvision.io.byte_file import ByteFile
from gpuvision.kernels import ring
from gpuvision.lower import crops
from gpuvision.run import gpus
from tests.support import assert_same, random_frames, sparks

SHAPE = (12, 20)
FRAMES = random_frames(0, 7, SHAPE)
FRAMES[5] = 255 * (np.indices(SHAPE) % 2).all(0)  # more rows than a table has room for at first


def in_a_crop(frame, level=100):
    part = frame[2:11, 3:19]
    return {"each": gv.regions(part > level).area, "image": part, "change": part.max() - gv.delay(part.max())}


def expected(frames=FRAMES):
    return gv.pipeline(in_a_crop).run(frames, backend="reference")


def program(stage="cuda_graph", **knobs):
    found = gv.pipeline(in_a_crop).compile(SHAPE, "uint8", backend="cuda", stage=stage, **knobs)
    found.checks_gpu = False
    return found


def pinned(frames, offset=0):
    array = open_gpu().allocate_host(frames.nbytes + offset).array[offset:].reshape(frames.shape)
    array[:] = frames
    return array


@pytest.fixture
def batched(stand_in):
    return program(batch=2)


@pytest.fixture
def no_host_copy(monkeypatch):
    monkeypatch.delattr(transfers, "_copy_on_threads")


class TestFrames:
    @pytest.mark.parametrize("order", ["C", "F"])
    def test_a_file_is_read_straight_into_pinned_memory_in_pieces(
        self, batched, no_host_copy, monkeypatch, tmp_path, order
    ):
        np.save(tmp_path / "a.npy", np.asarray(FRAMES, order=order))
        frames, reads, read_into = gv.open(tmp_path / "a.npy"), [], ByteFile.read_into

        def noted(file, out, start):
            reads.append((out.size, open_gpu().pinned_address(out), threading.current_thread().name))
            read_into(file, out, start)

        monkeypatch.setattr(ByteFile, "read_into", noted)
        for module in (plain, recording):
            monkeypatch.setattr(module, "THREAD_BYTES", 100)
        assert_same(batched.run(Window(frames, 1, 6)), expected(FRAMES[1:6]))
        if order == "C":  # in the other, no frame is in one piece
            assert sum(size for size, *_ in reads) == FRAMES[1:6].nbytes
            assert all(size <= 100 and address for size, address, _ in reads)
        assert all(name.startswith("gpuvision") for *_, name in reads)

    def test_a_closed_file_is_refused(self, tmp_path):
        np.save(tmp_path / "a.npy", FRAMES)
        with gv.open(tmp_path / "a.npy") as frames, ThreadPoolExecutor(1) as threads:
            frames.close()
            with pytest.raises(ValueError, match="is closed"):
                frames.read_into(FRAMES.copy(), 0, threads)

    @pytest.mark.parametrize("staging_bytes", [50, 200])
    def test_threads_share_a_copy_by_rows_or_by_frames(self, batched, monkeypatch, staging_bytes):
        monkeypatch.setattr(transfers, "STAGING_BYTES", staging_bytes)
        assert_same(batched.run(FRAMES[::-1, :, ::-1]), expected(FRAMES[::-1, :, ::-1]))

    def test_pinned_frames_are_not_copied_by_the_host(self, batched, no_host_copy):
        for frames in (FRAMES, FRAMES[::-1]):  # a graph must not hold on to the first array
            assert_same(batched.run(pinned(frames)), expected(frames))

    def test_pinned_frames_with_strides_are_still_right(self, batched):
        assert_same(batched.run(pinned(FRAMES)[::-2]), expected(FRAMES[::-2]))

    @pytest.mark.parametrize(("worth_a_copy", "copies"), [(10**6, [2 * 9 * 20]), (1, [9 * 16] * 2)])
    def test_only_the_crop_is_uploaded(self, stand_in, monkeypatch, worth_a_copy, copies):
        monkeypatch.setattr(crops, "WORTH_A_COPY", worth_a_copy)
        found = program(batch=2)
        assert_same(found.run(FRAMES), expected())
        stand_in.machine.copied.clear()
        found.run(pinned(FRAMES[:2]))
        assert stand_in.machine.copied[: len(copies)] == copies
        assert FRAMES[:2].nbytes not in stand_in.machine.copied

    @pytest.mark.parametrize(
        ("function", "box"),
        [
            (lambda frame: frame.max(), np.s_[0:2048, 0:2048]),
            (lambda frame: gv.gaussian(frame[100:400, 200:900], 5), np.s_[100:400, 200:900]),
            (lambda frame: frame[10:20, 5:9].max() + frame[500, 600], np.s_[10:501, 5:601]),
            (lambda frame: frame[10:20, 5:9].max(), np.s_[10:20, 0:2048]),
            (lambda frame: frame[frame[0, 0], 7], np.s_[0:256, 0:8]),
        ],
    )
    def test_the_crop_holds_all_that_is_read(self, function, box):
        pipeline = gv.pipeline(lambda frame: {"it": function(frame)})
        graph = pipeline.plan((2048, 2048), "uint8", target="cuda").graph
        assert crops.part_read(graph, graph.frames[0]) == box

    @pytest.mark.parametrize("offset", [None, 0, 1], ids=["pageable", "pinned", "unaligned"])
    @pytest.mark.parametrize(
        ("function", "is_read_once"),
        [
            (lambda frame: gv.regions(frame > 100).area, True),
            (lambda frame: frame.max(), True),
            (lambda frame: frame // 3, True),
            (lambda frame: gv.regions(frame > 100, intensity=frame).intensity_sum, False),
            (lambda frame: gv.gaussian(frame, 3), False),
        ],
        ids=["regions", "max", "pixels", "intensity", "filter"],
    )
    def test_a_jetson_reads_in_place_only_what_it_reads_once(
        self, stand_in, monkeypatch, offset, function, is_read_once
    ):
        monkeypatch.setitem(stand_in.cuda.Device.attributes, "Integrated", 1)
        pipeline, some = gv.pipeline(lambda frame: {"it": function(frame)}), random_frames(0, 3, (96, 128))
        found = pipeline.compile((96, 128), "uint8", backend="cuda")
        for frames in (some, some[:0:-1]):  # the last is too short for a CUDA graph, which hides copies
            stand_in.machine.copied.clear()
            right = pipeline.run(frames, backend="reference")
            assert_same(found.run(frames if offset is None else pinned(frames, offset)), right)
        header = found.executable.runner.lowered.stride("header")
        assert (set(stand_in.machine.copied) <= {header}) == (is_read_once and offset != 1)

    def test_a_jetson_s_large_tables_are_right(self, stand_in, monkeypatch):
        monkeypatch.setitem(stand_in.cuda.Device.attributes, "Integrated", 1)
        pipeline, frames = gv.pipeline(sparks.function), random_frames(0, 1, (520, 520))
        assert_same(pipeline.run(frames, backend="cuda"), pipeline.run(frames, backend="reference"))


class TestResultsOnTheGpu:
    @staticmethod
    def fetched(result):
        def get(field):
            return Ragged(field.values.get(), field.counts) if isinstance(field, Ragged) else field.get()

        return Result({name: get(field) for name, field in result.items()}, result.frames, result.backend)

    @pytest.mark.parametrize("count", [0, 7])
    def test_they_are_the_same(self, batched, stand_in, count):
        frames = stand_in.asarray(FRAMES[:count])
        for keep_on_gpu in (False, True, False):  # each has a graph of its own
            result = batched.run(frames, keep_on_gpu=keep_on_gpu)
            assert_same(self.fetched(result) if keep_on_gpu else result, expected(FRAMES[:count]))

    def test_an_image_never_reaches_the_host(self, batched):
        batched.run(FRAMES[:2], keep_on_gpu=True)
        runner = batched.executable.runner
        at = runner.lowered.arenas["results"].layout.offsets[runner.plan.graph.results["image"]]
        assert not runner.batches[0].arenas.records[:, at : at + 9 * 16].any()

    def test_a_resident_kernels_are_uploaded(self, stand_in):
        assert_same(self.fetched(program("persist").run(FRAMES, keep_on_gpu=True)), expected())

    def test_the_cpu_refuses(self):
        with pytest.raises(ValueError, match="keep_on_gpu needs a GPU"):
            gv.pipeline(in_a_crop).run(FRAMES, backend="cpu", keep_on_gpu=True)


class TestResidentKernel:
    @pytest.fixture(autouse=True)
    def lives_for_ever(self, monkeypatch):
        monkeypatch.setattr(server, "LIFETIME_NS", 2**61)

    def beside_a_kernel(self, action):
        with program("persist").stream(idle_s=600) as live:
            for frames in (FRAMES[:2], FRAMES[2:4]):
                live.push(frames)
                live.flush()
                action()
                gc.collect()
        assert_same(live.poll(), expected(FRAMES[:4]))

    def test_it_steps_aside_for_allocating_and_loading(self, stand_in):
        self.beside_a_kernel(lambda: assert_same(program(batch=2).run(FRAMES), expected()))
        self.beside_a_kernel(lambda: program("persist").stream().close())
        self.beside_a_kernel(lambda: open_gpu().load("__global__ void nothing() {}", {}))

    def test_memory_is_freed_only_once_it_has_left(self, stand_in):
        memory = [open_gpu().allocate(64), open_gpu().allocate_host(64).array[8:]]
        address = memory[1].ctypes.data - 8
        still_there = []
        self.beside_a_kernel(lambda: memory.clear() or still_there.append(address in stand_in.machine.pinned))
        assert still_there == [True, True] and address not in stand_in.machine.pinned

    def test_the_emulator_fails_a_call_that_is_not_guarded(self, stand_in):
        live = program("persist").stream(idle_s=600)
        live.push(FRAMES[:2])
        live.flush()
        EmulatedMemory(64)
        live.close()
        assert "Allocating memory would wait" in str(live.worker.error.__cause__.__cause__)

    def test_its_lifetime_is_bounded_with_no_watchdog(self, stand_in, monkeypatch):
        monkeypatch.setattr(server, "LIFETIME_NS", 0)
        found = server.CudaServer(program("persist").executable.runner, 4)
        found.ring.words[ring.IDLE] = 2**61
        assert found.serve() and found.ring.words[ring.LEFT]

    def test_the_host_returns_to_python_only_for_a_stalled_frame(self):
        frame, functions = Buffer("frame", np.dtype("uint8"), (1, 1), 0, 255), ring_functions()
        found = ring.Ring([frame], 64, 4, ring.host_bytes)
        with ThreadPoolExecutor(1) as thread:
            idle = thread.submit(functions.watch_gpu, found.words, 0)
            assert not threading.Event().wait(0.02) and not idle.done()
            functions.publish(found.words, np.ones(4, np.int32), 1, 0, 0, 0)
            idle.result(60)


def test_a_profile_holds_the_stream_until_the_kernels_are_queued(stand_in, monkeypatch):
    found, launch, were_held = program(batch=2), device.GpuStream.launch, []

    def holds():
        return [call.__self__ for call in stand_in.machine.calls if callable(call)]

    def noted(stream, *arguments):
        were_held.append(not holds()[-1].is_set())
        launch(stream, *arguments)

    found.run(FRAMES)
    assert not holds()
    monkeypatch.setattr(device.GpuStream, "launch", noted)
    with gv.profile():
        assert_same(found.run(FRAMES), expected())
    assert were_held and all(were_held) and all(hold.is_set() for hold in holds())


@pytest.mark.parametrize(("status", "claims"), [(device.NOT_INITIALIZED, 1), (0, 0)])
def test_a_worker_that_has_only_imported_cupy_still_claims_a_gpu(cupy, monkeypatch, status, claims):
    claimed = []
    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(cuDeviceGetCount=lambda count: status))
    monkeypatch.setattr(gpus, "_is_worker_process", lambda: True)
    monkeypatch.setattr(gpus, "_claim", lambda: claimed.append(os.getpid()))
    gpus.claim_gpu()
    assert len(claimed) == claims


def any_type(frame):
    blobs = gv.regions(frame > 0, intensity=frame)
    return {"same": frame, "before": gv.delay(frame), "max": frame.max(), "light": blobs.intensity_sum}


@pytest.mark.parametrize("dtype", FRAME_TYPES, ids=str)
def test_every_type_of_frame_goes_every_way_through_cupy(stand_in, dtype):
    pipeline, frames = gv.pipeline(any_type), (FRAMES * (FRAMES > 100)).astype(dtype)
    right = pipeline.run(frames, backend="reference")
    assert_same(pipeline.run(frames, backend="cuda"), right)
    for given in (frames, stand_in.asarray(frames)):
        kept = pipeline.run(given, backend="auto", keep_on_gpu=True)
        assert_same(TestResultsOnTheGpu.fetched(kept), right)
    with pipeline.compile(
        frames.shape[1:], dtype, backend="cuda"
    ).stream() as live:  # its check makes frames up
        live.push(frames)
    assert_same(live.poll(), right)
