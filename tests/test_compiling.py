"""The wait for the compiler: what is reused, what is shown, what is refused, and what is kept."""

import io
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import rich.console

import gpuvision as gv
from gpuvision.backends.common import cache, progress
from gpuvision.backends.cpu import compiler
from tests.support import assert_same, random_frames

FRAMES = random_frames(0, 2, (24, 40))


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUVISION_CACHE", str(tmp_path))


def blobs(size):
    def steps(frame):
        found = gv.regions(gv.opening(gv.gaussian(gv.median(frame), size) > 90), intensity=frame).largest()
        return {"x": found.x, "mean": found.intensity_mean}

    return gv.pipeline(steps)


def test_an_edit_compiles_only_the_steps_that_changed(monkeypatch):
    compiled, machine_code = [], compiler._machine_code
    monkeypatch.setattr(compiler, "_machine_code", lambda text: compiled.append(text) or machine_code(text))
    blobs(3).run(FRAMES, backend="cpu")
    first = len(compiled)
    assert_same(blobs(5).run(FRAMES, backend="cpu"), blobs(5).run(FRAMES, backend="reference"))
    assert first > 12 and len(compiled) - first == 3  # its two passes, and the loop that calls the steps


def test_a_long_compile_counts_its_seconds_and_ctrl_c_ends_it(monkeypatch):
    has_said, is_released, machine_code = threading.Event(), threading.Event(), compiler._machine_code

    class Screen(io.StringIO):
        def write(self, text):
            if "Compiling steps" in text:
                has_said.set()
            return super().write(text)

    def endless(text):
        assert has_said.wait(60)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        is_released.wait(60)

    console = rich.console.Console(file=Screen(), force_terminal=True, force_interactive=True, _environ={})
    monkeypatch.setattr(rich.console, "Console", lambda **_: console)
    monkeypatch.setattr(progress, "PATIENCE_S", 0)
    monkeypatch.setattr(compiler, "_machine_code", endless)
    pipeline = blobs(3)
    with pytest.raises(KeyboardInterrupt):
        pipeline.run(FRAMES, backend="cpu")
    is_released.set()
    monkeypatch.setattr(compiler, "_machine_code", machine_code)
    assert_same(pipeline.run(FRAMES, backend="cpu"), pipeline.run(FRAMES, backend="reference"))


def test_a_python_loop_over_pixels_is_refused_by_its_line():
    steps = []

    def every_pixel(frame):
        total = frame.mean()
        for y, x in np.ndindex(frame.shape):
            steps.append(y)
            total += frame[y, x] * 0.5
        return {"total": total}

    with pytest.raises(
        gv.PipelineError, match=r"test_compiling.py: `total \+= frame\[y, x\] \* 0.5`.*gv.map"
    ):
        gv.pipeline(every_pixel).run(np.zeros((1, 1024, 1024), np.uint8))
    assert len(steps) < 30_000


def test_more_results_than_ctypes_has_arguments():
    pixels = gv.pipeline(lambda frame: {f"pixel {k}": frame[k // 40 % 24, k % 40] for k in range(1100)})
    found = pixels.run(FRAMES, backend="cpu")
    np.testing.assert_array_equal([*found.values()], np.tile(FRAMES.reshape(2, -1), 2).T[:1100])


def test_the_cache_drops_what_has_gone_unused_for_longest(monkeypatch):
    monkeypatch.setitem(cache.MOST_ENTRIES, "cpu", 6)
    built = []
    for number in range(20):
        cache.entry("cpu", "in use", built.append)
        os.utime(cache.entry("cpu", f"value {number}", lambda folder: None), (number, number))
    names = os.listdir(cache.folder("cpu"))
    assert len(built) == 1 and len(names) <= 7 and "value 19" in names and "value 10" not in names


FORKS_IN_MID_COMPILE = """
import os, signal, threading
import numpy as np
from llvmlite.binding import ffi
import gpuvision as gv
from gpuvision.backends.cpu import compiler

is_inside, is_forking, machine = threading.Event(), threading.Event(), compiler._shared_machine
ffi.register_lock_callback(lambda: is_inside.is_set() and is_forking.wait(), lambda: None)
os.register_at_fork(before=is_forking.set)

def announced():
    is_inside.set()
    return machine()

compiler._shared_machine = announced
threading.Thread(target=compiler._with_no_fork, args=["define void @f() { ret void }"]).start()
is_inside.wait()
if not os.fork():
    signal.alarm(50)
    found = gv.pipeline(lambda frame: {"sum": frame.sum()}).run(np.ones((1, 5, 9), "uint8"), backend="cpu")
    os._exit(int(found["sum"][0]))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_process_forked_during_a_compile_can_compile():
    done = subprocess.run([sys.executable, "-c", FORKS_IN_MID_COMPILE], capture_output=True, text=True)
    assert done.stdout.strip() == "45", done.stderr
