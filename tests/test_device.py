"""The device interface, on the emulator, on a real GPU, and through `device.py` on a stand-in for CuPy."""

import inspect
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from typer.testing import CliRunner

import gpuvision as gv
from gpuvision.backends import runners
from gpuvision.backends.cuda import device as gpu_module
from gpuvision.backends.cuda import nvrtc
from gpuvision.backends.cuda.device import open_gpu
from gpuvision.backends.cuda.emulator import open_emulator
from gpuvision.cli import app
from gpuvision.errors import BackendUnavailable, KernelFault
from gpuvision.measure import waves
from tests.conftest import skip_without
from tests.support import assert_same, random_frames

SOURCE = """
extern "C" __global__ void add(int* x, int amount) {
  x[(blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x] += amount;
}

extern "C" __global__ void scale(float* x, float a, float b) { x[threadIdx.x] = a * x[threadIdx.x] + b; }

extern "C" __global__ void reverse(int* x) {
  extern __shared__ __align__(16) unsigned char on_chip[];
  int* tile = (int*)(on_chip + 60000);
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

extern "C" __global__ void echo(volatile int* question, volatile int* answer) {
  for (int turn = 1; turn <= 3; turn++) {
    while (*question != turn) __nanosleep(1000);
    *answer = 10 * turn;
    __threadfence_system();
  }
}
"""
COUNT = 64
NBYTES = 4 * COUNT


@pytest.fixture(params=["emulator", "stand_in", "cuda"])
def device(request):
    if request.param == "stand_in":
        request.getfixturevalue("stand_in")
    return open_emulator() if skip_without(request.param) == "emulator" else open_gpu()


def load(device):
    return device.load(SOURCE, {"add": 0, "scale": 0, "reverse": 60000 + NBYTES, "echo": 0})


@pytest.fixture
def kernels(device):
    return load(device)


def fetch(device, stream, memory, dtype=np.int32, count=COUNT):
    host = device.allocate_host(count * np.dtype(dtype).itemsize)
    stream.copy(host.address, memory.address, host.array.nbytes)
    stream.wait()
    return host.array.view(dtype)


def through(device, values, kernel, grid, block, *scalars):
    stream, memory, host = device.stream(), device.allocate(NBYTES), device.allocate_host(NBYTES)
    host.array[:] = values.view(np.uint8)
    stream.copy(memory.address, host.address, NBYTES)
    stream.launch(kernel, grid, block, [np.uint64(memory.address), *scalars])
    return fetch(device, stream, memory, values.dtype)


@pytest.mark.parametrize("nbytes", [0, 1, 1000])
def test_memory_is_aligned_and_host_memory_zeroed(device, nbytes):
    assert device.allocate(nbytes).address % 256 == 0
    assert device.allocate_host(nbytes).array.tolist() == [0] * nbytes


def test_too_large_an_allocation_is_a_memory_error(device):
    with pytest.raises(MemoryError):
        device.allocate(2**60)


def test_a_copy_takes_rows_at_each_side_s_pitch(device):
    stream, memory, host = device.stream(), device.allocate(12), device.allocate_host(15)
    host.array[:] = range(15)
    stream.zero(memory.address, 12)
    stream.copy(memory.address, host.address + 1, 2, 3, (4, 5))
    assert fetch(device, stream, memory, np.uint8, 12).tolist() == [1, 2, 0, 0, 6, 7, 0, 0, 11, 12, 0, 0]


def test_every_block_of_a_two_dimensional_grid_runs(device, kernels):
    values = np.arange(COUNT, dtype=np.int32)
    assert np.array_equal(through(device, values, kernels["add"], (4, 2), 8, np.int32(-5)), values - 5)


def test_dynamic_shared_memory_may_pass_48_kib(device, kernels):
    values = np.arange(COUNT, dtype=np.int32)
    assert np.array_equal(through(device, values, kernels["reverse"], (1, 1), COUNT), values[::-1])


@pytest.mark.parametrize(("a", "b"), [(0.1, 0.3), (1e-40, 0)], ids=["unfused", "denormal"])
def test_floats_match_numpy_exactly(device, kernels, a, b):
    values, a, b = np.linspace(-9, 9, COUNT, dtype=np.float32), np.float32(a), np.float32(b)
    assert np.array_equal(through(device, values, kernels["scale"], (1, 1), COUNT, a, b), a * values + b)


def test_an_empty_grid_is_refused(device, kernels):
    with pytest.raises(KernelFault, match="empty grid"):
        device.stream().launch(kernels["add"], (0, 1), COUNT, [np.uint64(0), np.int32(1)])


def test_a_graph_runs_only_when_replayed_and_keeps_its_arguments(device, kernels):
    stream, memory, host = device.stream(), device.allocate(NBYTES), device.allocate_host(NBYTES)
    arguments = [np.uint64(memory.address), np.int32(3)]

    def work():
        stream.launch(kernels["add"], (1, 1), COUNT, arguments)
        stream.copy(host.address, memory.address, NBYTES)

    stream.zero(memory.address, NBYTES)
    graph = stream.record(work)
    arguments[1] = np.int32(100)
    assert not fetch(device, stream, memory).any()
    stream.replay(graph)
    stream.replay(graph)
    stream.wait()
    assert (host.array.view(np.int32) == 6).all()


def test_a_stream_survives_a_failed_recording(device):
    stream, memory = device.stream(), device.allocate(NBYTES)
    with pytest.raises(ZeroDivisionError):
        stream.record(lambda: 1 / 0)
    stream.zero(memory.address, NBYTES)
    assert not fetch(device, stream, memory).any()


def test_a_stream_works_from_another_thread(device, kernels):
    stream, memory = device.stream(), device.allocate(NBYTES)

    def work():
        stream.zero(memory.address, NBYTES)
        stream.launch(kernels["add"], (1, 1), COUNT, [np.uint64(memory.address), np.int32(7)])
        return fetch(device, stream, memory)

    with ThreadPoolExecutor(1) as pool:
        assert (pool.submit(work).result() == 7).all()


@pytest.mark.parametrize("where", [np.s_[1:3], np.s_[::2, ::-1, 1:4]], ids=["contiguous", "strided"])
def test_gather_packs_a_slice(device, where):
    frames = np.arange(4 * 5 * 6, dtype=np.uint16).reshape(4, 5, 6)
    adopted = frames if device.name == "emulator" else device.adopt(device.cupy.asarray(frames))
    stream, memory = device.stream(), device.allocate(frames.nbytes)
    assert (adopted.shape, adopted.dtype) == (frames.shape, frames.dtype)
    stream.gather(memory.address, adopted[where])
    assert np.array_equal(fetch(device, stream, memory, np.uint16, frames[where].size), frames[where].ravel())


def test_a_resident_kernel_talks_to_the_host(device, kernels):
    stream, mailbox = device.stream(), device.allocate_host(256)
    question, answer = mailbox.array.view(np.int32).reshape(2, -1)
    stream.launch(kernels["echo"], (1, 1), 1, [np.uint64(mailbox.address), np.uint64(mailbox.address + 128)])
    deadline = time.monotonic() + 20
    for turn in (1, 2, 3):
        assert not stream.done()
        question[0] = turn
        while answer[0] != 10 * turn:
            assert time.monotonic() < deadline
            time.sleep(0.001)
    stream.wait()
    assert stream.done()


def test_one_stream_waits_for_another_and_events_come_in_order(device, kernels):
    first, second, memory = device.stream(), device.stream(), device.allocate(NBYTES)
    first.zero(memory.address, NBYTES)
    before = first.signal(timed=True)
    first.launch(kernels["add"], (1, 1), COUNT, [np.uint64(memory.address), np.int32(7)])
    after = first.signal(timed=True)
    second.wait_for(after)
    assert (fetch(device, second, memory) == 7).all()
    start, end = first.times_of([before, after])
    assert start < end


@pytest.mark.parametrize("ask", ["wait", "done"])
def test_a_fault_is_raised_however_the_stream_is_asked(stand_in, ask):
    stream = open_gpu().stream()
    stream.launch(load(open_gpu())["add"], (1, 1), COUNT, [np.uint64(256), np.int32(1)])
    with pytest.raises(KernelFault, match="cudaErrorIllegalAddress"):
        while getattr(stream, ask)() is False:
            pass


def branches(frame, level=100):
    blobs = gv.regions(frame > level, intensity=frame)
    return {"area": blobs.largest().area, "each": blobs.area, "change": frame.max() - gv.delay(frame.max())}


FRAMES = random_frames(0, 5, (12, 20))


@pytest.mark.parametrize(
    ("stage", "launch"), [("fuse", "direct"), ("cuda_graph", "graph"), ("persist", "persistent")]
)
def test_a_pipeline_runs_through_cupy(stand_in, stage, launch):
    pipeline = gv.pipeline(branches)  # a new one, so that no program outlives the stand-in
    program = pipeline.compile((12, 20), "uint8", backend="cuda", stage=stage)
    assert program.plan.launch == launch
    assert_same(program.run(FRAMES), pipeline.run(FRAMES, backend="reference"))
    assert "load" in stand_in.machine.calls
    assert ("graph" in stand_in.machine.calls) == (launch == "graph")


@pytest.mark.parametrize("batched", [False, True])
def test_a_cupy_function_works_on_the_device_s_own_arrays(stand_in, batched):
    def on_gpu(frame, area, level):
        assert frame.device.id == area.device.id == open_gpu().device.id
        return frame // 2, area + level + error

    def own(frame, level=100):
        area = gv.regions(frame > level).area
        kinds = {"shape": [frame.shape, area.shape], "dtype": ["uint8", "float32"], "batched": batched}
        half, more = gv.call(lambda f, a, k: (f // 2, a + k), frame, area, level, cupy=on_gpu, **kinds)
        return {"sum": half.sum(), "more": more}

    error, pipeline = 0, gv.pipeline(own)
    with gv.profile() as profile:
        assert_same(pipeline.run(FRAMES, backend="cuda"), pipeline.run(FRAMES, backend="reference"))
    assert not any("values of" in name for _, name in profile.totals)  # as a trip to the host would be
    error = 1
    with pytest.raises(KernelFault, match="cupy= function DIFFERS from <lambda> on frame 0"):
        gv.optimize(pipeline, FRAMES, backend="cuda", progress=False)


def test_ordinary_cuda_runs_through_cupy(stand_in):
    source = """__constant__ int gains[2];
    __global__ void scale(int* x) {
      x[4 * blockIdx.z + 2 * threadIdx.y + threadIdx.x] = gains[threadIdx.y];
    }"""
    values, gains = np.zeros(8, np.int32), np.int32([3, 0, 5])[::2]
    runners.has_gpu.cache_clear()
    device = gv.lab.run_cuda(source, values, threads=(2, 2), blocks=(1, 1, 2), constants={"gains": gains})
    assert (device, values.tolist()) == ("stand-in", [3, 3, 5, 5] * 2)


def test_a_profile_through_cupy_has_times_and_nvtx_ranges(stand_in):
    pipeline = gv.pipeline(branches)
    program = pipeline.compile((12, 20), "uint8", backend="cuda", stage="fuse")
    with gv.profile() as found:
        assert_same(program.run(FRAMES), pipeline.run(FRAMES, backend="reference"))
    table = found.to_pandas()
    kernels = table[table["kind"] == "kernel"]
    assert len(kernels) > 0 and (kernels["duration_us"] > 0).all()
    calls = stand_in.machine.calls
    assert all(calls[calls.index(f"<{name}") + 1] == ">" for name in kernels["name"])


def test_a_source_is_loaded_once_and_keeps_its_largest_shared_memory(stand_in):
    kernels = load(open_gpu())
    open_gpu().load(SOURCE, {"reverse": 50000})
    assert stand_in.machine.calls == ["load"]
    test_dynamic_shared_memory_may_pass_48_kib(open_gpu(), kernels)


# What device.py says, a mistake in its place, and a test that must then fail
MISTAKES = [
    ("(target, source, width * rows,", "(source, target, width * rows,", "copy"),
    ("width * rows, kind,", "kind, width * rows,", "copy"),
    ("= self.runtime.memcpyDefault,", "= self.runtime.memcpyHostToDevice,", "copy"),
    ("pitches[0], source, pitches[1]", "pitches[1], source, pitches[0]", "rows"),
    ("width, rows, kind,", "rows, width, kind,", "rows"),
    ("kernel(grid, block,", "kernel(block, grid,", "copy"),
    ("(address, 0, nbytes,", "(address, nbytes, 0,", "events"),
    ("self.stream.wait_event(event)", "pass", "events"),
    ("get_elapsed_time(self.anchor, e)", "get_elapsed_time(e, self.anchor)", "events"),
    ("disable_timing=not timed", "disable_timing=timed", "events"),
    ("(function.ptr, limit, nbytes)", "(function.ptr, nbytes, limit)", "shared"),
    ("funcGetAttribute(limit, function.ptr)", "funcGetAttribute(function.ptr, limit)", "shared"),
    ("shared_mem=nbytes", "shared_mem=0", "shared"),
    ("cubin.read_bytes()", "str(cubin)", "shared"),
    ("graph.launch(self.stream)", "graph.launch()", "graph"),
    ("UnownedMemory(address, frames.nbytes,", "UnownedMemory(frames.nbytes, address,", "gather"),
    ("copyto(target, frames)", "copyto(frames, target)", "gather"),
    ("self.device, self.stream:\n            memory", "self.stream:\n            memory", "gather"),
]
CHECKS = {
    "rows": lambda gpu: test_a_copy_takes_rows_at_each_side_s_pitch(gpu),
    "copy": lambda gpu: test_every_block_of_a_two_dimensional_grid_runs(gpu, load(gpu)),
    "events": lambda gpu: test_one_stream_waits_for_another_and_events_come_in_order(gpu, load(gpu)),
    "shared": lambda gpu: test_dynamic_shared_memory_may_pass_48_kib(gpu, load(gpu)),
    "graph": lambda gpu: test_a_graph_runs_only_when_replayed_and_keeps_its_arguments(gpu, load(gpu)),
    "gather": lambda gpu: test_gather_packs_a_slice(gpu, np.s_[1:3]),
}


@pytest.mark.parametrize(("right", "wrong", "check"), MISTAKES)
def test_a_planted_mistake_is_caught(stand_in, cupy, right, wrong, check):
    def gpu_from(source):
        module = ModuleType(gpu_module.__name__)
        exec(source, vars(module))
        return module.Gpu(stand_in)

    source = Path(gpu_module.__file__).read_text("utf-8")
    assert source.count(right) == 1
    CHECKS[check](gpu_from(source))
    mistaken = gpu_from(source.replace(right, wrong))
    failures = (AssertionError, AttributeError, KeyError, TypeError, KernelFault)
    with pytest.raises((*failures, cupy.cuda.runtime.CUDARuntimeError)):
        CHECKS[check](mistaken)


def refusal():
    with pytest.raises(BackendUnavailable, match=r'backend="cpu".*backend="emulator"') as caught:
        open_gpu.__wrapped__()
    return str(caught.value)


def test_no_driver_is_reported_without_importing_cupy(monkeypatch, capfd):
    monkeypatch.setattr(gpu_module, "DRIVER", "a-driver-that-is-not-installed")
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert refusal().startswith("No NVIDIA driver")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("driver", "advice"),
    [
        (11_040, "driver for CUDA 12"),
        (12_020, "gpuvision[cuda12]"),
        (13_000, "[cuda13]"),
        (14_000, "[cuda13]"),
    ],
)
def test_without_cupy_info_names_the_extra_that_suits_the_driver(stand_in, monkeypatch, driver, advice):
    stand_in.machine.driver_version = driver
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert refusal().startswith("CuPy is not installed")
    assert advice in re.search("^cuda +no .*", CliRunner().invoke(app, ["info"]).output, re.MULTILINE)[0]


def test_a_driver_without_a_gpu_is_reported(monkeypatch, cupy, stand_in):
    def no_device():
        raise cupy.cuda.runtime.CUDARuntimeError(100)

    monkeypatch.setattr(stand_in.cuda, "Device", no_device)
    assert "no usable GPU (cudaErrorNoDevice" in refusal()


@pytest.mark.parametrize(
    ("driver", "nvrtc_version", "advice"),
    [
        (12_080, "13.0", r'for CUDA 12, but NVRTC is 13\.0.*pip install "gpuvision\[cuda12\]"'),
        (11_040, "12.9", r"for CUDA 11, but NVRTC is 12\.9\. Update the driver\. "),
        (13_000, "13.5", None),
        (13_000, "12.9", None),
    ],
)
def test_a_driver_older_than_nvrtc_is_told_which_extra_to_install(
    stand_in, monkeypatch, driver, nvrtc_version, advice
):
    stand_in.machine.driver_version = driver
    monkeypatch.setattr(nvrtc, "version", lambda: nvrtc_version)
    assert re.search(advice, refusal()) if advice else open_gpu().name == "stand-in"


def test_the_attributes_that_are_read_are_cudas(stand_in, cupy):
    assert set(waves.ATTRIBUTES) <= set(open_gpu().attributes)
    assert all(hasattr(cupy.cuda.runtime, f"cudaDevAttr{name}") for name in open_gpu().attributes)


def test_cupy_takes_a_launch_as_the_stand_in_does(stand_in, cupy):
    """The real function is null, so a call that gets past its arguments fails in CUDA."""
    real, ours = cupy.cuda.Function.__new__(cupy.cuda.Function), load(open_gpu())["add"].func
    values = [(1, 1), (32,), (np.int32(1),), 0, cupy.cuda.Stream.null]
    cuda_errors = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
    with pytest.raises(cuda_errors):
        real(**dict(zip(inspect.signature(ours).parameters, values, strict=True)))
    with pytest.raises(TypeError):
        real(*values[:3], shared_memory=0)


def test_status_numbers_mean_what_their_names_say(cupy):
    error = cupy.cuda.runtime.CUDARuntimeError
    assert "cudaErrorNotReady" in str(error(gpu_module.NOT_READY))
    assert "cudaErrorMemoryAllocation" in str(error(gpu_module.OUT_OF_MEMORY))
