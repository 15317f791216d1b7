"""TIFFs that interleave positions, channels or slices, and TIFFs with packed pixels."""

import itertools
import pickle
import uuid

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import gpuvision as gv
from gpuvision.cli import app
from tests.cameras import write_mmstack, write_ndtiff, write_packed_tiff

# By time, position and channel
SCAN = np.random.default_rng(0).integers(0, 4096, (6, 3, 2, 5, 8), dtype=np.uint16)
PAGES = SCAN.reshape(-1, 5, 8)
PLACES = list(np.ndindex(SCAN.shape[:3]))
GREY = {"photometric": "minisblack"}


def ome(folder, axes="TCYX", **options):
    with tifffile.TiffWriter(folder / "a.ome.tif") as file:
        for position in range(3):
            stack = SCAN[:, position] if axes == "TCYX" else SCAN[:, position].swapaxes(0, 1)
            file.write(stack, metadata={"axes": axes}, **GREY, **options)
    return folder / "a.ome.tif"


def ome_in_files(folder):
    """A file for each position and channel. Only the first holds the description, and the others name it."""
    files = [(f"a_{number}.ome.tif", f"urn:uuid:{uuid.UUID(int=number)}") for number in range(6)]
    images = ""
    for position in range(3):
        blocks = "".join(
            f'<TiffData FirstC="{channel}" FirstT="{time}" IFD="{time}"><UUID FileName="{name}">{key}</UUID>'
            "</TiffData>"
            for channel, (name, key) in enumerate(files[2 * position : 2 * position + 2])
            for time in range(6)
        )
        sizes = 'SizeX="8" SizeY="5" SizeZ="1" SizeC="2" SizeT="6"'
        images += f'<Image><Pixels DimensionOrder="XYCZT" Type="uint16" {sizes}>{blocks}</Pixels></Image>'
    for number, (name, key) in enumerate(files):
        body = f'<BinaryOnly MetadataFile="{files[0][0]}"/>' if number else images
        xml = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{key}">{body}</OME>'
        tifffile.imwrite(folder / name, SCAN[:, number // 2, number % 2], description=xml, metadata=None)
    assert_array_equal(tifffile.imread(folder / files[0][0], series=2), SCAN[:, 2])
    return folder


def mmstack(folder, parts=1):
    places = [(channel, 0, time, position) for time, position, channel in PLACES]
    for part, chosen in enumerate(np.array_split(range(len(PAGES)), parts)):
        name = f"a_MMStack_{part}.ome.tif" if part else "a_MMStack.ome.tif"
        path = write_mmstack(folder / name, PAGES[chosen], np.take(places, chosen, axis=0))
    if parts == 1:
        assert_array_equal(tifffile.imread(path), SCAN)
    return path if parts == 1 else folder


def mmstack_by_position(folder):
    for position in range(3):
        places = [(channel, 0, time, position) for time, channel in np.ndindex(6, 2)]
        write_mmstack(
            folder / f"a_MMStack_Pos{position}.ome.tif", SCAN[:, position].reshape(-1, 5, 8), places
        )
    return folder


def ndtiff(folder):
    places = [dict(zip(("time", "position", "channel"), place, strict=True)) for place in PLACES]
    write_ndtiff(folder / "a_NDTiffStack.tif", PAGES[:23], places[:23])
    write_ndtiff(folder / "a_NDTiffStack_1.tif", PAGES[23:], places[23:])
    return folder


WRITERS = {
    "ome": ome,
    "ome, channels first": lambda folder: ome(folder, "CTYX", compression="zlib"),
    "ome in several files": ome_in_files,
    "micro-manager": mmstack,
    "micro-manager in parts": lambda folder: mmstack(folder, 5),
    "micro-manager by position": mmstack_by_position,
    "ndtiff": ndtiff,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_scan_is_refused_until_one_sequence_is_chosen(tmp_path, kind):
    path = WRITERS[kind](tmp_path)
    for partly in (None, {"position": 1}, {"channel": 0}):
        with pytest.raises(gv.RecordingError, match=r"several positions.*position \[0 1 2\].*sequence=\{"):
            gv.open(path, sequence=partly)
    for position, channel in itertools.product(range(3), range(2)):
        recording = gv.open(path, sequence={"position": position, "channel": channel})
        assert_array_equal(recording[:], SCAN[:, position, channel], strict=True)
    assert_array_equal(pickle.loads(pickle.dumps(recording))[[-1, 0], 1:3], SCAN[[-1, 0], 2, 1, 1:3])
    assert recording.frame_numbers().tolist() == list(range(6))
    for wrong in ({"position": 3, "channel": 0}, {"position": 0, "colour": 0}):
        with pytest.raises(gv.RecordingError, match=r"has no sequence.*channel \[0 1\]"):
            gv.open(path, sequence=wrong)


@pytest.mark.parametrize(
    ("options", "sequence"),
    [
        ({"imagej": True, "metadata": {"axes": "TZCYX"}}, {"slice": 2, "channel": 1}),
        ({"imagej": True, "truncate": True}, {"slice": 2, "channel": 1}),
        ({"ome": True, "metadata": {"axes": "TZCYX"}}, {"slice": 2, "channel": 1}),
        ({"metadata": {"axes": "TZCYX"}}, {"slice": 2, "channel": 1}),
        ({}, {"axis1": 2, "axis2": 1}),
    ],
)
def test_only_the_chosen_frames_of_a_hyperstack_are_read(tmp_path, monkeypatch, options, sequence):
    tifffile.imwrite(tmp_path / "a.tif", SCAN, **options)
    with pytest.raises(gv.RecordingError, match="channels or slices"):
        gv.open(tmp_path / "a.tif")
    recording = gv.open(tmp_path / "a.tif", sequence=sequence)
    _ = recording[0]  # so that the headers have been checked
    lengths, read_into = [], recording.file.read_into
    monkeypatch.setattr(
        recording.file, "read_into", lambda out, at: lengths.append(len(out)) or read_into(out, at)
    )
    assert_array_equal(recording[4], SCAN[4, 2, 1])
    assert lengths == [PAGES[0].nbytes]
    assert_array_equal(recording[:], SCAN[:, 2, 1])


def test_a_folder_of_hyperstacks_joins_the_same_sequence_of_each(tmp_path):
    for part in range(3):
        tifffile.imwrite(tmp_path / f"a{part}.tif", SCAN[2 * part : 2 * part + 2], imagej=True)
    assert_array_equal(gv.open(tmp_path, sequence={"slice": 0, "channel": 1})[:], SCAN[:, 0, 1])


def test_a_file_of_one_sequence_needs_no_choice(tmp_path):
    assert_array_equal(gv.open(ome_in_files(tmp_path) / "a_3.ome.tif")[:], SCAN[:, 1, 1])
    write_mmstack(tmp_path / "b.tif", PAGES, [(0, 0, time, 4) for time in range(len(PAGES))])
    assert_array_equal(gv.open(tmp_path / "b.tif")[:], PAGES)
    tifffile.imwrite(tmp_path / "c.tif", PAGES)
    with pytest.raises(gv.RecordingError, match=r"has no sequence.*only one"):
        gv.open(tmp_path / "c.tif", sequence={"channel": 1})
    with pytest.raises(TypeError, match="a value for each axis"):
        gv.open(tmp_path / "c.tif", sequence=1)


def test_pages_that_the_index_lacks_are_cut_off(tmp_path):
    path = write_mmstack(tmp_path / "a.tif", PAGES, [(page % 2, 0, page // 2, 0) for page in range(9)])
    with pytest.raises(gv.RecordingError, match="cut off"):
        gv.open(path, sequence={"channel": 1})
    assert_array_equal(gv.open(path, sequence={"channel": 1}, partial=True)[:], PAGES[1:9:2])


def test_named_channels_are_chosen_on_the_command_line(tmp_path):
    places = [{"time": time, "channel": name} for time in range(18) for name in ("Cy 5", "GFP")]
    path = write_ndtiff(tmp_path / "a_NDTiffStack.tif", PAGES, places)
    assert_array_equal(tifffile.imread(path), PAGES.reshape(18, 2, 5, 8))
    script = tmp_path / "mine.py"
    script.write_text("import gpuvision as gv\n@gv.pipeline\ndef top(frame): return {'top': frame.max()}")
    command = ["run", f"{script}:top", str(path), "-o", str(tmp_path / "a.csv"), "--backend", "reference"]
    assert "as in --sequence 'channel=Cy 5'." in CliRunner().invoke(app, command).output
    assert CliRunner().invoke(app, [*command, "--sequence", "channel=GFP"]).exit_code == 0
    assert_array_equal(pd.read_csv(tmp_path / "a.csv")["top"], PAGES[1::2].max(axis=(1, 2)))
    (tmp_path / "NDTiff.index").unlink()
    with pytest.raises(gv.RecordingError, match=r"needs the NDTiff\.index"):
        gv.open(path)


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("width", [8, 7], ids=["whole bytes", "padded rows"])
def test_packed_pixels_keep_their_counts(tmp_path, bits, width):
    frames = np.random.default_rng(bits).integers(0, 2**bits, (3, 4, width), dtype=np.uint16)
    path = write_packed_tiff(tmp_path / "a.tif", frames, bits)
    assert_array_equal(cv2.imread(str(path), cv2.IMREAD_UNCHANGED) >> 16 - bits, frames[0])
    assert_array_equal(gv.open(path)[:], frames, strict=True)
    assert gv.open(path).bit_depth == bits


@pytest.mark.parametrize("compression", ["lzw", "packbits", "zstd", "lzma", "png"])
def test_every_usual_compression_reads_as_installed(tmp_path, compression):
    tifffile.imwrite(tmp_path / "a.tif", PAGES, compression=compression)
    assert_array_equal(gv.open(tmp_path / "a.tif")[::-7], PAGES[::-7])


def test_an_unknown_compression_is_refused_on_opening(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PAGES[0])
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages.first.tags["Compression"].overwrite(32766)
    with pytest.raises(gv.RecordingError, match=r"a\.tif .*NEXT"):
        gv.open(tmp_path / "a.tif")
