"""Splitting a run among Dask workers, on a real cluster of two processes."""

import os
import sys

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import ndimage

import gpuvision as gv
from gpuvision.run import gpus
from tests.cameras import write_cine
from tests.support import assert_same, random_frames, tracked

FRAMES = random_frames(0, 400, (12, 16))


@gv.pipeline
def trend(frame, level=100):
    """Looks five frames back, through a table and a chain of two delays."""
    blobs = gv.regions(frame > level)
    before = gv.delay(blobs, 2)
    return {
        "mean": gv.rolling_mean(before.count(), 4),
        "each_area": blobs.area,
        "each_x": blobs.x,
        "each_before": before.area,
        "change": frame - gv.delay(frame),
    }


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def recording(tmp_path):
    return gv.open(write_cine(tmp_path / "a.cine", FRAMES, 8))


def test_a_worker_that_traces_another_graph_is_refused(client):
    with pytest.raises(ValueError, match="something else on a worker"):
        gv.pipeline(lambda frame: {"sum": frame.sum() + os.getpid()}).run(FRAMES, client=client)


def test_a_step_of_one_s_own_runs_on_workers_and_its_error_names_the_frame(client):
    known = {"limit": 256, "names": {"a", "b", "c"}}

    class Step:
        def __call__(self, frame, number):
            if number > known["limit"]:
                raise KeyError("too late")
            return ndimage.median_filter(frame, len(known["names"]))

    step, numbered = Step(), FRAMES.copy()
    numbered[:, 0, 0] = np.arange(400) // 2
    pipeline = gv.pipeline(lambda frame: {"sum": gv.call(step, frame, frame[0, 0], pure=True).sum()})
    assert_same(pipeline.run(numbered, client=client), pipeline.run(numbered, backend="reference"))
    known["limit"] = 198
    with pytest.raises(gv.CallError, match="On frame 398, Step raised KeyError"):
        pipeline.run(numbered, client=client)


def test_workers_read_their_own_parts_and_compile_once(client, recording, monkeypatch):
    def count_builds():
        from gpuvision.backends import runners

        build = runners.build
        runners.built = []
        runners.build = lambda plan, backend: runners.built.append(backend) or build(plan, backend)

    client.run(count_builds)
    recording.close()  # so this process cannot be the one that reads it
    pipeline = trend.using(level=101)
    for level in (90, 120):
        result = pipeline.run(recording, client=client, backend="cpu", level=level)
        assert_same(result, trend.run(FRAMES, backend="cpu", level=level))
    built = client.run(lambda: sys.modules["gpuvision.backends.runners"].built)
    assert list(built.values()) == [["cpu"], ["cpu"]]
    assert list(result.to_pandas(rows_of="each_area")) == ["frame", "time_s", "each_area", "each_x"]


@pytest.mark.parametrize("count", [0, 1, 3, 11, 400])
def test_an_array_of_any_length_is_sent_in_parts(client, count):
    expected = trend.run(FRAMES[:count], backend="cpu")
    assert_same(trend.run(FRAMES[:count], client=client, backend="cpu"), expected)


@pytest.mark.parametrize("chunks", [(1, 5, 5), (7, -1, -1), ((0, 58, 2), -1, -1), -1])
@pytest.mark.parametrize("is_distributed", [False, True])
def test_a_dask_array_in_any_chunks_equals_one_machine(client, chunks, is_distributed):
    array = da.from_array(FRAMES[:60], chunks)
    result = trend.run(array, client=client if is_distributed else None, backend="cpu")
    assert_same(result, trend.run(FRAMES[:60], backend="cpu"))


def test_a_file_a_dask_array_and_an_array_parameter_mix(client, recording):
    pipeline = gv.pipeline(lambda a, b, *, dark: {"sum": (a - gv.delay(b) - dark).sum()})
    options = {"backend": "reference", "dark": FRAMES[0]}
    result = pipeline.run(recording, da.from_array(FRAMES[::-1], (90, -1, -1)), client=client, **options)
    assert_same(result, pipeline.run(FRAMES, FRAMES[::-1], **options))


def test_workers_find_particles_and_their_tracks_are_linked_in_order(client, recording):
    expected = tracked.run(FRAMES, backend="cpu", threads=1)
    assert_same(tracked.run(recording, client=client, backend="cpu"), expected)
    assert_same(tracked.run(da.from_array(FRAMES, (7, -1, -1)), backend="cpu"), expected)


def test_mistakes_are_named_before_any_work(client, recording):
    fed_back = gv.pipeline(lambda frame: {"mean": gv.running_mean(frame, 0.1)})
    array = da.from_array(FRAMES)
    for attempt, cause in [
        (lambda: fed_back.run(recording, client=client), "cannot be split: what it does with an image"),
        (lambda: fed_back.run(array), "cannot be split"),
        (lambda: trend.run(array[array[:, 0, 0] > 0]), "compute_chunk_sizes"),
        (lambda: trend.run(recording, client=client, levl=1), "Did you mean level"),
        (lambda: trend.run(recording, client=2), "client is a distributed.Client"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            attempt()


def test_a_file_that_the_workers_cannot_see_is_named(client, recording):
    recording.close()
    recording.path.unlink()
    with pytest.raises(FileNotFoundError, match=r"Each worker must see the recording.*a\.cine"):
        trend.run(recording, client=client)


def test_each_worker_claims_a_gpu_of_its_own(client):
    def claim():
        """CUDA is not started, so the GPUs need not exist."""
        before = dict(os.environ)
        os.environ[gpus.VISIBLE] = "GPU-a,GPU-b"
        gpus._claim.cache_clear()
        gpus._claim()
        claimed = os.environ.pop(gpus.VISIBLE)
        os.environ.update(before)
        return claimed

    assert sorted(client.run(claim).values()) == ["GPU-a", "GPU-b"]
    assert client.submit(gpus._is_worker_process).result()
    assert not gpus._is_worker_process()


def test_a_worker_killed_midway_changes_nothing(client, recording, tmp_path):
    marker = tmp_path / "killed"

    def die_once_in_the_middle():
        from gpuvision.io.cine import CineRecording

        read = CineRecording.lend

        def read_or_die(self, start, stop, *rest):
            if start <= 200 < stop and not marker.exists():
                marker.touch()
                os._exit(1)
            return read(self, start, stop, *rest)

        CineRecording.lend = read_or_die

    before = set(client.run(os.getpid).values())
    client.run(die_once_in_the_middle)
    assert_same(trend.run(recording, client=client, backend="cpu"), trend.run(FRAMES, backend="cpu"))
    client.wait_for_workers(2)
    assert marker.exists()
    assert len(before & set(client.run(os.getpid).values())) == 1
