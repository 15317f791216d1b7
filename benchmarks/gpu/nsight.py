"""The meter's counts beside Nsight Compute's, on the same kernels. Run alone, it only launches them."""

import csv
import os
import subprocess
import sys
from collections import Counter, defaultdict

import numpy as np

import gpuvision as gv
from gpuvision.apps import meltpool
from gpuvision.backends.cuda.device import open_gpu
from gpuvision.backends.cuda.emulator import open_emulator, optimised

METRICS = {
    metric.format(use): count
    for count, metric in {
        "requests": "l1tex__t_requests_pipe_lsu_mem_global_op_{}.sum",
        "sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_{}.sum",
        "bank_conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_{}.sum",
    }.items()
    for use in ("ld", "st")
}

STRIDED = """extern "C" __global__ void {name}({type}* data) {{
  data[512 + threadIdx.x] = data[{stride} * threadIdx.x];
}}
"""
THROUGH_SHARED = """extern "C" __global__ void {name}({type}* data) {{
  __shared__ {type} tile[32 * 33];
  tile[{stride} * threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = tile[{stride} * (31 - threadIdx.x)];
}}
"""
KERNELS = {
    "neighbours": (STRIDED, "float", 1),
    "every_second": (STRIDED, "float", 2),
    "every_eighth": (STRIDED, "float", 8),
    "wide_neighbours": (STRIDED, "float4", 1),
    "column": (THROUGH_SHARED, "float", 32),
    "padded_column": (THROUGH_SHARED, "float", 33),
    "every_second_double": (THROUGH_SHARED, "double", 2),
    "every_second_float4": (THROUGH_SHARED, "float4", 2),
}
DATA_BYTES = 2**14


def launch_all(backend):
    """One warp of each kernel whose counts are known, and then a pipeline of our own."""
    device = open_gpu() if backend == "cuda" else open_emulator()
    source = "".join(text.format(name=name, type=kind, stride=n) for name, (text, kind, n) in KERNELS.items())
    stream, data = device.stream(), device.allocate(DATA_BYTES)
    stream.zero(data.address, DATA_BYTES)
    for kernel in device.load(source, dict.fromkeys(KERNELS, 0)).values():
        stream.launch(kernel, 1, 32, [np.uint64(data.address)])
    stream.wait()
    simulation = meltpool.simulate(20)
    meltpool.features.run(simulation.frames[simulation.truth["laser_on"]][:1], backend=backend)


def by_meter(architecture):
    """Of the very PTX that this GPU is given."""
    with optimised(architecture), gv.meter() as meter:
        launch_all("emulator")
    return {k.name: {count: getattr(k, count) for count in METRICS.values()} for k in meter.combined()}


def by_nsight():
    command = ["ncu", "--csv", "--print-units", "base", "--metrics", ",".join(METRICS)]
    command += [sys.executable, "-m", "benchmarks.gpu.nsight"]
    finished = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"})
    if finished.returncode:  # often ERR_NVGPUCTRPERM: this user may not read the GPU's counters
        sys.exit(f"Nsight Compute failed:\n{finished.stdout}{finished.stderr}")
    return read_report(finished.stdout)


def read_report(text):
    """It has a quoted row for each launch and metric, among lines about its progress."""
    counts = defaultdict(Counter)
    for row in csv.DictReader(line for line in text.splitlines() if line.startswith('"')):
        name = row["Kernel Name"].partition("(")[0]
        counts[name][METRICS[row["Metric Name"]]] += round(float(row["Metric Value"].replace(",", "")))
    return dict(counts)


def compare(metered, profiled, note):
    for name, counts in metered.items():
        for count, ours in counts.items():
            theirs = profiled[name][count]
            note(f"{name}, {count}, the meter", ours)
            note(f"{name}, {count}, Nsight Compute", theirs)
            note(f"{name}, {count}, the meter less Nsight Compute", ours - theirs)


if __name__ == "__main__":
    launch_all("cuda")
