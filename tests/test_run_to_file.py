"""Writing results as they come, and carrying on after an interruption."""

import csv
import errno
import json
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuvision as gv
from gpuvision.jobs import pieces, run_to_file
from gpuvision.run import launched
from tests.cameras import write_cine
from tests.support import random_frames

FRAMES = random_frames(0, 120, (12, 16))


def results(frame, level, background):
    blobs = gv.regions(frame > level)
    return {
        "count": blobs.count(),
        "x": blobs.largest().x,
        "change": (frame - background).sum(),
        "corner": frame[0, :2],
        "each_area": blobs.area,
        "each_y": blobs.y,
        "mask": frame > level,
    }


@gv.pipeline
def windowed(frame, level=100):
    return results(frame, level, gv.delay(frame, 2))


@gv.pipeline
def fed_back(frame, level=100):
    return results(frame, level, gv.running_mean(frame, 0.1))


@pytest.fixture
def recording(tmp_path):
    (tmp_path / "in").mkdir()
    return gv.open(write_cine(tmp_path / "in" / "a.cine", FRAMES, 8))


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "RESULT_BYTES", 10_000)  # about 40 frames
    monkeypatch.setattr(launched, "PART_PER_LOOKBACK", 2)


def program_of(pipeline=windowed, backend="cpu", **parameters):
    return pipeline.compile(FRAMES.shape[1:], FRAMES.dtype, backend=backend, threads=2, **parameters)


def read_table(path):
    return pd.read_csv(path, engine="pyarrow") if path.suffix == ".csv" else pd.read_parquet(path)


def assert_written(path, pipeline=windowed, frames=range(120)):
    expected = program_of(pipeline).run(FRAMES[frames])
    table = read_table(path)
    assert list(table) == ["frame", "time_s", "count", "x", "change", "corner[0]", "corner[1]"]
    assert_array_equal(table["frame"], frames)
    assert_allclose(table["time_s"], table["frame"] / 20_000 - 0.001, atol=1e-9)
    for name in ("count", "x", "change"):
        assert_array_equal(table[name].astype(expected[name].dtype), expected[name])
    assert_array_equal(table[["corner[0]", "corner[1]"]], expected["corner"])
    rows = read_table(path.with_suffix(f".each_area{path.suffix}"))
    assert list(rows) == ["frame", "time_s", "each_area", "each_y"]
    assert_array_equal(rows["frame"], expected["each_y"].frame + frames.start)
    assert_array_equal(rows["each_y"], expected["each_y"].values)
    assert_array_equal(np.load(path.with_suffix(".mask.npy")), expected["mask"], strict=True)


def stop_after(frames):
    def progress(done, total):
        if done >= frames:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("pipeline", [windowed, fed_back], ids=["window", "feedback"])
def test_an_interrupted_run_keeps_its_rows_and_carries_on(tmp_path, recording, suffix, pipeline):
    path = tmp_path / f"Größe 1{suffix}"
    job = {"output": path, "frames": slice(7, 111)}
    with pytest.raises(KeyboardInterrupt):
        run_to_file(program_of(pipeline), recording, progress=stop_after(30), **job)
    folder = tmp_path / f"{path.name}.unfinished"
    kept = read_table(folder / (path.name if suffix == ".csv" else "Größe 1.parts"))
    assert 30 <= len(kept) == len(np.load(folder / "Größe 1.mask.npy")) < 104
    assert not path.exists()

    reports = []
    paths = run_to_file(program_of(pipeline), recording, progress=lambda *n: reports.append(n), **job)
    assert (reports[0], reports[-1]) == ((len(kept), 104), (104, 104))
    assert_written(path, pipeline, range(7, 111))
    assert set(tmp_path.iterdir()) == {*paths, tmp_path / "in"}


def test_a_long_history_is_carried_over_and_another_back_end_may_carry_on(tmp_path, recording, monkeypatch):
    monkeypatch.setattr(launched, "PART_PER_LOOKBACK", 1000)
    with pytest.raises(KeyboardInterrupt):
        run_to_file(
            program_of(backend="reference"), recording, output=tmp_path / "a.csv", progress=stop_after(1)
        )
    run_to_file(program_of(), recording, output=tmp_path / "a.csv")
    assert_written(tmp_path / "a.csv")


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("call", ["fsync", "rename"])
def test_a_disk_that_fills_at_any_step_loses_nothing(tmp_path, recording, monkeypatch, suffix, call):
    def fail_once(*arguments):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return really(*arguments)

    really = os.rename if call == "rename" else lambda file: None
    monkeypatch.setattr(os, call, fail_once)
    program = program_of()
    for failing in count():
        calls = count()
        path = tmp_path / f"{failing}{suffix}"
        try:
            run_to_file(program, recording, output=path)
            break
        except OSError:
            assert not path.exists()
        run_to_file(program, recording, output=path)
        assert_written(path)
    assert failing >= 4


def test_the_parameters_and_version_are_recorded(tmp_path, recording):
    run_to_file(program_of(level=90), recording, output=tmp_path / "a.parquet")
    recorded = json.loads(pq.read_schema(tmp_path / "a.parquet").metadata[b"gpuvision"])
    assert recorded.items() <= json.loads((tmp_path / "a.parquet.json").read_bytes()).items()
    assert (recorded["format"], recorded["version"], recorded["gpuvision"]) == (
        "gpuvision run",
        1,
        gv.__version__,
    )
    assert (recorded["pipeline"], recorded["parameters"]) == ("windowed", {"level": 90})


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


OWN_STEP = """
import numpy as np
GAIN = np.array([2])
def helper(frame): return int(frame.max()) * GAIN[0]
class Step:
    offset = 3
    def __call__(self, frame, limit):
        if (frame == limit).all():
            raise ValueError("bad frame")
        return helper(frame) + self.offset + sum(n for n in {1, 2})
"""


def with_own_step(source, limit=-1, change=lambda frame: frame):
    """Each call makes every object anew, as another process would."""
    exec(source, scope := {"__name__": "__main__"})
    step = scope["Step"]()
    own = gv.pipeline(lambda f: {"own": change(gv.call(step, f, limit, shape=(), dtype="int32"))})
    return program_of(own, "reference")


def test_a_run_is_resumed_only_if_its_own_step_is_the_same(tmp_path, recording):
    path = tmp_path / "a.csv"
    with pytest.raises(KeyboardInterrupt):
        run_to_file(with_own_step(OWN_STEP), recording, output=path, progress=stop_after(1))
    for before, after in [
        ("[2]", "[4]"),
        ("max", "min"),
        ("= 3", "= 4"),
        ("{1, 2}", "{1, 5}"),
        (") + s", ") - s"),
    ]:
        with pytest.raises(FileExistsError, match="another version of the pipeline's code"):
            run_to_file(with_own_step(OWN_STEP.replace(before, after)), recording, output=path)
    run_to_file(with_own_step(f"# moved down\n\n{OWN_STEP}"), recording, output=path)
    assert_array_equal(read_table(path)["own"], 2 * FRAMES.max(axis=(1, 2)).astype(int) + 6)


@pytest.mark.parametrize("change", [gv.delay, lambda value: gv.running_mean(value, 0.1)])
def test_an_own_step_s_error_names_the_recording_s_frame(tmp_path, recording, change):
    program = with_own_step(OWN_STEP, FRAMES[103], change)
    with pytest.raises(gv.CallError, match="On frame 103, Step raised"):
        run_to_file(program, recording, output=tmp_path / "a.csv", frames=slice(7, 111))


def test_a_different_run_is_never_resumed(tmp_path, recording):
    path = tmp_path / "a.csv"
    with pytest.raises(KeyboardInterrupt):
        run_to_file(program_of(), recording, output=path, progress=stop_after(1))
    edited = gv.pipeline(lambda frame, level=100: results(frame, level, gv.delay(frame, 3)))
    edited.name = "windowed"
    other = gv.open(write_cine(tmp_path / "a.cine", FRAMES[::-1], 8))
    before = contents(tmp_path)
    for program, frames, part, cause in [
        (program_of(level=90), recording, slice(None), "level=100, not 90"),
        (program_of(fed_back), recording, slice(None), "pipeline windowed, not fed_back"),
        (program_of(edited, "reference"), recording, slice(None), "another version of the pipeline's code"),
        (program_of(), other, slice(None), "another recording"),
        (program_of(), recording, slice(50), r"frames \[0, 120\], not \[0, 50\]"),
    ]:
        with pytest.raises(FileExistsError, match=f"unfinished run with {cause}"):
            run_to_file(program, frames, output=path, frames=part)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "name", ["a.csv", "a.each_area.csv", "a.mask.npy", "a.csv.json", "a.csv.unfinished/b"]
)
def test_other_files_are_never_overwritten(tmp_path, recording, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=Path(name).parts[0]):
        run_to_file(program_of(), recording, output=tmp_path / "a.csv")
    assert contents(tmp_path) == before


def test_a_finished_run_is_left_alone(tmp_path, recording):
    paths = run_to_file(program_of(), recording, output=tmp_path / "a.csv")
    written_at = [path.stat().st_mtime_ns for path in paths]
    assert run_to_file(program_of(), recording, output=tmp_path / "a.csv") == paths
    with pytest.raises(FileExistsError, match="never overwritten"):
        run_to_file(program_of(level=90), recording, output=tmp_path / "a.csv")
    assert [path.stat().st_mtime_ns for path in paths] == written_at


@pytest.mark.parametrize("change", ["output", "recording"])
def test_a_run_is_not_finished_once_its_files_have_changed(tmp_path, recording, change):
    run_to_file(program_of(), recording, output=tmp_path / "a.csv")
    if change == "output":
        os.truncate(tmp_path / "a.csv", 0)
    else:  # as after an edit of frames that the sample misses
        os.utime(recording.path, (0, recording.path.stat().st_mtime + 1))
    with pytest.raises(FileExistsError, match="never overwritten"):
        run_to_file(program_of(), recording, output=tmp_path / "a.csv")


@pytest.mark.parametrize("stops_early", [False, True])
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_kill_at_any_step_of_clearing_up_leaves_no_folder(
    tmp_path, recording, monkeypatch, suffix, stops_early
):
    def killed_once(really):
        def call(*arguments, **options):
            if next(calls) == failing:
                raise SystemExit
            return really(*arguments, **options)

        return call

    program = program_of(backend="reference")
    for failing in count():
        path, calls = tmp_path / f"{failing}{suffix}", count()
        with monkeypatch.context() as patch, suppress(SystemExit, ZeroDivisionError):
            for name in ("unlink", "remove", "rmdir"):
                patch.setattr(os, name, killed_once(getattr(os, name)))
            if stops_early:
                patch.setattr(pieces, "without_first", lambda *_: 1 / 0)
            run_to_file(program, recording, output=path, frames=slice(20))
        run_to_file(program, recording, output=path, frames=slice(20))
        assert_written(path, frames=range(20))
        assert not list(tmp_path.glob("*.unfinished"))
        if next(calls) <= failing:
            break
    assert failing >= 2


@pytest.mark.parametrize("is_finished", [False, True])
def test_a_run_whose_code_hash_is_another_release_s_is_left_whole(tmp_path, recording, is_finished):
    path = tmp_path / "a.csv"
    with suppress(KeyboardInterrupt):
        run_to_file(program_of(), recording, output=path, progress=stop_after(999 if is_finished else 1))
    record = tmp_path / ("a.csv.json" if is_finished else "a.csv.unfinished/.progress")
    record.write_text(record.read_text().replace(program_of().trace.hash, "0" * 20))
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="or of gpuvision"):
        run_to_file(program_of(), recording, output=path)
    assert contents(tmp_path) == before


def test_two_runs_cannot_share_an_output(tmp_path, recording):
    def start_another(done, total):
        with pytest.raises(FileExistsError, match="Another run is writing"):
            run_to_file(program_of(), recording, output=tmp_path / "a.csv")

    run_to_file(program_of(), recording, output=tmp_path / "a.csv", progress=start_another)
    assert_written(tmp_path / "a.csv")


@pytest.mark.parametrize(("name", "lose"), [("a.csv", os.remove), ("a.parts", shutil.rmtree)])
def test_rows_that_went_missing_are_noticed(tmp_path, recording, name, lose):
    path = tmp_path / name.replace("parts", "parquet")
    with pytest.raises(KeyboardInterrupt):
        run_to_file(program_of(), recording, output=path, progress=stop_after(1))
    lose(tmp_path / f"{path.name}.unfinished" / name)
    with pytest.raises(ValueError, match="has lost finished rows"):
        run_to_file(program_of(), recording, output=path)


def test_names_stay_text_in_files_and_spreadsheets(tmp_path, recording):
    numbers = ["=SUM(A1)", " +x", "-x", "@x", 'a;=b,"c"\n', "größe"]
    images = ["../up", "..?up", "MASK", "mask", "", "x" * 300]
    pipeline = gv.pipeline(lambda frame: dict.fromkeys(numbers, frame.max()) | dict.fromkeys(images, frame))
    paths = run_to_file(program_of(pipeline, "reference"), recording, output=tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        assert next(csv.reader(file))[2:] == ["'=SUM(A1)", "' +x", "'-x", "'@x", *numbers[4:]]
    assert len({path.name.lower() for path in paths if path.parent == tmp_path and path.is_file()}) == 8
    files = json.loads((tmp_path / "a.csv.json").read_bytes())["files"]
    assert [file["results"] for file in files] == [numbers, *([name] for name in images)]


def test_a_result_cannot_take_the_frame_numbers_column(tmp_path, recording):
    pipeline = gv.pipeline(lambda frame: {"frame": frame.max()})
    with pytest.raises(ValueError, match="two columns named 'frame'"):
        run_to_file(program_of(pipeline, "reference"), recording, output=tmp_path / "a.csv")
    assert list(tmp_path.iterdir()) == [tmp_path / "in"]


@pytest.mark.parametrize("level", [100, 255], ids=["some rows", "no rows"])
def test_a_wide_column_of_a_table_is_an_array_in_the_same_order(tmp_path, recording, level):
    @gv.pipeline
    def wide(frame):
        blobs = gv.regions(frame > level)
        return {"descriptor": gv.map(lambda row, place: blobs.area[row] + place, (blobs, 300))}

    program = program_of(wide, "reference")
    run_to_file(program, recording, output=tmp_path / "a.parquet")
    expected = program.run(FRAMES)["descriptor"]
    assert_array_equal(np.load(tmp_path / "a.descriptor.npy"), expected.values, strict=True)
    assert_array_equal(pd.read_parquet(tmp_path / "a.descriptor.parquet")["frame"], expected.frame)
