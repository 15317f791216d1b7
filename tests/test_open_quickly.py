"""The short cuts that a run takes through a file give the same frames, and the same refusals."""

import os
import sys
import threading
import time
from functools import partial

import cv2
import h5py
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import gpuvision as gv
from gpuvision.backends.common.frames import Frames
from gpuvision.backends.cpu.runner import CpuRunner
from gpuvision.io import Window, byte_file, formats, mapping, plain, tiff_chain
from gpuvision.io.plain import PlainRecording
from tests.cameras import write_cine, write_mraw, write_seq
from tests.support import assert_same
from tests.test_open import appended

FRAMES = np.random.default_rng(0).integers(0, 4096, (24, 256, 256), dtype=np.uint16)


@gv.pipeline
def sums(frame):
    return {"sum": frame.sum(), "before": gv.delay(frame[3, 5])}


def run(frames, threads):
    return sums.compile(frames.shape[1:], frames.dtype, backend="cpu", threads=threads, batch=4).run(frames)


def hdf5(path, frames, userblock_size=0, **options):
    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        file.create_dataset("frames", data=frames, **options)


WRITERS = {
    "a.npy": np.save,
    "fortran.npy": lambda path, frames: np.save(path, np.asfortranarray(frames)),
    "a.tif": tifffile.imwrite,
    "big-endian.tif": partial(tifffile.imwrite, byteorder=">"),
    "appended.tif": appended,
    "deflate.tif": partial(
        tifffile.imwrite, compression="zlib", byteorder=">", predictor=True, rowsperstrip=100
    ),
    "lzw.tif": partial(tifffile.imwrite, compression="lzw", rowsperstrip=64),
    "a.cine": write_cine,
    "notes.cine": partial(write_cine, bits=12, notes=(8, 8, 13, 8)),
    "a.mraw": partial(write_mraw, bits=12),
    "a.seq": write_seq,
    "a.h5": hdf5,
    "chunks.h5": partial(hdf5, chunks=(5, 256, 256)),
    "tiles.h5": partial(hdf5, chunks=(1, 64, 256)),
    "userblock.h5": partial(hdf5, userblock_size=512, chunks=(1, 256, 256)),
}


@pytest.fixture(params=["read", "mapped"])
def way(request, monkeypatch):
    """Whether the system's cache has huge pages is chance, so here it always or never seems to."""
    monkeypatch.setattr(plain, "LOOKED_AHEAD", 9)
    monkeypatch.setattr(byte_file, "WINDOW_BYTES", 2**20)
    if request.param == "read":
        monkeypatch.setattr(mapping, "_is_one_page", lambda pages: False)
        return request.param
    if sys.platform != "linux":
        pytest.skip("only Linux maps files")
    monkeypatch.setattr(mapping, "_is_one_page", lambda pages: True)
    monkeypatch.setattr(mapping, "FEWEST_PAGES", 1)
    monkeypatch.setattr(mapping, "HUGE_PAGE", 2**16)
    return request.param


@pytest.mark.parametrize("name", WRITERS)
def test_lent_frames_are_the_frames(tmp_path, way, name):
    WRITERS[name](tmp_path / name, FRAMES)
    recording = gv.open(tmp_path / name)
    for start, stop in [(0, 24), (0, 4), (4, 8), (8, 13), (3, 4), (20, 24), (24, 24), (1, 6)]:
        pieces = [piece.copy() for piece in recording.lend(start, stop, 3)]
        assert_array_equal(np.concatenate([FRAMES[:0], *pieces]), FRAMES[start:stop], strict=True)
        assert all(len(piece) <= 3 for piece in pieces)
    assert_array_equal(recording[[9, 7, 5, 5, 0, 23]], FRAMES[[9, 7, 5, 5, 0, 23]])
    found = run(Window(recording, 2, 23), threads=2)
    assert_array_equal(found["sum"], FRAMES[2:23].sum(axis=(1, 2)))
    if name in ("a.npy", "a.tif", "a.h5", "appended.tif", "a.seq", "chunks.h5"):
        assert next(recording.lend(2, 5, 8)).flags.writeable == (way == "read")
    recording.close()
    with pytest.raises(ValueError, match="closed"):
        next(recording.lend(1, 6, 8))


def cut_in_half(path, is_mapped):
    """Returns the thread that does it, once that has finished or has to wait."""
    writer = threading.Thread(target=os.truncate, args=(path, path.stat().st_size // 2))
    writer.start()
    if not is_mapped:
        writer.join()
    with open(path, "rb") as file:
        while is_mapped and list(mapping.rows(file.fileno(), 0, 2**16, 1, 2**16, 1)):
            time.sleep(0.001)
    return writer


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "deflate.tif", "a.cine", "a.mraw", "a.h5"])
def test_a_file_that_shrinks_in_mid_run_is_named(tmp_path, monkeypatch, way, name):
    WRITERS[name](path := tmp_path / name, FRAMES)
    recording = gv.open(path)
    call, writers = CpuRunner._call, []

    def shrink_and_call(*arguments):
        """The writer comes while the first batch is in hand, and is done before the second."""
        if writers:
            writers[0].join()
        else:
            writers.append(cut_in_half(path, is_mapped=way == "mapped" and name != "deflate.tif"))
        return call(*arguments)

    monkeypatch.setattr(CpuRunner, "_call", shrink_and_call)
    with pytest.raises(gv.RecordingError, match=f"{name} has been cut off since"):
        run(recording, threads=1)


@pytest.mark.parametrize("way", ["mapped"], indirect=True)
def test_a_writer_waits_for_mapped_frames_and_no_longer(tmp_path, way):
    np.save(path := tmp_path / "a.npy", FRAMES)
    recording = gv.open(path)
    pieces = recording.lend(2, 20, 4)
    kept = next(pieces)
    writer = cut_in_half(path, is_mapped=True)
    assert_array_equal(kept, FRAMES[2:6])
    assert path.stat().st_size > FRAMES.nbytes
    assert next(pieces).flags.writeable  # it has been read
    writer.join()
    with pytest.raises(gv.RecordingError, match="cut off since"):
        list(pieces)


@pytest.mark.parametrize("way", ["mapped"], indirect=True)
def test_a_traceback_that_is_kept_does_not_hold_up_a_writer(tmp_path, monkeypatch, way):
    def interrupt(*_):
        raise KeyboardInterrupt

    np.save(path := tmp_path / "a.npy", FRAMES)
    monkeypatch.setattr(CpuRunner, "_call", interrupt)
    with pytest.raises(KeyboardInterrupt) as kept:
        run(gv.open(path), threads=1)
    os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))  # it fails if there is a lease
    assert kept.traceback


def test_hdf5_is_left_to_h5py_where_the_bytes_are_not_the_frames(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["whole"] = FRAMES[:3]
        file.create_dataset("unwritten", (3, 256, 256), "u2", fillvalue=7)
        file.create_dataset("holed", (3, 256, 256), "u2", chunks=(1, 256, 256), fillvalue=7)[::2] = 1
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["linked"] = h5py.ExternalLink("a.h5", "whole")
    assert isinstance(gv.open(tmp_path / "a.h5", dataset="whole"), PlainRecording)
    assert gv.open(tmp_path / "a.h5", dataset="unwritten")[:, 0, 0].tolist() == [7, 7, 7]
    assert gv.open(tmp_path / "a.h5", dataset="holed")[:, 0, 0].tolist() == [1, 7, 1]
    assert_array_equal(gv.open(tmp_path / "b.h5", dataset="linked")[:], FRAMES[:3])


def stamped(path, frame):
    tifffile.imwrite(path, frame, description=f"taken as {path[-7:]}", metadata=None, rowsperstrip=8)


IMAGES = {"stamped.tif": stamped, "lzw.tif": cv2.imwrite, "a.npy": np.save}
IMAGES |= {f"a.{ending}": cv2.imwrite for ending in ("png", "bmp", "pgm", "jpg")}


@pytest.mark.parametrize("kind", IMAGES)
def test_a_folders_like_files_are_not_opened_in_full_and_unlike_ones_are(tmp_path, monkeypatch, kind):
    frames, write = FRAMES[:, :16, :32].astype(np.uint8), IMAGES[kind]
    paths = [str(tmp_path / f"f{number:02}{kind[-4:]}") for number in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        write(path, frame)
    expected = [cv2.imread(path, cv2.IMREAD_UNCHANGED) for path in paths] if "jpg" in kind else frames
    opened, open_file = [], formats._open_file
    monkeypatch.setattr(
        formats, "_open_file", lambda path, options: opened.append(path) or open_file(path, options)
    )
    recording = gv.open(tmp_path)
    assert_array_equal(recording[:], expected)
    assert len(opened) == 2

    write(paths[5], frames[5].reshape(32, 16))
    with pytest.raises(gv.RecordingError, match=r"mixed sizes.*f05"):
        recording[5]
    os.truncate(paths[6], os.path.getsize(paths[6]) - 40)
    with pytest.raises(gv.RecordingError, match="f06"):
        recording[6]
    if "tif" in kind:
        cv2.imwritemulti(paths[7], list(frames[:2]))
        with pytest.raises(gv.RecordingError, match=r"f07\.tif holds 2 frames"):
            recording[7]


@pytest.mark.parametrize("compression", ["zlib", "lzw"])
def test_a_damaged_strip_is_an_error(tmp_path, compression):
    tifffile.imwrite(path := tmp_path / "a.tif", FRAMES[:5], compression=compression)
    with tifffile.TiffFile(path, mode="r+") as file:
        counts = file.pages[2].tags["StripByteCounts"]
        counts.overwrite([length // 2 for length in counts.value])
    with pytest.raises(gv.RecordingError, match=r"a\.tif is damaged"):
        gv.open(path)[:]


def test_a_recording_that_cannot_jump_is_read_in_order_by_one_thread():
    class Tape(gv.Recording):
        is_read_in_order = True

        def _read_into(self, out, numbers):
            reads.extend((threading.get_ident(), number) for number in numbers)
            out[:] = frames[numbers]

    reads, frames = [], FRAMES.reshape(-1, 8, 256)[:100]
    found = run(Tape(None, frames.shape, frames.dtype), threads=2)
    assert reads == [(threading.get_ident(), number) for number in range(100)]
    assert_array_equal(found["sum"], frames.sum(axis=(1, 2)))
    assert_array_equal(found["before"][1:], frames[:-1, 3, 5])


@pytest.mark.parametrize("every", [slice(None, None, 2), slice(None, None, -1)])
def test_frames_with_gaps_between_them_are_not_copied(monkeypatch, every):
    monkeypatch.delattr(Frames, "read")
    found = run(FRAMES[every], threads=2)
    assert_array_equal(found["sum"], FRAMES[every].sum(axis=(1, 2)))
    assert_array_equal(found["before"][1:], FRAMES[every][:-1, 3, 5])


def test_inputs_that_come_in_unlike_pieces_stay_in_step(tmp_path, monkeypatch, way):
    @gv.pipeline
    def both(a, b):
        return {"x": gv.regions(a - gv.delay(b) > 4000).x}

    monkeypatch.setattr(plain, "SHORTEST_RUN", 1)
    write_cine(tmp_path / "a.cine", FRAMES, notes=(8, 8, 8, 12, 8))
    appended(tmp_path / "b.tif", FRAMES[::-1])
    found = both.run(gv.open(tmp_path / "a.cine"), gv.open(tmp_path / "b.tif"), backend="cpu")
    assert_same(found, both.run(FRAMES, FRAMES[::-1].copy(), backend="cpu"))


@pytest.mark.parametrize("longer_from", [5, 30, 200])
def test_a_chain_of_even_pages_is_not_walked_and_another_is(tmp_path, monkeypatch, longer_from):
    frames = FRAMES.reshape(-1, 16, 16)[:200]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for number, frame in enumerate(frames):
            file.write(frame, metadata=None, description="note" * (9 if number >= longer_from else 3))
    links, link = [], tiff_chain._link
    monkeypatch.setattr(tiff_chain, "_link", lambda *where: links.append(where) or link(*where))
    assert_array_equal(gv.open(tmp_path / "a.tif")[:], frames)
    assert (len(links) < 20) == (longer_from == 200)


def test_notes_whose_lengths_even_out_do_not_pass_for_even_pages(tmp_path):
    frames, lengths = FRAMES.reshape(-1, 16, 16)[:60], {30: 96, 40: 32}
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for number, frame in enumerate(frames):
            file.write(frame, metadata=None, description="n" * lengths.get(number, 64))
    assert_array_equal(gv.open(tmp_path / "a.tif")[:], frames)
