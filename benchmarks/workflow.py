"""What the workflow gains over its own baseline, and what it costs in start-up and memory."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, compare, melt_pools, race, report
from gpuvision.apps import meltpool
from tests.cameras import write_cine

FIRST_RUN = "from gpuvision.apps import meltpool; meltpool.features.run(meltpool.simulate(10), backend='cpu')"


def seconds_in_new_process(cache, *arguments):
    start = time.perf_counter()
    environment = os.environ | {"GPUVISION_CACHE": cache}
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def working_memory(frames):
    """Peak bytes beyond the input and the results. Reversed frames must be copied, a batch at a time."""
    tracemalloc.start()
    result = meltpool.features.run(frames[::-1], **ONE_THREAD)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak - sum(field.nbytes for field in result.values())


def many_recordings():
    with tempfile.TemporaryDirectory() as folder:
        for k in range(20):
            write_cine(Path(folder, f"shot{k:02}.cine"), melt_pools(240), 8)
        outputs = (f"{folder}/{k}.csv" for k in itertools.count())  # a command is not done twice

        def each(pattern):
            command = ["run", "meltpool.features", "--each", f"{folder}/{pattern}", "-o", next(outputs), "-q"]
            seconds_in_new_process(f"{folder}/cache", "-m", "gpuvision", *command, "--backend=cpu")

        times = race({"twenty": lambda: each("shot*.cine"), "one": lambda: each("shot00.cine")})
    figures, growth = f"{times['twenty']:.2f} against {times['one']:.2f} s", times["twenty"] / times["one"]
    report("`gpuvision run --each`: twenty short recordings, over one", figures, growth, 2, at_most=True)


def run():
    frames = melt_pools()
    ladder = gv.optimize(meltpool.features, frames, progress=False, **ONE_THREAD)
    rivals = {
        "gpuvision": lambda: ladder.best.run(frames),
        "our baseline": lambda: ladder["baseline"].program.run(frames),
    }
    compare("`meltpool.features`, its best stage", race(rivals), len(frames), "our baseline", 5)

    meltpool.features.run(frames, **ONE_THREAD)
    few, many = working_memory(frames), working_memory(np.broadcast_to(frames[0], (220_000, 100, 100)))
    figures = f"{many / 2**20:.1f} against {few / 2**20:.1f} MiB"
    report("Working memory for 2.2 billion pixels, over that for 0.2", figures, many / few, 1.1, at_most=True)

    with tempfile.TemporaryDirectory() as cache:
        report(
            "A new process's first run, with an empty cache",
            "",
            seconds_in_new_process(cache, "-c", FIRST_RUN),
            unit=" s",
        )
        report("The same with a warm cache", "", seconds_in_new_process(cache, "-c", FIRST_RUN), unit=" s")
        report(
            "A new process that imports gpuvision",
            "",
            seconds_in_new_process(cache, "-c", "import gpuvision"),
            1,
            at_most=True,
            unit=" s",
        )
    with tempfile.TemporaryDirectory() as cache:
        demo = seconds_in_new_process(cache, "-m", "gpuvision", "demo")
        report(
            "`gpuvision demo` with an empty cache, most of which is timing",
            "",
            demo,
            19,
            at_most=True,
            unit=" s",
        )
    many_recordings()
