"""Results as pandas tables."""

import numpy as np
import pandas as pd
import pytest

import gpuvision as gv
from gpuvision.apps import piv
from gpuvision.io import Window
from gpuvision.jobs import run_to_file
from tests.cameras import write_cine
from tests.support import random_frames, sparks

FRAMES = random_frames(0, 15, (12, 20))


@pytest.fixture
def recording(tmp_path):
    return gv.open(write_cine(tmp_path / "a.cine", FRAMES, 8))


def test_a_window_s_tables_are_the_command_line_s(recording, tmp_path):
    program = sparks.compile((12, 20), "uint8")
    run_to_file(program, recording, output=tmp_path / "a.parquet", frames=slice(4, 11))
    with recording:
        result = program.run(Window(Window(recording, 1, 14), 3, 10))
    frames = result.to_pandas().drop(columns="each_area").reset_index()
    pd.testing.assert_frame_equal(frames, pd.read_parquet(tmp_path / "a.parquet"))
    regions = result.to_pandas(rows_of="each_area")
    pd.testing.assert_frame_equal(regions, pd.read_parquet(tmp_path / "a.each_area.parquet"))


def test_a_row_s_label_finds_that_row_alone():
    result = sparks.run(FRAMES)
    table = result.to_pandas(rows_of="each_area")
    largest = table.loc[table.groupby("frame").each_area.idxmax()]
    assert largest.each_area.tolist() == result["area"][result["count"] > 0].tolist()


def test_with_no_times_there_is_no_column_for_dropna_to_trip_on(tmp_path):
    np.save(tmp_path / "a.npy", FRAMES)
    with sparks.compile((12, 20), "uint8").stream() as live:
        live.push(FRAMES)
    for result in (sparks.run(FRAMES), sparks.run(gv.open(tmp_path / "a.npy")), live.poll()):
        assert list(result.to_pandas(rows_of="each_area")) == ["frame", "each_area"]
    assert sparks.run(gv.open(tmp_path / "a.npy", fps=4)).to_pandas().time_s.tolist() == [
        n / 4 for n in range(15)
    ]


def test_a_grid_has_a_row_for_each_vector():
    frames = np.random.default_rng(0).integers(256, size=(3, 64, 96), dtype="uint8")
    result = piv.flow.run(frames, window=32)
    table = result.to_pandas(rows_of="dx")
    assert list(table) == ["frame", "row", "column", *result] and len(table) == result["dx"].size
    for name in result:
        np.testing.assert_array_equal(table[name], result[name][table.frame, table.row, table.column])


def test_a_vector_has_a_row_for_each_element_and_a_number_is_refused():
    result = gv.pipeline(lambda frame: {"profile": frame.sum(axis=0), "top": frame.max()}).run(FRAMES)
    table = result.to_pandas(rows_of="profile")
    np.testing.assert_array_equal(
        table.pivot(index="frame", columns="column", values="profile"), FRAMES.sum(1)
    )
    with pytest.raises(ValueError, match="one value a frame"):
        result.to_pandas(rows_of="top")
