"""Two Dask workers beside one. Each is a process with one thread, and reads its parts of a cached file."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from distributed import Client, LocalCluster

import gpuvision as gv
from benchmarks.harness import ONE_THREAD, compare, melt_pools, race
from gpuvision.apps import meltpool
from tests.cameras import write_cine

FRAMES = 300_000  # 15 seconds of a camera at 20,000 a second
LOCAL = {
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}


def run():
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuvision-benchmark-"))
        path = write_cine(Path(folder) / "long.cine", melt_pools(240), 8, count=FRAMES)
        recording = stack.enter_context(gv.open(path))
        rivals = {"no Dask": lambda: meltpool.monitor.run(recording, **ONE_THREAD)}
        for name, workers in (("one worker", 1), ("two workers", 2)):
            cluster = stack.enter_context(LocalCluster(n_workers=workers, **LOCAL))
            client = stack.enter_context(Client(cluster, set_as_default=False))
            rivals[name] = lambda client=client: meltpool.monitor.run(recording, client=client, backend="cpu")
        times = race(rivals)
    compare("`meltpool.monitor` on two Dask workers", times, FRAMES, "one worker", 1.6, ours="two workers")
    compare("The same on one", times, FRAMES, "no Dask", ours="one worker")
