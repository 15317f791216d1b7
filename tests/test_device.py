"""The device interface, on the emulator and on a real GPU, and what can be checked of CuPy without one."""

import ctypes
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

from gpuvision.backends.cuda import device as gpu_module
from gpuvision.backends.cuda.device import open_gpu
from gpuvision.backends.cuda.emulator import open_emulator
from gpuvision.errors import BackendUnavailable, KernelFault
from gpuvision.measure import waves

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


@pytest.fixture(scope="module", params=["emulator", "gpu"])
def device(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if "GPUVISION_CACHE" not in os.environ:
            patch.setenv("GPUVISION_CACHE", str(tmp_path_factory.mktemp("cache")))
        try:
            opened = open_gpu() if request.param == "gpu" else open_emulator()
        except BackendUnavailable:
            pytest.skip("no GPU" if request.param == "gpu" else "needs g++ on Linux")
        yield opened


@pytest.fixture(scope="module")
def kernels(device):
    return device.load(SOURCE, {"add": 0, "scale": 0, "reverse": 60000 + NBYTES, "echo": 0})


def fetch(device, stream, memory, dtype=np.int32, count=COUNT):
    host = device.allocate_host(count * np.dtype(dtype).itemsize)
    stream.download(host, memory.address, host.array.nbytes)
    stream.wait()
    return host.array.view(dtype)


def through(device, values, kernel, grid, block, *scalars):
    stream, memory, host = device.stream(), device.allocate(NBYTES), device.allocate_host(NBYTES)
    host.array[:] = values.view(np.uint8)
    stream.upload(memory.address, host, NBYTES)
    stream.launch(kernel, grid, block, [np.uint64(memory.address), *scalars])
    return fetch(device, stream, memory, values.dtype)


@pytest.mark.parametrize("nbytes", [0, 1, 1000])
def test_memory_is_aligned_and_host_memory_zeroed(device, nbytes):
    assert device.allocate(nbytes).address % 256 == 0
    assert device.allocate_host(nbytes).array.tolist() == [0] * nbytes


def test_too_large_an_allocation_is_a_memory_error(device):
    with pytest.raises(MemoryError):
        device.allocate(2**60)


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
        stream.download(host, memory.address, NBYTES)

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
    on_device = frames if device.name == "emulator" else device.cupy.asarray(frames)
    stream, memory, adopted = device.stream(), device.allocate(frames.nbytes), device.adopt(on_device)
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


def refusal():
    with pytest.raises(BackendUnavailable, match=r'backend="cpu".*backend="emulator"') as caught:
        open_gpu.__wrapped__()
    return str(caught.value)


def test_no_driver_is_reported_without_importing_cupy(monkeypatch, capfd):
    monkeypatch.setattr(gpu_module, "DRIVER", "a-driver-that-is-not-installed")
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert refusal().startswith("No NVIDIA driver")
    assert capfd.readouterr() == ("", "")


def test_no_cupy_is_reported_with_the_way_to_install_it(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: None)
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert re.match(r"CuPy is not installed.*pip install", refusal())


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy", reason="needs CuPy")


def test_a_driver_without_a_gpu_is_reported(monkeypatch, cupy):
    def no_device():
        raise cupy.cuda.runtime.CUDARuntimeError(100)

    monkeypatch.setattr(ctypes, "CDLL", lambda name: None)
    monkeypatch.setattr(cupy.cuda, "Device", no_device)
    assert "no usable GPU (cudaErrorNoDevice" in refusal()


def test_every_cupy_name_that_is_used_exists(cupy):
    source = Path(gpu_module.__file__).read_text()
    owners = {
        "cupy": cupy,
        "runtime": cupy.cuda.runtime,
        "device": cupy.cuda.Device,
        "stream": cupy.cuda.Stream.null,
        "module": cupy.RawModule,
        "function": cupy.RawKernel,
        "graph": cupy.cuda.Graph,
    }
    for name, owner in owners.items():
        used = set(re.findall(rf"\b{name}\.([\w.]+)", source))
        assert used, name
        attrgetter(*used)(owner)
    for attribute in re.findall(r'attributes\["(\w+)"\]', source) + list(waves.ATTRIBUTES):
        assert hasattr(cupy.cuda.runtime, f"cudaDevAttr{attribute}")


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("runtime.memcpyAsync", "dst src size kind stream"),
        ("runtime.memsetAsync", "ptr value size stream"),
        ("runtime.streamQuery", "stream"),
        ("runtime.pointerGetAttributes", "ptr"),
        ("Memory", "size"),
        ("UnownedMemory", "ptr size owner device_id"),
        ("MemoryPointer", "mem offset"),
        ("PinnedMemoryPointer", "mem offset"),
        ("Graph.launch", "self stream"),
        ("Stream.record", "self event"),
        ("Stream.wait_event", "self event"),
        ("Event.__init__", "self block disable_timing interprocess"),
        ("get_elapsed_time", "start_event end_event"),
        ("nvtx.RangePush", "message id_color"),
    ],
)
def test_cupy_takes_positional_arguments_in_the_order_used(cupy, name, parameters):
    # Compiled functions have no signature but the first line of their docstring.
    declared = re.search(r"\((.*?)\)", attrgetter(name)(cupy.cuda).__doc__)[1]
    assert [part.split("=")[0].split()[-1] for part in declared.split(",")] == parameters.split()


def test_status_numbers_mean_what_their_names_say(cupy):
    error = cupy.cuda.runtime.CUDARuntimeError
    assert "cudaErrorNotReady" in str(error(gpu_module.NOT_READY))
    assert "cudaErrorMemoryAllocation" in str(error(gpu_module.OUT_OF_MEMORY))
