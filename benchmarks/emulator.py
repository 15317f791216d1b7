"""What the emulator costs: time on a pipeline and on a new kernel, its first compile, memory, and lines."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import ONE_THREAD, melt_pools, race, report
from benchmarks.meter import one_frame, smooth_regions
from gpuvision import lab
from gpuvision.apps import meltpool
from gpuvision.backends.cuda import emulator

STUDENT = """__global__ void blur(const int* in, int* out) {
  __shared__ int tile[128];
  const int x = threadIdx.x;
  tile[x] = in[x];
  __syncthreads();
  out[x] = (tile[max(x - 1, 0)] + tile[x] + tile[min(x + 1, 127)]) / 3;
}"""
FIRST_USE = """import resource, time
from benchmarks.meter import one_frame, smooth_regions
from gpuvision.backends.cuda.emulator import open_emulator
began = time.perf_counter()
open_emulator().load("__global__ void k() {}", {"k": 0})
seconds = time.perf_counter() - began
smooth_regions.run(one_frame(1024), backend="emulator")
print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"""


def report_limit(work, value, limit, unit):
    report(f"Emulator: {work}", "", value, limit, at_most=True, unit=f" {unit}")


def report_pipeline(name, pipeline, frames, target):
    """The target is the cost of the other way to check accesses: machine code, with a call at each."""
    times = race(
        {
            "emulator": lambda: pipeline.run(frames, backend="emulator"),
            "cpu": lambda: pipeline.run(frames, **ONE_THREAD),
        },
        rounds=3,
        repeats=2,
    )
    ratio, figures = times["emulator"] / times["cpu"], f"{times['emulator']:.2f} s"
    report(f"Emulator's time over one CPU thread's, {name}", figures, ratio, target, at_most=True)


def new_kernel():
    row = np.arange(128, dtype=np.int32)
    lab.run_cuda(f"{STUDENT} // {time.time_ns()}", row, row.copy(), threads=128, emulator=True)


def run():
    report_pipeline("melt-pool features, 96 frames", meltpool.features, melt_pools(96), 3400)
    report_pipeline("Gaussian and regions, 1024×1024", smooth_regions, one_frame(1024), 6500)
    report_limit("a student's new kernel, with both compilers", race({"new": new_kernel})["new"], 0.2, "s")
    with tempfile.TemporaryDirectory() as empty:
        cold = os.environ | {"NUMBA_CACHE_DIR": empty}
        printed = subprocess.check_output([sys.executable, "-c", FIRST_USE], env=cold, text=True)
    seconds, most = map(float, printed.split())
    report_limit("its first compile", seconds, 15, "s")
    megabytes = most / (2**20 if sys.platform == "darwin" else 2**10)
    report_limit("that process's memory, after a 1024×1024 frame", megabytes, 1000, "MB")
    files = [path for path in Path(emulator.__file__).parent.iterdir() if path.is_file()]
    report_limit("its source", sum(path.read_bytes().count(b"\n") for path in files), 2649, "lines")
